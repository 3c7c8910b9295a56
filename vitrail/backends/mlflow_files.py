"""Where a project's own MLflow store lies. Quick to import, since MLflow itself is not needed."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

_ABSOLUTE_PATHS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
    "experiments": "artifact_location",
}


def database_path(state: Path) -> Path:
    return state / "mlflow.db"


def artifact_uri(state: Path) -> str:
    return (state / "mlflow").as_uri()


def follow_move(state: Path) -> None:
    """MLflow stores absolute paths, with no call to change them, and would keep using the old."""
    if not database_path(state).exists():
        return
    with closing(sqlite3.connect(database_path(state), timeout=30)) as connection, connection:
        moved = []
        with suppress(sqlite3.DatabaseError):  # MLflow makes its tables, or reports the damage
            moved = connection.execute(
                "SELECT DISTINCT artifact_location FROM experiments "
                "WHERE artifact_location LIKE '%/.vitrail/mlflow' AND artifact_location != ?",
                [artifact_uri(state)],
            ).fetchall()
        for (old,) in moved:
            for table, column in _ABSOLUTE_PATHS.items():
                statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(statement, [old, artifact_uri(state)])


def copy_database(state: Path, target: Path) -> None:
    """Whole, though a server may be writing to it."""
    with (
        closing(sqlite3.connect(database_path(state))) as source,
        closing(sqlite3.connect(database_path(target))) as copy,
    ):
        source.backup(copy)
