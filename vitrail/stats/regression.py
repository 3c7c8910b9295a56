"""Predicted numbers, paired with the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vitrail.stats.scored import Codes, Flags, Floats, Tally


@dataclass(frozen=True)
class ScoredValues:
    """Arrays are (cases, classes), and a truth of NaN does not count."""

    classes: tuple[str, ...]
    truth: Floats
    values: Floats
    deviations: Floats  # by class, what an error is relative to
    metrics: tuple[str, ...]
    summed: Mapping[str, float] = field(default_factory=dict)

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        truth = self.truth[:, class_]
        known, errors = ~np.isnan(truth), np.abs(self.values[:, class_] - truth)
        centred = truth - truth[known].sum() / max(1, known.sum())  # sums are in single precision
        terms = [known, errors, errors**2, errors / self.deviations[class_], centred, centred**2]
        amounts = np.where(known, terms, 0)
        return Tally(
            np.broadcast_to(np.arange(len(terms))[:, None], amounts.shape), amounts, len(terms)
        )

    @np.errstate(invalid="ignore", divide="ignore")
    def measure(self, sums: Floats) -> dict[str, Floats]:
        error, squared, relative, mean, square = sums[1:] / sums[0]
        variance = np.where(square - mean**2 > 1e-6 * square, square - mean**2, np.nan)
        found = {"r2": 1 - squared / variance, "mae": error, "rmse": np.sqrt(squared)}
        return {
            k: own for k, own in (found | {"relative_error": relative}).items() if k in self.metrics
        }

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        return dict.fromkeys(self.metrics, (~np.isnan(self.truth[:, class_]),))
