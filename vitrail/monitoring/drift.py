"""Compare cases with a reference, feature by feature. An alert needs size and significance."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from vitrail.files import Json, sha256_json
from vitrail.monitoring.features import GROUP_KINDS, Sample
from vitrail.stats.estimates import UNKNOWN
from vitrail.stats.scored import Codes
from vitrail.stats.shifts import Sides, compare_categories, compare_numbers
from vitrail.text import group_key, some

MIN_PATIENTS = 20
MAX_UNREADABLE = 0.05
GROUP_CASES = 50  # a group with fewer in the window is filled up with its earlier cases
_ON_GROUPS = 0.3  # of the false alarms
_AS_ONE = {"scores": "The scores", "embedding": "How the model sees the cases"}


@dataclass(frozen=True)
class Shift:
    kind: str
    feature: str
    size: float  # the largest change in the share of cases below a value, or in some categories
    p_value: float
    detail: str
    group: Mapping[str, str] = field(default_factory=dict)

    @property
    def subject(self) -> tuple[str, str]:
        """Scores move together, as do the embedding's axes, so each set is one matter."""
        return self.kind, "" if self.kind in _AS_ONE else self.feature

    def alert(self, salt: str) -> Json:
        """`salt` is secret and the model's own. `summary` quotes no cell value; `message` may."""
        what = f"{_AS_ONE[self.kind]} ({self.feature})" if self.kind in _AS_ONE else self.feature
        moved, names = f"{what} shifted by {self.size:.2f}", list(self.group.items())
        where = "".join(f" in {column} `{value}`" for column, value in names)
        identity = [salt, self.subject, [(column, group_key(value)) for column, value in names]]
        return {
            "id": f"{self.kind}-{sha256_json(identity)[:10]}",
            "kind": self.kind,
            "feature": self.feature,
            "group": dict(self.group),
            "size": self.size,
            "message": f"{moved}{where}: {self.detail}.",
            "summary": moved + "".join(f" in one group of {c}" for c in self.group) + ".",
        }


@dataclass(frozen=True)
class Look:
    shifts: list[Shift]  # over everyone, one for each feature that both sides have
    alarms: list[Shift]


def look(
    reference: Sample, recent: Sample, window: int, min_shift: float, false_alarm_rate: float
) -> Look:
    """At the last `window` of the `recent` cases, overall and within each group.

    Twice as many are looked at too, since a shift that lasts shows better there.
    """
    pair, before, now = _Pair(reference, recent), np.arange(len(reference)), np.arange(len(recent))
    shifts = list(pair.shifts(before, now[-window:]))
    longer = list(pair.shifts(before, now[-2 * window :])) if len(now) > window else []
    within = list(pair.group_shifts(now[-window:][0]))
    rate = false_alarm_rate * _ON_GROUPS * bool(within)
    found = _alarming(within, min_shift, rate)
    alarms: dict[object, Shift] = {}
    for shift in _alarming(shifts + longer, min_shift, false_alarm_rate - rate):
        groups = [own.group for own in found if own.feature == shift.feature]
        seen = [f"{column} `{value}`" for group in groups for column, value in group.items()]
        detail = shift.detail + f". It shows in {some(seen, 3)}" * bool(seen)
        alarms.setdefault(shift.subject, replace(shift, detail=detail))
    overall = set(alarms)
    for shift in found:
        if shift.subject not in overall:
            alarms.setdefault((shift.subject, *shift.group.items()), shift)
    return Look(shifts, list(alarms.values()))


def _alarming(shifts: list[Shift], min_shift: float, rate: float) -> list[Shift]:
    """Bonferroni's correction, with an equal share for each kind of feature."""
    tests = Counter(shift.kind for shift in shifts)
    found = [
        shift
        for shift in shifts
        if shift.size >= min_shift and shift.p_value <= rate / len(tests) / tests[shift.kind]
    ]
    return sorted(found, key=lambda shift: -shift.size)


