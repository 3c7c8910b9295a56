"""What the engine needs of a model's per-case results, whatever the kind of problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]

LOWER_IS_BETTER = frozenset({"brier", "calibration_error"})
DECISIONS = frozenset({"balanced_accuracy", "sensitivity", "specificity", "ppv", "npv"})
# In these, one patient can count for nothing or for everything, however alike two models are.
SHARES = DECISIONS | {"share"}
# After a metric's name: its replicates for the lower bound, where resampling would overstate it.
FOR_LOWER_BOUND = ":low"


@dataclass(frozen=True)
class Tally:
    """What each case adds to each of `size` sums. Every metric is a function of such sums."""

    places: Codes  # (terms, cases)
    amounts: Floats  # the same
    size: int

    def total(self, rows: Any = slice(None), weights: Any = 1) -> Floats:
        """(size, 1), over the cases in `rows`."""
        places, amounts = self.places[:, rows], self.amounts[:, rows] * weights
        return np.bincount(places.ravel(), amounts.ravel(), self.size).astype(float)[:, None]


class Scored(Protocol):
    """One model's results on a set of cases. Each class is measured apart, and then averaged."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def summed(self) -> Mapping[str, float]:
        """Metrics that are this multiple of the sum over the classes, and not their mean."""

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        """Given `cells`, it may be coarser, if it varies in each as the exact one does."""

    def measure(self, sums: Floats) -> dict[str, Floats]:
        """Each metric, in [0, 1] or NaN, from (size, ..., weightings). The first is the sample."""

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        """For each metric, the sets of cases of which the smallest limits its precision."""


@dataclass(frozen=True)
class ScoredShares:
    """For each name, the mean of a value in [0, 1] over some cases. Arrays are (cases, names)."""

    classes: tuple[str, ...]
    values: NDArray[Any]
    among: Flags
    summed: Mapping[str, float] = field(default_factory=dict)

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        among = self.among[:, class_]
        amounts = np.stack([self.values[:, class_] * among, among]).astype(float)
        return Tally(np.broadcast_to([[0], [1]], amounts.shape), amounts, 2)

    def measure(self, sums: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore"):
            return {"share": sums[0] / sums[1]}

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        return {"share": [self.among[:, class_]]}
