"""The kinds whose model pools a case into one vector, and reads its outputs off that."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd
from numpy.typing import NDArray

from vitrail.kinds.base import HISTORY_KEYS, Kind
from vitrail.records.design import MODELS

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class PooledKind(Kind):
    """*Outputs* are what the head returns."""

    design = "pooled"
    default_model = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    studies: ClassVar[tuple[str, ...]] = ("starts", "methods", "groups", "models", "robustness")
    baselines = ("resnet18.a1_in1k",)
    own_keys: ClassVar[tuple[str, ...]] = HISTORY_KEYS
    linear_name: ClassVar[str] = "logistic regression"
    # Its encoded targets are probabilities of classes, so they can be distilled.
    softens: ClassVar[bool] = True

    @classmethod
    def pretrained_part(cls, model: str, volumes: bool) -> str | None:
        return None if model in MODELS else model

    @abstractmethod
    def encode(self, targets: pd.Series) -> NDArray[Any]:
        """The targets as `loss` takes them."""

    @abstractmethod
    def output_count(self) -> int: ...

    def build_head(self, width: int) -> nn.Module:
        """The layers from an encoder's features to the outputs."""
        from torch import nn

        return nn.Linear(width, self.output_count())

    @staticmethod
    def start_at(head: Any, outputs: NDArray[Any]) -> None:
        """Starting at the base rates keeps early gradients from wrecking pretrained features."""
        head.weight.data.zero_()
        head.bias.data.copy_(head.bias.data.new_tensor(outputs))

    @abstractmethod
    def initialise(self, head: nn.Module, targets: pd.Series, weights: NDArray[Any]) -> Self:
        """Set the head's starting weights, for training cases that are drawn by `weights`.

        The kind that comes back gives results as if all had been drawn equally.
        """

    def baseline(self, like: Tensor) -> Tensor:
        """The outputs that the head starts with. They differ a little between folds."""
        return like.new_tensor(0)

    @abstractmethod
    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """One for each case."""

    def rebased(self, outputs: Tensor, fold: Self) -> Tensor:
        """The outputs of a model that was initialised as `fold`, as this one would give them."""
        return outputs - fold.baseline(outputs) + self.baseline(outputs)

    def loss_with_unlabelled(self, outputs: Tensor, encoded: Tensor, labelled: float) -> Tensor:
        """Where only the share `labelled` of those with the outcome are marked as such."""
        return self.loss(outputs, encoded)

    def whole_loss(self, targets: pd.Series) -> Callable[[Tensor], Tensor]:
        """A function of the outputs for all of these at once."""
        encoded = self.encode(targets)
        return lambda outputs: self.loss(outputs, outputs.new_tensor(encoded)).mean()

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The loss's second derivative in each output."""
        return (chances := self.probabilities(outputs)) * (1 - chances)

    def probabilities(self, logits: Tensor) -> Tensor:
        """If it `softens`: what the outputs expect the encoded target to be."""
        raise NotImplementedError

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