def unreadable_shift(unreadable: int, readable: int, false_alarm_rate: float = 1) -> list[Shift]:
    """The reference had no such files, and those that remain may not stand for the batch."""
    share = unreadable / (unreadable + readable)
    chance = bdtrc(unreadable - 1, unreadable + readable, MAX_UNREADABLE)
    if share <= MAX_UNREADABLE or chance > false_alarm_rate:
        return []
    detail = f"{unreadable:,} of {unreadable + readable:,} files are missing or cannot be read"
    return [Shift("missing", "unreadable files", share, 0, detail)]


class _Pair:
    """Both samples as plain arrays: numbers with NaN for a blank, and categories with -1."""

    def __init__(self, before: Sample, now: Sample) -> None:
        self.anonymous = now.anonymous
        self.patients = [pd.factorize(own.patients)[0] for own in (before, now)]
        self.values: dict[str, list[Any]] = {}
        self.names: dict[str, list[str]] = {}
        for column in before.features.columns.intersection(now.features.columns):
            both = [own.features[column] for own in (before, now)]
            if pd.api.types.is_numeric_dtype(both[0]):
                self.values[column] = [own.to_numpy(float, na_value=np.nan) for own in both]
            else:
                codes, found = pd.factorize(np.concatenate([own.to_numpy(object) for own in both]))
                merged = pd.factorize(np.array([group_key(name) for name in found], object))[0]
                self.names[column] = list(found[np.unique(merged, return_index=True)[1]])
                self.values[column] = np.split(np.append(merged, -1)[codes], [len(before)])

    def shifts(self, before: Codes, now: Codes, of_groups: bool = True) -> Iterator[Shift]:
        for column, (first, second) in self.values.items():
            kind, _, feature = column.partition(":")
            if kind in GROUP_KINDS and not of_groups:
                continue
            if (names := self.names.get(column)) is None:
                given = before[~np.isnan(first[before])], now[~np.isnan(second[now])]
                if sides := self._sides(*given):
                    old, new = first[given[0]], second[given[1]]
                    size, p_value = compare_numbers(old, new, sides)
                    medians = (np.sort(own)[len(own) // 2] for own in (old, new))
                    detail = "its median went from {:.3g} to {:.3g}".format(*medians)
                    yield Shift(kind, feature, size, p_value, detail)
            elif found := self._categories(column, names, before, now):
                yield Shift(kind, feature, *found)

    def _categories(
        self, column: str, names: list[str], before: Codes, now: Codes
    ) -> tuple[float, float, str] | None:
        """Callers may leave out what they do not know, so fewer blanks are no shift."""
        first, second = self.values[column]
        blank = names.index(UNKNOWN) if UNKNOWN in names else -1
        before, now = before[first[before] >= 0], now[second[now] >= 0]
        if not len(before) or not len(now):
            return None
        if (second[now] == blank).mean() <= (first[before] == blank).mean():
            before, now = before[first[before] != blank], now[second[now] != blank]
        if not (sides := self._sides(before, now)):
            return None
        was, became, p_value = compare_categories(first[before], second[now], sides)
        most = (became - was).argmax()
        detail = f"`{names[most]}` grew most, from {was[most]:.0%} of cases to {became[most]:.0%}"
        return float(np.abs(became - was).sum() / 2), p_value, detail

    def _sides(self, before: Codes, now: Codes) -> Sides | None:
        if not len(before) or not len(now):
            return None
        return Sides(self.patients[0][before], self.patients[1][now], self.anonymous)

    def group_shifts(self, start: int) -> Iterator[Shift]:
        """Each group against the same group in the reference, if it has cases from `start` on."""
        for column, names in self.names.items():
            kind, _, feature = column.partition(":")
            first, second = self.values[column]
            for code in np.unique(second[start:]) if kind in GROUP_KINDS else []:
                before, now = np.flatnonzero(first == code), np.flatnonzero(second == code)
                whole = len(before) == len(first) and len(now) == len(second)
                now = now[-max(GROUP_CASES, (now >= start).sum()) :]
                counts = (
                    len(set(p[own])) for p, own in zip(self.patients, (before, now), strict=True)
                )
                if code >= 0 and not whole and min(counts) >= MIN_PATIENTS:
                    for shift in self.shifts(before, now, of_groups=False):
                        yield replace(shift, group={feature: names[code]})
