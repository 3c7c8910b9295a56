"""pipelines.yaml, typed."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from vitrail.errors import InputError
from vitrail.problem.documents import Section, choose, load_document
from vitrail.text import did_you_mean

# Each of the four stages, with its last step in dvc.yaml.
LAST_STEP = {"define": "define", "prepare": "audit", "train": "evaluate", "release": "gate"}


class Pipeline(Section):
    flow: Annotated[str, AfterValidator(lambda flow: choose(flow, ["roadmap"]))] = Field(
        description="Write `flow: roadmap`."
    )
    until: Annotated[str, AfterValidator(lambda stage: choose(stage, list(LAST_STEP)))] = "release"
    description: str = ""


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
