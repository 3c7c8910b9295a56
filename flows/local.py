"""Run a pipeline from the command line, on a server that was started for it."""

from collections.abc import Callable
from typing import Any

from prefect.settings import PREFECT_API_URL, temporary_settings

from vitrail.flows.pipelines import pipeline


def run_here(project: str, name: str, own_server: Callable[[], str]) -> Any:
    """A server in Prefect's own settings, such as a profile's, comes first."""
    with temporary_settings({PREFECT_API_URL: PREFECT_API_URL.value() or own_server()}):
        return pipeline(project, name)
