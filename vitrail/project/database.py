"""The project database: the ledger, the recorded sides of the split, and snapshots of runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql

from vitrail.errors import InputError, VitrailError
from vitrail.files import check_format
from vitrail.project.layout import Project

FORMAT = 1

_schema = sql.MetaData()
settings = sql.Table(
    "settings",
    _schema,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)
ledger = sql.Table(
    "ledger",
    _schema,
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("entry", sql.Text, nullable=False),
    sql.Column("digest", sql.Text, nullable=False),
)
sides = sql.Table(
    "sides",
    _schema,
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("side", sql.Text, nullable=False),
)
snapshots = sql.Table(
    "snapshots",
    _schema,
    sql.Column("digest", sql.Text, primary_key=True),
    sql.Column("time", sql.Text, nullable=False),
    sql.Column("files", sql.JSON, nullable=False),
)


def _path(project: Project) -> Path:
    return project.state / "project.db"


def _engine(project: Project) -> sql.Engine:
    url = sql.URL.create("sqlite", database=str(_path(project)))
    return sql.create_engine(url, poolclass=sql.NullPool, connect_args={"timeout": 30})


def has_database(project: Project) -> bool:
    return _path(project).exists()


def create_database(project: Project) -> None:
    with _engine(project).begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers never wait for a writer
        _schema.create_all(connection)
        for change in ("UPDATE", "DELETE"):
            connection.exec_driver_sql(
                f"CREATE TRIGGER IF NOT EXISTS ledger_no_{change.lower()} BEFORE {change} "
                "ON ledger BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            )
        write_setting(connection, "format", str(FORMAT))


def require_database(project: Project) -> None:
    if not has_database(project):
        raise InputError(
            f"{_path(project)} is missing. It holds the ledger and the split's history and is not "
            "in git, so copy .vitrail/ from the original project or a backup. To start afresh "
            "without either, delete .vitrail/, artifacts/ and dvc.lock."
        )


@contextmanager
def transaction(project: Project) -> Iterator[sql.Connection]:
    require_database(project)
    path = _path(project)
    try:
        with _engine(project).begin() as connection:
            check_format(path, int(read_setting(connection, "format") or 0), FORMAT)
            yield connection
    except sql.exc.IntegrityError:
        raise
    except sql.exc.DatabaseError as error:
        raise VitrailError(f"{path} cannot be used: {error.orig}.") from error


def read_setting(connection: sql.Connection, name: str) -> str | None:
    query = sql.select(settings.c.value).where(settings.c.name == name)
    value: str | None = connection.scalar(query)
    return value


def write_setting(connection: sql.Connection, name: str, value: str) -> None:
    connection.execute(settings.delete().where(settings.c.name == name))
    connection.execute(settings.insert().values(name=name, value=value))
