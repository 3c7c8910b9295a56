"""Look at what the champion has scored since the last look, and at labels that have arrived."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.monitoring import drift, performance
from vitrail.monitoring.features import Sample
from vitrail.monitoring.log import DAY, UNREADABLE, PredictionLog
from vitrail.monitoring.traffic import Traffic
from vitrail.problem.deployment import Monitor
from vitrail.stats.shifts import look_share

DRIFT, LABELS = "drift", "labels"
_MOST_WINDOWS = 12  # a longer backlog gets larger windows, and not more looks
_LARGEST_WINDOW, _FURTHEST_BACK = 5000, 50_000
_ON_UNREADABLE = 0.02  # of the false alarms
_EARLIER_CASES = 1000  # from which a small group is filled up


@dataclass(frozen=True)
class Watch:
    log: PredictionLog
    version: int
    kind: Kind
    reference: Sample
    judged: Json  # its last judgement in the ledger
    settings: Monitor
    salt: str
    on_alerts: Callable[[list[Json], float], None]  # with the time of the newest case

    def _rate(self, sort: str) -> float:
        """The chance of a false alarm that the next look may take."""
        year = time.time() - 365 * DAY
        made = sum(look["sort"] == sort and look["time"] > year for look in self.log.looks())
        return self.settings.false_alarm_rate * look_share(made + 1)

    def looks(self, sort: str) -> list[Json]:
        own = self.log.looks()
        return [look for look in own if (look["model"], look["sort"]) == (self.version, sort)]

    def _keep(self, sort: str, upto: int, summary: Json) -> None:
        # First, so that a crash between the two loses none.
        self.on_alerts(summary["alerts"], summary["until"])
        place = {"model": self.version, "sort": sort, "upto": upto}
        self.log.keep_look(place | {"time": time.time(), "summary": summary})

    def look_at_traffic(self) -> int:
        """Returns how many cases are too few for a look, and wait for the next."""
        numbers = self.log.numbers(self.version, _upto(self.looks(DRIFT)))
        size = max(self.settings.window, math.ceil(len(numbers) / _MOST_WINDOWS))
        size, seen = min(size, _LARGEST_WINDOW), 0
        for end in _ends(len(numbers), size):
            if summary := self._window(*self._rows(numbers[end - 1], size)):
                self._keep(DRIFT, numbers[end - 1], summary)
                seen = end
        return len(numbers) - seen

    def _rows(self, upto: int, size: int) -> tuple[list[Json], int]:
        """A window and what came before it, and its size. It reaches back for enough patients."""
        while True:
            rows = self.log.latest(self.version, size + max(size, _EARLIER_CASES), upto)
            enough = Traffic(rows[-size:]).patients.nunique() >= drift.MIN_PATIENTS
            if enough or len(rows) <= size or size >= _FURTHEST_BACK:
                return rows, size
            size += size // 2

    def _window(self, rows: list[Json], size: int) -> Json | None:
        window = rows[-size:]
        cases = Traffic([row for row in window if row["role"] != UNREADABLE])
        rate, unread = self._rate(DRIFT), len(window) - len(cases.rows)
        alarms = drift.unreadable_shift(unread, len(cases.rows), rate * _ON_UNREADABLE)
        summary: Json = {
            "first": window[0]["number"],
            "from": window[0]["time"],
            "until": window[-1]["time"],
            "cases": len(cases.rows),
            "patients": cases.patients.nunique(),
            "shifts": [],
            **dict.fromkeys(("estimate", "measured", "abstains", "unfamiliar")),
        }
        if summary["patients"] >= drift.MIN_PATIENTS:
            recent = Traffic([row for row in rows if row["role"] != UNREADABLE])
            sample, results = recent.sample(self.reference.columns("population")), cases.results
            found = drift.look(
                self.reference,
                sample,
                len(results),
                self.settings.min_shift,
                rate * (1 - _ON_UNREADABLE),
            )
            alarms += found.alarms
            summary |= {
                "shifts": [[own.kind, own.feature, own.size] for own in found.shifts],
                "estimate": self.kind.estimated(results),
                "measured": self._measured([row for row in cases.rows if row["target"]]),
                "abstains": float(results.abstain.mean()),
                "unfamiliar": float(results.unfamiliar.mean()),
            }
        elif not alarms:
            return None
        return summary | {"alerts": [own.alert(self.salt) for own in alarms]}

    def _measured(self, rows: list[Json]) -> Json | None:
        enough = Traffic(rows).patients.nunique() >= drift.MIN_PATIENTS
        return performance.measured(self.kind, Traffic(rows)) if enough else None

    def look_at_labels(self) -> None:
        newest = self.log.last_labelled()
        if not (changed := self.log.numbers(self.version, 0, _upto(self.looks(LABELS)))):
            return
        for look in self.looks(DRIFT):
            before, last = look["summary"]["first"] - 1, look["upto"]
            if bisect_right(changed, before) < bisect_right(changed, last):
                rows = self.log.latest(self.version, _FURTHEST_BACK, last, before, labelled=True)
                look["summary"]["measured"] = self._measured(rows)
                self.log.keep_look(look)
        rows = self.log.latest(self.version, self.settings.labelled_cases, labelled=True)
        if rows:
            rate = self._rate(LABELS)
            summary = performance.review(self.kind, Traffic(rows), self.judged, self.salt, rate)
            self._keep(LABELS, newest, summary | {"until": rows[-1]["time"]})

    def challengers(self, kind_of: Callable[[int], Kind]) -> Iterator[Json]:
        """Each model that scored the champion's latest cases too, in shadow or as a canary."""
        latest = self.log.latest(self.version, self.settings.labelled_cases)
        own = {row["id"]: row for row in latest if row["record"]}
        others = self.log.companions(self.version, latest[0]["number"]) if latest else []
        for version in sorted({row["model"] for row in others}):
            theirs = [r for r in others if r["model"] == version and r["record"] and r["id"] in own]
            if theirs:
                paired = Traffic([own[row["id"]] for row in theirs])
                found = performance.compare(self.kind, paired, kind_of(version), Traffic(theirs))
                yield found | {"version": version}


def _upto(looks: list[Json]) -> int:
    return looks[-1]["upto"] if looks else 0


def _ends(count: int, size: int) -> list[int]:
    """Of whole windows, and of one with the newest cases, which overlaps the one before."""
    return [*range(size, count + 1, size), *[count] * (count % size >= drift.MIN_PATIENTS)]
