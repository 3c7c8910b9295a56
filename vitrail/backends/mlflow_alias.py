"""Read which model has MLflow's alias. A project's own store is read without importing MLflow."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from vitrail.backends.mlflow_files import database_path

ALIAS = "champion"


def aliased(state: Path, names: Iterable[str]) -> dict[str, str] | None:
    """For each registered model in `names` that has the alias, its version. None if unknown."""
    if not (names := set(names)):
        return {}
    if os.environ.get("MLFLOW_TRACKING_URI"):
        from vitrail.backends.tracking import Tracker

        return Tracker(state).aliased(names)
    query = "SELECT name, version FROM registered_model_aliases WHERE alias = ?"
    try:
        uri = f"{database_path(state).as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, timeout=30, uri=True)) as connection:
            return {n: str(v) for n, v in connection.execute(query, [ALIAS]) if n in names}
    except sqlite3.DatabaseError:  # MLflow itself will say what is wrong
        return None
