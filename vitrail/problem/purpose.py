"""The `problem` block of params.yaml."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from vitrail.kinds import KINDS
from vitrail.problem.by_kind import ByKind
from vitrail.problem.documents import Section
from vitrail.problem.values import Share, Text, one_of
from vitrail.text import tidy


class OperatingPoint(Section):
    sensitivity: Share | None = None
    """The sensitivity to set a threshold for. Give this or `specificity`."""
    specificity: Share | None = None
    """The specificity to set a threshold for."""
    class_: Text | None = Field(default=None, alias="class")
    """The class that it is about, by default `data.positive` or, for `multilabel`, each finding."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.sensitivity is None) == (self.specificity is None):
            raise ValueError(
                "expected `sensitivity` or `specificity`: a threshold can fix only one."
            )
        return self


class Problem(ByKind):
    """What the model is for."""

    name: Text = Field(description="It names the model in MLflow and in reports.")
    """Names the MLflow experiment, the registered model and the reports."""
    kind: Annotated[str, one_of(*KINDS)] = Field(description=f"Give one of {', '.join(KINDS)}.")
    """`classification` is one class for each image, and `multilabel` any number of findings. See
    also [`records`](records.md), [`prognosis`](prognosis.md), [`image-text`](image-text.md),
    [`report`](drafts.md) and the [dense kinds](kinds.md)."""
    intended_use: str = ""
    """Shown on the model card."""
    limits: str = ""
    """What it must not be used for. Shown on the model card."""
    operating_point: OperatingPoint | None = None
    """What to [set thresholds for](evaluation.md#operating-points-and-abstention)."""
    coverage: Share = 0.9
    """The share of true answers that prediction sets should hold."""

    @property
    def goals(self) -> dict[str, Any]:
        point = self.operating_point.model_dump(exclude_none=True) if self.operating_point else {}
        return {
            "coverage": self.coverage,
            "target_class": point.pop("class_", None),
            "target": point,
        }

    @field_validator("name")
    @classmethod
    def _fits_a_registry(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .-]{0,99}", name := tidy(name)):
            raise ValueError(
                f"expected up to 100 letters, digits, spaces or . _ -, found `{name}`."
            )
        return name
