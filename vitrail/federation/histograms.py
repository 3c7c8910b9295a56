"""Validation results as counts, and cases made up to match them, on which thresholds are set."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.kinds.labels import LabelKind
from vitrail.problem.federation import SITE
from vitrail.stats.scored import Floats

_BINS = 1024  # of scores; 0.008 wide in log odds near the middle
_LOG_ODDS = np.sinh(np.linspace(-4.2, 4.2, 2 * _BINS + 1))
_EDGES, _MIDDLES = expit(_LOG_ODDS[2:-2:2]), expit(_LOG_ODDS[1::2])


def histograms(kind: LabelKind, scores: Floats, table: pd.DataFrame) -> Json:
    """For each class apart: its scores without it and with it, and the patients who have it."""
    has = kind.strata(table.target).to_numpy()
    places = np.searchsorted(_EDGES, scores) + _BINS * has
    return {
        "scores": np.stack([np.bincount(own, minlength=2 * _BINS) for own in places.T]),
        "patients": np.array([table.unit[own].nunique() for own in has.T]),
        "everyone": table.unit.nunique(),
    }


def stand_ins(kind: LabelKind, by_site: dict[str, Json]) -> tuple[pd.DataFrame, Floats]:
    """With their scores. Each class's are right, but not which go together in one case."""
    tables, scores = [], list[Any]()
    for site, own in by_site.items():
        cases, positives = own["scores"][0].sum(), own["scores"][:, _BINS:].sum(axis=1)
        # Classes follow one another, so those that partition the cases still do.
        has = (np.arange(cases)[:, None] - (positives.cumsum() - positives)) % cases < positives
        # Neighbours are one patient, so that no class has more patients than it really has.
        shares = np.where(has, own["patients"] / positives.clip(min=1), np.inf).min(axis=1)
        patients = np.where(has.any(axis=1), shares, own["everyone"] / cases).cumsum()
        units = [f"{site} {n}" for n in np.ceil(patients - 1e-6).astype(int)]
        columns = {"target": kind.targets_of(has), "unit": units, group_column(SITE): site}
        tables.append(pd.DataFrame(columns))
        ranked = np.stack([np.tile(_MIDDLES, 2).repeat(counts) for counts in own["scores"]], 1)
        scores.append(np.take_along_axis(ranked, has.argsort(axis=0).argsort(axis=0), 0))
    return pd.concat(tables, ignore_index=True), np.concatenate(scores)
