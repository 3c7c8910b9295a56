"""Images are matched with their reports, and then scored for any finding by its name."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.extracted import Extracted
from vitrail.kinds.multilabel import Multilabel
from vitrail.language.design import PAIRINGS, chosen
from vitrail.text import did_you_mean, fold, some

ZERO_SHOT = "zero_shot"  # the column with scores by name, as JSON


@dataclass(frozen=True)
class ImageText(Extracted):
    """It is tested on its classes: those of data.label, or else the reports' findings."""

    name, form, design = "image-text", "", "paired"
    designs = PAIRINGS
    studies = ("presets", "models", "methods", "groups")
    own_keys: ClassVar[tuple[str, ...]] = ("options", "uncertain", "unseen")

    labelled: bool = False  # by data.label
    generated: bool = False  # its text, from those labels
    unseen: Sequence[str] = ()  # classes that no training text names

    @classmethod
    def text_part(cls, options: Json) -> str | None:
        return chosen(PAIRINGS, options).text_model

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return (Multilabel if "label" in rules.columns else Extracted).read_targets(cells, rules)

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        if "label" in rules.columns:
            classes, known = Multilabel.fit(targets, rules).classes, rules.vocabulary["findings"]
            names = {fold(name): name for name in classes}
            findings = {names.get(fold(name), name): own for name, own in known.items()}
            vocabulary: Json = rules.vocabulary | {"findings": {k: {} for k in classes} | findings}
            about: Json = {"uncertain": rules.uncertain, "generated": rules.generated}
            kind = cls(classes, vocabulary=vocabulary, labelled=True, **about)
        else:
            kind = super().fit(targets, rules)
        by_fold = {fold(name): name for name in [*kind.classes, *kind.rare]}
        for name in rules.unseen:
            if fold(name) not in by_fold:
                raise InputError(
                    f"params.yaml: data.unseen: expected some of {some(kind.classes, 10)}, found "
                    f"`{name}`.{did_you_mean(name, kind.classes)}"
                )
        unseen = sorted({by_fold[fold(name)] for name in rules.unseen})
        if not (seen := [name for name in kind.classes if name not in unseen]):
            raise InputError("params.yaml: data.unseen: that leaves no class. Name fewer.")
        return replace(kind, classes=seen, unseen=unseen)

    def initialise(self, head: Any, targets: pd.Series, weights: NDArray[Any]) -> Self:
        """It has no head. The rates serve calibration alone."""
        rates = (self.strata(targets).to_numpy().sum(axis=0) + 0.5) / (len(targets) + 1)
        return replace(self, offsets=self.base_logits(rates).tolist())

    def can_be_tested_on(self, other: Kind) -> bool:
        """Another site's name for a class would pass for its absence."""
        return other.comparable(self) and self.comparable(other) if self.labelled else True

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        if not self.labelled:
            return super().read_later_targets(cells, replace(rules, columns={}))
        every = Multilabel([*self.classes, *self.unseen])
        return every.read_later_targets(cells, rules)

    def answer(self, result: Json) -> Json:
        asked = result.get(ZERO_SHOT)
        return super().answer(result) | ({ZERO_SHOT: json.loads(asked)} if asked else {})

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        asked = [json.loads(own) for own in results.get(ZERO_SHOT, [])]
        scores = pd.DataFrame(asked or None, results.index).add_prefix(f"{ZERO_SHOT}_")
        others = results.drop(columns=ZERO_SHOT, errors="ignore")
        super().write_predictions(inputs, others.join(scores), out)

    def remarks(self, results: pd.DataFrame) -> list[str]:
        remarks = {
            "Its training text is synthetic: it was generated from the labels. So these are the "
            "figures of a supervised model, and say nothing about learning from real reports.": (
                self.generated
            ),
            "Zero-shot scores rank the images for one finding. They are no probabilities, and no "
            "gate has judged them.": ZERO_SHOT in results,
        }
        inherited = [] if self.labelled else super().remarks(results)
        return inherited + [text for text, holds in remarks.items() if holds]
