"""Labels that are read out of each image's report."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.labels import LabelKind, checked_classes
from vitrail.kinds.multilabel import Multilabel
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.language.cues import PRESENT, UNCERTAIN
from vitrail.language.extraction import Facts, extractor_of
from vitrail.language.identifiers import redacted
from vitrail.language.sections import observed
from vitrail.text import BLANKS, fold, some

LEAST_CASES = 10


def reports_in(cells: pd.Series, vocabulary: Json) -> pd.Series:
    """As the store would have them."""
    keeps = extractor_of(vocabulary).is_clinical
    return cells.map(
        {k: "" if fold(k) in BLANKS else redacted(observed(k), keeps) for k in cells.unique()}
    )


def counted_in(facts: Facts, uncertain: str) -> list[str]:
    counts = {PRESENT, *[UNCERTAIN] * (uncertain == PRESENT)}
    return sorted(name for name, fact in facts.items() if fact.status in counts)


@dataclass(frozen=True)
class Extracted(Multilabel):
    form, needs_label, takes_text = "extracted", False, True
    own_keys: ClassVar[tuple[str, ...]] = ("uncertain",)

    vocabulary: Json = field(default_factory=dict)
    uncertain: str = PRESENT
    rare: Sequence[str] = ()  # findings that some reports have, and too few to learn

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        if not rules.text:
            raise ValueError("expected `text`: the column with the reports, or their files' path.")
        if "label" not in rules.columns and (rules.label_map or rules.negative or rules.separator):
            raise ValueError(
                "`label_map`, `negative` and `separator` are about `label`, and there is none. "
                "Name the findings in `vocabulary`."
            )

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        extract = extractor_of(rules.vocabulary)
        return cells.map(
            {k: k and json.dumps(counted_in(extract(k), rules.uncertain)) for k in cells.unique()}
        )

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        bare = cls([], vocabulary=rules.vocabulary, uncertain=rules.uncertain)
        counts = Counter(name for target in targets.tolist() for name in bare.members(target))
        if not (names := {k for k, count in counts.items() if LEAST_CASES <= count < len(targets)}):
            raise InputError(
                f"params.yaml: data.text: expected a finding that {LEAST_CASES} reports have and "
                f"some lack, found none in {len(targets):,}. The vocabulary has "
                f"{some(list(rules.vocabulary['findings']), 3)}, in English. Check data.vocabulary."
            )
        rare = sorted(name for name, count in counts.items() if count < LEAST_CASES)
        return replace(bare, classes=checked_classes(names, least=1), rare=rare)

    def _own_rules(self, rules: TargetRules) -> TargetRules:
        return replace(rules, vocabulary=self.vocabulary, uncertain=self.uncertain)

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """A late label is the signed report."""
        return self.read_targets(reports_in(cells, self.vocabulary), self._own_rules(rules))

    @classmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        raise InputError(
            "--predictions: expected a project with data.label, or one of the kind `report`. Run "
            "it outside this project."
        )

    def comparable(self, other: Kind) -> bool:
        """More data brings more findings over the limit, and those need not be compared."""
        return (
            isinstance(other, LabelKind)
            and other.name == self.name
            and set(map(fold, other.classes)) <= set(map(fold, self.classes))
        )

    def can_be_tested_on(self, other: Kind) -> bool:
        return other.name == self.name

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredLabels:
        """A class that an older model lacks is not known, and so is left out of a comparison."""
        has = [fold(f"p_{name}") in map(fold, results.columns) for name in self.classes]
        if all(has):
            return super().scored(results, targets)
        lacking = {f"p_{name}": 0.0 for name, own in zip(self.classes, has, strict=True) if not own}
        scored = super().scored(results.assign(**lacking), targets)
        return replace(scored, known=np.broadcast_to(has, scored.truth.shape))

    def remarks(self, results: pd.DataFrame) -> list[str]:
        rare = (
            f"Too few reports have {some(list(self.rare), 50)}. The model is not tested on those."
        )
        return [
            "The labels were machine-extracted from reports, and not checked by a person.",
            *[rare] * bool(self.rare),
        ]
