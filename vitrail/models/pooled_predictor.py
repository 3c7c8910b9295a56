"""The predictor of a pooled kind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from vitrail.errors import VitrailError
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.kinds.pooled import PooledKind
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.network import Network
from vitrail.models.predictor import NOT_NUMBERS, Predictor, Products
from vitrail.models.preprocessing import Frames, Preprocessing
from vitrail.models.stress import STRESSES, stressed
from vitrail.networks.backbone import build_encoder
from vitrail.networks.device import computing, has_bf16, without_tf32
from vitrail.stats.scored import Floats

if TYPE_CHECKING:
    from vitrail.models.explain import Explainer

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


def in_parts(cases: Iterable[Sequence[Frames]]) -> Iterator[list[Sequence[Frames]]]:
    """Of about a burst of frames each."""
    part, frames = list[Sequence[Frames]](), 0
    for case in cases:
        part.append(case)
        if (frames := frames + sum(map(len, case))) >= _BURST:
            yield part
            part, frames = [], 0
    yield from [part] * bool(part)


def checked(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise VitrailError(NOT_NUMBERS)
    return outputs


class PooledPredictor(Predictor):
    stresses = tuple(STRESSES)

    def __init__(self, folder: Path, bundle: Bundle) -> None:
        super().__init__(folder, bundle)
        self.kind, about = cast(PooledKind, bundle.kind), dict(bundle.preprocessing)
        self.plan: Json = about.pop("plan", {})
        self.preprocessing = Preprocessing(**about)
        encoder = build_encoder(bundle.backbone, self.preprocessing.size)
        self.network = self._loaded(encoder, load_file(folder / WEIGHTS))
        self.network.placed(self.device, bundle.precision)
        if bundle.precision == "bfloat16" and has_bf16(self.device):
            for layer in encoder.modules():  # once, in place of a cast in every batch
                if type(layer) is nn.Linear:
                    layer.bfloat16()
        self.batch_size, self._sizes = _BATCH[self.device.type], list[int]()

    def _loaded(self, encoder: nn.Module, state: dict[str, Tensor]) -> Network:
        network = Network(encoder, self.kind, self.preprocessing)
        network.load_state_dict(state)
        return network

    def features(self, cases: Sequence[Sequence[Frames]]) -> tuple[Tensor, list[int]]:
        """Of all their frames, and how many each case has."""
        frames = (frame for parts in cases for part in parts for frame in part)
        features = features_of(self.network, frames, self.bundle.precision, self._sizes)
        return features, [sum(map(len, parts)) for parts in cases]

    def _results(self, cases: Sequence[Any], features: Tensor, counts: list[int]) -> pd.DataFrame:
        return self.kind.results(checked(outputs_of(self.network, features, counts)))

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

    def prepared(self, images: Iterable[Image], target: str = "") -> list[Frames]:
        return [self.preprocessing.frames(image) for image in images]

    def stressed(
        self, case: Sequence[Frames], stress: str, random: np.random.Generator
    ) -> list[Frames]:
        return [stressed(own, stress, random) for own in case]

    @cached_property
    def explainer(self) -> "Explainer":
        """It alters the network as it works, so it has its own."""
        from vitrail.models.explain import Explainer

        return Explainer(deepcopy(self))

    def picture(self, case: Sequence[Frames], suffix: str) -> tuple[str, bytes]:
        explanation = self.explainer.explain(case)
        return explanation.about, self.explainer.draw(explanation, suffix)

    def examine(
        self, cases: Iterable[Sequence[Frames]], deliver: Callable[[Products], None] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        results, embeddings = [], []
        for some in in_parts(cases):
            features, counts = self.features(some)
            results.append(self._results(some, features, counts))
            embeddings.append(embeddings_of(self.network.pooled(features), counts))
        return self._placed(pd.concat(results, ignore_index=True), np.concatenate(embeddings))
