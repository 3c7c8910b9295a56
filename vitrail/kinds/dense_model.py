"""What a dense kind's model must do. Training and prediction are written once, against this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vitrail.files import Json
from vitrail.imaging.drawing import Panel
from vitrail.imaging.image import Image
from vitrail.imaging.products import Product
from vitrail.networks.device import computing, guard_small_maps

Example = dict[str, Tensor]


@dataclass(frozen=True)
class Case:
    images: Sequence[Image]
    target: str = ""  # given only in training and in tests
    brief: bool = False  # only its embedding is wanted
    thorough: bool = True  # else a costly metric other than the headline may be left as NaN


@dataclass(frozen=True)
class Outcome:
    row: Json
    embedding: Tensor
    products: Callable[[], list[Product]]
    panels: Callable[[], dict[str, Panel]]  # by caption


@dataclass(frozen=True)
class Survey:
    """What a plan is made from."""

    preset: str
    backbone: str | None
    cases: Sequence[Case]  # a sample of the training side
    roomy: bool  # there is a GPU, or hours of time
    orientation_free: bool
    size: int | None  # as params.yaml has them
    mirror: bool | None
    ct_window: Sequence[float]
    planes: Sequence[str] = ("",)  # of all images in the store

    def facts(self) -> Json:
        """What every plan starts from."""
        return {
            "preset": self.preset,
            "window": self.ct_window,
            "planes": self.planes,
            "hounsfield": all(own.units == "hounsfield" for own in self.images),
        }

    @property
    def images(self) -> list[Image]:
        return [case.images[0] for case in self.cases]


class DenseModel(nn.Module, ABC):
    """Its `plan` travels in the bundle."""

    takes_any_rank: ClassVar[bool] = False  # both single images and volumes
    _anchor: Tensor

    def __init__(self, kind: Any, plan: Json, weights: Path | None) -> None:
        super().__init__()
        self.kind, self.plan, self.precision = kind, plan, "float32"
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)

    @classmethod
    @abstractmethod
    def make_plan(cls, kind: Any, survey: Survey) -> Json:
        """The survey's facts, `size`, `mirror`, `batch_size`, `learning_rate` and its own keys."""

    @property
    def encoder(self) -> nn.Module:
        """The part that may be pretrained, and learns more slowly."""
        return next(
            (own for name, own in self.named_modules() if name.endswith("backbone")), nn.Identity()
        )

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def placed(self, device: torch.device, precision: str) -> "DenseModel":
        self.precision = precision
        if device.type == "cpu":
            guard_small_maps(self)
        return self.to(device)

    def rounded(self) -> AbstractContextManager[Any]:
        """Around a network. Geometry and losses stay in full precision."""
        return computing(self.device, self.precision)

    def refusal(self, image: Image) -> str | None:
        planes = self.plan["planes"]
        if image.plane and all(planes) and image.plane not in planes:
            return f"is {image.plane}, and this model has seen only {' and '.join(planes)} images"
        return None

    @property
    def scale(self) -> Any:
        """What its figures depend on, besides its kind."""
        return None

    @abstractmethod
    def example(self, case: Case) -> dict[str, NDArray[Any]]:
        """What training keeps of a case."""

    @abstractmethod
    def losses(self, examples: Sequence[Example], strength: float) -> Tensor:
        """One for each, after augmentation. They may still be on the host."""

    @abstractmethod
    def infer(self, case: Case) -> Outcome: ...
