"""Estimates with intervals: overall, by class, by group, and against an opponent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.files import Json, read_record, write_record
from vitrail.stats.binary import Flags, Floats
from vitrail.stats.bootstrap import (
    MIN_CLASS_PATIENTS,
    REPLICATES,
    bounds,
    case_weights,
    macro_average,
)

FORMAT = 1
UNKNOWN = "unknown"  # the group of cases whose attribute is not known

Role = Literal["level", "class", "gap", "change", "firm level", "firm change"]


def least_patients(role: Role) -> int:
    """How many patients a class must rest on to enter an estimate."""
    return MIN_CLASS_PATIENTS if role in ("gap", "firm level", "firm change") else 1


class Scored(Protocol):
    """One model's per-case results on a set of cases, as a kind measures them."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    def measure(self, cases: Flags, weights: Floats) -> dict[str, Floats]:
        """Each metric as (classes, weightings), given the chosen cases' weights."""

    def support(self, cases: Flags, patients: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
        """For each metric and class, the number of patients that limits its precision."""


@dataclass(frozen=True)
class Estimate:
    """A `level` or `class` metric, a group's `gap` to the rest, or a `change` from the opponent.

    A `gap`, and a `firm` level or change, leave out classes with few patients. Higher is better
    for all. `value` is None where it cannot be measured.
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
    left_out: list[str]
    replicates: Floats = field(repr=False, compare=False)

    def summary(self) -> Json:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "replicates"}


@dataclass(frozen=True)
class _Measured:
    cases: Flags
    values: dict[str, Floats]
    support: dict[str, NDArray[np.intp]]


def estimate_all(
    scored: Scored,
    patients: pd.Series,
    groups: Mapping[str, pd.Series],
    opponent: Scored | None = None,
    seed: int = 0,
) -> list[Estimate]:
    """Every estimate that a gate or report may ask for, all from the same patient weights."""
    engine = _Engine(scored.classes, pd.factorize(patients)[0], seed)
    everyone = np.ones(len(patients), dtype=bool)
    overall = engine.measure(scored, everyone)
    estimates = [
        *engine.estimates("level", {}, overall),
        *engine.estimates("firm level", {}, overall),
    ]
    if len(scored.classes) > 1:
        for only in np.eye(len(scored.classes), dtype=bool):
            estimates += engine.estimates("class", {}, overall, among=only)
    if opponent is not None:
        rival = engine.measure(opponent, everyone)
        estimates += engine.estimates("change", {}, overall, rival)
        estimates += engine.estimates("firm change", {}, overall, rival)
    for column, values in groups.items():
        for value in sorted(values.unique()):
            inside, group = (values == value).to_numpy(), {column: value}
            measured = engine.measure(scored, inside)
            estimates += engine.estimates("level", group, measured)
            # The unknown may belong to this very group, so they are no part of the rest.
            rest = engine.measure(scored, ~inside & (values != UNKNOWN).to_numpy())
            estimates += engine.estimates("gap", group, measured, rest)
    return estimates


class _Engine:
    def __init__(self, classes: tuple[str, ...], patients: NDArray[np.intp], seed: int) -> None:
        self.classes, self.patients, self.seed = np.array(classes), patients, seed
        self.random = np.random.default_rng([seed, 1])

    def measure(self, scored: Scored, cases: Flags) -> _Measured:
        chunks = [scored.measure(cases, w[cases]) for w in case_weights(self.patients, self.seed)]
        values = {name: np.hstack([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return _Measured(cases, values, scored.support(cases, self.patients))

    def estimates(
        self,
        role: Role,
        group: dict[str, str],
        measured: _Measured,
        against: _Measured | None = None,
        among: Flags | None = None,
    ) -> Iterator[Estimate]:
        sides = [measured] if against is None else [measured, against]
        among = np.ones(len(self.classes), dtype=bool) if among is None else among
        paired = role in ("change", "firm change")
        for name in measured.values:
            support = np.min([side.support[name] for side in sides], axis=0)
            used = among & (support >= least_patients(role))
            draws = np.full(1 + REPLICATES, np.nan)
            if used.any():
                own, *other = (
                    macro_average(
                        side.values[name][used], side.support[name][used], paired, self.random
                    )
                    for side in sides
                )
                draws = own - other[0] if other else own
            value = float(draws[0]) if np.isfinite(draws).all() else None
            low, high = (None, None) if value is None else bounds(value, draws[1:])
            yield Estimate(
                role=role,
                name=name,
                group=group,
                value=value,
                low=low,
                high=high,
                patients=len(np.unique(self.patients[measured.cases])),
                cases=int(measured.cases.sum()),
                classes=dict(zip(self.classes[used].tolist(), support[used].tolist(), strict=True)),
                left_out=self.classes[among & ~used].tolist(),
                replicates=draws[1:],
            )


@dataclass(frozen=True)
class Evaluation:
    """What the gates read: counts, estimates and replicates, and no row of any patient."""

    candidate: str  # bundle hashes
    opponent: str | None
    not_comparable: str | None  # why the opponent could not be scored on this test set
    data_version: str
    synthetic: bool
    estimates: list[Estimate]

    def select(self, role: Role, name: str | None = None) -> list[Estimate]:
        return [e for e in self.estimates if e.role == role and name in (None, e.name)]

    def headline(self) -> list[Estimate]:
        return [estimate for estimate in self.select("level") if not estimate.group]

    def save(self, folder: Path) -> None:
        np.save(folder / "replicates.npy", np.stack([e.replicates for e in self.estimates]))
        record = vars(self) | {"estimates": [e.summary() for e in self.estimates]}
        write_record(folder / "evaluation.json", FORMAT, record)

    @classmethod
    def load(cls, folder: Path) -> "Evaluation":
        record = read_record(folder / "evaluation.json", FORMAT)
        pairs = zip(record.pop("estimates"), np.load(folder / "replicates.npy"), strict=True)
        return cls(**record, estimates=[Estimate(**e, replicates=row) for e, row in pairs])
