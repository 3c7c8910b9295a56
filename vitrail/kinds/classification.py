"""Each image has exactly one class."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.kinds.base import TargetRules
from vitrail.kinds.labels import LabelKind, ScoredLabels, checked_classes, label_names
from vitrail.stats.binary import Floats
from vitrail.text import did_you_mean, fold, some

if TYPE_CHECKING:
    from torch import Tensor

_NEGATIVE_THEN_POSITIVE = [("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive")]


@dataclass(frozen=True)
class Classification(LabelKind):
    name = "classification"
    unused_keys = ("separator", "negative")

    positive: str | None = None

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return cells.map(label_names(cells.tolist(), rules))

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        classes = checked_classes(set(targets), least=2)
        by_fold = {fold(name): name for name in classes}
        if rules.positive is None:
            obvious = tuple(by_fold) in _NEGATIVE_THEN_POSITIVE
            return cls(classes, positive=classes[1] if obvious else None)
        if fold(rules.positive) not in by_fold:
            raise InputError(
                f"params.yaml: data.positive: expected one of the classes ({some(classes, 10)}), "
                f"found `{rules.positive}`.{did_you_mean(rules.positive, classes)}"
            )
        if len(classes) > 2:
            raise InputError(
                f"params.yaml: data.positive: expected two classes, found {len(classes)} "
                f"({some(classes)}). Remove the key, or merge the others with "
                f'label_map: {{{rules.positive}: {rules.positive}, "*": other}}.'
            )
        return cls(classes, positive=by_fold[fold(rules.positive)])

    def members(self, target: str) -> list[str]:
        return [target]

    def base_logits(self, prevalence: Floats) -> Floats:
        return np.log(prevalence)

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, encoded, reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def predictions(self, probabilities: Floats) -> list[str]:
        chosen = (probabilities / np.asarray(self.thresholds or 1)).argmax(axis=1)
        return [self.classes[index] for index in chosen]

    def expected_variance(self, metric: str, level: float, support: pd.DataFrame) -> float:
        if len(self.classes) == 2:  # one is the other's mirror, so averaging gains nothing
            support = support[support.index == (self.positive or self.classes[1])]
        elif metric == "balanced_accuracy":
            metric = "sensitivity"
        return super().expected_variance(metric, level, support)

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredLabels:
        if self.positive is not None:
            return self.score_classes([self.positive], results, targets)
        scored = replace(self.score_classes(self.classes, results, targets), exclusive=True)
        if len(self.classes) > 2:
            return scored
        # Averaged over two classes, both would only be balanced accuracy under another name.
        sided = ("sensitivity", "specificity")
        return replace(scored, metrics=tuple(name for name in self.metrics if name not in sided))
