"""data.measurement: how the images of a reconstruction problem are degraded."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vitrail.problem.documents import Section
from vitrail.problem.values import Share, one_of

_DEFAULTS: dict[str, dict[str, Any]] = {
    "kspace": {"acceleration": 4.0, "centre": 0.08, "factor": 1, "noise": None},
    "radon": {"views": 64, "photons": None},
    "downsample": {"factor": 2, "noise": None},
    "noise": {"noise": 0.05},
}


class Measurement(Section):
    operator: Annotated[str, one_of(*_DEFAULTS)] = Field(
        description=f"Give one of {', '.join(_DEFAULTS)}."
    )
    """What is measured."""
    acceleration: Annotated[float, Field(ge=1, le=64)] | None = None
    """For `kspace`, one line in so many is kept."""
    centre: Share | None = None
    """For `kspace`, the share of lines in the middle that are always kept."""
    views: Annotated[int, Field(ge=2, le=2048)] | None = None
    """For `radon`, the number of angles."""
    photons: Annotated[float, Field(ge=10)] | None = None
    """For `radon`, photons a ray, which gives low-dose noise."""
    factor: Annotated[int, Field(ge=1, le=16)] | None = None
    """For `kspace` and `downsample`, by how much the resolution is cut."""
    noise: Annotated[float, Field(gt=0, le=1)] | None = None
    """The deviation of added noise, on a range of 1."""

    @model_validator(mode="after")
    def _filled_in(self) -> Self:
        own, stated = (
            _DEFAULTS[self.operator],
            self.model_dump(exclude={"operator"}, exclude_none=True),
        )
        if others := sorted(stated.keys() - own.keys()):
            raise ValueError(
                f"`{others[0]}` has no meaning for {self.operator}, which takes {', '.join(own)}."
            )
        settled = own | stated
        if self.operator == "kspace" and settled["centre"] * settled["acceleration"] > 1:
            raise ValueError("expected `centre` to be at most 1 / `acceleration`. Lower one.")
        return self.model_copy(update=settled)
