"""How precise a metric will be on a test set of a given size, before any model exists."""

import numpy as np

from vitrail.stats.scored import Floats


def auroc_variance(auroc: float, positive: Floats, negative: Floats) -> Floats:
    """After Hanley and McNeil (1982), with their two terms averaged, as for symmetric scores."""
    spread = (auroc / (2 - auroc) + 2 * auroc**2 / (1 + auroc)) / 2 - auroc**2
    pairs = auroc * (1 - auroc) + (positive + negative - 2) * spread
    return np.asarray(pairs / (positive * negative))


def share_variance(share: float, patients: Floats) -> Floats:
    return share * (1 - share) / patients


def prior_variance(level: float, patients: Floats) -> Floats:
    """What the half patient that `macro_average` mixes in at each extreme adds."""
    return np.asarray(0.5 * (level**2 + (1 - level) ** 2) / (patients + 1) ** 2)
