"""Scores and decisions about labels, paired with the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitrail.stats import binary
from vitrail.stats.scored import FOR_LOWER_BOUND, Codes, Flags, Floats, Tally


@dataclass(frozen=True)
class ScoredLabels:
    """Each class against the rest. Arrays are (cases, classes)."""

    classes: tuple[str, ...]
    truth: Flags
    decided: Flags
    scores: Floats
    metrics: tuple[str, ...]
    exclusive: bool = False  # the classes partition the cases: balanced accuracy is mean recall
    known: Flags | None = None  # where there is a truth, if not everywhere
    partitions: int = 1  # of the cases, which the classes make in turn

    @property
    def summed(self) -> dict[str, float]:
        """Probability that one class has too much, another lacks. A mean would dilute that."""
        several = self.exclusive and len(self.classes) > 2 * self.partitions
        return (
            {"brier": 1 / self.partitions, "calibration_error": 0.5 / self.partitions}
            if several
            else {}
        )

    @property
    def _only_ranks(self) -> bool:
        return set(self.metrics) <= set(binary.RANKING)

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        decided = None if self._only_ranks else self.decided[:, class_]
        tally = binary.tally(self.truth[:, class_], self.scores[:, class_], decided, cells)
        if self.known is None:
            return tally
        return replace(tally, amounts=tally.amounts * self.known[:, class_])

    def measure(self, sums: Floats) -> dict[str, Floats]:
        values = binary.ranking(sums)
        if not self._only_ranks:
            values |= binary.decisions(sums)
            found, cleared = values["sensitivity"], values["specificity"]
            values["balanced_accuracy"] = found if self.exclusive else (found + cleared) / 2
        return {k: v for k, v in values.items() if k.removesuffix(FOR_LOWER_BOUND) in self.metrics}

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        has, called = self.truth[:, class_], self.decided[:, class_]
        everyone = np.ones_like(has) if self.known is None else self.known[:, class_]
        lacks = ~has & everyone
        bases: dict[str, Sequence[Flags]] = {
            "balanced_accuracy": [has] if self.exclusive else [has, lacks],
            "sensitivity": [has],
            "specificity": [lacks],
            "ppv": [called & everyone],
            "npv": [~called & everyone],
            "brier": [everyone],
            "calibration_error": [everyone],
        }
        return {name: bases.get(name, [has, lacks]) for name in self.metrics}
