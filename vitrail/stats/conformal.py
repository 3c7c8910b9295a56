"""Thresholds that keep a stated share of new cases, from held-out ones (split conformal)."""

import math
from typing import Any

import numpy as np

from vitrail.stats.scored import Codes, Flags, Floats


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


def operating_point(scores: Floats, kept: Flags, patients: Codes, share: float) -> float:
    """For the cases `kept`. It is lowered as far as that lets in no other case."""
    own = scores[kept]
    threshold = lowest_kept(own, patients[kept], share)
    if not len(below := scores[~kept & (scores < threshold)]):
        return threshold
    return float(below.max() + own[own > below.max()].min()) / 2


def class_floors(truth: Flags, scores: Floats, patients: Codes, coverage: float) -> list[float]:
    """Each class has its own, so that a common class cannot hide the misses of another.

    Classes with too few patients share one, in multiples of each one's mean score.
    """
    usual, needed = scores.mean(axis=0).clip(1e-9), patients_needed(coverage)

    def floor(classes: Any) -> float | None:
        cases, which = np.nonzero(truth & classes)
        if len(np.unique(patients[cases])) < needed:
            return None
        return lowest_kept(scores[cases, which] / usual[which], patients[cases], coverage)

    own = [floor(only) for only in np.eye(len(usual), dtype=bool)]
    shared = floor(np.array([value is None for value in own])) or floor(True) or 0
    multiples = [shared if value is None else value for value in own]
    return list((usual * multiples * (1 - 1e-12)).tolist())  # a tie must survive the rounding
