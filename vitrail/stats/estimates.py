"""Estimates with intervals: overall, by class, group and intersection, and against an opponent."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.stats.bootstrap import (
    MIN_CLASS_PATIENTS,
    REPLICATES,
    bounds,
    unseen_errors,
    unseen_spread,
)
from vitrail.stats.measuring import Measured, measure
from vitrail.stats.scored import (
    FOR_LOWER_BOUND,
    GRADED,
    OF_WHOLE_CASES,
    RANGES,
    SHARES,
    Codes,
    Flags,
    Floats,
    Scored,
)

UNKNOWN = "unknown"  # the group of cases whose attribute is not known
MOST_INTERSECTIONS = 200  # of two attributes; the largest are kept
MOST_CLASSES_BY_GROUP = 20
_AT_ONCE = 1000  # classes times groups, which bounds the memory

Role = (
    Literal["level", "class", "gap", "change", "firm level", "firm change"]
    | Literal["external", "stress", "lead", "attack"]
)
OVERALL: list[Role] = ["level", "firm level", "class", "change", "firm change"]
BY_GROUP: list[Role] = ["level", "firm level", "class", "gap", "firm change"]
_LOOSE = ("level", "class", "change")


def least_patients(role: Role) -> int:
    """How many patients a class must rest on to enter an estimate."""
    return 1 if role in _LOOSE else MIN_CLASS_PATIENTS


@dataclass(frozen=True)
class Estimate:
    """A `level` or `class` metric, a group's `gap` to the rest, or a `change` from the opponent.

    An `external` one is a level on another test set, and a `stress` one the change that degraded
    images bring. A `lead` is over a control, and an `attack` a level under one. These, a `gap`
    and a `firm` one leave out classes with few patients. `value` is None where it cannot be
    measured.
    """

    role: Role
    name: str
    group: dict[str, str]
    value: float | None
    low: float | None
    high: float | None
    patients: int
    cases: int
    classes: dict[str, int]  # those averaged, each with the patients that it rests on
    left_out: dict[str, int]
    replicates: Any = field(repr=False, compare=False)  # sorted; None where no gate needs them

    def figure(self) -> Json:
        return {key: getattr(self, key) for key in ("name", "value", "low", "high")}

    def summary(self) -> Json:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "replicates"}


def estimate_all(
    scored: Scored,
    patients: pd.Series,
    groups: Mapping[str, pd.Series],
    opponent: Scored | None = None,
    seed: int = 0,
) -> list[Estimate]:
    """Every estimate that a gate or report may ask for, all from the same patient weights."""
    engine = Engine(scored, patients, seed)
    estimates = list(engine.overall(OVERALL, opponent))
    for column, values in groups.items():
        estimates += engine.by_group(column, values, BY_GROUP, opponent)
    for first, second in combinations(groups, 2):
        estimates += engine.intersections({first: groups[first], second: groups[second]})
    return estimates


class Engine:
    def __init__(self, scored: Scored, patients: Any, seed: int = 0) -> None:
        self.scored, self.patients, self.seed = scored, pd.factorize(patients)[0], seed
        self.classes = np.array(scored.classes)

    def overall(
        self, roles: Collection[Role], opponent: Scored | None = None
    ) -> Iterator[Estimate]:
        everyone = np.zeros(len(self.patients), np.intp)
        (own,) = self._measure(self.scored, everyone)
        rival = self._measure(opponent, everyone)[0] if opponent else None
        return self._estimates(roles, {}, own, None, rival)

    def by_group(
        self,
        column: str,
        values: pd.Series,
        roles: Collection[Role],
        opponent: Scored | None = None,
    ) -> Iterator[Estimate]:
        codes, names = pd.factorize(values, sort=True)
        if len(self.classes) > MOST_CLASSES_BY_GROUP:
            roles = [role for role in roles if role != "class"]
        for batch in self._batches(len(names)):
            # The unknown may belong to this very group, so they are no part of the rest.
            known = np.asarray(names != UNKNOWN)
            places = np.where(known, len(batch), -1)
            places[batch] = np.arange(len(batch))
            cells, count = places[codes], int(places.max()) + 1
            unions, inside = None, np.eye(len(batch), count, dtype=bool)
            if "gap" in roles:
                unions = np.vstack([inside, ~inside & np.append(known[batch], True)[:count]])
            own = self._measure(self.scored, cells, unions)
            rivals = opponent and self._measure(opponent, cells)
            for n, name in enumerate(names[batch]):
                rest = own[len(batch) + n] if "gap" in roles else None
                yield from self._estimates(
                    roles, {column: name}, own[n], rest, rivals[n] if rivals else None
                )

    def intersections(self, groups: Mapping[str, pd.Series]) -> Iterator[Estimate]:
        table = pd.DataFrame(groups).reset_index(drop=True)
        members = table.groupby(list(table)).indices
        known = sorted(
            (key for key in members if UNKNOWN not in key), key=lambda k: -len(members[k])
        )
        kept = sorted(known[:MOST_INTERSECTIONS])
        for batch in self._batches(len(kept)):
            cells = np.full(len(table), -1)
            for cell, place in enumerate(batch):
                cells[members[kept[place]]] = cell
            for place, own in zip(batch, self._measure(self.scored, cells), strict=True):
                yield from self._estimates(
                    ["level"], dict(zip(table, kept[place], strict=True)), own
                )

    def _batches(self, count: int) -> Iterator[Codes]:
        size = max(1, min(100, _AT_ONCE // len(self.classes)))
        return (np.arange(start, min(count, start + size)) for start in range(0, count, size))

    def _measure(self, scored: Scored, cells: Codes, unions: Flags | None = None) -> list[Measured]:
        return measure(scored, self.patients, cells, unions, self.seed)

    def _estimates(
        self,
        roles: Collection[Role],
        group: dict[str, str],
        own: Measured,
        rest: Measured | None = None,
        rival: Measured | None = None,
    ) -> Iterator[Estimate]:
        every, each = [np.ones(len(self.classes), bool)], np.eye(len(self.classes), dtype=bool)
        others = {"gap": rest} | dict.fromkeys(("change", "firm change", "stress", "lead"), rival)
        for role in roles:
            if (other := others.get(role)) is None and role in others:
                continue
            for among in every if role != "class" else each if len(each) > 1 else []:
                for name in own.values:
                    if role == "class" and name in OF_WHOLE_CASES:
                        continue
                    if other is None or name in other.values:
                        yield self._estimate(role, name, group, own, other, among)

    def _estimate(
        self,
        role: Role,
        name: str,
        group: dict[str, str],
        own: Measured,
        other: Measured | None,
        among: Flags,
    ) -> Estimate:
        support = own.support[name]
        support = np.minimum(support, other.support[name]) if other else support
        used = among & (support >= least_patients(role))
        summed = role != "class" and self.scored.summed.get(name)
        scale = summed * used.sum() if summed else 1
        value = low = high = draws = None
        if used.any():
            point = (own.values[name] - (other.values[name] if other else 0))[used].mean()
            found = scale * self._draws(name, used, own, other, bool(other) and role != "gap")
            if np.isfinite(point) and np.isfinite(found).all():
                value, draws = float(scale * point), found.astype(np.float32)
                low, high = bounds(value, draws)

        def counts(chosen: Flags) -> dict[str, int]:
            return dict(zip(self.classes[chosen].tolist(), support[chosen].tolist(), strict=True))

        gated = role != "class" and not (role == "level" and group)
        sizes = own.patients, own.cases, counts(used), counts(among & ~used)
        return Estimate(role, name, group, value, low, high, *sizes, draws if gated else None)

    def _draws(
        self, name: str, used: Flags, own: Measured, other: Measured | None, paired: bool
    ) -> Floats:
        """Sorted. The lower half is for a lower bound, and the upper half for an upper one."""
        random = np.random.default_rng([self.seed, 1])  # so that no estimate depends on another

        least, most = RANGES.get(name, (0, 1))
        patients = float(own.weight[name][used].min())
        graded = name in GRADED and (name in RANGES or patients >= MIN_CLASS_PATIENTS)

        def parts(side: Measured) -> tuple[Floats, Floats]:
            high, weight = side.replicates[name][used], side.weight[name][used]
            low = side.replicates.get(name + FOR_LOWER_BOUND, side.replicates[name])[used]
            if graded:
                unseen = unseen_spread(high.mean(axis=0), weight.mean(), random)
            else:
                unseen = unseen_errors(high, weight, paired, random)
            return np.stack([low.mean(axis=0), high.mean(axis=0)]), unseen

        seen, unseen = parts(own)
        if other is None:
            ends = (seen + unseen).clip(least, most)
        else:
            theirs, more = parts(other)
            seen, unseen = seen - theirs[::-1], unseen - more
            if paired and graded:
                unseen = unseen_spread(seen[1], patients, random)
            elif paired and name not in SHARES:
                # Where two models' scores visibly differ, resampling needs no help.
                unseen *= max(0, 1 - seen[1].var() / (2 * unseen.var() + 1e-30)) ** 0.5
            ends = (seen + unseen).clip(least - most, most - least)
        ends.sort(axis=1)
        return np.sort(np.concatenate([ends[0, : REPLICATES // 2], ends[1, REPLICATES // 2 :]]))
