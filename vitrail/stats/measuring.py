"""A model's metrics on sets of cases: exactly, and under resampling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitrail.stats.bootstrap import resample
from vitrail.stats.scored import FOR_LOWER_BOUND, Codes, Flags, Floats, Scored

_UNEVENNESS = 1.25  # that of 1 to 4 images a patient, which resampling handles unaided


@dataclass(frozen=True)
class Measured:
    """On one set of cases. Each array has the classes along its first axis."""

    patients: int
    cases: int
    values: dict[str, Floats]
    support: dict[str, Codes]  # the patients that limit each metric's precision
    weight: dict[str, Floats]  # fewer than that, where a few patients have most of the cases
    replicates: dict[str, Floats]


def patient_sums(patients: Codes) -> Codes:
    """Their number, their cases, and the sum of the squares of each one's cases."""
    sizes = np.bincount(patients)
    return np.array([np.count_nonzero(sizes), len(patients), sizes @ sizes])


def counting_for(sums: Codes) -> tuple[int, float]:
    """How many patients there are, and how many they count for (after Kish)."""
    count, cases, squares = sums.tolist()
    return count, min(count, _UNEVENNESS * cases**2 / max(1, squares))


def _count(patients: Codes) -> tuple[int, float]:
    return counting_for(patient_sums(patients))


def measure_exactly(scored: Scored, patients: Codes, sets: Sequence[Codes]) -> list[Measured]:
    """Each of `sets` has places among the cases. There are no replicates."""
    values: list[list[dict[str, Floats]]] = [[] for _ in sets]
    support: list[list[dict[str, Any]]] = [[] for _ in sets]
    for class_ in range(len(scored.classes)):
        tally, rests_on = scored.tally(class_), scored.rests_on(class_)
        bases = {id(flags): flags for own in rests_on.values() for flags in own}
        for n, rows in enumerate(sets):
            who = patients[rows]
            counts = {key: _count(who[flags[rows]]) for key, flags in bases.items()}
            values[n].append(scored.measure(tally.total(rows)))
            support[n].append(
                {m: np.min([counts[id(f)] for f in own], 0) for m, own in rests_on.items()}
            )
    return [
        Measured(
            _count(patients[rows])[0],
            len(rows),
            {name: np.array([by_class[name][0] for by_class in own]) for name in counts[0]},
            {name: np.array([by_class[name][0] for by_class in counts], int) for name in counts[0]},
            {name: np.array([by_class[name][1] for by_class in counts]) for name in counts[0]},
            {},
        )
        for rows, own, counts in zip(sets, values, support, strict=True)
    ]


def measure(
    scored: Scored, patients: Codes, cells: Codes, unions: Flags | None, seed: int
) -> list[Measured]:
    """For each cell or, given `unions` (sets, cells), for each set of cells."""
    count = int(cells.max()) + 1
    members = np.eye(count, dtype=bool) if unions is None else unions
    sets = [np.flatnonzero(np.append(own, False)[cells]) for own in members]
    exact, joining = measure_exactly(scored, patients, sets), members.astype(np.float32)

    def of_sums(sums: Floats) -> dict[str, Floats]:
        return scored.measure(sums if unions is None else joining @ sums)

    by_class = [
        resample(scored.tally(class_, cells), of_sums, patients, cells, seed)
        for class_ in range(len(scored.classes))
    ]

    def replicates(place: int, name: str) -> Floats:
        """Moved from the coarse sample's value to the exact one."""
        draws = np.stack([own[name][place] for own in by_class])
        value = exact[place].values[name.removesuffix(FOR_LOWER_BOUND)][:, None]
        return np.asarray(draws[:, 1:] - draws[:, :1] + value.astype(np.float32))

    return [
        replace(own, replicates={name: replicates(place, name) for name in by_class[0]})
        for place, own in enumerate(exact)
    ]


def mean_level(measured: Measured, metric: str, least: int = 1) -> float:
    """Over the classes that have `least` patients; NaN if none has."""
    values = measured.values[metric][measured.support[metric] >= least]
    return float(values.mean()) if len(values) else np.nan
