"""What a problem kind must say. Everything else is written once, against this."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.grid import Grid
from vitrail.records.history import History
from vitrail.stats.scored import Codes, Scored
from vitrail.text import fold

HISTORY_KEYS = ("events", "until", "start", "taken", "hierarchy", "ignore", "options")
# Keys of params.yaml that only some kinds take.
SPECIAL_KEYS = (
    *HISTORY_KEYS,
    *("uncertain", "unseen"),
    *("time", "event", "follow_up", "horizon", "visits", "next_codes", "forecast"),
)


@dataclass(frozen=True)
class TargetRules:
    """The keys of `data` that say what a case's truth is."""

    label_map: Mapping[str, str | None] = field(default_factory=dict)
    missing: Sequence[str] = ()
    positive: str | None = None
    negative: str | None = None
    separator: str | None = None
    tolerance: float | None = None
    measurement: Json | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # by role, those with the truth
    horizons: Sequence[float] = ()
    follow_up: float | None = None  # where it is the same for everyone
    codes: Sequence[str] = ()  # of the events to foresee
    text: str | None = None  # where the reports are
    generated: bool = False  # that text is made from the label
    vocabulary: Json = field(default_factory=dict)  # of findings
    uncertain: str = "present"
    unseen: Sequence[str] = ()

    @cached_property
    def _renamed(self) -> dict[str, str]:
        return {fold(old): new or "" for old, new in self.label_map.items()}

    def rename(self, value: str, blanks: Collection[str] = ()) -> str:
        """By data.label_map, with "" for no label. Its `*` does not apply to `blanks`."""
        key, renamed = fold(value), self._renamed
        return renamed.get(key, "" if key in blanks else renamed.get("*", value))


@dataclass(frozen=True)
class Goals:
    """What a model's decisions should achieve."""

    coverage: float = 0.9  # of prediction sets
    target: Mapping[str, float] = field(default_factory=dict)  # a sensitivity or a specificity
    target_class: str | None = None


@dataclass(frozen=True)
class Doubt:
    """Something in the targets that the audit reports. `message` has a place for `{rows}`."""

    about: str
    severity: Literal["block", "warn", "info"]
    rows: pd.Series
    message: str
    action: str


