"""The project database: ledger, access log, evidence, sides of the split, and snapshots of runs."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import cast

import sqlalchemy as sql

from vitrail.errors import InputError, Unavailable
from vitrail.files import Json, check_format
from vitrail.project.key import project_id
from vitrail.project.layout import Project
from vitrail.project.servers import VARIABLE, Postgres, Server, Sqlite, chosen_server

FORMAT = 1

_schema = sql.MetaData()
settings = sql.Table(
    "settings",
    _schema,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)
ledger, accesses = (
    sql.Table(
        name,
        _schema,
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        *(sql.Column(text, sql.Text, nullable=False) for text in ("entry", "digest", "signature")),
    )
    for name in ("ledger", "accesses")
)
records = sql.Table(
    "records",
    _schema,
    sql.Column("digest", sql.Text, primary_key=True),
    sql.Column("content", sql.LargeBinary, nullable=False),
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


def _local(project: Project) -> Sqlite:
    return Sqlite(project.state / "project.db")


def server_of(project: Project, local: Sqlite | None = None, id_: str | None = None) -> Server:
    """Postgres if one is named, or else `local`, by default the project database's file."""
    return chosen_server(local or _local(project), lambda: id_ or project_id(project))


def has_local_database(project: Project) -> bool:
    return _local(project).exists()


@lru_cache(maxsize=8)
def _engine(server: Server) -> sql.Engine:
    """It holds no connection. It remembers compiled statements and what the server can do."""
    return server.engine()


@contextmanager
def connected(server: Server, engine: sql.Engine | None = None) -> Iterator[sql.Connection]:
    with _reaching(server), (engine or _engine(server)).begin() as connection:
        yield connection


@contextmanager
def _reaching(server: Server) -> Iterator[None]:
    try:
        yield
    except sql.exc.IntegrityError:
        raise
    except ssl.SSLError as error:
        raise InputError(
            f"{server} cannot be reached over TLS: {error.strerror}. Name its authority with "
            f"`?sslrootcert=FILE` in {VARIABLE}."
        ) from None
    except ConnectionError as error:
        raise Unavailable(f"{server} cannot be used: {error.strerror}.") from None
    except sql.exc.DBAPIError as error:
        raise Unavailable(f"{server} cannot be used: {server.reason(error)}.") from None


def _check_format(server: Server, connection: sql.Connection) -> None:
    check_format(server, int(read_setting(connection, "format") or 0), FORMAT)


def create_database(project: Project, id_: str) -> None:
    with connected(server := server_of(project, id_=id_)) as connection:
        server.create(connection, _schema)
        write_setting(connection, "format", str(FORMAT))


def move_to_server(project: Project) -> bool:
    """Move the SQLite file's content to Postgres, if one is named. True if it moved."""
    local, server = _local(project), server_of(project)
    if not (isinstance(server, Postgres) and local.exists()):
        return False
    with connected(local) as source, connected(server) as target:
        source.exec_driver_sql("BEGIN IMMEDIATE")  # so that no entry is added behind the copy
        _check_format(local, source)
        if not server.holds(target):
            server.create(target, _schema)
            copy_rows(_schema, source, target)
        elif not set(source.execute(ledger.select())) <= set(target.execute(ledger.select())):
            raise InputError(
                f"{local} has ledger entries that {server} lacks, and both are this project's. "
                "Nothing was moved. Keep the one that is right, and remove the other."
            )
    local.path.rename(local.path.with_suffix(".db.moved"))
    return True


def copy_rows(tables: sql.MetaData, source: sql.Connection, target: sql.Connection) -> None:
    # Records come after the entries that cite them, since more may be added meanwhile.
    for table in tables.sorted_tables:
        for rows in source.execute(table.select()).mappings().partitions(200):
            target.execute(inserting_new(target.dialect, table), [dict(row) for row in rows])


def copy_to_file(project: Project, copy: Project) -> None:
    with transaction(project) as source, connected(local := _local(copy)) as target:
        local.create(target, _schema)
        copy_rows(_schema, source, target)


@contextmanager
def run_lock(project: Project) -> Iterator[Callable[[], bool]]:
    """Yields a call that tries to take it. It is held until the block ends."""
    server = server_of(project)
    with _reaching(server), server.run_lock() as try_lock:
        yield _reaching(server)(try_lock)


def require_database(project: Project) -> None:
    with transaction(project):
        pass


@contextmanager
def transaction(project: Project) -> Iterator[sql.Connection]:
    local, server = _local(project), server_of(project)
    if isinstance(server, Postgres) and local.exists():
        raise InputError(
            f"{VARIABLE} is set, and this project's ledger is in {local}. Run `vitrail init` to "
            "move it to Postgres, or unset the variable."
        )
    missing = InputError(
        f"{server} is missing. It holds the ledger and the split's history and is not in git, so "
        f"copy .vitrail/ from the original project or a backup, or set {VARIABLE} to the Postgres "
        "database that has it. To start afresh, delete .vitrail/, artifacts/ and dvc.lock."
    )
    if server == local and not local.exists():
        raise missing
    with connected(server) as connection:
        if not server.holds(connection):
            raise missing
        _check_format(server, connection)
        yield connection


def read_setting(connection: sql.Connection, name: str) -> str | None:
    query = sql.select(settings.c.value).where(settings.c.name == name)
    value: str | None = connection.scalar(query)
    return value


def write_setting(connection: sql.Connection, name: str, value: str) -> None:
    insert_new(connection, settings, {"name": name, "value": value})
    connection.execute(settings.update().where(settings.c.name == name).values(value=value))


def insert_new(connection: sql.Connection, table: sql.Table, row: Json) -> None:
    """Unless its key is there, as it may be from another writer at this moment."""
    connection.execute(inserting_new(connection.dialect, table), row)


def inserting_new(dialect: sql.Dialect, table: sql.Table) -> sql.Executable:
    insert = import_module(f"sqlalchemy.dialects.{dialect.name}").insert
    return cast(sql.Executable, insert(table).on_conflict_do_nothing())
