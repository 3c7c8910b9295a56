"""What will become of a patient: a time to an event, a number, a class, or one at each visit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.columns import NUMBER, cells_of
from vitrail.kinds.fused import FusedKind
from vitrail.kinds.labels import LabelKind
from vitrail.kinds.prognosis.survival import Survival
from vitrail.kinds.prognosis.trajectory import Trajectory
from vitrail.kinds.records import Outcome
from vitrail.kinds.values import Values

_MOST_GRADES = 10


@dataclass(frozen=True)
class Classes(Outcome):
    name, form = "prognosis", "classes"


@dataclass(frozen=True)
class Prognosis(Values):
    """Stands for its forms until the labels are seen, since only they tell numbers from classes."""

    form, undecided = "", True
    own_keys = (*FusedKind.own_keys, "visits")
    unused_keys = ("separator", "negative", "measurement", "tolerance")
    metrics = (*Values.metrics, *LabelKind.metrics)
    follows_prevalence = (*Values.follows_prevalence, *LabelKind.follows_prevalence)
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        gate: limits | LabelKind.default_gates[gate]
        for gate, limits in Values.default_gates.items()
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {
        gate: Values.tripwires.get(gate, {}) | limits
        for gate, limits in LabelKind.tripwires.items()
    }

    @classmethod
    def for_data(cls, keys: Collection[str]) -> type[Kind]:
        return Survival if "time" in keys or "event" in keys else cls

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        if not rules.columns or ("label" in rules.columns and len(rules.columns) > 1):
            raise ValueError(
                "expected one of: `time` and `event`; `label`, a column of numbers or classes; or "
                "`visits`, such a column for each future visit."
            )

    @classmethod
    def _form(cls, cells: pd.Series, rules: TargetRules) -> type[Kind]:
        found = cells_of(cells, cls.names_for(rules), rules.missing).stack()
        numbers = (found := found[found != ""]).str.fullmatch(NUMBER)
        graded = rules.positive or rules.label_map or found[numbers].nunique() <= _MOST_GRADES
        if not graded and numbers.mean() > 0.5:
            return Values
        return Classes if "label" in rules.columns else Trajectory

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return cls._form(cells, rules).read_targets(cells, rules)

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Any:
        return cls._form(targets, rules).fit(targets, rules)


FORMS: tuple[type[Kind], ...] = (Survival, Values, Classes, Trajectory)
