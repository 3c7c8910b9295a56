"""The Bayesian bootstrap over patients (Rubin, 1981).

Each replicate gives every patient one random weight, shared by all of their cases. No patient
ever drops out, so a rare class is measurable in every replicate.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np

from vitrail.stats.scored import Codes, Floats, Tally

REPLICATES = 2000
TAIL = 0.025  # of a two-sided 95% interval
MIN_CLASS_PATIENTS = 5  # with a class and without it, for a figure about it to stand alone
MAX_UNITS = 20_000  # more patients than this share their weights, in random blocks
_CHUNKS = 16


def _in_threads(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))


@lru_cache(maxsize=1)
def _weights(units: int, seed: int) -> list[Any]:
    """Chunks of (units, weightings). The first weighting of each is the sample itself."""

    def draw(chunk: int) -> Any:
        random = np.random.default_rng([seed, 0, chunk])
        weights = random.standard_exponential((units, 1 + REPLICATES // _CHUNKS), np.float32)
        weights[:, 0] = 1
        return weights

    return _in_threads(draw, range(_CHUNKS))


def resample(
    tally: Tally,
    measure: Callable[[Floats], dict[str, Floats]],
    patients: Codes,
    cells: Codes,
    seed: int,
) -> dict[str, Floats]:
    """`measure` of the sums, (size, cells, weightings), for the sample and then each replicate.

    One pass over the cases serves every cell. A case whose cell is negative is in none.
    """
    from scipy import sparse

    count, units = int(cells.max()) + 1, int(patients.max()) + 1
    if units > MAX_UNITS:
        patients = (np.random.default_rng([seed, 2]).permutation(units) % MAX_UNITS)[patients]
        units = MAX_UNITS
    used = cells >= 0
    rows = (tally.places[:, used] * count + cells[used]).astype(np.int32)
    columns = np.broadcast_to(patients[used].astype(np.int32), rows.shape)
    amounts = tally.amounts[:, used].astype(np.float32).ravel()
    # By column, so that each patient's weights are read once.
    matrix = sparse.csc_array(
        (amounts, (rows.ravel(), columns.ravel())), (tally.size * count, units)
    )
    parts = _in_threads(
        lambda weights: measure((matrix @ weights).reshape(tally.size, count, -1)),
        _weights(units, seed),
    )
    return {
        name: np.concatenate([first, *(part[name][..., 1:] for part in parts[1:])], axis=-1)
        for name, first in parts[0].items()
    }


def unseen_errors(replicates: Floats, support: Floats, paired: bool, random: Any) -> Floats:
    """What to add to the mean over the classes of (classes, replicates) of a metric in [0, 1].

    Resampling cannot produce an error that was never seen, so 8 found of 8 would give the
    interval 1 to 1. Half a patient at each extreme is therefore mixed into each class. For one
    proportion this gives exactly the Jeffreys interval.
    """
    classes, shape = len(replicates), replicates.shape
    # Two models share most errors on the same patients, and resampling enough of them shows it.
    prior = np.where(paired & (support >= MIN_CLASS_PATIENTS), 0.5 / classes, 0.5)[:, None]
    seen = random.standard_gamma(support[:, None], shape)
    worst, best = _halves(random, prior, shape), _halves(random, prior, shape)
    added = ((best - replicates * (worst + best)) / (seen + worst + best)).mean(axis=0)
    # Over many classes the spread averages out and the pull towards a half would not.
    return np.asarray(added - added.mean() * (1 - 1 / classes))


def unseen_spread(replicates: Floats, patients: float, random: Any) -> Floats:
    """As `unseen_errors`, for the replicates of one mean of measurements.

    Few patients understate the spread, so the two halves lie three deviations from the mean.
    """
    from scipy.special import stdtrit

    reach = max(3, 1.3 * stdtrit(patients - 1, 1 - TAIL)) if patients > 1 else np.nan
    worst, best = _halves(random, np.array(0.5), (2, len(replicates)))
    return np.asarray(reach * replicates.std() * (patients + 1) ** 0.5 * (best - worst) / patients)


def _halves(random: Any, prior: Floats, shape: tuple[int, ...]) -> Any:
    if (prior == 0.5).all():  # the same distribution, in a quarter of the time
        return random.standard_normal(shape) ** 2 / 2
    return random.standard_gamma(prior, shape)


def bounds(value: float, replicates: Any, tail: float = TAIL) -> tuple[float, float]:
    """The percentile interval of sorted replicates, stretched to hold an estimate on an edge."""

    def at(share: float) -> float:
        return float(
            np.interp(share * (len(replicates) - 1), np.arange(len(replicates)), replicates)
        )

    low, high = min(at(tail), value), max(at(1 - tail), value)
    if tail < TAIL:
        # So far out there are few replicates, so a bound is never nearer than a normal tail's.
        middle, stretch = at(0.5), NormalDist().inv_cdf(tail) / NormalDist().inv_cdf(TAIL)
        low = min(low, middle + (at(TAIL) - middle) * stretch)
        high = max(high, middle + (at(1 - TAIL) - middle) * stretch)
    return low, high
