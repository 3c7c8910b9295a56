"""What a problem kind must say. Everything else is written once, against this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.files import Json
from vitrail.stats.scored import Codes, Scored

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class TargetRules:
    """The keys of `data` that say how a label cell is read."""

    label_map: Mapping[str, str | None] = field(default_factory=dict)
    missing: Sequence[str] = ()
    positive: str | None = None
    negative: str | None = None
    separator: str | None = None


@dataclass(frozen=True)
class Goals:
    """What a model's decisions should achieve."""

    coverage: float = 0.9  # of prediction sets
    target: Mapping[str, float] = field(default_factory=dict)  # a sensitivity or a specificity
    target_class: str | None = None


@dataclass(frozen=True)
class Kind(ABC):
    """A kind, fitted to a data set. Its fields are JSON, and travel in the store and the bundle.

    A *target* is one case's truth as text, empty when there is none. *Outputs* are what the
    network returns, and *results* are a table with one row per case, made from the outputs.
    """

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # the first is the headline, and higher is better
    default_gates: ClassVar[dict[str, dict[str, float]]]
    tripwires: ClassVar[dict[str, dict[str, float]]]  # default gates that cannot be insufficient
    follows_prevalence: ClassVar[tuple[str, ...]] = ()  # metrics unfit to compare groups on
    no_label: ClassVar[str] = ""  # the target of a case with no finding, if there can be one
    unused_keys: ClassVar[tuple[str, ...]] = ()  # keys of `data` that would have no effect

    def record(self) -> Json:
        return {"name": self.name, "state": asdict(self)}

    @classmethod
    @abstractmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """Turn the manifest's label cells into targets."""

    @classmethod
    @abstractmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        """Learn the shape of the problem, such as its classes, from the targets."""

    @abstractmethod
    def strata(self, targets: pd.Series) -> pd.DataFrame:
        """One boolean column for each thing that every side of the split should have."""

    @abstractmethod
    def encode(self, targets: pd.Series) -> NDArray[Any]:
        """The targets as `loss` takes them."""

    @abstractmethod
    def build_head(self, width: int) -> nn.Module:
        """The layers from an encoder's features to the outputs."""

    @abstractmethod
    def initialise(self, head: nn.Module, targets: pd.Series, weights: NDArray[Any]) -> Self:
        """Set the head's starting weights, for training cases that are drawn by `weights`.

        The kind that comes back gives results as if all had been drawn equally.
        """

    @abstractmethod
    def baseline(self, like: Tensor) -> Tensor:
        """The outputs that the head starts with. They differ a little between folds."""

    @abstractmethod
    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """One for each case."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """What the outputs expect the encoded target to be."""

    @abstractmethod
    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        """Fit calibration and thresholds on held-out cases. If `balanced`, classes count alike."""

    @abstractmethod
    def check_goals(self, goals: Goals) -> None:
        """Refuse goals that cannot apply, before any time is spent."""

    @abstractmethod
    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        """Fit the operating point and when to abstain, on the results of held-out cases."""

    @abstractmethod
    def revised(self, results: pd.DataFrame) -> pd.DataFrame:
        """The same scores, with this kind's decisions."""

    @classmethod
    @abstractmethod
    def read_results(
        cls, table: pd.DataFrame, targets: pd.Series, rules: TargetRules, threshold: float | None
    ) -> tuple[Self, pd.DataFrame]:
        """From a table of any model's predictions, whose cells are text."""

    @abstractmethod
    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        """By class, for the model card."""

    @abstractmethod
    def goals_met(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        """What `aim` achieves on other cases: `operating_points` and prediction `sets`."""

    @abstractmethod
    def explained(self, outputs: Tensor) -> tuple[int, str]:
        """Which of one case's outputs an explanation should be about, and its name."""

    @abstractmethod
    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        """Of that output, calibrated, for each case."""

    @abstractmethod
    def results(self, outputs: Tensor) -> pd.DataFrame:
        """Per-case results. Numeric columns are watched for drift."""

    @abstractmethod
    def exported(self, outputs: Tensor) -> Tensor:
        """The numeric columns of `results`, in operations that ONNX has."""

    @abstractmethod
    def answer(self, result: Json) -> Json:
        """A row of results for callers: `prediction`, `scores`, `possible` and `abstain`."""

    @abstractmethod
    def plausible_targets(self, results: pd.DataFrame, random: np.random.Generator) -> pd.Series:
        """A truth for each case, drawn as the model expects it."""

    @abstractmethod
    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        """As `read_targets`, with NaN for a target that this model could never give."""

    @abstractmethod
    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        """Write results in the form that `vitrail predict` gives users."""

    @abstractmethod
    def scored(self, results: pd.DataFrame, targets: pd.Series) -> Scored:
        """Pair results with the truth. They may come from any model that is `comparable`."""

    @abstractmethod
    def expected_variance(self, metric: str, level: float, support: pd.DataFrame) -> float:
        """Of `metric` near `level`, given the test patients with and without each stratum."""

    @abstractmethod
    def comparable(self, other: Kind) -> bool:
        """Whether a model fitted as `other` answers the same question."""
