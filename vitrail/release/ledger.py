"""The ledger: who decided what, and so which model is champion. Append-only and hash-chained."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json, check_format
from vitrail.project import database
from vitrail.project.key import has_key
from vitrail.project.layout import Project

FORMAT = 1


@dataclass
class Ledger:
    """What the entries add up to. Models are keyed by version number."""

    entries: list[Json] = field(default_factory=list)
    head: str = ""
    models: dict[int, Json] = field(default_factory=dict)  # each `trained` entry
    judgements: dict[int, Json] = field(default_factory=dict)  # each latest `judged` entry
    promotions: list[Json] = field(default_factory=list)  # those in force, the champion's last
    changes: list[Json] = field(default_factory=list)  # every promotion, approval and rollback
    uses: set[tuple[str, int]] = field(default_factory=set)  # of a test set, by a version
    policies: list[Json] = field(default_factory=list)  # the last promotion's gates, and all since
    waivers: dict[str, Json] = field(default_factory=dict)  # standing ones, by group pseudonym
    need_approval: set[int] = field(default_factory=set)
    rolled_back: set[int] = field(default_factory=set)
    candidate: int | None = None
    raised: dict[str, Json] = field(default_factory=dict)  # alerts not accepted since, by id
    accepted: dict[str, Json] = field(default_factory=dict)  # findings and alerts, by id
    _earlier: list[list[Json]] = field(default_factory=list)  # `policies` before each promotion

    def apply(self, entry: Json) -> None:
        self.entries.append(entry)
        version: Any = entry.get("version")
        match entry["event"]:
            case "trained":
                self.models.setdefault(version, entry)
                self.candidate = version
            case "evaluated":
                self.uses |= {(used, version) for used in (entry["test_set"], *entry["external"])}
                self._seen_under(entry["policy"], version)
            case "judged":
                self.judgements[version] = entry
                self._seen_under(entry["policy"], version)
            case "promoted":
                self.promotions.append(entry)
                self._earlier.append([])
                self._answered_for(entry)
            case "approved":  # the champion again, on new evidence
                self.promotions[-1] = self.promotions[-1] | entry
                self._answered_for(entry)
            case "waived":
                self.waivers[entry["group"]] = entry
            case "rolled_back":  # which also undoes what its approval allowed
                self.changes.append(entry)
                self.promotions.pop()
                self.rolled_back.add(version)
                self.policies = self._earlier.pop() + self.policies
                self.waivers = {g: w for g, w in self.waivers.items() if w["version"] != version}
            case "alert":
                self.raised[entry["id"]] = entry
            case "accepted":
                self.accepted[entry["id"]] = entry
                self.raised.pop(entry["id"], None)

    def _seen_under(self, policy: Json, version: int) -> None:
        self.policies.append(policy)
        if policy["approval"] == "required":
            self.need_approval.add(version)

    def _answered_for(self, entry: Json) -> None:
        self.changes.append(entry)
        self._earlier[-1] += self.policies
        self.policies = [self.judgements[entry["version"]]["policy"]]

    @property
    def champion(self) -> int | None:
        return self.promotions[-1]["version"] if self.promotions else None

    @property
    def alerts(self) -> list[Json]:
        """The open ones against the champion."""
        own = [entry for entry in self.raised.values() if entry["version"] == self.champion]
        return [{key: entry[key] for key in ("id", "kind", "size", "message")} for entry in own]

    @property
    def fresh_alerts(self) -> list[Json]:
        """Those raised since it last became champion."""
        changes = (
            n for n, e in enumerate(self.entries) if e["event"] in ("promoted", "rolled_back")
        )
        since = {e["id"] for e in self.entries[max(changes, default=0) :] if e["event"] == "alert"}
        return [alert for alert in self.alerts if alert["id"] in since]

    def test_uses(self, test_set: str) -> Json:
        """How many models were scored on it, and on it or its earlier and later versions."""
        own = sum(used == test_set for used, _ in self.uses)
        return {"this_set": own, "in_all": len({version for _, version in self.uses})}

    def identity(self, version: int) -> str:
        return str(self.models[version]["bundle"])

    def version_of(self, identity: str | None) -> int | None:
        return next((v for v, entry in self.models.items() if entry["bundle"] == identity), None)

    def opponent_of(self, version: int | None) -> int | None:
        """The champion or, for the champion itself, its predecessor."""
        if version is not None and version == self.champion:
            replaced: int | None = self.promotions[-1]["replaces"]
            return replaced
        return self.champion

    def resolve(self, model: str) -> int:
        """`@champion`, `@candidate` or a number, as a version."""
        known = {str(version): version for version in self.models}
        if version := {"@champion": self.champion, "@candidate": self.candidate, **known}.get(
            model
        ):
            return version
        if not self.models:
            raise InputError("No model has been trained yet. Run `vitrail run`.")
        if model == "@champion":
            raise InputError(
                f"No model is champion. See why with `vitrail gate`, or name version "
                f"{self.candidate} with `--model @candidate`."
            )
        raise InputError(
            f"Expected @champion, @candidate or a version from 1 to {len(known)}, found `{model}`."
        )


def read_ledger(project: Project) -> Ledger:
    if not has_key(project) and not database.has_local_database(project):
        return Ledger()
    with database.transaction(project) as connection:
        return _replay(connection)


def ledger_head(project: Project) -> str | None:
    """The last entry's digest, without reading or checking the rest."""
    query = sql.select(database.ledger.c.digest).order_by(database.ledger.c.number.desc())
    with database.transaction(project) as connection:
        head: str | None = connection.scalar(query.limit(1))
        return head


def append(project: Project, decide: Callable[[Ledger], Json | None]) -> bool:
    """Add the entry that `decide` makes of the current ledger, if any. True if one was added.

    Entry numbers are unique, so of two writers at once the later one decides again on the
    ledger that the first left. That makes every decision a compare-and-set.
    """
    while True:
        try:
            with database.transaction(project) as connection:
                ledger = _replay(connection)
                if (event := decide(ledger)) is None:
                    return False
                now = datetime.now(UTC).isoformat(timespec="seconds")
                entry = {"format": FORMAT, "time": now, "previous": ledger.head, **event}
                text = json.dumps(entry, sort_keys=True, allow_nan=False)
                row = {"number": len(ledger.entries) + 1, "entry": text, "digest": _digest(text)}
                connection.execute(database.ledger.insert(), row)
            return True
        except sql.exc.IntegrityError:
            continue


def record(project: Project, event: Json) -> None:
    """Add an entry that holds whatever else the ledger says."""
    append(project, lambda _: event)


def signature(by: str, reason: str) -> Json:
    if not by.strip() or not reason.strip():
        raise InputError("--by and --reason go into the ledger, and neither may be blank.")
    return {"by": by, "reason": reason}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _replay(connection: sql.Connection) -> Ledger:
    ledger = Ledger()
    rows = connection.execute(sql.select(database.ledger).order_by("number")).all()
    for expected, (number, text, digest) in enumerate(rows, start=1):
        entry = json.loads(text) if _digest(text) == digest else {}
        check_format(f"Ledger entry {number}", entry.get("format", FORMAT), FORMAT)
        if number != expected or entry.get("previous") != ledger.head:
            raise CheckFailed(
                f"The ledger's chain is broken at entry {expected}: an entry was changed or "
                "removed. Restore the project database from a backup."
            )
        ledger.apply(entry)
        ledger.head = digest
    return ledger
