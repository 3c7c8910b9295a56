"""What the engine needs of a model's per-case results, whatever the kind of problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vitrail.text import MEMBERSHIP

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]

CALIBRATION = frozenset({"brier", "calibration_error"})
_ERRORS = {"hd95", "hd95_pixels", "volume_error", "diameter_error", "count_error", "nmse"}
_ERRORS |= {"mae", "rmse", "relative_error"}
_MISTAKES = {"missed", "invented", "wrong_side"}
LOWER_IS_BETTER = CALIBRATION | _ERRORS | _MISTAKES | {"folding", MEMBERSHIP}
OF_WHOLE_CASES = frozenset({"bleu", "rouge_l"})  # the same for every class
# Every other metric lies from 0 to 1.
RANGES = dict.fromkeys(_ERRORS, (0, np.inf)) | dict.fromkeys(
    ("psnr", "psnr_gain"), (-np.inf, np.inf)
)
RANGES |= dict.fromkeys(("dice_gain", "correlation", "ssim"), (-1, 1)) | {"r2": (-np.inf, 1)}
# Means of a measurement, which varies by degrees from patient to patient.
GRADED = frozenset({*RANGES, "dice", "surface_dice", "mask_dice", "folding", *OF_WHOLE_CASES})
DECISIONS = frozenset({"balanced_accuracy", "sensitivity", "specificity", "ppv", "npv"})
# In these, one patient can count for nothing or for everything, however alike two models are.
SHARES = DECISIONS | _MISTAKES | {"share", "lesion_survival", "f1"}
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
        """Each metric, or NaN, from (size, ..., weightings). The first is the sample."""

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        """For each metric, the sets of cases of which the smallest limits its precision."""


@dataclass(frozen=True)
class ScoredMeans:
    """Metrics that are means over cases. Each has (cases, classes), and NaN does not count."""

    classes: tuple[str, ...]
    values: Mapping[str, Floats]
    summed: Mapping[str, float] = field(default_factory=dict)

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        own = np.stack([values[:, class_] for values in self.values.values()])
        amounts = np.concatenate([np.nan_to_num(own), ~np.isnan(own)])
        return Tally(
            np.broadcast_to(np.arange(len(amounts))[:, None], amounts.shape), amounts, len(amounts)
        )

    def measure(self, sums: Floats) -> dict[str, Floats]:
        totals, counts = np.split(sums, 2)
        with np.errstate(invalid="ignore"):
            return dict(zip(self.values, totals / counts, strict=True))

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        return {name: [~np.isnan(values[:, class_])] for name, values in self.values.items()}
