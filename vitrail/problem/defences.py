"""The settings of differential privacy and of attacks on a model."""

from typing import Any

from pydantic import Field

from vitrail.errors import InputError
from vitrail.kinds.base import Kind
from vitrail.kinds.labels import LabelKind
from vitrail.problem.documents import Section

# Each would use the training patients in a way that is not accounted for.
_NOT_PRIVATE = ("trials", "folds", "pretrain", "groups", "adversarial", "torchrun", "replay")


class Privacy(Section):
    epsilon: float = Field(gt=0, le=100, description="Give one, such as 8. Lower hides more.")
    """The most that one patient's data may tell. Lower hides more."""
    delta: float = Field(default=1e-5, gt=0, le=0.01)
    """The chance that this bound fails."""


class Attack(Section):
    levels: int = Field(default=2, ge=1, le=64)
    """How far a pixel may move, of 255."""
    steps: int = Field(default=10, ge=2, le=1000)
    """The steps of PGD."""
    cases: int = Field(default=200, ge=1)
    """How many test cases are drawn."""


def check_defences(
    kind: type[Kind], fused: bool, train: dict[str, Any], asked: dict[str, Any]
) -> None:
    """`train` has the keys that are not at their defaults, and `asked` each defence's setting."""
    fits = issubclass(kind, LabelKind) and kind.design == "pooled" and not fused
    if not fits and (key := next(filter(asked.get, asked), None)):
        raise InputError(
            f"params.yaml: {key}: that is for `classification` and `multilabel` from images alone. "
            "Remove it."
        )
    if skewed := set(asked["gates.robustness"] or ()) & set(kind.follows_prevalence):
        raise InputError(
            f"params.yaml: gates.robustness.{min(skewed)}: that follows prevalence, and rare "
            "classes are attacked more often. Use balanced_accuracy."
        )
    unfit = [
        *(key for key in _NOT_PRIVATE if key in train),
        *["method"] * (train.get("method") == "lora"),
    ]
    if "privacy" in train and unfit:
        raise InputError(
            f"params.yaml: train.{unfit[0]}: train.privacy fits one linear head in one process, "
            "and its epsilon would not cover this. Remove it."
        )
    if "adversarial" in train and train.get("method") == "linear":
        raise InputError(
            "params.yaml: train.adversarial needs an encoder that learns. Change train.method."
        )
