"""Settle a project on the servers that the environment names: after a move, or from a backup."""

import os
from collections.abc import Iterator
from pathlib import Path

from vitrail.backends import sealing
from vitrail.backends.dvc_objects import stores
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.monitoring.log import move_log_to_server
from vitrail.project.database import move_to_server
from vitrail.project.layout import Project
from vitrail.project.servers import VARIABLE
from vitrail.project.setup import make_ready, require_state
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import register_anew
from vitrail.text import some


def settle(project: Project) -> Iterator[str]:
    """Says what it has moved."""
    moved = move_to_server(project)
    require_state(project)
    if move_log_to_server(project) or moved:
        yield "Its database is in Postgres now. Delete .vitrail/*.db.moved once all works."
    if versions := register_anew(project):
        yield f"Version {some(versions, 20)} is registered in this MLflow store now."


def restore(backup: Path, folder: Path, keys: Path | None = None) -> Json:
    from vitrail.steps.withdraw import resume
    from vitrail.team.backups import unpack
    from vitrail.team.cache import restore_outputs

    if os.environ.get(VARIABLE):
        raise InputError(
            f"{VARIABLE} is set, and a restore must not meet a database in use. Unset it, restore, "
            "and then move the project to an empty one with `vitrail init`."
        )
    make_ready(project := unpack(backup, folder, keys))
    with sealing.using(keys):
        list(settle(project))
        with stores(project.root) as own:
            restore_outputs(own)
        withdrawals = resume(project)
    return {
        "project": str(project.root),
        "champion": read_ledger(project).champion,
        "withdrawals": withdrawals,
    }
