"""The blocks of params.yaml on auditing, describing and splitting the data."""

from typing import Annotated, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from vitrail.problem.documents import Section
from vitrail.problem.values import Share


class Audit(Section):
    """What [the audit](audit.md) holds the data against."""

    reference: dict[str, dict[str, Annotated[float, Field(ge=0, le=1)]]] = {}
    """For a column, or several joined by `&`, each group's share of the [intended
    population](audit.md#a-reference-population)."""

    @field_validator("reference")
    @classmethod
    def _adds_up(cls, reference: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        for columns, shares in reference.items():
            if (total := sum(shares.values())) > 1.02:  # published shares are rounded
                raise ValueError(f"expected shares of `{columns}` up to 1 in all, found {total:g}.")
        return reference


class Datasheet(Section):
    """What only people can say about the data. The datasheet shows a blank as not stated."""

    source: str = ""
    """Where the data came from."""
    collection: str = ""
    """How and when it was collected."""
    labelling: str = ""
    """Who labelled it, and how."""
    ethics: str = ""
    """The approval under which it is used."""
    licence: str = ""
    """The terms of its use."""
    contact: str = ""
    """Whom to ask about it."""


class Split(Section):
    """The split by patient. Once a model has been trained, these apply to new patients only."""

    validation: Share = 0.1
    """The share of patients for choosing weights and for calibration."""
    test: Share = 0.2
    """The share of patients for the gates."""
    seed: int = Field(default=0, ge=0)
    """Another seed deals the patients out otherwise."""

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if (held_out := self.validation + self.test) >= 1:
            raise ValueError(f"expected validation + test below 1, found {held_out:g}.")
        return self
