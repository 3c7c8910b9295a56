"""The kinds whose model pools a case into one vector, and reads its outputs off that."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from numpy.typing import NDArray

from vitrail.kinds.base import Kind

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class PooledKind(Kind):
    """*Outputs* are what the head returns."""

    design = "pooled"
    default_model = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    studies = ("starts", "methods", "groups", "models")
    baselines = ("resnet18.a1_in1k",)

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
    def explained(self, outputs: Tensor) -> tuple[int, str]:
        """Which of one case's outputs an explanation should be about, and its name."""

    @abstractmethod
    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        """Of that output, calibrated, for each case."""

    @abstractmethod
    def results(self, outputs: Tensor) -> pd.DataFrame:
        """One row for each case."""

    @abstractmethod
    def exported(self, outputs: Tensor) -> Tensor:
        """The numeric columns of `results`, in operations that ONNX has."""
