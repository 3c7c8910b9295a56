"""Each image has exactly one class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.kinds.base import TargetRules
from vitrail.kinds.labels import LabelKind, checked_classes, label_names
from vitrail.kinds.score_columns import class_columns, class_scores, classes_named, probabilities_in
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.scored import Flags, Floats
from vitrail.text import column_key, did_you_mean, fold, some

if TYPE_CHECKING:
    from torch import Tensor

_NEGATIVE_THEN_POSITIVE = [("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive")]


@dataclass(frozen=True)
class Classification(LabelKind):
    name = "classification"
    unused_keys = ("separator", "negative", "measurement", "tolerance")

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

    def loss_with_unlabelled(self, outputs: Tensor, encoded: Tensor, labelled: float) -> Tensor:
        """The likelihood of Elkan and Noto (2008)."""
        if self.positive is None or labelled == 1:
            return self.loss(outputs, encoded)
        place = list(self.classes).index(self.positive)
        marked, truth = labelled * outputs.softmax(dim=1)[:, place], encoded[:, place]
        return -truth * marked.clamp(min=1e-12).log() - (1 - truth) * (-marked).log1p()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def decide(self, probabilities: Floats) -> Flags:
        lead = probabilities / np.asarray(self.thresholds or 1)
        for name, cutoff in self.cutoffs.items():
            own = list(self.classes).index(name)
            lead[:, own] = np.where(probabilities[:, own] >= cutoff, np.inf, -1)
        return np.asarray(lead.argmax(axis=1)[:, None] == np.arange(len(self.classes)))

    def draw(self, probabilities: Floats, random: np.random.Generator) -> Flags:
        return random.multinomial(1, probabilities / probabilities.sum(axis=1)[:, None]) > 0

    def targets_of(self, decided: Flags) -> NDArray[Any]:
        return np.asarray(np.array(self.classes, object)[decided.argmax(axis=1)])

    def aimed_at(self) -> Sequence[str]:
        if self.positive is None:
            raise InputError(
                "params.yaml: problem.operating_point: expected the `class` that it is about, "
                f"found none. Add one of {some(self.classes, 10)}."
            )
        return [self.positive]

    def explained(self, outputs: Tensor) -> tuple[int, str]:
        if self.positive is None:
            return super().explained(outputs)
        return list(self.classes).index(self.positive), self.positive

    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        logits = self.logits(outputs)
        others = [n for n in range(len(self.classes)) if n != which]
        return logits[:, which] - logits[:, others].logsumexp(dim=1)

    @classmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        several = len(class_columns(table)) > 1
        kind, scores = (cls._from_columns if several else cls._from_score)(table, targets, rules)
        if threshold is not None and kind.positive is None:
            raise InputError("--threshold: expected two classes and data.positive. Leave it out.")
        decided = kind.stated_decisions(table, rules) if threshold is None else None
        cutoffs = {kind.positive: 0.5 if threshold is None else threshold} if kind.positive else {}
        return kind, replace(kind, cutoffs=cutoffs).table_of(scores, decided)

    @classmethod
    def _from_columns(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules
    ) -> tuple[Self, Floats]:
        kind = cls.fit(pd.Series(list(classes_named(table, targets.unique()))), rules)
        scores = class_scores(table, kind.classes)
        if (wrong := np.abs(scores.sum(axis=1) - 1) > 0.02 + 0.005 * len(kind.classes)).any():
            raise InputError(
                f"{table.attrs['source']}: row {table.index[wrong.argmax()]}: expected "
                "probabilities "
                f"that add up to 1, found {scores[wrong.argmax()].sum():.3g}. Add the missing "
                "class or, if a case can have several, set problem.kind to multilabel."
            )
        return kind, scores

    @classmethod
    def _from_score(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules
    ) -> tuple[Self, Floats]:
        """`score` is about the positive class, and a lone `p_<class>` about its own."""
        found, source = sorted(targets.unique()), table.attrs["source"]
        by_key = {column_key(name): name for name in found}
        lone = [(by_key.get(column_key(k)), own) for k, own in class_columns(table).items()]
        if len(found) != 2 or not ("score" in table or (lone and lone[0][0])):
            raise InputError(
                f"{source}: expected two classes in `label` and a column `score`, or a column "
                f"`p_<class>` for each class. Found the classes {some(found)} and the columns "
                f"{some(list(table), 12)}. Add the columns, or merge classes with data.label_map."
            )
        kind = cls.fit(targets, rules)
        about, column = (kind.positive, "score") if "score" in table else lone[0]
        if about is None:
            raise InputError(
                f"{source}: `score` is the probability of one of {some(found)}, and nothing says "
                "which. Set data.positive in params.yaml."
            )
        own = probabilities_in(table, column)
        return kind, np.column_stack([own if name == about else 1 - own for name in kind.classes])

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
        # Averaged over two classes, these would be balanced accuracy again, or equal each other.
        sided = ("sensitivity", "specificity", "ppv", "npv")
        return replace(scored, metrics=tuple(name for name in self.metrics if name not in sided))