@dataclass(frozen=True)
class Kind(ABC):
    """A kind, fitted to a data set. Its fields are JSON, and travel in the store and the bundle.

    A *target* is one case's truth as text, empty when there is none. *Results* are a table with
    one row per case, which has `prediction` and `abstain`. Its numbers are watched for drift.
    """

    name: ClassVar[str]
    form: ClassVar[str] = ""  # where a name stands for several, each with its own sort of truth
    # How its models are built: `pooled` with one vector for a case, `dense` with whole maps,
    # `fused` from a record and any images, `paired` with a text encoder, or `writing` text.
    design: ClassVar[str]
    default_model: ClassVar[str]
    baselines: ClassVar[tuple[str, ...]]  # the models that `compare` sets beside it
    studies: ClassVar[tuple[str, ...]]  # of `compare`, the default first
    metrics: ClassVar[tuple[str, ...]]
    default_gates: ClassVar[dict[str, dict[str, float]]]
    tripwires: ClassVar[dict[str, dict[str, float]]] = {}  # default gates that need not pass
    follows_prevalence: ClassVar[tuple[str, ...]] = ()  # metrics unfit to compare groups on
    foretold: ClassVar[tuple[str, ...]] = ()  # metrics that `expected_variance` knows
    no_label: ClassVar[str] = ""  # the target of a case with no finding, if there can be one
    unused_keys: ClassVar[tuple[str, ...]] = ()  # of params.yaml, which would have no effect
    own_keys: ClassVar[tuple[str, ...]] = ()  # those of `SPECIAL_KEYS` that it takes
    rebalanced: ClassVar[bool] = True  # rare strata may be drawn more often in training
    foresees: ClassVar[bool] = False  # the truth is in the events after the prediction time
    takes_text: ClassVar[bool] = False  # it learns from data.text, and predicts without it
    # By name, the sets of train.options around an image encoder, where not the event encoder's.
    designs: ClassVar[Mapping[str, Any]] = {}
    undecided: ClassVar[bool] = False  # `fit` picks a form, which has only some of the metrics
    # What data.label names: a column, or else a file of this sort.
    annotation: ClassVar[Literal["", "mask", "boxes", "image"]] = ""
    needs_label: ClassVar[bool] = True
    roles: ClassVar[tuple[str, ...]] = ("image",)  # the images of a case, as callers name them
    writes_files: ClassVar[bool] = False  # a prediction is files, beside its row
    portable: ClassVar[bool] = True  # its network's outputs are the whole of a result
    watches_pixels: ClassVar[bool] = True  # callers send images like those in the store

    def record(self) -> Json:
        return {"name": self.name, "form": self.form, "state": asdict(self)}

    @property
    def headline(self) -> str:
        """The metric that models are chosen on. Higher is better."""
        return self.metrics[0]

    @classmethod
    def for_data(cls, keys: Collection[str]) -> "type[Kind]":
        """The form that these keys of `data` ask for."""
        return cls

    @classmethod
    def model_for(cls, stated: str, images: bool) -> str:
        """What train.model stands for, on data with or without images."""
        return stated or cls.default_model

    @classmethod
    def pretrained_part(cls, model: str, volumes: bool) -> str | None:
        """The name of the published weights that `model` starts from."""
        return model

    @classmethod
    def text_part(cls, options: Json) -> str | None:
        """The published text encoder that a model with these train.options starts from."""
        return None

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        """Raise ValueError for settings that do not go together."""
        return

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """Turn the manifest's label cells into targets. They stay blank if files have the truth."""
        return pd.Series("", cells.index, str)

    @classmethod
    def cells_from(cls, later: Iterable[History], rules: TargetRules) -> list[str]:
        """If it `foresees`: label cells, from what follows each case's prediction time."""
        raise NotImplementedError

    @classmethod
    def target_of(cls, annotation: Any, rules: TargetRules) -> str:
        """From what a row's label file holds, or from None if it has none."""
        return ""

    @classmethod
    @abstractmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        """Learn the shape of the problem, such as its classes, from the targets."""

    @abstractmethod
    def strata(self, targets: pd.Series) -> pd.DataFrame:
        """One boolean column for each thing that every side of the split should have."""

    def in_words(self, target: str) -> str:
        return target

    def measures(self, targets: pd.Series) -> pd.DataFrame:
        """Of each target, for suites to test."""
        return targets.to_frame()[[]]

    def doubts(self, targets: pd.Series) -> Iterator[Doubt]:
        return iter(())

    def compose(self, table: pd.DataFrame) -> pd.DataFrame:
        """The cases that a model is tested on, from held-out rows with their `sources`."""
        return table

    @abstractmethod
    def check_goals(self, goals: Goals) -> None:
        """Refuse goals that cannot apply, before any time is spent."""

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        """Fit its thresholds, and when to abstain, on the results of held-out cases."""
        return self

    def revised(self, results: pd.DataFrame) -> pd.DataFrame:
        """The same scores, with this kind's decisions."""
        return results

    @classmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        """From a table of any model's predictions, whose cells are text."""
        raise InputError(
            f"--predictions scores a classifier's table, and problem.kind is `{cls.name}`. Run it "
            "outside this project."
        )

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        """By class, for the model card."""
        return {}

    def goals_met(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        """What `aim` achieves on other cases: `operating_points` and prediction `sets`."""
        return {}

    def controls(self, results: pd.DataFrame, targets: pd.Series) -> dict[str, pd.DataFrame]:
        """By name, results that take no look at the case, and that a model must beat."""
        return {}

    def remarks(self, results: pd.DataFrame) -> list[str]:
        """What whoever reads these results must know."""
        return []

    @abstractmethod
    def answer(self, result: Json) -> Json:
        """A row of results for callers: `prediction`, `scores`, `possible` and `abstain`."""

    def told(self, results: pd.DataFrame) -> pd.DataFrame:
        """Results as they may leave vitrail in a table."""
        return results

    def result_in_words(self, result: Json) -> str:
        return str(result["prediction"])

    def estimated(self, results: pd.DataFrame) -> float | None:
        """The headline metric as the model expects it, without any truth."""
        return None

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """As `read_targets`, with NaN for a target that this model could never give."""
        return cells

    def truth_columns(self, stated: Mapping[str, str]) -> Sequence[str]:
        """Those that a table of later labels has, given the manifest's by role."""
        return list(stated.values())

    def grid_of(self, result: Json) -> Grid:
        """That a label file must have, to be set against a logged result."""
        raise InputError(
            f"A `{self.name}` result is as large as an image, so it is not logged, and later "
            "labels cannot be set against it. Add the cases as evaluation.external."
        )

    @abstractmethod
    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        """Write results in the form that `vitrail predict` gives users."""

    @abstractmethod
    def scored(self, results: pd.DataFrame, targets: pd.Series) -> Scored:
        """Pair results with the truth. They may come from any model that is `comparable`."""

    def expected_variance(self, metric: str, level: float, support: pd.DataFrame) -> float:
        """Of `metric` near `level`, given the test patients with and without each stratum."""
        raise NotImplementedError(metric)

    @abstractmethod
    def comparable(self, other: "Kind") -> bool:
        """Whether a model fitted as `other` answers the same question."""

    def can_be_tested_on(self, other: "Kind") -> bool:
        """Whether targets that were fitted as `other` mean what its own do."""
        return self.comparable(other)
