"""Each image has any number of findings. A target is a JSON list of them."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.kinds.labels import LabelKind, checked_classes, label_names
from vitrail.kinds.score_columns import class_scores, classes_named
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.conformal import lowest_kept
from vitrail.stats.scored import Codes, Flags, Floats
from vitrail.text import fold

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Multilabel(LabelKind):
    name = "multilabel"
    unused_keys: ClassVar[tuple[str, ...]] = ("positive", "measurement", "tolerance")
    no_label = "[]"

    ceilings: Sequence[float] = ()  # up to its ceiling, a finding may be absent

    @classmethod
    def for_data(cls, keys: Collection[str]) -> type[Kind]:
        from vitrail.kinds.extracted import Extracted

        return Extracted if cls is Multilabel and "text" in keys and "label" not in keys else cls

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        separator = rules.separator or "|"
        if (lists := cells.str.fullmatch(r"(?s)\[.*\]")).any():
            raise InputError(
                f"The manifest's row {lists.idxmax()}: expected labels joined by `{separator}`, "
                f"found the list `{cells[lists.idxmax()]}`. Join each list into one text."
            )
        pieces = {
            cell: [piece for piece in cell.split(separator) if piece.strip()]
            for cell in cells.unique()
        }
        if all(len(split) < 2 for split in pieces.values()):
            _refuse_other_separator(cells, separator, list(pieces))
        negative = fold(rules.negative) if rules.negative else None
        names = label_names([piece for cell in cells.tolist() for piece in pieces[cell]], rules)

        def target(split: list[str]) -> str:
            found = {names[piece] for piece in split if fold(piece) != negative}
            # One unreadable finding leaves the whole row unlabelled: its absence is not known.
            if not split or "" in found:
                return ""
            return json.dumps(sorted(name for name in found if fold(name) != negative))

        return cells.map({cell: target(split) for cell, split in pieces.items()})

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        names = {name for target in targets.unique() for name in json.loads(target)}
        return cls(checked_classes(names, least=1))

    def members(self, target: str) -> list[str]:
        return list(json.loads(target))

    def base_logits(self, prevalence: Floats) -> Floats:
        return np.log(prevalence / (1 - prevalence))

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, encoded, reduction="none").sum(dim=1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def decide(self, probabilities: Floats) -> Flags:
        usual = zip(self.classes, self.thresholds or [0.5] * len(self.classes), strict=True)
        return probabilities >= np.array([self.cutoffs.get(*pair) for pair in usual])

    def draw(self, probabilities: Floats, random: np.random.Generator) -> Flags:
        return random.random(probabilities.shape) < probabilities

    def targets_of(self, decided: Flags) -> NDArray[Any]:
        return self.spelt(decided)

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        columns = zip(self.scores_in(results).T, ~self.strata(targets).to_numpy().T, strict=True)
        ceilings = [
            -lowest_kept(-scores[lacks], patients[lacks], goals.coverage) if lacks.any() else 0
            for scores, lacks in columns
        ]
        return replace(super().aim(results, targets, patients, goals), ceilings=ceilings)

    def in_doubt(self, probabilities: Floats, decided: Flags) -> Flags:
        unproven = decided & (probabilities <= np.asarray(self.ceilings))
        return np.asarray(super().in_doubt(probabilities, decided) | unproven)

    def aimed_at(self) -> Sequence[str]:
        return self.classes

    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        return self.logits(outputs)[:, which]

    @classmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        found = {name for own in targets.unique() for name in json.loads(own)}
        kind = cls(checked_classes(classes_named(table, found), least=1))
        scores = class_scores(table, kind.classes)
        decided = kind.stated_decisions(table, rules) if threshold is None else None
        cutoffs = {} if threshold is None else dict.fromkeys(kind.classes, threshold)
        return kind, replace(kind, cutoffs=cutoffs).table_of(scores, decided)

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredLabels:
        return self.score_classes(self.classes, results, targets)


def _refuse_other_separator(cells: pd.Series, separator: str, distinct: list[str]) -> None:
    """`A;B` beside `A` is a list, and would otherwise become a class of its own."""
    alone = set(map(fold, distinct))
    for mark in "|;,":
        for cell in distinct:
            if mark in cell and alone & {
                fold(piece) for piece in cell.split(mark) if piece.strip()
            }:
                raise InputError(
                    f"params.yaml: data.separator: expected labels joined by `{separator}`, found "
                    f'`{cell}` in row {cells.eq(cell).idxmax()}. Set separator: "{mark}".'
                )
