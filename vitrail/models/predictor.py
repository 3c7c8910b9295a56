"""A bundle, loaded and ready to score images."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from vitrail.data.image import Image
from vitrail.errors import VitrailError
from vitrail.kinds.base import Kind
from vitrail.models.backbone import encoder
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.device import best_device
from vitrail.models.preprocessing import Normalise, Preprocessing

BATCH = 64


def assemble(
    kind: Kind, build_encoder: Callable[..., nn.Module], preprocessing: Preprocessing
) -> nn.Sequential:
    return nn.Sequential(Normalise(preprocessing), kind.build_network(build_encoder))


@torch.no_grad()
def outputs_of(network: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    device = next(network.parameters()).device
    network.eval()
    # TF32 would make a score depend on the machine that computed it.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.cat([network(batch.to(device).float()).float().cpu() for batch in batches])


class Predictor:
    """Scores in full precision, so that a score does not depend on the batch that it was in."""

    def __init__(self, folder: Path, identity: str | None = None) -> None:
        self.bundle = Bundle.load(folder, identity)
        self.preprocessing = Preprocessing(**self.bundle.preprocessing)
        build = encoder(self.bundle.backbone, self.preprocessing.size)
        self.network = assemble(self.bundle.kind, build, self.preprocessing)
        self.network.load_state_dict(load_file(folder / WEIGHTS))
        self.network.to(best_device())

    def score(self, images: Iterable[Image]) -> pd.DataFrame:
        return self.score_squares(map(self.preprocessing.to_square, images))

    def score_squares(self, squares: Iterable[NDArray[np.uint8]]) -> pd.DataFrame:
        outputs = outputs_of(self.network, self._batches(iter(squares)))
        if not outputs.isfinite().all():
            raise VitrailError("The model gave outputs that are not numbers. Train it again.")
        return self.bundle.kind.results(outputs)

    def _batches(self, squares: Iterator[NDArray[np.uint8]]) -> Iterator[Tensor]:
        while batch := list(islice(squares, BATCH)):
            yield self.preprocessing.stack(batch, len(batch))
