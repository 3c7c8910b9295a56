"""Validation results as counts, and cases made up to match them, on which thresholds are set."""

from typing import Any

import numpy as np
import pandas as pd

from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.kinds.labels import LabelKind
from vitrail.problem.federation import SITE
from vitrail.stats.pooling import MIDDLES, bins_of
from vitrail.stats.scored import Floats


def histograms(kind: LabelKind, scores: Floats, table: pd.DataFrame) -> Json:
    """How many have each target, and each class's scores without the class and with it."""
    places = bins_of(scores) + len(MIDDLES) * kind.strata(table.target).to_numpy()
    sizes = table.groupby("target").unit.agg(["size", "nunique"])
    return {
        "targets": {target: own.tolist() for target, own in sizes.iterrows()},
        "scores": np.stack([np.bincount(own, minlength=2 * len(MIDDLES)) for own in places.T]),
    }


def stand_ins(kind: LabelKind, by_site: dict[str, Json]) -> tuple[pd.DataFrame, Floats]:
    """With their scores. A class's are right, but which go together in one case is not known."""
    tables, scores = [], list[Any]()
    for site, own in by_site.items():
        rows = [
            {"target": target, "unit": f"{site} {target} {n % patients}", group_column(SITE): site}
            for target, (cases, patients) in own["targets"].items()
            for n in range(cases)
        ]
        tables.append(table := pd.DataFrame(rows))
        ranks = kind.strata(table.target).to_numpy().argsort(axis=0).argsort(axis=0)
        ranked = np.stack([np.tile(MIDDLES, 2).repeat(counts) for counts in own["scores"]], 1)
        scores.append(np.take_along_axis(ranked, ranks, 0))
    return pd.concat(tables, ignore_index=True), np.concatenate(scores)
