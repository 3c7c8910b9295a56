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
from vitrail.imaging.image import Image
from vitrail.imaging.products import Product
from vitrail.models.bundle import FAMILIARITY, Bundle
from vitrail.models.familiarity import Familiarity
from vitrail.networks.device import best_device
from vitrail.stats.scored import Floats

if TYPE_CHECKING:
    from vitrail.models.explain import Explainer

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

    def prepare(self, images: Sequence[Image], target: str = "") -> Any:
        """A case as `examine` takes it. This may run in a forked process, so it uses no torch."""
        for image in images:
            if refusal := self.refusal(image):
                raise InputError(f"An image {refusal}.")
        return self.prepared(images, target)

    @abstractmethod
    def prepared(self, images: Iterable[Image], target: str = "") -> Any:
        """Likewise, of images that it does not refuse."""

    @abstractmethod
    def examine(
        self, cases: Iterable[Any], deliver: Callable[[Products], None] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each case's results, and its place among the embeddings.

        Where the kind writes files, `deliver` is called for each case before the next is taken.
        """

    def score(
        self, cases: Iterable[Sequence[Image]], targets: Iterable[str] = repeat("")
    ) -> pd.DataFrame:
        """One row of results for each case, given as its images."""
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
    def explainer(self) -> "Explainer | None":
        """A model whose answer is itself a map has none."""
        return None

    def tighten(self) -> None:  # noqa: B027
        """Get ready to score a few cases at a time."""


def load_predictor(
    folder: Path, identity: str | None = None, full_precision: bool = False
) -> Predictor:
    from vitrail.models.dense_predictor import DensePredictor
    from vitrail.models.pooled_predictor import PooledPredictor

    designs: dict[str, type[Predictor]] = {"pooled": PooledPredictor, "dense": DensePredictor}
    bundle = Bundle.load(folder, identity)
    return designs[bundle.kind.design](
        folder, replace(bundle, precision="float32") if full_precision else bundle
    )
