"""A bundle, loaded and ready to score cases."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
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
from vitrail.models.bundle import FAMILIARITY, WEIGHTS, Bundle
from vitrail.models.device import best_device, computing, has_bf16, without_tf32
from vitrail.models.familiarity import Familiarity
from vitrail.models.network import Network
from vitrail.models.preprocessing import Frames, Preprocessing
from vitrail.stats.scored import Floats

_BURST = 1024
_BATCH = {"cpu": 16, "cuda": 128}
_SMALLER = {"cpu": (*range(1, 11), 12, 14), "cuda": (1, 4, 16, 64)}


def _batches(frames: Iterator[NDArray[np.uint8]], size: int) -> Iterator[list[NDArray[np.uint8]]]:
    """Read in bursts: a decoder that takes one core stalls all of the network's threads."""
    while burst := list(islice(frames, _BURST)):
        yield from (burst[start : start + size] for start in range(0, len(burst), size))


@torch.no_grad()
def features_of(
    network: Network, frames: Iterable[NDArray[np.uint8]], precision: str, sizes: Sequence[int] = ()
) -> Tensor:
    """Batches are padded, so that a frame's features do not depend on its company.

    They are of one size, or of the least of `sizes` that will do.
    """
    device, waiting, parts = network.mean.device, iter(frames), []
    full = _BATCH[device.type]
    if network.training:
        network.eval()
    with without_tf32(device), computing(device, precision):
        for some in _batches(waiting, full):
            size = min(size for size in (*sizes, full) if size >= len(some))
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


def embeddings_of(features: Tensor, counts: Sequence[int]) -> Floats:
    """For each case, the mean over its frames."""
    sums = np.add.reduceat(features.double().cpu().numpy(), np.cumsum(counts) - counts)
    return np.asarray(sums / np.array(counts)[:, None])


class Predictor:
    def __init__(
        self, folder: Path, identity: str | None = None, full_precision: bool = False
    ) -> None:
        self.bundle = Bundle.load(folder, identity)
        if full_precision:
            self.bundle = replace(self.bundle, precision="float32")
        self.preprocessing = Preprocessing(**self.bundle.preprocessing)
        encoder = build_encoder(self.bundle.backbone, self.preprocessing.size)
        self.network = Network(encoder, self.bundle.kind, self.preprocessing)
        self.network.load_state_dict(load_file(folder / WEIGHTS))
        self.network.placed(device := best_device(), self.bundle.precision)
        self.is_rounded = self.bundle.precision == "bfloat16" and has_bf16(device)
        if self.is_rounded:
            for layer in encoder.modules():  # once, in place of a cast in every batch
                if type(layer) is nn.Linear:
                    layer.bfloat16()
        self.familiarity = Familiarity.load(folder / FAMILIARITY)
        self.batch_size, self._sizes = _BATCH[device.type], list[int]()

    def tighten(self) -> None:
        """Pad a few frames less, wherever this machine then gives the same features."""
        side, precision = self.preprocessing.size, self.bundle.precision
        shape = (self.batch_size, side if self.preprocessing.layout == "volume" else 3, side, side)
        noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        usual = features_of(self.network, noise, precision)

        def is_same(size: int) -> bool:
            features = features_of(self.network, noise[:size], precision, [size])
            return torch.allclose(features, usual[:size], rtol=0, atol=2e-5)

        self._sizes = list(filter(is_same, _SMALLER[usual.device.type]))

    def score(self, cases: Iterable[Sequence[Image]]) -> pd.DataFrame:
        """One row of results for each case, given as its images."""
        return self.examine(map(self.frames, cases))[0]

    def frames(self, images: Sequence[Image]) -> list[Frames]:
        for image in images:
            if refusal := self.preprocessing.refusal(image):
                raise InputError(f"An image {refusal}.")
        return [self.preprocessing.frames(image) for image in images]

    def examine(self, cases: Iterable[Sequence[Frames]]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each case's results, and its place among the embeddings."""
        counts: list[int] = []

        def frames() -> Iterator[NDArray[np.uint8]]:
            for parts in cases:
                counts.append(sum(map(len, parts)))
                for part in parts:
                    yield from part

        features = features_of(self.network, frames(), self.bundle.precision, self._sizes)
        outputs = outputs_of(self.network, features, counts)
        if not outputs.isfinite().all():
            raise VitrailError("The model gave outputs that are not numbers. Train it again.")
        results = self.bundle.kind.results(outputs)
        places = self.familiarity.place(embeddings_of(features, counts))
        results["unfamiliar"] = places.distance.to_numpy() > self.familiarity.limit
        return results, places
