"""How good a model is on held-out training data, overall and for each group."""

import numpy as np
import pandas as pd

from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.estimates import UNKNOWN, Engine
from vitrail.stats.measuring import mean_level, measure_exactly

_LEAST_GROUP = 20  # patients
_WORST_GROUP_WEIGHT = 0.25


def by_group(kind: Kind, results: pd.DataFrame, table: pd.DataFrame, attributes: list[str]) -> Json:
    """The headline metric for `everyone`, and for each group that is large enough to have one."""
    scored, metric = kind.scored(results, table.target), kind.headline
    sets = {"everyone": np.arange(len(table))}
    for name in attributes:
        values = table[group_column(name)]
        sizes = table.unit.groupby(values).nunique().drop(UNKNOWN, errors="ignore")
        for value in sizes.index[sizes >= _LEAST_GROUP]:
            sets[f"{name} {value}"] = np.flatnonzero(values == value)
    measured = measure_exactly(scored, pd.factorize(table.unit)[0], list(sets.values()))
    levels = {
        group: mean_level(own, metric, 1 if group == "everyone" else MIN_CLASS_PATIENTS)
        for group, own in zip(sets, measured, strict=True)
    }
    return {group: value for group, value in levels.items() if not np.isnan(value)}


def figures(
    kind: Kind, results: pd.DataFrame, table: pd.DataFrame, attributes: list[str]
) -> dict[str, float]:
    """With the `score` that checkpoints and trials are chosen on. Group names stay out of it."""
    levels = by_group(kind, results, table, attributes)
    overall = levels.pop("everyone", np.nan)
    worst = min(levels.values(), default=overall)
    return {
        kind.headline: overall,
        "worst_group": worst,
        "score": overall + _WORST_GROUP_WEIGHT * min(0, worst - overall),
    }


def with_interval(kind: Kind, results: pd.DataFrame, table: pd.DataFrame) -> Json:
    scored = kind.scored(results, table.target)
    headline = next(
        e for e in Engine(scored, table.unit).overall(["level"]) if e.name == kind.headline
    )
    return {key: getattr(headline, key) for key in ("name", "value", "low", "high", "patients")}


def deal_folds(kind: Kind, table: pd.DataFrame, count: int, seed: int) -> pd.Series:
    """A fold for each case: by patient, with each class spread over all folds."""
    has = kind.strata(table.target).groupby(table.unit).any()
    rarest = np.c_[np.where(has, has.sum(), np.inf), np.full(len(has), np.inf)].argmin(axis=1)
    order = np.lexsort((np.random.default_rng(seed).random(len(has)), rarest))
    return table.unit.map(pd.Series(np.arange(len(has)) % count, index=has.index[order]))
