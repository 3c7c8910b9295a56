"""The Bayesian bootstrap over patients (Rubin, 1981).

Each replicate gives every patient one random weight, shared by all of their cases. No patient
ever drops out, so a rare class is measurable in every replicate.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vitrail.stats.binary import Floats

REPLICATES = 2000
TAIL = 0.025  # of a two-sided 95% interval
MIN_CLASS_PATIENTS = 5  # with a class and without it, for a figure about it to stand alone
_CHUNK_ELEMENTS = 8_000_000


def case_weights(patients: NDArray[np.intp], seed: int) -> Iterator[Floats]:
    """Chunks of shape (cases, weightings). The very first weighting is the sample itself."""
    yield np.ones((len(patients), 1))
    random = np.random.default_rng(seed)
    chunk = max(1, _CHUNK_ELEMENTS // len(patients))
    for start in range(0, REPLICATES, chunk):
        size = (min(chunk, REPLICATES - start), patients.max() + 1)
        yield random.standard_exponential(size).T[patients]


def macro_average(
    values: Floats, support: NDArray[np.intp], paired: bool, random: np.random.Generator
) -> Floats:
    """Average (classes, 1 + replicates) of a metric in [0, 1] over the classes.

    Resampling cannot produce an error that was never seen, so 8 found of 8 would give the
    interval 1 to 1. Half a patient at each extreme is therefore mixed into each class. For one
    proportion this gives exactly the Jeffreys interval.
    """
    classes, replicates = len(values), values[:, 1:]
    # Two models share most errors on the same patients, and resampling enough of them shows it.
    prior = np.where(paired & (support >= MIN_CLASS_PATIENTS), 0.5 / classes, 0.5)[:, None]
    seen = random.standard_gamma(support[:, None], replicates.shape)
    worst, best = random.standard_gamma(prior, (2, *replicates.shape))
    mixed = ((replicates * seen + best) / (seen + worst + best)).mean(axis=0)
    # Over many classes the spread averages out and the pull towards a half would not.
    pull = mixed.mean() - replicates.mean()
    return np.concatenate([[values[:, 0].mean()], (mixed - pull * (1 - 1 / classes)).clip(0, 1)])


def bounds(value: float, replicates: Floats, tail: float = TAIL) -> tuple[float, float]:
    """The percentile interval, stretched to hold the estimate where that lies on an edge."""
    low, high = np.quantile(replicates, [tail, 1 - tail])
    return min(float(low), value), max(float(high), value)
