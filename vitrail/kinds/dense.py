"""The kinds whose model gives maps, and whose truth is in files."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json, write_csv
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.stats.scored import ScoredMeans
from vitrail.text import did_you_mean, fold, some, usual_spellings

if TYPE_CHECKING:
    from vitrail.kinds.dense_model import DenseModel

MAX_CLASSES = 255
RESNET = "resnet18.a1_in1k"
WHOLE = "the whole image"  # stands for the classes where there are none
NOT_DENSE = (
    *("positive", "negative", "separator", "bag", "tiles", "operating_point", "coverage"),
    *("method", "token_drop", "pretrain", "compile"),
)


def new_names(found: Iterable[str], rules: TargetRules) -> dict[str, str]:
    """By data.label_map. A structure that maps to null is passed over."""
    return {name: rules.rename(name) for name in found}


def records_of(targets: pd.Series) -> list[Json]:
    return [json.loads(target or "{}") for target in targets.tolist()]


def classes_in(records: Sequence[Json], least: int = 1) -> tuple[list[str], dict[str, int]]:
    """The classes, and the number that the files have for each."""
    usual = usual_spellings(name for own in records for name in own.get("classes", ()))
    classes = sorted(set(usual.values()), key=fold)
    if not least <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"params.yaml: data.label: expected {least} to {MAX_CLASSES} classes in its files, "
            f"found {len(classes):,} ({some(classes) or 'none has any'}). Check data.label and "
            "data.label_map."
        )
    known = {usual[k]: v for own in records for k, v in own.get("codes", {}).items() if k in usual}
    fitting = len(set(known.values())) == len(classes)
    return classes, {name: known[name] if fitting else n for n, name in enumerate(classes, 1)}


@dataclass(frozen=True)
class DenseKind(Kind):
    """A target is JSON, which lists the `classes` that it has."""

    design = "dense"
    default_model = "hybrid"
    studies = ("models", "groups")
    # By name, the published weights that it starts from, on single images.
    presets: ClassVar[dict[str, str | None]]
    takes_encoders: ClassVar[bool] = False  # a timm model's name means the hybrid around it
    stressed: ClassVar[bool] = True  # its results should not change when an image is degraded

    classes: Sequence[str]

    @classmethod
    def pretrained_part(cls, model: str, volumes: bool) -> str | None:
        if model in cls.presets:
            return None if volumes else cls.presets[model]
        if (
            volumes
            or not cls.takes_encoders
            or (model.replace("_", "").isalpha() and did_you_mean(model, cls.presets))
        ):
            raise InputError(
                f"params.yaml: train.model: expected one of {', '.join(cls.presets)} for this "
                f"data, found `{model}`.{did_you_mean(model, cls.presets) or ' Pick one.'}"
            )
        return model

    @abstractmethod
    def model_type(self) -> "type[DenseModel]":
        """Imported only when asked for, since it needs torch."""

    @abstractmethod
    def units(self) -> dict[str, str]:
        """The columns of results that callers are told, each with its UCUM unit."""

    def own_names(self, names: Iterable[str]) -> dict[str, str]:
        """As this model spells them."""
        known = {fold(name): name for name in self.classes}
        return {name: known.get(fold(name), "") for name in names}

    def strata(self, targets: pd.Series) -> pd.DataFrame:
        has = [set(map(fold, own.get("classes", ()))) for own in records_of(targets)]
        columns = {name: [fold(name) in own for own in has] for name in self.classes}
        return pd.DataFrame(columns, targets.index, dtype=bool)

    def in_words(self, target: str) -> str:
        return "|".join(json.loads(target or "{}").get("classes", ()))

    def check_goals(self, goals: Goals) -> None:
        """params.yaml refuses them for these kinds."""

    def answer(self, result: Json) -> Json:
        units = self.units()
        return {
            "prediction": result["prediction"],
            "scores": {name: result[name] for name in units},
            "units": units,
            "possible": [],
            "abstain": False,
        }

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        known = [all(self.own_names(own.get("classes", ())).values()) for own in records_of(cells)]
        return cells.where(known)

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        told = [
            "output",
            "model",
            "prediction",
            *self.units(),
            "simulated",
            "unfamiliar",
            "explanation",
        ]
        table = results.filter(told)
        table.insert(0, "input", inputs)
        write_csv(out, table)

    def comparable(self, other: Kind) -> bool:
        return (
            isinstance(other, DenseKind)
            and other.name == self.name
            and set(map(fold, other.classes)) == set(map(fold, self.classes))
        )

    def means_of(self, results: pd.DataFrame) -> ScoredMeans:
        """Of columns that are named after a metric, or after a metric and a class."""
        classes, table = tuple(self.classes) or (WHOLE,), results.rename(columns=fold)

        def column(metric: str, name: str) -> pd.Series:
            own = table.get(fold(f"{metric} {name}"), table.get(metric))
            return pd.Series(own, table.index, float)

        values = {m: np.column_stack([column(m, name) for name in classes]) for m in self.metrics}
        return ScoredMeans(classes, values)
