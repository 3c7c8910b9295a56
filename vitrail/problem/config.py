"""params.yaml, typed."""

import json
import re
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from vitrail.files import sha256_json
from vitrail.gates import GATES
from vitrail.gates.rule import PerMetric, Rule
from vitrail.kinds import KINDS
from vitrail.kinds.base import SPECIAL_KEYS, Kind, TargetRules
from vitrail.problem.access import Encryption
from vitrail.problem.defences import Attack, Privacy, check_defences
from vitrail.problem.deployment import Cluster, Hospital, Monitor, Serve
from vitrail.problem.documents import Section, choose, load_document
from vitrail.problem.federation import Federation, check_federation
from vitrail.problem.inert import torchrun_options
from vitrail.problem.measurement import Measurement
from vitrail.problem.options import check_design, typed_options
from vitrail.problem.records import (
    Periods,
    as_list,
    check_training,
    hours_or_column,
    number_or_column,
)
from vitrail.problem.values import Share, Text, Texts, one_of, public_key, sha256_digest
from vitrail.problem.vocabulary import BUILT_IN, Vocabulary, named_or_given
from vitrail.records.history import RecordRecipe
from vitrail.stats.scored import RANGES
from vitrail.text import YES, column_key, fold, tidy

OVERRIDES = ".vitrail/overrides.json"
_LABEL = "Name the column that the model should predict, or give the path of its mask or boxes."


def _stated_kind(data: Any) -> type[Kind] | None:
    """Looked up ahead of validation, so that faults which depend on it are listed with the rest."""
    problem = data.get("problem") if isinstance(data, dict) else None
    kind = KINDS.get(fold(str(problem.get("kind")))) if isinstance(problem, dict) else None
    block = data.get("data") if kind and isinstance(data.get("data"), dict) else {}
    return kind and kind.for_data([key for key, value in block.items() if value])


def _known_metric(name: str, info: ValidationInfo) -> str:
    kinds = [info.context] if info.context else KINDS.values()
    return choose(name, list(dict.fromkeys(metric for kind in kinds for metric in kind.metrics)))


def _consent_rule(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {} if fold(value) == "none" else {value: sorted(YES)}


def _within_range(limits: dict[str, float]) -> dict[str, float]:
    for metric, limit in limits.items():
        if limit > (most := RANGES.get(metric, (0, 1))[1]):
            raise ValueError(f"expected a limit of at most {most} for `{metric}`, found {limit:g}.")
    return limits


Limits = Annotated[
    dict[Annotated[str, AfterValidator(_known_metric)], Annotated[float, Field(ge=0)]],
    AfterValidator(_within_range),
]


class _ByKind(Section):
    @field_validator("*")
    @classmethod
    def _used_by_kind(cls, value: Any, info: ValidationInfo) -> Any:
        kind, key = info.context, str(info.field_name)
        unused = {*kind.unused_keys, *set(SPECIAL_KEYS) - set(kind.own_keys)} if kind else set()
        if kind and key in unused and value != cls.model_fields[key].default:
            raise ValueError(
                f"has no meaning for `{kind.name}`. Remove it, or change problem.kind."
            )
        return value


class OperatingPoint(Section):
    sensitivity: Share | None = None
    specificity: Share | None = None
    class_: Text | None = Field(default=None, alias="class")

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.sensitivity is None) == (self.specificity is None):
            raise ValueError(
                "expected `sensitivity` or `specificity`: a threshold can fix only one."
            )
        return self


class Problem(_ByKind):
    name: Text = Field(description="It names the model in MLflow and in reports.")
    kind: Annotated[str, AfterValidator(lambda kind: choose(kind, list(KINDS)))] = Field(
        description=f"Give one of {', '.join(KINDS)}."
    )
    intended_use: str = ""
    limits: str = ""
    operating_point: OperatingPoint | None = None
    coverage: Share = 0.9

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


class Window(Section):
    """The Hounsfield units of a CT image that the model sees."""

    center: float = 0
    width: float = Field(default=2000, gt=0)


