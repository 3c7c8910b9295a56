"""Each image has exactly one class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.kinds.base import Goals, TargetRules
from vitrail.kinds.labels import LabelKind, checked_classes, label_names
from vitrail.kinds.score_columns import class_columns, columns_for, probabilities_in
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.scored import Flags, Floats
from vitrail.text import column_key, did_you_mean, fold, some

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

    def decide(self, probabilities: Floats) -> Flags:
        lead = probabilities / np.asarray(self.thresholds or 1)
        for name, cutoff in self.cutoffs.items():
            own = list(self.classes).index(name)
            lead[:, own] = np.where(probabilities[:, own] >= cutoff, np.inf, -1)
        return np.asarray(lead.argmax(axis=1)[:, None] == np.arange(len(self.classes)))

    def targets_of(self, decided: Flags) -> NDArray[Any]:
        return np.asarray(np.array(self.classes, object)[decided.argmax(axis=1)])

    def aimed_at(self, goals: Goals) -> Sequence[str]:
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
        source, columns = table.attrs["source"], class_columns(table)
        found = {column_key(name): name for name in targets.unique()}
        named = [found.get(column_key(name), name) for name in columns]
        if len(columns) > 1:
            kind = cls.fit(pd.Series([*found.values(), *named]), rules)
            scores = np.column_stack(
                [probabilities_in(table, c) for c in columns_for(table, kind.classes)]
            )
            if (wrong := np.abs(scores.sum(axis=1) - 1) > 0.02 + 0.005 * len(columns)).any():
                raise InputError(
                    f"{source}: row {table.index[wrong.argmax()]}: expected probabilities that add "
                    f"up to 1, found {scores[wrong.argmax()].sum():.3g}. Add the missing class "
                    "or, if a case can have several, set problem.kind to multilabel."
                )
        else:
            if len(found) != 2 or not ("score" in table or columns):
                raise InputError(
                    f"{source}: expected two classes in `label` and a column `score`, or a column "
                    f"`p_<class>` for each class. Found the classes {some(sorted(found.values()))} "
                    f"and the columns {some(list(table), 12)}. Add the columns, or merge classes "
                    "with data.label_map."
                )
            column = "score" if "score" in table else next(iter(columns.values()))
            kind = cls.fit(targets, rules)
            if column == "score" and kind.positive is None:
                raise InputError(
                    f"{source}: `score` is the probability of one of {some(kind.classes)}, and "
                    "nothing says which. Set data.positive in params.yaml."
                )
            if column != "score" and named[0] not in kind.classes:
                columns_for(table, kind.classes)
            own, about = (
                probabilities_in(table, column),
                kind.positive if column == "score" else named[0],
            )
            scores = np.column_stack([own if name == about else 1 - own for name in kind.classes])
        if threshold is not None and kind.positive is None:
            raise InputError("--threshold: expected two classes and data.positive. Leave it out.")
        decided = kind.stated_decisions(table, rules) if threshold is None else None
        cutoffs = {kind.positive: 0.5 if threshold is None else threshold} if kind.positive else {}
        return kind, replace(kind, cutoffs=cutoffs).table_of(scores, decided)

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
