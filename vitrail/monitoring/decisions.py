"""The log of who was let in or refused by a server, and the patterns in it that raise an alert."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sql

from vitrail.files import Json, sha256_json
from vitrail.monitoring.log import DAY, PredictionLog, decisions

ALLOWED = "allowed"
ACCESS = "access"  # the kind of its alerts
_HOUR, _WINDOW, _USUAL_DAYS = 3600, 600, 30
_MOST_REFUSALS, _MOST_ADDRESSES = 20, 5  # in the window
_LEAST_SURGE, _SURGE = 200, 3  # requests in an hour, and times the busiest hour before


class Decision(NamedTuple):
    time: int
    subject: str
    role: str
    site: str
    purpose: str
    address: str
    outcome: str  # `allowed`, or why not


class DecisionLog(PredictionLog):
    """It lies beside the predictions. Equal decisions in one second share a row."""

    def note(self, counts: Mapping[Decision, int]) -> None:
        rows = [own._asdict() | {"requests": count} for own, count in counts.items()]
        with self._connected() as connection:
            connection.execute(decisions.insert(), rows)

    def last(self, count: int) -> list[Json]:
        query = decisions.select().order_by(decisions.c.time.desc())
        return self._select(query.limit(count) if count > 0 else query)[::-1]

    def refusals(self, since: float) -> list[Json]:
        """By caller or, where no token proved one, by address."""
        own, total = decisions.c, sql.func.sum(decisions.c.requests).label("count")
        who = sql.case((own.subject == "", own.address), else_=own.subject).label("who")
        query = sql.select(who, total).where(own.time >= since, own.outcome != ALLOWED)
        return self._select(query.group_by("who"))

    def callers(self, since: float) -> list[Json]:
        """Those whose own token was let in, with their requests and addresses."""
        own = decisions.c
        counts = (
            sql.func.sum(own.requests).label("count"),
            sql.func.count(own.address.distinct()).label("addresses"),
        )
        query = sql.select(own.subject, sql.func.max(own.role).label("role"), *counts)
        return self._select(
            query.where(own.time >= since, own.outcome == ALLOWED).group_by(own.subject)
        )

    def busiest_hour(self, subject: str, before: float) -> int:
        """That caller's or, if it is new, that of all callers together."""
        own = decisions.c
        hours = sql.select((own.time // _HOUR).label("hour"), own.requests)
        hours = hours.where(own.time.between(before - _USUAL_DAYS * DAY, before))
        for part in (hours.where(own.subject == subject).subquery(), hours.subquery()):
            totals = sql.select(sql.func.sum(part.c.requests).label("count")).group_by(part.c.hour)
            if rows := self._select(totals):
                return int(max(row["count"] for row in rows))
        return 0


def suspicious(log: DecisionLog, now: float) -> Iterator[Json]:
    for own in log.refusals(now - _WINDOW):
        if own["count"] >= _MOST_REFUSALS:
            yield _alert(
                "refusals", own["who"], own["count"], "was refused {} times in ten minutes"
            )
    for own in log.callers(now - _WINDOW):
        if own["role"] and own["addresses"] > _MOST_ADDRESSES:  # the shared token has no role
            yield _alert("addresses", own["subject"], own["addresses"], "came from {} addresses")
    for own in log.callers(now - _HOUR):
        usual = own["count"] >= _LEAST_SURGE and log.busiest_hour(own["subject"], now - _HOUR)
        if usual and own["count"] > _SURGE * usual:
            surge = f"sent {{}} requests in an hour, against at most {usual} before"
            yield _alert("surge", own["subject"], own["count"], surge)


def _alert(pattern: str, who: str, count: int, what: str) -> Json:
    """The ledger names nobody. An accepted alert comes back once the count has doubled."""
    return {
        "id": f"{ACCESS}-{sha256_json([pattern, who])[:10]}",
        "kind": ACCESS,
        "size": math.log2(count),
        "summary": f"One caller {what.format(count)}. See `vitrail accesses --server`.",
    }
