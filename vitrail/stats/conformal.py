"""Thresholds that keep a stated share of new cases, from held-out ones (split conformal)."""

import math

import numpy as np

from vitrail.stats.scored import Codes, Floats


def patients_needed(share: float) -> int:
    """With fewer, no threshold can promise `share`."""
    return math.ceil(share / (1 - share) - 1e-9)


def lowest_kept(scores: Floats, patients: Codes, share: float) -> float:
    """On average, at least `share` of new scores reach this. With too few patients, the lowest.

    A patient's images are alike, so the allowance for a small sample counts patients.
    """
    count = len(np.unique(patients))
    below = math.floor((1 - share) * (count + 1) + 1e-9) / count
    return float(np.sort(scores)[max(0, math.floor(below * len(scores) + 1e-9) - 1)])


def with_slack(threshold: float, kept: Floats, others: Floats) -> float:
    """Lowered as far as that lets in none of `others`, so that a good model misses no more."""
    if not len(below := others[others < threshold]):
        return threshold
    return float(below.max() + kept[kept > below.max()].min()) / 2
