"""pipelines.yaml, typed."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from vitrail.errors import InputError
from vitrail.problem.documents import Section, load_document
from vitrail.problem.values import one_of
from vitrail.text import did_you_mean

# Each of the four stages, with its last step in dvc.yaml.
LAST_STEP = {"define": "define", "prepare": "audit", "train": "evaluate", "release": "gate"}


_Action = Annotated[str, one_of("nothing", "retrain", "rollback")]


class OnAlert(Section):
    drift: _Action = "nothing"
    performance: _Action = "nothing"  # and fairness, both measured on labels


def _for_both(value: Any) -> Any:
    return dict.fromkeys(OnAlert.model_fields, value) if isinstance(value, str) else value


class Pipeline(Section):
    flow: Annotated[str, one_of("roadmap", "retrain", "monitor")] = Field(
        description="Give one of roadmap, retrain, monitor."
    )
    until: Annotated[str, one_of(*LAST_STEP)] = "release"
    on_alert: Annotated[OnAlert, BeforeValidator(_for_both)] = OnAlert()
    description: str = ""

    @model_validator(mode="after")
    def _fits_its_flow(self) -> Self:
        for key, flow in (("until", "roadmap"), ("on_alert", "monitor")):
            if key in self.model_fields_set and self.flow != flow:
                raise ValueError(
                    f"`{key}` is for the flow `{flow}`, found `{self.flow}`. Remove it."
                )
        return self


class Pipelines(Section):
    pipelines: dict[str, Pipeline] = Field(description="Map each pipeline's name to its flow.")


def load_pipeline(path: Path, name: str) -> Pipeline:
    pipelines = load_document(path, Pipelines).pipelines
    if name not in pipelines:
        raise InputError(
            f"{path}: expected one of the pipelines {', '.join(pipelines)}, found `{name}`."
            + did_you_mean(name, pipelines)
        )
    return pipelines[name]
