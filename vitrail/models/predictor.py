"""A bundle, loaded and ready to score cases."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from vitrail.data.image import Image
from vitrail.errors import InputError, VitrailError
from vitrail.models.backbone import build_encoder
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.device import best_device, computing, has_bf16
from vitrail.models.network import Network
from vitrail.models.preprocessing import Frames, Preprocessing

_BURST = 1024
_BATCH = {"cpu": 16, "cuda": 128}


def _batches(frames: Iterator[NDArray[np.uint8]], size: int) -> Iterator[list[NDArray[np.uint8]]]:
    """Read in bursts: a decoder that takes one core stalls all of the network's threads."""
    while burst := list(islice(frames, _BURST)):
        yield from (burst[start : start + size] for start in range(0, len(burst), size))


@torch.no_grad()
def features_of(network: Network, frames: Iterable[NDArray[np.uint8]], precision: str) -> Tensor:
    """Batches are padded to one size, so that a frame's features do not depend on its company."""
    device, waiting, parts = network.mean.device, iter(frames), []
    size = _BATCH[device.type]
    network.eval()
    # TF32 would make a full-precision score depend on the machine that computed it.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), computing(device, precision):
        for some in _batches(waiting, size):
            batch = np.zeros((size, max(3, len(some[0])), *some[0].shape[1:]), np.uint8)
            for slot, frame in zip(batch, some, strict=False):
                slot[:] = frame
            parts.append(network.encode(torch.from_numpy(batch).to(device))[: len(some)])
    return torch.cat(parts)


@torch.no_grad()
def outputs_of(network: Network, features: Tensor, counts: Sequence[int]) -> Tensor:
    """`counts` has each case's number of frames."""
    owners = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(features.device)
    return network.decide(features, owners, len(counts)).cpu()


class Predictor:
    def __init__(self, folder: Path, identity: str | None = None) -> None:
        self.bundle = Bundle.load(folder, identity)
        self.preprocessing = Preprocessing(**self.bundle.preprocessing)
        encoder = build_encoder(self.bundle.backbone, self.preprocessing.size)
        self.network = Network(encoder, self.bundle.kind, self.preprocessing)
        self.network.load_state_dict(load_file(folder / WEIGHTS))
        self.network.placed(device := best_device(), self.bundle.precision)
        if self.bundle.precision == "bfloat16" and has_bf16(device):
            for layer in encoder.modules():  # once, in place of a cast in every batch
                if type(layer) is nn.Linear:
                    layer.bfloat16()

    def score(self, cases: Iterable[Sequence[Image]]) -> pd.DataFrame:
        """One row of results for each case, given as its images."""

        def frames(image: Image) -> Frames:
            if refusal := self.preprocessing.refusal(image):
                raise InputError(f"An image {refusal}.")
            return self.preprocessing.frames(image)

        return self.score_frames([frames(image) for image in images] for images in cases)

    def score_frames(self, cases: Iterable[Sequence[Frames]]) -> pd.DataFrame:
        counts: list[int] = []

        def frames() -> Iterator[NDArray[np.uint8]]:
            for parts in cases:
                counts.append(sum(map(len, parts)))
                for part in parts:
                    yield from part

        features = features_of(self.network, frames(), self.bundle.precision)
        outputs = outputs_of(self.network, features, counts)
        if not outputs.isfinite().all():
            raise VitrailError("The model gave outputs that are not numbers. Train it again.")
        return self.bundle.kind.results(outputs)
