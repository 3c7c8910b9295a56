"""Where the project database lies: in an SQLite file, or in a schema of a team's Postgres."""

import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from vitrail.errors import InputError

VARIABLE = "VITRAIL_DATABASE_URL"
_APPEND_ONLY = "the ledger is append-only"
_SECONDS = 30


@dataclass(frozen=True)
class Sqlite:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        return self.path.exists()

    def engine(self, pooled: bool = False) -> sql.Engine:
        def on_connect(connection: Any, _: object) -> None:
            connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")

        url = sql.URL.create("sqlite", database=str(self.path))
        pool = sql.QueuePool if pooled else sql.NullPool
        engine = sql.create_engine(url, poolclass=pool, connect_args={"timeout": _SECONDS})
        sql.event.listen(engine, "connect", on_connect)
        return engine

    def holds(self, connection: sql.Connection) -> bool:
        return True

    def create(self, connection: sql.Connection, tables: sql.MetaData) -> None:
        self.extend(connection, tables)
        for change in ("UPDATE", "DELETE"):
            connection.exec_driver_sql(
                f"CREATE TRIGGER IF NOT EXISTS ledger_no_{change.lower()} BEFORE {change} "
                f"ON ledger BEGIN SELECT RAISE(ABORT, '{_APPEND_ONLY}'); END"
            )

    def extend(self, connection: sql.Connection, tables: sql.MetaData) -> None:
        """Add the tables if they are not there. Another process may be doing the same."""
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers never wait for a writer
        if not set(tables.tables) <= set(sql.inspect(connection).get_table_names()):
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            tables.create_all(connection)

    @contextmanager
    def run_lock(self) -> Iterator[Callable[[], bool]]:
        from filelock import FileLock, Timeout

        lock = FileLock(self.path.with_name("run.lock"))

        def try_lock() -> bool:
            with suppress(Timeout):
                lock.acquire(blocking=False)
            return lock.is_locked

        try:
            yield try_lock
        finally:
            lock.release(force=True)

    def scrub(self, connection: sql.Connection) -> None:
        """Deleted rows would linger in the write-ahead log."""
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def reason(self, error: sql.exc.DBAPIError) -> str:
        return str(error.orig)


@dataclass(frozen=True)
class Postgres:
    url: sql.URL = field(repr=False)
    schema: str

    def __str__(self) -> str:
        return f"Schema {self.schema} in the Postgres database `{self.url.database}`"

    def engine(self, pooled: bool = False) -> sql.Engine:
        options: dict[str, Any] = {"timeout": _SECONDS, "ssl_context": self._tls()}
        url = self.url.set(drivername="postgresql+pg8000", query={})
        pool: dict[str, Any] = {"pool_pre_ping": True} if pooled else {"poolclass": sql.NullPool}
        engine = sql.create_engine(url, connect_args=options, hide_parameters=True, **pool)
        return engine.execution_options(schema_translate_map={None: self.schema})

    def _tls(self) -> ssl.SSLContext | bool:
        """Checked TLS, unless the server is on this machine or the URL says otherwise."""
        query, local = self.url.query, self.url.host in ("localhost", "127.0.0.1", "::1")
        mode = query.get("sslmode", "disable" if local else "verify-full")
        if set(query) - {"sslmode", "sslrootcert"} or mode not in (
            "disable",
            "require",
            "verify-full",
        ):
            raise InputError(
                f"{VARIABLE}: expected no options but sslmode (disable, require or verify-full) "
                "and sslrootcert, found others. Remove them."
            )
        if (authority := str(query.get("sslrootcert", ""))) and not Path(authority).is_file():
            raise InputError(f"{VARIABLE}: expected a file at sslrootcert, found no {authority}.")
        if mode == "verify-full":
            return ssl.create_default_context(cafile=authority or None)
        return mode == "require"

    def holds(self, connection: sql.Connection) -> bool:
        query = sql.text("SELECT count(*) FROM pg_namespace WHERE nspname = :name")
        return bool(connection.scalar(query, {"name": self.schema}))

    def create(self, connection: sql.Connection, tables: sql.MetaData) -> None:
        connection.execute(sql.schema.CreateSchema(self.schema))
        tables.create_all(connection)
        schema = connection.dialect.identifier_preparer.quote(self.schema)
        connection.exec_driver_sql(
            f"CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN RAISE EXCEPTION '{_APPEND_ONLY}'; END $$"
        )
        connection.exec_driver_sql(
            f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {schema}.ledger "
            f"FOR EACH STATEMENT EXECUTE FUNCTION {schema}.refuse()"
        )

    def extend(self, connection: sql.Connection, tables: sql.MetaData) -> None:
        connection.execute(
            sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(self.schema)))
        )
        tables.create_all(connection)

    @contextmanager
    def run_lock(self) -> Iterator[Callable[[], bool]]:
        """It belongs to a connection, and ends with it."""
        connection = self.engine().execution_options(isolation_level="AUTOCOMMIT").connect()
        query = sql.select(sql.func.pg_try_advisory_lock(sql.func.hashtext(f"{self.schema} run")))
        try:
            yield lambda: bool(connection.scalar(query))
        finally:
            connection.invalidate()  # which closes it, even if the server has gone

    def scrub(self, connection: sql.Connection) -> None:
        """That is left to the server's own vacuuming."""

    def reason(self, error: sql.exc.DBAPIError) -> str:
        detail = error.orig.args[0] if error.orig else ""
        return str(detail["M"] if isinstance(detail, dict) else detail).rstrip(".")


Server = Sqlite | Postgres


def chosen_server(local: Sqlite, project_id: Callable[[], str]) -> Server:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return local
    try:
        url = sql.make_url(text)
    except (sql.exc.ArgumentError, ValueError):
        url = None
    # The URL is not quoted, since it may hold a password.
    if not (
        url and url.get_backend_name() in ("postgresql", "postgres") and url.username and url.host
    ):
        raise InputError(
            f"{VARIABLE}: expected postgresql://USER:PASSWORD@HOST/DATABASE. Correct it."
        )
    return Postgres(url, f"vitrail_{project_id()}")
