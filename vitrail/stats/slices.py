"""Search for the slices of a test set on which a model does worst."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS, TAIL, bounds
from vitrail.stats.estimates import UNKNOWN, Engine, Estimate
from vitrail.stats.measuring import measure_exactly
from vitrail.stats.scored import Codes, Flags, Scored

REPORTED = 5
_LEAST_PATIENTS = 15
_MOST_CASES, _MOST_SLICES = 20_000, 500  # for the search


def halve(patients: Any) -> Flags:
    """A random half of the patients, the same each time."""
    codes, distinct = pd.factorize(patients)
    return np.asarray(np.random.default_rng(0).permutation(len(distinct))[codes] % 2 == 0)


def worst_slices(
    score: Callable[[Codes], Scored], patients: pd.Series, features: pd.DataFrame, metric: str
) -> list[Json]:
    """`score` takes places among the cases. A slice fixes one or two of `features`.

    The worst of many slices looks bad by chance. So they are picked on half of the patients, and
    their gap to the rest is measured on the other half.
    """
    searching, codes = halve(patients), pd.factorize(patients)[0]
    first, second = np.flatnonzero(searching), np.flatnonzero(~searching)
    first = np.sort(np.random.default_rng(0).permutation(first)[:_MOST_CASES])
    if not len(second) or not (slices := _candidates(features.iloc[first], codes[first])):
        return []
    sets = [np.arange(len(first)), *(rows for _, rows in slices)]
    overall, *measured = measure_exactly(score(first), pd.factorize(codes[first])[0], sets)
    surprises = np.zeros(len(slices))
    for n, own in enumerate(measured):
        if (firm := own.support[metric] >= MIN_CLASS_PATIENTS).any():
            shortfall = (overall.values[metric] - own.values[metric])[firm].sum()
            surprises[n] = shortfall / (1 / own.support[metric][firm]).sum() ** 0.5
    engine, table = Engine(score(second), codes[second]), features.iloc[second]
    found: list[Estimate] = []
    taken = np.zeros(len(first), bool)
    for n in np.argsort(-surprises, kind="stable"):
        group, rows = slices[n]
        if len(found) == REPORTED or not surprises[n] > 0:
            break
        inside = (table[list(group)] == pd.Series(group)).all(axis=1)
        if taken[rows].mean() > 0.7 or inside.nunique() < 2:  # mostly one that is listed already
            continue
        taken[rows] = True
        gaps = engine.by_group("", inside.map({True: "in", False: "out"}), ["gap"])
        found.append(replace(next(e for e in gaps if e.name == metric), group=group))
    return [
        gap.summary() | {"confirmed": bounds(gap.value, gap.replicates, TAIL / len(found))[1] < 0}
        for gap in found
        if gap.value is not None
    ]


def _candidates(features: pd.DataFrame, patients: Codes) -> list[tuple[dict[str, str], Codes]]:
    slices = []
    for columns in [*combinations(features, 1), *combinations(features, 2)]:
        for key, rows in features.groupby(list(columns)).indices.items():
            values = key if isinstance(key, tuple) else (key,)
            enough = len(np.unique(patients[rows])) >= _LEAST_PATIENTS
            if enough and UNKNOWN not in values and len(rows) < len(features):
                slices.append((dict(zip(columns, values, strict=True)), rows))
    return sorted(slices, key=lambda own: (len(own[0]), -len(own[1])))[:_MOST_SLICES]
