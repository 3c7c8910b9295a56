"""Metrics of a risk under censoring, as functions of the cases' weights.

A weight array has the cases along its first axis, and any number of weightings after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vitrail.stats import binary
from vitrail.stats.scored import Codes, Flags, Floats, Tally

METRICS = ("c_index", "auroc", "brier", "calibration_error")
_TIME_LEVELS, _RISK_LEVELS = 8, 20  # for resampling; of time, on each side of the horizon
_CELLS = 2 * _TIME_LEVELS * _RISK_LEVELS * 2


def _along(values: Any, weights: Floats) -> Any:
    return values.reshape(-1, *[1] * (weights.ndim - 1))


def _sums(keys: Any, weights: Floats) -> tuple[Any, Codes, Floats]:
    """The distinct keys in order, each case's place among them, and each one's weight."""
    from scipy import sparse

    distinct, places = np.unique(keys, return_inverse=True)
    members = sparse.csr_array((np.ones(len(keys), weights.dtype), (places, np.arange(len(keys)))))
    sums = members @ weights.reshape(len(keys), -1)
    return distinct, places, sums.reshape(-1, *weights.shape[1:])


def _from_end(values: Floats) -> Floats:
    return values[::-1].cumsum(axis=0)[::-1]


def _order(times: Floats, events: Flags) -> Codes:
    """At one time, events come before those who are censored."""
    return np.asarray(2 * np.unique(times, return_inverse=True)[1] + ~events)


def kaplan_meier(times: Floats, events: Flags, weights: Floats, at: Floats) -> Floats:
    """The share without an event by each of `at`."""
    distinct, _, present = _sums(times, weights)
    hazards = _sums(times, weights * _along(events, weights))[2] / _from_end(present)
    curve = np.concatenate([np.ones_like(hazards[:1]), (1 - hazards).cumprod(axis=0)])
    return np.asarray(curve[np.searchsorted(distinct, at, "right")])


def cumulative_hazard(times: Floats, events: Flags, at: Floats) -> Floats:
    """Nelson and Aalen's estimate."""
    distinct, places, present = _sums(times, np.ones(len(times)))
    steps = np.bincount(places, events) / _from_end(present)
    return np.asarray(np.r_[0, steps.cumsum()][np.searchsorted(distinct, at, "right")])


def _later(order: Codes, groups: Codes, weights: Floats) -> Floats:
    """For each case, the weight of those in its group that come strictly after it."""
    span = int(order.max()) + 1
    keys, places, sums = _sums(groups * span + order, weights)
    left = np.concatenate([_from_end(sums), np.zeros_like(sums[:1])])
    return np.asarray(left[places + 1] - left[np.searchsorted(keys, (groups + 1) * span)])


def concordance(times: Floats, events: Flags, risks: Floats, weights: Floats) -> Floats:
    """Harrell's C, in n log² n: one pass for each binary digit of the risks' ranks."""
    order, ranks = _order(times, events), np.unique(risks, return_inverse=True)[1]
    right = _later(order, ranks, weights) / 2
    for digit in range(int(ranks.max()).bit_length()):
        higher = _along(ranks >> digit & 1 == 1, weights)
        right += higher * _later(order, ranks >> digit + 1, weights * ~higher)
    failed = weights * _along(events, weights)
    return np.asarray((failed * right).sum(0) / (failed * _later(order, 0 * ranks, weights)).sum(0))


def outcomes_by(times: Floats, events: Flags, horizon: float) -> tuple[Flags, Flags]:
    """Those who had the event by then, and those who are known not to have."""
    had = events & (times <= horizon)
    return had, ~had & (times >= horizon)


@np.errstate(invalid="ignore", divide="ignore")
def at_horizon(
    times: Floats, events: Flags, risks: Floats, weights: Floats, horizon: float
) -> dict[str, Floats]:
    """Each known outcome stands in for those censored before it (Graf et al., 1999; Uno, 2007)."""
    had, spared = outcomes_by(times, events, horizon)
    order = _order(times, events)
    _, places, present = _sums(order, weights)
    lost = _sums(order, weights * _along(~had & ~spared, weights))[2]
    followed = (1 - np.nan_to_num(lost / _from_end(present))).cumprod(axis=0)[places]
    standing = np.where(followed > 0, weights / followed, 0)
    positives, negatives = (standing * _along(own, weights) for own in (had, spared))
    above, below = (_sums(risks, own)[2] for own in (positives, negatives))
    pairs, total, risk = above.sum(0) * below.sum(0), weights.sum(0), _along(risks, weights)
    misfits = _sums(binary.bins_of(risks), positives - weights * risk)[2] / total
    return {
        "auroc": (above * (below.cumsum(axis=0) - below / 2)).sum(0) / pairs,
        "brier": (positives * (1 - risk) ** 2 + negatives * risk**2).sum(0) / total,
        **binary.calibration_errors(misfits),
    }


def _levels(values: Floats, count: int) -> Codes:
    if not len(values):
        return np.zeros(0, np.intp)
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


@dataclass(frozen=True)
class ScoredSurvival:
    classes: tuple[str, ...]
    times: Floats
    events: Flags
    risks: Floats
    horizon: float
    summed: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def _coarse(self) -> tuple[Codes, tuple[Floats, Flags, Floats]]:
        """Each case's cell, and the time, event and risk that stand for each cell."""
        late, periods = (
            outcomes_by(self.times, self.events, self.horizon)[1],
            np.zeros(len(self.times), int),
        )
        periods[~late] = _levels(self.times[~late], _TIME_LEVELS)
        periods[late] = _TIME_LEVELS + _levels(self.times[late], _TIME_LEVELS)
        levels = _levels(self.risks, _RISK_LEVELS)
        means = np.bincount(levels, self.risks, _RISK_LEVELS) / np.bincount(
            levels, None, _RISK_LEVELS
        ).clip(1)
        period, level, event = np.unravel_index(
            np.arange(_CELLS), (2 * _TIME_LEVELS, _RISK_LEVELS, 2)
        )
        times = self.horizon * (period + 0.5) / _TIME_LEVELS
        return (periods * _RISK_LEVELS + levels) * 2 + self.events, (
            times,
            event == 1,
            means[level],
        )

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        """Pairs are no sums, so the exact one keeps each case apart, after the coarse cells."""
        count = len(self.times)
        amounts = np.where(np.isfinite(self.risks), 1.0, np.nan)[None]
        if cells is None:
            return Tally(_CELLS + np.arange(count)[None], amounts, _CELLS + count)
        return Tally(self._coarse[0][None], amounts, _CELLS)

    @np.errstate(invalid="ignore", divide="ignore")
    def measure(self, sums: Floats) -> dict[str, Floats]:
        points: Any = (
            (self.times, self.events, self.risks) if len(sums) > _CELLS else self._coarse[1]
        )
        sums = sums[_CELLS:] if len(sums) > _CELLS else sums
        used: Any = sums.reshape(len(sums), -1).any(axis=1)
        used[0] = True  # so that a set without cases gives NaN
        times, events, risks = (own[used] for own in points)
        found = at_horizon(times, events, risks, sums[used], self.horizon)
        return {"c_index": concordance(times, events, risks, sums[used])} | found

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        had, spared = outcomes_by(self.times, self.events, self.horizon)
        bases = ([self.events], [had, spared], [had | spared], [had | spared])
        return dict(zip(METRICS, bases, strict=True))