class Tiles(Section):
    """How a whole-slide image becomes a bag of tiles."""

    count: int = Field(default=64, ge=1, le=4096)
    side: int = Field(default=224, ge=16, le=1024)
    microns: Annotated[float, Field(gt=0)] | None = None  # a pixel


class Data(_ByKind):
    manifest: Text | None = None
    root: Text | None = None
    image: Text | None = None
    patient: Text = Field(
        description="Images of one person on both sides of the split make a model look better "
        "than it is. Name the column that identifies the patient, or write `patient: none` if "
        "every row is another person."
    )
    annotation: Text | None = None  # what `label` says, where the kind takes it for a path
    label: Text | None = Field(default=None, validate_default=True, description=_LABEL)
    measurement: Measurement | None = None
    tolerance: Annotated[float, Field(gt=0)] | None = None
    synthesised: Text | None = None
    case: Text | None = None
    bag: Text | None = None
    split: Text | None = None
    attributes: Texts = []
    acquisition: Texts = []
    inputs: Texts = []
    text: Text | None = None
    vocabulary: Annotated[Vocabulary | None, BeforeValidator(named_or_given)] = None
    uncertain: Annotated[str, one_of("present", "absent")] = "present"
    unseen: Texts = []
    events: Text | None = None
    until: Annotated[float | str | None, BeforeValidator(hours_or_column)] = None
    start: Text | None = None
    taken: Text | None = None
    hierarchy: Text | None = None
    ignore: Texts = []
    time: Text | None = None
    event: Text | None = None
    follow_up: Annotated[float | str | None, BeforeValidator(number_or_column)] = None
    horizon: Annotated[list[Annotated[float, Field(gt=0)]], BeforeValidator(as_list)] = []
    visits: Texts = []
    next_codes: Texts = []
    forecast: Texts = []
    periods: Periods | None = None
    consent: Annotated[dict[str, Texts], BeforeValidator(_consent_rule)] | None = None
    bands: dict[str, Annotated[list[float], Field(min_length=1)]] = {}
    label_map: dict[str, Text | None] = {}
    positive: Text | None = None
    negative: Text | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    exclude: dict[str, Texts] = {}
    missing: Texts = []
    max_side: int = Field(default=512, ge=32, le=8192)
    window: Window = Window()
    tiles: Tiles | None = None

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if self.manifest is None and self.root is None:
            raise ValueError(
                "expected `manifest`, a table with one row per image, or `root`, a folder of "
                "images. Found neither."
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _label_as_path(cls, block: Any, info: ValidationInfo) -> Any:
        if not (isinstance(block, dict) and (kind := info.context)):
            return block
        if "annotation" in block:
            raise ValueError("has no key `annotation`. Did you mean `label`?")
        return (
            block | {"label": None, "annotation": block.get("label")} if kind.annotation else block
        )

    @field_validator("label")
    @classmethod
    def _given(cls, label: str | None, info: ValidationInfo) -> str | None:
        if info.context and info.context.needs_label and not (label or info.data.get("annotation")):
            raise PydanticKnownError("missing")
        return label

    @model_validator(mode="after")
    def _suits_the_kind(self, info: ValidationInfo) -> Self:
        if self.annotation and not self.image:
            raise ValueError("expected `image`, whose placeholders `label` fills in. Add it.")
        if info.context:
            info.context.check_data(bool(self.annotation), self.target_rules)
        return self

    @model_validator(mode="after")
    def _has_what_it_refers_to(self, info: ValidationInfo) -> Self:
        needs = {
            **dict.fromkeys(("ignore", "hierarchy", "next_codes", "forecast"), ("events",)),
            "events": ("manifest",),
            "until": ("events", "taken"),
            "taken": ("bag", "until"),
            "periods": ("split",),
            "vocabulary": ("text",),
        }
        for key, others in needs.items():
            if getattr(self, key) not in (None, []) and all(
                getattr(self, k) is None for k in others
            ):
                raise ValueError(
                    f"expected {' or '.join(f'`{k}`' for k in others)} beside `{key}`."
                )
        if self.start and not isinstance(self.until, float):
            raise ValueError("expected `until` in hours, which count from `start`.")
        if (self.next_codes or self.forecast) and self.until is None:
            raise ValueError("expected `until`, after which the events to foresee come.")
        return self

    @field_validator("attributes", "acquisition")
    @classmethod
    def _named_once(cls, columns: list[str], info: ValidationInfo) -> list[str]:
        """A column in both lists takes the spelling that it has in `attributes`."""
        names: dict[str, str] = {}
        for column in [*info.data.get("attributes", []), *columns]:
            names.setdefault(column_key(column), column)
        return list(dict.fromkeys(names[column_key(column)] for column in columns))

    @field_validator("bands")
    @classmethod
    def _bands_name_groups(
        cls, bands: dict[str, list[float]], info: ValidationInfo
    ) -> dict[str, list[float]]:
        groups = [*info.data.get("attributes", []), *info.data.get("acquisition", [])]
        by_fold = {fold(column): column for column in groups}
        if not by_fold and bands:
            raise ValueError("expected columns of data.attributes or data.acquisition, found none.")
        return {by_fold[choose(fold(c), list(by_fold))]: sorted(set(e)) for c, e in bands.items()}

    @property
    def patient_column(self) -> str | None:
        return None if fold(self.patient) == "none" else self.patient

    @property
    def has_images(self) -> bool:
        return self.image is not None or self.manifest is None

    @property
    def text_columns(self) -> list[str]:
        """data.text is a column, or has them as placeholders."""
        return (
            re.findall(r"\{([^{}]+?)(?:\.stem)?\}", self.text) or [self.text] if self.text else []
        )

    def read_by(self, kind: type[Kind] | Kind) -> list[str]:
        """The columns that its model would be given with a new case."""
        return [*self.inputs, *self.text_columns * (not kind.takes_text)]

    @property
    def truth(self) -> dict[str, str]:
        """By role, the columns that say what became of a case."""
        follow_up = self.follow_up if isinstance(self.follow_up, str) else None
        roles = {
            "label": self.label,
            "time": self.time,
            "event": self.event,
            "follow_up": follow_up,
        }
        return {k: own for k, own in roles.items() if own} | {
            f"visit {own}": own for own in self.visits
        }

    def record_recipe(self, kind: type[Kind]) -> RecordRecipe | None:
        """None if a model would read images alone."""
        reads = "events" in kind.own_keys and (self.events or self.inputs or self.taken)
        if not (reads or kind.design == "fused"):
            return None
        where = (self.until, self.start, self.taken, self.case)
        return RecordRecipe(
            bool(self.events), self.inputs, *where, self.missing, self.ignore, self.patient_column
        )

    def kind_for(self, name: str) -> type[Kind]:
        return KINDS[name].for_data([key for key, value in self if value])

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.attributes, *self.acquisition]))

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that can take a whole group or class out of an evaluation."""
        columns = set(map(column_key, [*self.truth.values(), *self.group_columns]))
        exclude = {k: v for k, v in self.exclude.items() if column_key(k) in columns}
        return self.model_dump(
            include={"missing", "positive", "label_map", "tolerance", "measurement", "synthesised"}
        ) | {
            "exclude": exclude,
            "question": [self.until, self.horizon, self.follow_up],
            **self.model_dump(include={"vocabulary", "uncertain", "unseen"}),
        }

    @property
    def target_rules(self) -> TargetRules:
        return TargetRules(
            self.label_map,
            self.missing,
            self.positive,
            self.negative,
            self.separator,
            self.tolerance,
            self.measurement.model_dump() if self.measurement else None,
            self.truth,
            self.horizon,
            self.follow_up if isinstance(self.follow_up, float) else None,
            self.next_codes or self.forecast,
            text=self.text,
            generated=column_key(self.label or "") in map(column_key, self.text_columns),
            vocabulary=(self.vocabulary or Vocabulary(extends=BUILT_IN[0])).whole
            if self.text
            else {},
            uncertain=self.uncertain,
            unseen=self.unseen,
        )


class Audit(Section):
    # A column, or several joined by `&`, with each group's share of the intended population.
    reference: dict[str, dict[str, Annotated[float, Field(ge=0, le=1)]]] = {}

    @field_validator("reference")
    @classmethod
    def _adds_up(cls, reference: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        for columns, shares in reference.items():
            if (total := sum(shares.values())) > 1.02:  # published shares are rounded
                raise ValueError(f"expected shares of `{columns}` up to 1 in all, found {total:g}.")
        return reference


class Datasheet(Section):
    """What only people can say about the data."""

    source: str = ""
    collection: str = ""
    labelling: str = ""
    ethics: str = ""
    licence: str = ""
    contact: str = ""


class Split(Section):
    validation: Share = 0.1
    test: Share = 0.2
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if (held_out := self.validation + self.test) >= 1:
            raise ValueError(f"expected validation + test below 1, found {held_out:g}.")
        return self


class Train(_ByKind):
    model: Text = ""  # by default the kind's
    pretrained: bool = True
    weights: Text | None = None
    sha256: Annotated[str, AfterValidator(sha256_digest)] | None = None  # of the starting weights
    method: Annotated[str, one_of("full", "lora", "linear")] = "full"
    max_minutes: Annotated[float, Field(gt=0)] | None = None
    steps: Annotated[int, Field(gt=0)] | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    image_size: Annotated[int, Field(ge=16, le=2048)] | None = None
    mirror: bool | None = None
    token_drop: Annotated[float, Field(ge=0, le=0.9)] | None = None
    balance: bool = True
    groups: Annotated[str, one_of("none", "reweight", "dro")] = "none"
    pretrain: Annotated[str, one_of("none", "mae", "dino", "simclr")] = "none"
    trials: int = Field(default=0, ge=0, le=1000)
    folds: int = Field(default=0, ge=0, le=50)
    precision: Annotated[str, one_of("bfloat16", "float32")] = "bfloat16"
    compile: bool | None = None
    torchrun: Annotated[Text, AfterValidator(torchrun_options)] | None = None
    privacy: Privacy | None = None
    adversarial: Annotated[float, Field(gt=0, le=64)] | None = None  # levels of 255
    replay: Annotated[int, Field(ge=1)] | None = None
    options: Annotated[dict[str, Any], AfterValidator(typed_options)] = {}

    @field_validator("folds")
    @classmethod
    def _leaves_some_out(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("expected 2 or more folds, or 0 for none, found 1.")
        return folds

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.max_minutes is None and self.steps is None:
            return self.model_copy(update={"max_minutes": 5.0})
        return self


class _Judging(Section):
    min_patients: int = Field(default=30, ge=1)
    approval: Annotated[str, one_of("automatic", "required", "independent")] = "automatic"
    approvers: dict[Text, Annotated[str, AfterValidator(public_key)]] = {}

    @model_validator(mode="after")
    def _approvers_are_asked(self) -> Self:
        if self.approvers and self.approval == "automatic":
            raise ValueError("`approvers` would never be asked. Set `approval: required`.")
        return self


def _setting(rule: type[Rule]) -> tuple[Any, Any]:
    def checked(value: Any, info: ValidationInfo) -> Any:
        rule.check(value, info.context)
        return value

    per_metric = issubclass(rule, PerMetric)
    type_: Any = Annotated[Limits if per_metric else rule.takes, AfterValidator(checked)]
    default = None if per_metric else rule.off
    return type_ | None if default is None else type_, Field(default, description=rule.__doc__)


_SETTINGS: dict[str, Any] = {rule.name: _setting(rule) for rule in GATES}
Gates: Any = create_model(
    "Gates",
    __base__=_Judging,
    __doc__="A set of limits left as None takes the kind's default; `{}` turns it off.",
    **_SETTINGS,
)


class Evaluation(Section):
    external: dict[Text, Text] = {}  # by name, a manifest or a folder
    stress_cases: int = Field(default=500, ge=0)
    explained_cases: int = Field(default=24, ge=0, le=1000)
    attack: Attack | None = None


class Config(Section):
    problem: Problem = Field(description="Add a `problem` block with `name` and `kind`.")
    data: Data = Field(description="Add a `data` block: manifest, image, patient and label.")
    audit: Audit = Audit()
    datasheet: Datasheet = Datasheet()
    split: Split = Split()
    train: Train = Field(default_factory=lambda: Train.model_validate({}))
    evaluation: Evaluation = Evaluation()
    gates: Gates = Gates()
    federation: Federation | None = None
    cluster: Cluster = Cluster()
    serve: Serve = Serve()
    hospital: Hospital = Hospital()
    monitor: Monitor = Monitor()
    encryption: Encryption | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        kind, options = self.kind, self.train.options
        model = kind.model_for(self.train.model, self.data.has_images)
        stated, recipe = self.train.model_dump(exclude_defaults=True), self.data.record_recipe(kind)
        if kind.designs:
            model, options = check_design(kind, model, options)
        else:
            check_training(model, stated, recipe)
        asked = {f"train.{key}": stated.get(key) for key in ("privacy", "adversarial")}
        asked |= {
            f"gates.{k}": getattr(self.gates, k) for k in ("robustness", "membership", "backdoor")
        }
        asked |= {"evaluation.attack": self.evaluation.attack, "federation": self.federation}
        check_defences(kind, bool(recipe), stated, asked)
        if self.federation:
            check_federation(stated, bool(self.gates.membership), self.data.attributes)
        train = self.train.model_copy(update={"model": model, "options": options})
        return self.model_copy(update={"train": train})

    @property
    def kind(self) -> type[Kind]:
        return self.data.kind_for(self.problem.kind)

    @property
    def defences(self) -> dict[str, Any]:
        """The tests that run only when asked for."""
        attack = self.evaluation.attack or (Attack() if self.gates.robustness else None)
        asked = {"membership": bool(self.gates.membership), "backdoor": self.gates.backdoor}
        return asked | {"attack": attack and attack.model_dump()}

    @property
    def pretrained_part(self) -> str | None:
        """The published weights that training starts from, if its data is single images."""
        return self.kind.pretrained_part(self.train.model, volumes=False)

    @property
    def policy(self) -> dict[str, Any]:
        """The gates, with the kind's defaults filled in, and all that says whom they judge."""
        kind = self.kind
        stated: dict[str, Any] = self.gates.model_dump(exclude_none=True)
        return (
            {rule.name: copy(rule.off) for rule in GATES}
            | kind.default_gates
            | kind.tripwires
            | stated
            | {
                "tripwires": [name for name in kind.tripwires if name not in stated],
                # Defaults for each form, of which the model has one.
                "if_measured": [
                    k
                    for k in (*kind.default_gates, *kind.tripwires)
                    if kind.undecided and k not in stated
                ],
                "attributes": {name: self.data.bands.get(name) for name in self.data.attributes},
                # Digests, since the ledger holds no cell value and no path.
                "reading": {k: sha256_json(v) for k, v in self.data.reading.items()},
                "external": {k: sha256_json(v) for k, v in self.evaluation.external.items()},
                "stress_cases": self.evaluation.stress_cases,
                "attack": self.defences["attack"],
                "sites": self.federation.sites if self.federation else {},
            }
        )


class _TableConfig(Config):
    """A table of predictions needs no word on where any data lies."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, document: Any) -> Any:
        unneeded = {
            "problem": {"name": "predictions", "kind": "classification"},
            "data": {"root": ".", "patient": "patient", "label": "label"},
        }
        for name, values in unneeded.items():
            if isinstance(document, dict) and isinstance(own := document.get(name) or {}, dict):
                if name == "data" and own.get("text"):  # its labels may be in the reports
                    values = {k: v for k, v in values.items() if k != "label"}
                document = document | {
                    name: values | {k: v for k, v in own.items() if v is not None}
                }
        return document


def load_config(path: Path, overrides: dict[str, Any] | None = None) -> Config:
    """By default with the overrides of the pipeline that ran last."""
    if overrides is None:
        kept = path.parent / OVERRIDES
        overrides = json.loads(kept.read_bytes()) if kept.exists() else {}
    return load_document(path, Config, context=_stated_kind, overrides=overrides)


def load_table_config(path: Path) -> Config:
    if not path.exists():
        return _TableConfig.model_validate({})
    return load_document(
        path, _TableConfig, context=lambda d: _stated_kind(d) or KINDS["classification"]
    )
