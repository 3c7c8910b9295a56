"""The prediction log. It holds results and features under pseudonyms, and no image, id or name."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, cast

import sqlalchemy as sql

from vitrail.files import Json, check_format
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.project.servers import Postgres, Sqlite

FORMAT = 1
DAY = 86_400
# An answer came from the `champion` or a `canary`. Nobody saw a `shadow`'s.
SHADOW, UNREADABLE, REPLACED = "shadow", "unreadable", "replaced"
KEYS = ("id", "study", "accession")  # by which a label finds its predictions

_schema = sql.MetaData()
_Number = sql.BigInteger().with_variant(sql.Integer, "sqlite")
_formats = sql.Table("log_format", _schema, sql.Column("format", sql.Integer, primary_key=True))
_rows = sql.Table(
    "predictions",
    _schema,
    sql.Column("number", _Number, primary_key=True),
    sql.Column("id", sql.Text, nullable=False),
    sql.Column("time", sql.Double, nullable=False, index=True),
    sql.Column("model", sql.Integer, nullable=False),
    sql.Column("role", sql.Text, nullable=False),
    sql.Column("patient", sql.Text),
    sql.Column("study", sql.Text),
    sql.Column("accession", sql.Text),
    sql.Column("source", sql.Text),  # stands for the files' content
    sql.Column("record", sql.JSON),  # results, traits, place and groups
    sql.Column("target", sql.Text),
    sql.Column("standing", sql.Text),  # the target that monitor.labels gave last
    sql.Column("labelled", sql.BigInteger),  # microseconds since 1970
    sql.UniqueConstraint("id", "model"),
    sql.Index("predictions_model", "model", "number"),
    sqlite_autoincrement=True,
)
for _name in ("patient", "study", "accession", "labelled"):
    _given = _rows.c[_name].is_not(None)
    sql.Index(f"predictions_{_name}", _rows.c[_name], sqlite_where=_given, postgresql_where=_given)
_looks = sql.Table(
    "looks",
    _schema,
    sql.Column("model", sql.Integer, primary_key=True),
    sql.Column("sort", sql.Text, primary_key=True),
    sql.Column("upto", sql.BigInteger, primary_key=True),
    sql.Column("time", sql.Double, nullable=False),
    sql.Column("summary", sql.JSON, nullable=False),
)
decisions = sql.Table(
    "decisions",
    _schema,
    sql.Column("time", sql.BigInteger, nullable=False, index=True),
    *(
        sql.Column(name, sql.Text, nullable=False)
        for name in ("subject", "role", "site", "purpose", "address", "outcome")
    ),
    sql.Column("requests", sql.Integer, nullable=False),
)
_BLANK = dict.fromkeys(("patient", "study", "accession", "source", "record"))


def iso_time(seconds: float) -> str:
    """A time of this log, as the ledger writes its own."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class PredictionLog:
    def __init__(self, project: Project) -> None:
        database.require_database(project)
        self._server = database.server_of(project, Sqlite(project.prediction_log))
        self._engine = self._server.engine(pooled=True)
        self._insert = database.inserting_new(self._engine.dialect, _rows)
        with self._connected() as connection:
            self._server.extend(connection, _schema)
            found = connection.scalar(sql.select(sql.func.max(_formats.c.format)))
            check_format("The prediction log", found or FORMAT, FORMAT)
            if found is None:
                database.insert_new(connection, _formats, {"format": FORMAT})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[sql.Connection]:
        with database.connected(self._server, self._engine) as connection:
            yield connection

    def _select(self, query: Any) -> list[Json]:
        with self._connected() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def copy_to_file(self, path: Path) -> None:
        with self._connected() as source, database.connected(local := Sqlite(path)) as target:
            local.extend(target, _schema)
            database.copy_rows(_schema, source, target)

    def take_over(self, local: Sqlite) -> None:
        """Its rows, into Postgres."""
        with database.connected(local) as source, self._connected() as target:
            database.copy_rows(_schema, source, target)
            table = f"{cast(Postgres, self._server).schema}.{_rows.name}"
            last = sql.func.coalesce(sql.func.max(_rows.c.number), 1)
            target.execute(
                sql.select(sql.func.setval(sql.func.pg_get_serial_sequence(table, "number"), last))
            )

    def add(self, rows: Sequence[Json]) -> None:
        """They are on disk when this returns."""
        with self._connected() as connection:
            connection.execute(self._insert, [_BLANK | row for row in rows])

    def answered(self, id_: str) -> Json | None:
        query = _rows.select().where(_rows.c.id == id_, _rows.c.role.not_in([SHADOW, UNREADABLE]))
        return next(iter(self._select(query)), None)

    def mark_replaced(self, id_: str) -> None:
        """Lineage still finds it, and monitoring passes over it."""
        own = _rows.c.id == id_
        with self._connected() as connection:
            connection.execute(_rows.delete().where(own, _rows.c.role == SHADOW))
            connection.execute(_rows.update().where(own).values(role=REPLACED))

    def numbers(self, model: int, after: int, labelled_after: int | None = None) -> list[int]:
        query = sql.select(_rows.c.number).where(_rows.c.model == model, _rows.c.number > after)
        if labelled_after is not None:
            query = query.where(_rows.c.labelled > labelled_after)
        with self._connected() as connection:
            return sorted(connection.scalars(query))

    def latest(
        self,
        model: int,
        count: int,
        upto: int | None = None,
        after: int = 0,
        labelled: bool = False,
    ) -> list[Json]:
        """Oldest first."""
        query = _rows.select().where(_rows.c.model == model, _rows.c.number > after)
        query = query.where(_rows.c.role != REPLACED)
        if upto is not None:
            query = query.where(_rows.c.number <= upto)
        if labelled:
            query = query.where(_rows.c.labelled.is_not(None), _rows.c.target != "")
        return self._select(query.order_by(_rows.c.number.desc()).limit(count))[::-1]

    def companions(self, model: int, first: int) -> list[Json]:
        """Other models' rows about the cases that `model` scored from row `first` on."""
        own = sql.select(_rows.c.id).where(_rows.c.model == model, _rows.c.number >= first)
        return self._select(_rows.select().where(_rows.c.model != model, _rows.c.id.in_(own)))

    def find(self, key: str, values: Sequence[str]) -> list[Json]:
        columns = (
            _rows.c.number,
            _rows.c.model,
            _rows.c.target,
            _rows.c.standing,
            _rows.c.record,
            _rows.c[key].label("key"),
        )
        query = sql.select(*columns).where(_rows.c.role.not_in([UNREADABLE, REPLACED]))
        parts = (values[start : start + 5000] for start in range(0, len(values), 5000))
        return [row for part in parts for row in self._select(query.where(_rows.c[key].in_(part)))]

    def of_patient(self, patient: str, sources: Collection[str]) -> list[Json]:
        """By their pseudonym, or by a file of theirs."""
        theirs = sql.or_(_rows.c.patient == patient, _rows.c.source.in_(sources))
        return self._select(_rows.select().where(theirs).order_by(_rows.c.number))

    def set_targets(self, by_number: Mapping[int, str], standing: bool) -> None:
        change = _rows.update().where(_rows.c.number == sql.bindparam("row"))
        now = time.time_ns() // 1000
        names = ("target", "standing") if standing else ("target",)
        if rows := [
            {"row": n, "labelled": now} | dict.fromkeys(names, own) for n, own in by_number.items()
        ]:
            with self._connected() as connection:
                connection.execute(change, rows)

    def last_labelled(self) -> int:
        query = sql.select(sql.func.max(_rows.c.labelled)).where(_rows.c.labelled.is_not(None))
        with self._connected() as connection:
            return connection.scalar(query) or 0

    def looks(self) -> list[Json]:
        """What monitoring has found so far, oldest first. They hold counts and estimates only."""
        return self._select(_looks.select().order_by(_looks.c.upto))

    def keep_look(self, look: Json) -> None:
        same = [column == look[column.name] for column in _looks.primary_key]
        with self._connected() as connection:
            database.insert_new(connection, _looks, look)
            connection.execute(_looks.update().where(*same).values(summary=look["summary"]))

    def expire(self, days: float) -> None:
        self._delete(_rows.c.time < (oldest := time.time() - days * DAY))
        with self._connected() as connection:
            connection.execute(decisions.delete().where(decisions.c.time < oldest))

    def remove(self, ids: Collection[str]) -> None:
        self._delete(_rows.c.id.in_(ids))

    def _delete(self, which: Any) -> None:
        with self._connected() as connection:
            gone = connection.execute(_rows.delete().where(which))
        if gone.rowcount:
            with self._connected() as connection:
                self._server.scrub(connection)


def move_log_to_server(project: Project) -> bool:
    local = Sqlite(project.prediction_log)
    if database.server_of(project, local) == local or not local.exists():
        return False
    with PredictionLog(project) as log:
        log.take_over(local)
    local.path.rename(local.path.with_suffix(".db.moved"))
    return True
