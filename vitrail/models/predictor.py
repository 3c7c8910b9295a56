"""A bundle, loaded and ready to score cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.imaging.products import Product
from vitrail.models.bundle import FAMILIARITY, Bundle
from vitrail.models.familiarity import Familiarity
from vitrail.networks.device import best_device
from vitrail.stats.scored import Floats

if TYPE_CHECKING:
    from vitrail.models.explain import Explainer
    from vitrail.models.fused.occlusion import Occluder

Products = Callable[[], list[Product]]
NOT_NUMBERS = "The model gave outputs that are not numbers. Train it again."


class Predictor(ABC):
    batch_size = 2  # of cases that are best scored together
    stresses: Sequence[str] = ()
    scale: Any = None  # two models' figures compare only if this is equal

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        self.bundle, self.device = bundle, best_device()
        self.familiarity = Familiarity.load(folder / FAMILIARITY)

    def refusal(self, image: Image) -> str | None:
        if image.is_undersampled:
            return "is undersampled k-space, and this model takes images"
        if image.is_volume == self.bundle.stacks:
            return None
        if self.bundle.stacks:
            return "is a single image, and this model takes volumes"
        return f"has {len(image.pixels)} frames, and this model takes one"

    def prepare(self, inputs: Sequence[Any], target: str = "") -> Any:
        """A case as `examine` takes it, from its history, if there is one, and then its images.

        This may run in a forked process, so it uses no torch.
        """
        images = images_among(inputs)
        for image in images:
            if refusal := self.refusal(image):
                raise InputError(f"An image {refusal}.")
        return self.prepared(inputs if self.bundle.records else images, target)

    @abstractmethod
    def prepared(self, images: Iterable[Any], target: str = "") -> Any:
        """Likewise, of images that it does not refuse."""

    @abstractmethod
    def examine(
        self, cases: Iterable[Any], deliver: Callable[[Products], None] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each case's results, and its place among the embeddings.

        Where the kind writes files, `deliver` is called for each case before the next is taken.
        """

    def score(
        self, cases: Iterable[Sequence[Any]], targets: Iterable[str] = repeat("")
    ) -> pd.DataFrame:
        """One row of results for each case, given as its inputs."""
        return self.examine(map(self.prepare, cases, targets))[0]

    def _placed(
        self, results: pd.DataFrame, embeddings: Floats
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        places = self.familiarity.place(embeddings)
        return results.assign(
            unfamiliar=places.distance.to_numpy() > self.familiarity.limit
        ), places

    @abstractmethod
    def stressed(self, case: Any, stress: str, random: np.random.Generator) -> Any: ...

    @abstractmethod
    def picture(self, case: Any, suffix: str) -> tuple[str, bytes]:
        """The class that a heat map explains, if it is one, and an image file."""

    @property
    def explainer(self) -> "Explainer | Occluder | None":
        """A model whose answer is itself a map has none."""
        return None

    def traits(self, case: Any) -> Json:
        """What is watched for drift, beside its images."""
        return {}

    def yardsticks(self, cases: Iterable[Any]) -> dict[str, pd.DataFrame]:
        """By name, the results of simpler models that were fitted to the same data."""
        return {}

    def further(self, cases: Iterable[Any], table: pd.DataFrame) -> list[Json]:
        """Tables for the card, each with a `title`, a `note`, and by name `rows` of `Scored`."""
        return []

    def asked(self, findings: Sequence[str]) -> "Predictor":
        """The same model, whose cases also get a `zero_shot` score for each of these."""
        if findings:
            raise self._lacks_text("score a finding by its name")
        return self

    def matching(self, texts: Sequence[str]) -> tuple["Predictor", Floats]:
        """The same model, whose cases also get a `place`, and the places of these texts."""
        raise self._lacks_text("match images with text")

    def _lacks_text(self, what: str) -> InputError:
        name = self.bundle.kind.name
        return InputError(f"A `{name}` model cannot {what}. That takes the kind `image-text`.")

    def protected(self, attributes: Sequence[str]) -> dict[str, list[int]]:
        """By attribute, the codes through which it reads that."""
        return {}

    def ready(self, cases: Sequence[Any]) -> list[Any]:
        """With the work done that is the same however their records are changed."""
        return list(cases)

    def exchanged(self, cases: Sequence[Any], others: Sequence[Any], codes: list[int]) -> list[Any]:
        """Each with the other's events of `codes`."""
        raise NotImplementedError

    def tighten(self) -> None:  # noqa: B027
        """Get ready to score a few cases at a time."""


def images_among(inputs: Iterable[Any]) -> list[Image]:
    return [own for own in inputs if isinstance(own, Image)]


def load_predictor(
    folder: Path, identity: str | None = None, full_precision: bool = False
) -> Predictor:
    from vitrail.models.dense_predictor import DensePredictor
    from vitrail.models.fused.predictor import FusedPredictor
    from vitrail.models.paired.predictor import PairedPredictor
    from vitrail.models.pooled_predictor import PooledPredictor
    from vitrail.models.writing.predictor import WritingPredictor

    designs: dict[str, type[Predictor]] = {"pooled": PooledPredictor, "dense": DensePredictor}
    designs |= {"paired": PairedPredictor, "writing": WritingPredictor}
    bundle = Bundle.load(folder, identity)
    return (FusedPredictor if bundle.records else designs[bundle.kind.design])(
        folder, replace(bundle, precision="float32") if full_precision else bundle
    )
