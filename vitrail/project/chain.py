"""A table of numbered JSON entries. Each is signed, and holds the digest of the one before.

A copy of the last row, the *head*, lies outside the database and shows when rows are cut off.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql

from vitrail.errors import CheckFailed
from vitrail.files import Json, check_format, read_record, write_record
from vitrail.project import database
from vitrail.project.key import load_key, public_key
from vitrail.project.layout import Project
from vitrail.project.signing import Signer, is_signed

FORMAT = 1


class Row(NamedTuple):
    number: int
    entry: str
    digest: str
    signature: str


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def canonical(entry: Json) -> str:
    return json.dumps(entry, sort_keys=True, allow_nan=False)


def next_entry(last: Row | None, event: Json) -> Json:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    place = {"number": last.number + 1 if last else 1, "previous": last.digest if last else ""}
    return event | place | {"format": FORMAT, "time": now}


@dataclass(frozen=True)
class Chain:
    table: sql.Table
    title: str

    @property
    def purpose(self) -> str:
        return f"application/vnd.vitrail.{self.table.name}+json"

    def head_path(self, project: Project) -> Path:
        return project.state / f"{self.table.name}.head"

    def seal(self, entry: Json, signer: Signer) -> Row:
        text = canonical(entry)
        return Row(entry["number"], text, _digest(text), signer.sign(self.purpose, text.encode()))

    def is_sealed(self, row: Row, public: str) -> bool:
        text = row.entry.encode(errors="replace")
        return _digest(row.entry) == row.digest and is_signed(
            public, self.purpose, text, row.signature
        )

    def stored(self, project: Project) -> tuple[list[Row], Row | None]:
        """The rows and the head, unchecked. The head is written last, so it is read first."""
        head = self.head(project)
        with database.transaction(project) as connection:
            rows = connection.execute(self.table.select().order_by("number"))
            return [Row(*row) for row in rows], head

    def head(self, project: Project) -> Row | None:
        path = self.head_path(project)
        return read_head(path) if path.exists() else None

    def last(self, project: Project) -> Row | None:
        """Without reading the rest."""
        head, number = self.head(project), self.table.c.number
        with database.transaction(project) as connection:
            query = self.table.select().where(number >= (head.number if head else 0))
            rows = [Row(*row) for row in connection.execute(query.order_by(number))]
        if head and head not in rows:
            raise CheckFailed(self._cut_off(head, project))
        return rows[-1] if rows else None

    def read(self, project: Project) -> tuple[list[Json], Row | None]:
        """The entries and the last row. Its signature vouches for all before it."""
        rows, head = self.stored(project)
        entries, faults = self.check(rows, public_key(project), rows[-1:])
        if faults:
            raise CheckFailed(f"{faults[0]} Restore the project database from a backup.")
        if head and rows[head.number - 1 : head.number] != [head]:
            raise CheckFailed(self._cut_off(head, project))
        return entries, rows[-1] if rows else None

    def _cut_off(self, head: Row, project: Project) -> str:
        return (
            f"{self.title} was cut off or rewritten: it lacks entry {head.number}, which "
            f"{self.head_path(project)} holds. Restore the database. If you restored an older one "
            "on purpose, move that file away and keep it."
        )

    def check(
        self, rows: Sequence[Row], public: str, signed: Sequence[Row]
    ) -> tuple[list[Json], list[str]]:
        """The entries, and what is wrong with them. Signatures are checked on `signed`."""
        entries = [
            json.loads(row.entry) if _digest(row.entry) == row.digest else None for row in rows
        ]
        faults = list(self._broken_links(rows, entries))
        faults += [
            f"{self.title}'s entry {row.number} is not signed by the project's key: it was edited "
            "or forged."
            for row in signed
            if _digest(row.entry) == row.digest and not self.is_sealed(row, public)
        ]
        return [entry for entry in entries if entry], faults

    def _broken_links(self, rows: Sequence[Row], entries: Sequence[Json | None]) -> Iterator[str]:
        before, broken = Row(0, "", "", ""), f"{self.title}'s chain is broken at entry"
        for row, entry in zip(rows, entries, strict=True):
            if row.number != before.number + 1:
                yield f"{broken} {before.number + 1}: it was removed."
            elif entry is None:
                yield f"{broken} {row.number}: it was edited."
            else:
                check_format(f"{self.title}'s entry {row.number}", entry["format"], FORMAT)
                if entry["number"] != row.number:
                    yield f"{broken} {row.number}: it was moved there from {entry['number']}."
                elif entry["previous"] != before.digest:
                    yield f"{broken} {row.number}: the one before it was edited or replaced."
            before = row

    def add(self, project: Project, entry: Json) -> bool:
        """False if another writer has just taken its number."""
        from filelock import FileLock

        row = self.seal(entry, load_key(project).signer)
        try:
            with database.transaction(project) as connection:
                connection.execute(self.table.insert(), row._asdict())
        except sql.exc.IntegrityError:
            return False
        with FileLock(project.state / "heads.lock"):
            if (head := self.head(project)) is None or head.number < row.number:
                write_record(self.head_path(project), FORMAT, row._asdict())
        return True


def read_head(path: Path) -> Row:
    record = read_record(path, FORMAT)
    return Row(int(record.get("number", 0)), *(str(record.get(key)) for key in Row._fields[1:]))


LEDGER = Chain(database.ledger, "The ledger")
ACCESSES = Chain(database.accesses, "The access log")
