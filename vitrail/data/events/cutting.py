"""Cut each case's events at its prediction time. Nothing later leaves this module in a history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.data.events.cells import HOUR, HOURS
from vitrail.data.events.gathering import ALWAYS, MAX_EVENTS, Events
from vitrail.errors import InputError
from vitrail.records.codes import is_birth, is_discharge, under
from vitrail.records.history import EVENT, HOURS_A_YEAR, Codebook, History
from vitrail.stats.scored import Codes, Floats

# Given times, and the seconds from each to the prediction time: those that may in truth be later.
Unsure = Callable[[Floats, Floats], Any]


def spans(starts: Codes, ends: Codes) -> tuple[Codes, Codes]:
    """All places from each start up to its end, and for each the span that it is in."""
    sizes = ends - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(owners)) + (starts - (sizes.cumsum() - sizes))[owners], owners


@dataclass(frozen=True)
class Timelines:
    """Events by their owner, a patient or a case, and then by time."""

    book: Codebook
    dated: bool
    starts: Codes  # of each owner's events, and the end of the last
    births: Floats  # by owner
    undated: int  # events that were left out for want of a time or an owner
    code: NDArray[np.int32]
    time: Floats
    value: NDArray[np.float32]
    visit: NDArray[np.int32]
    case: NDArray[np.int32]

    @classmethod
    def of(cls, events: Events, owner: str, ignore: Any) -> "Timelines":
        columns, book = events.columns, Codebook(events.names["code"], events.parents)

        def flagged(test: Any) -> Any:
            return np.array(list(map(test, book.names)))[columns["code"]]

        owners, time = columns[owner], _at_discharge(events, flagged(is_discharge))
        births, born = np.full(len(events.names[owner]), np.nan), flagged(is_birth)
        np.fmin.at(births, owners[born], time[born])
        kept = ~born
        if ignore:
            kept &= ~flagged(under(ignore, book.parents))
        placed = ~np.isnan(time) & (owners > 0)
        undated, places = int((kept & ~placed).sum()), np.flatnonzero(kept & placed)
        # By content, so that the order of the rows changes nothing.
        ranks, moments = pd.factorize(time[places], sort=True)
        when = owners[places].astype(np.int64) * len(moments) + ranks
        what = np.argsort(np.argsort(book.marks))[columns["code"][places]] << 32
        what |= columns["value"][places].view(np.uint32)
        order = np.lexsort((what, when))
        fresh = np.ones(len(order), bool)
        fresh[1:] = (np.diff(when[order]) != 0) | (np.diff(what[order]) != 0)
        places = places[order[fresh]]  # overlapping exports repeat events
        starts = np.searchsorted(owners[places], np.arange(len(births) + 1))
        rest = {name: columns[name][places] for name in ("code", "value", "visit", "case")}
        dated = HOURS not in events.clocks
        return cls(book, dated, starts, births, undated, time=time[places], **rest)

    def _after(self, owners: Codes, moments: Floats) -> Codes:
        """The place of each owner's first event after that moment. A search of all at once."""
        low, high = self.starts[owners], self.starts[owners + 1]
        while (open_ := low < high).any():
            middle = (low + high) // 2
            past = open_ & (self.time[middle.clip(max=len(self.time) - 1)] <= moments)
            low, high = np.where(past, middle + 1, low), np.where(open_ & ~past, middle, high)
        return low

    def _time_at(self, places: Codes, valid: Any) -> Floats:
        return np.where(valid, np.append(self.time, np.nan)[np.where(valid, places, -1)], np.nan)

    def first(self, owners: Codes) -> Floats:
        places = self._after(owners, np.full(len(owners), ALWAYS))
        return self._time_at(places, places < self.starts[owners + 1])

    def last(self, owners: Codes) -> Floats:
        return self._time_at(self.starts[owners + 1] - 1, ~np.isnan(self.first(owners)))

    def first_of_cases(self, cases: Codes) -> Floats:
        firsts = np.full(max(cases.max(), self.case.max(initial=0)) + 1, np.nan)
        timed = (self.case > 0) & (self.time > ALWAYS)
        np.fmin.at(firsts, self.case[timed], self.time[timed])
        return firsts[cases]

    def visits_start_afresh(self) -> bool:
        """Whether most of an owner's later visits begin in the first half of the one before."""
        named = (self.visit > 0) & (self.time > ALWAYS)
        owners = np.searchsorted(self.starts, np.flatnonzero(named), "right")
        times = pd.Series(self.time[named]).groupby([owners, self.visit[named]])
        visits = times.agg(["min", "max"]).sort_values(["min", "max"], ascending=[True, False])
        middle = visits.mean(axis=1).groupby(level=0).shift()
        return bool((visits["min"] <= middle)[middle.notna()].mean() > 0.5)

    def ages(self, owners: Codes, moments: Floats) -> Floats:
        years = (moments - self.births[owners]) / (HOUR * HOURS_A_YEAR)
        return np.asarray(np.where(np.isfinite(years) & (years >= 0), years.round(1), np.nan))

    def until(self, owners: Codes, moments: Floats, unsure: Unsure) -> tuple[NDArray[Any], Codes]:
        """The events up to each moment, and for each the place of its moment."""
        ends = self._after(owners, np.nan_to_num(moments, nan=ALWAYS))
        if (ends - self.starts[owners]).sum() > MAX_EVENTS:
            raise InputError(
                f"data.events: the cases' histories have over {MAX_EVENTS:,} events in all. Use "
                "fewer cases of each patient, or drop codes with data.ignore."
            )
        places, cases = spans(self.starts[owners], ends)
        seconds = moments[cases] - self.time[places]
        if not (kept := ~unsure(self.time[places], seconds)).all():
            places, cases, seconds = places[kept], cases[kept], seconds[kept]
        events = np.empty(len(places), EVENT)
        events["hours"] = np.where(np.isfinite(seconds), seconds / HOUR, np.nan)
        events["code"], events["value"] = self.code[places], self.value[places]
        events["visit"] = _renumbered(self.visit[places], cases)
        return events, cases

    def later(self, owners: Codes, moments: Floats) -> Iterator[History]:
        """What follows each moment, with `hours` after it. A visit under way has the number -1."""
        cuts = self._after(owners, np.nan_to_num(moments, nan=np.inf))
        for owner, cut, moment in zip(owners.tolist(), cuts.tolist(), moments, strict=True):
            own, before = slice(cut, self.starts[owner + 1]), self.visit[self.starts[owner] : cut]
            events = np.empty(own.stop - cut, EVENT)
            events["code"], events["value"] = self.code[own], self.value[own]
            events["hours"] = (self.time[own] - moment) / HOUR
            events["visit"] = self.visit[own]
            if self._has_visits:
                events["visit"][np.isin(self.visit[own], before[before > 0])] = -1
            yield History(events, self.book)

    @cached_property
    def _has_visits(self) -> bool:
        return bool(self.visit.any())


def _at_discharge(events: Events, discharges: Any) -> Floats:
    """The events' times. One without is dated at its visit's discharge, if that is known."""
    own = events.columns
    time, stay = own["time"], own["visit"] if own["visit"].any() else own["case"]
    if not (undated := np.isnan(time) & (stay > 0)).any():
        return time

    def stays(chosen: Any) -> Any:
        return own["patient"][chosen].astype(np.int64) << 32 | stay[chosen]

    ends = pd.Series(time[discharges]).groupby(stays(discharges)).max()
    time = time.copy()
    time[undated] = ends.reindex(stays(undated))
    return time


def _renumbered(visits: NDArray[np.int32], cases: Codes) -> NDArray[Any]:
    """From 1 in each case, by first event."""
    numbers, named = np.zeros(len(visits), np.int32), visits > 0
    ranks, found = pd.factorize(cases[named] << 32 | visits[named])
    numbers[named] = 1 + ranks - np.searchsorted(found >> 32, found >> 32)[ranks]
    return numbers
