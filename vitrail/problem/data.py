"""The `data` block of params.yaml."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticKnownError

from vitrail.kinds import KINDS
from vitrail.kinds.base import Kind, TargetRules
from vitrail.problem.by_kind import ByKind
from vitrail.problem.documents import Section, choose, listed
from vitrail.problem.measurement import Measurement
from vitrail.problem.records import (
    Periods,
    hours_or_column,
    number_or_column,
)
from vitrail.problem.values import Text, Texts, one_of
from vitrail.problem.vocabulary import BUILT_IN, Vocabulary, named_or_given
from vitrail.records.history import RecordRecipe
from vitrail.text import YES, column_key, fold

_LABEL = "Name the column that the model should predict, or give the path of its mask or boxes."


def _consent_rule(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {} if fold(value) == "none" else {value: sorted(YES)}


class Window(Section):
    """The Hounsfield units of a CT image that the model sees."""

    center: float = 0
    """Its middle."""
    width: float = Field(default=2000, gt=0)
    """From black to white."""


class Tiles(Section):
    """How a whole-slide image becomes a bag of tiles."""

    count: int = Field(default=64, ge=1, le=4096)
    """The most tiles of one slide."""
    side: int = Field(default=224, ge=16, le=1024)
    """A tile's side, in pixels."""
    microns: Annotated[float, Field(gt=0)] | None = None
    """The size of a pixel. By default the scan's own."""


class Data(ByKind):
    """Where the data is, and how to read it. It needs `manifest` or `root`.

    Wherever a column is named, `dicom:KEYWORD` takes it from the image's header. params.yaml goes
    into git and into the project's snapshots, so prefer `consent` to a list of patient ids in
    `exclude`."""

    manifest: Text | None = None
    """A table with one row per image, or per prediction. Relative to the project, absolute, or
    `s3://…`."""
    root: Text | None = None
    """Where image paths start. By default the manifest's folder."""
    image: Text | None = None
    """Each row's file or series folder, such as `images/{image_id}.jpg`. `{column.stem}` drops an
    extension. A placeholder that is no column matches any name on disk, and becomes a column. By
    default [none, or every image](data.md#start-from-an-export)."""
    patient: Text = Field(
        description="Images of one person on both sides of the split make a model look better "
        "than it is. Name the column that identifies the patient, or write `patient: none` if "
        "every row is another person."
    )
    """The column of patient ids. `none` states that every row is another person."""
    # No key of the file: what `label` says, where the kind takes it for a path.
    annotation: SkipJsonSchema[Text | None] = None
    label: Text | None = Field(default=None, validate_default=True, description=_LABEL)
    """The column to predict or, for a dense kind, the path of each row's [label
    file](kinds.md#label-files). Most kinds require it."""
    measurement: Measurement | None = None
    """For `reconstruction`, [how images are degraded](reconstruction.md). That page has each
    operator's keys and defaults."""
    tolerance: Annotated[float, Field(gt=0)] | None = None
    """For `segmentation`, that of surface Dice, in mm or else pixels. By default 2."""
    synthesised: Text | None = None
    """A column that marks [synthesised images](reconstruction.md#synthesised-images)."""
    case: Text | None = None
    """A column that identifies the row. By default the image's path does."""
    bag: Text | None = None
    """A column whose rows [get one prediction](training.md#models)."""
    split: Text | None = None
    """A column of `train`, `validation` (`val`, `valid`, `validate`) and `test`. With `periods`, a
    column of dates."""
    attributes: Texts = []
    """Columns whose groups are owed equal performance. At most 100 groups each."""
    acquisition: Texts = []
    """Columns such as site or device. Checked as shortcuts, and watched for drift."""
    inputs: Texts = []
    """Columns that a model is to read. A label leak in one blocks. The dense kinds and those that
    learn from text read none."""
    text: Text | None = None
    """Each row's [report](reports.md#where-the-text-is)."""
    vocabulary: Annotated[Vocabulary | None, BeforeValidator(named_or_given)] = None
    """The [findings](reports.md#findings) to look for in reports: `chest`, which is the default,
    `skin`, or a block."""
    uncertain: Annotated[str, one_of("present", "absent")] = "present"
    """What a doubted finding counts as."""
    unseen: Texts = []
    """For `image-text`, classes to [test zero-shot](image-text.md)."""
    events: Text | None = None
    """The patients' [events](records.md#events)."""
    until: Annotated[float | str | None, BeforeValidator(hours_or_column)] = None
    """The [prediction time](records.md#the-prediction-time), in hours or as a column."""
    start: Text | None = None
    """The column that the hours of `until` count from."""
    taken: Text | None = None
    """The column of each image's time."""
    hierarchy: Text | None = None
    """A table of the events' `code` and `parent`."""
    ignore: Texts = []
    """Codes of events to drop, with all below them."""
    time: Text | None = None
    """For a [prognosis](prognosis.md#time-to-an-event), the column of the time until the event or
    the end of follow-up."""
    event: Text | None = None
    """The column that says whether the event happened."""
    follow_up: Annotated[float | str | None, BeforeValidator(number_or_column)] = None
    """A number or a column: the time at which everyone is censored."""
    horizon: Annotated[list[Annotated[float, Field(gt=0)]], BeforeValidator(listed)] = []
    """The times by which a [risk](prognosis.md#time-to-an-event) is given, or the hours that
    `next_codes` and `forecast` look ahead."""
    visits: Texts = []
    """For a [trajectory](prognosis.md#numbers-classes-and-trajectories), a column for each future
    visit."""
    next_codes: Texts = []
    """Codes to foresee [among later events](records.md#what-is-predicted)."""
    forecast: Texts = []
    """Codes whose [later values](records.md#what-is-predicted) are to be foreseen."""
    periods: Periods | None = None
    """The dates of a [split by calendar time](records.md#the-prediction-time)."""
    consent: Annotated[dict[str, Texts], BeforeValidator(_consent_rule)] | None = None
    """The column that allows this use, alone or with the values that do, or `none`. By default it
    is [found by name](data.md#rows-that-are-left-out)."""
    bands: dict[str, Annotated[list[float], Field(min_length=1)]] = {}
    """Band edges for a numeric column: `{bmi: [18.5, 25, 30]}`. See [groups](data.md#groups) for
    the default."""
    label_map: dict[str, Text | None] = {}
    """Renames labels: `{COVID-19: covid, todo: null, "*": other}`. A key matches a whole label.
    `null` means unlabelled."""
    positive: Text | None = None
    """For two classes, the one that metrics are about. By default `1`, `true`, `yes` or `positive`,
    if the other class is its opposite. Without one, sensitivity and specificity are not
    computed."""
    negative: Text | None = None
    """For `multilabel`, the value that means no finding. Without it, that value is a finding."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """For `multilabel`, what joins findings. By default `|`."""
    exclude: dict[str, Texts] = {}
    """Rows to leave out: `{view: [L]}`."""
    missing: Texts = []
    """Further values that mean blank: `[-1]`."""
    max_side: int = Field(default=512, ge=32, le=8192)
    """Larger images are shrunk to this many pixels in the store."""
    window: Window = Window()
    """The Hounsfield units of a CT image that the model sees."""
    tiles: Tiles | None = None
    """Reads slides as tiles."""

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
