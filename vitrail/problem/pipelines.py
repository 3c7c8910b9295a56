"""pipelines.yaml, typed."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from vitrail.errors import InputError
from vitrail.problem.documents import Section, listed, load_document
from vitrail.problem.values import Text, one_of
from vitrail.text import did_you_mean

# Each of the four stages, with its last step in dvc.yaml.
LAST_STEP = {"define": "define", "prepare": "audit", "train": "evaluate", "release": "gate"}
_OVERRIDABLE = ("problem", "data", "audit", "split", "train", "evaluation", "gates", "cluster")


def _cron(line: str) -> str:
    from cronsim import CronSim, CronSimError

    try:
        if len(line.split()) != 5:
            raise CronSimError("Wrong number of fields")
        if re.search(r"\dL|LW", line.upper()):
            raise CronSimError("Prefect has no last weekday")
        CronSim(line, datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(
            f'expected five cron fields, such as "0 6 * * 1", found `{line}`. {error}.'
        ) from None
    return line


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        raise ValueError(f"expected a zone such as Europe/Paris, found `{name}`.{hint}") from None


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,59}", name):
        raise ValueError(f"expected up to 60 letters, digits, spaces or . _ -, found `{name}`.")
    return name


_Action = Annotated[str, one_of("nothing", "retrain", "rollback")]
_Name = Annotated[Text, AfterValidator(_name)]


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
    params: dict[Annotated[str, one_of(*_OVERRIDABLE)], dict[str, Any]] = {}
    schedule: Annotated[Text, AfterValidator(_cron)] | None = None
    timezone: Annotated[Text, AfterValidator(_zone)] = "UTC"
    triggers: Annotated[
        list[Annotated[str, one_of("new_data", "drift_alert")]], BeforeValidator(listed)
    ] = []
    retries: int = Field(default=2, ge=0, le=20)
    retry_seconds: float = Field(default=30, ge=0, le=86_400)
    timeout_minutes: Annotated[float, Field(gt=0)] | None = None
    concurrency: int = Field(default=1, ge=1)
    pool: _Name = "cpu"
    notify: Annotated[
        list[Annotated[str, one_of("crash", "refusal", "promotion")]], BeforeValidator(listed)
    ] = ["crash", "refusal"]
    description: str = ""

    @model_validator(mode="after")
    def _fits_its_flow(self) -> Self:
        for key, flow in (("until", "roadmap"), ("on_alert", "monitor")):
            if key in self.model_fields_set and self.flow != flow:
                raise ValueError(
                    f"`{key}` is for the flow `{flow}`, found `{self.flow}`. Remove it."
                )
        if self.flow == "monitor" and "drift_alert" in self.triggers:
            raise ValueError("a monitor would trigger itself. Remove `drift_alert`.")
        return self

    @property
    def work_pool(self) -> str:
        return f"vitrail-{self.pool.lower()}" if self.pool.lower() in ("cpu", "gpu") else self.pool


class Pipelines(Section):
    pipelines: dict[_Name, Pipeline] = Field(description="Map each pipeline's name to its flow.")
    poll_minutes: float = Field(default=15, ge=0.1)  # for `new_data`


def load_pipelines(path: Path) -> Pipelines:
    return load_document(path, Pipelines)


def load_pipeline(path: Path, name: str) -> Pipeline:
    pipelines = load_pipelines(path).pipelines
    if name not in pipelines:
        raise InputError(
            f"{path}: expected one of the pipelines {', '.join(pipelines)}, found `{name}`."
            + (did_you_mean(name, pipelines) or " Name one, as in `vitrail run NAME`.")
        )
    return pipelines[name]
