"""The training data at the network's size: on the device, in memory or on disk, as it fits."""

import math
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail.data.store import Store
from vitrail.models.network import Network
from vitrail.models.pooled_predictor import features_of, outputs_of
from vitrail.models.preprocessing import Preprocessing

RESIDENT_SHARE = 0.4  # of free memory; the rest is for activations


@dataclass(frozen=True)
class Cases:
    table: pd.DataFrame  # one row a case, with the `start` and `count` of its frames
    frames: Tensor  # bytes, or a frozen encoder's features (frames, width)
    streamed: bool  # fetching a batch may have to wait, so it is done ahead

    def __len__(self) -> int:
        return len(self.table)

    def only(self, chosen: Any) -> "Cases":
        table = self.table[chosen].reset_index(drop=True)
        # The frame that fills in for a missing image enters batch statistics and pretraining, so
        # it must be one of these cases' own, and never a held-out one.
        if "sources" in table and 0 < (has := table.sources.map(bool)).sum() < len(table):
            table.loc[~has, "start"] = np.resize(table.start[has], (~has).sum())
        return replace(self, table=table)

    def in_parts(self, frames: int = 1024) -> Iterator["Cases"]:
        parts = self.table["count"].cumsum() // frames
        return (self.only(parts == part) for part in parts.unique())

    def places(self) -> NDArray[np.intp]:
        """Of all their frames, in order."""
        counts = self.table["count"].to_numpy()
        shifts = self.table.start.to_numpy() - (counts.cumsum() - counts)
        return np.asarray(np.arange(counts.sum()) + np.repeat(shifts, counts))

    def singly(self) -> "Cases":
        """Each frame as a case of its own."""
        table = self.table.loc[self.table.index.repeat(self.table["count"])]
        return replace(
            self, table=table.assign(start=self.places(), count=1).reset_index(drop=True)
        )

    def features(self, network: Network, precision: str) -> Tensor:
        places = torch.from_numpy(self.places())
        if self.frames.ndim == 2:
            return self.frames[places]

        def frames() -> Iterator[Any]:
            for part in places.split(256):
                yield from self.frames[part].cpu().numpy()

        return features_of(network, frames(), precision)

    def encoded(self, network: Network, precision: str) -> "Cases":
        """With each frame's features in its place, so that a frozen encoder runs only once."""
        counts = self.table["count"]
        table = self.table.assign(start=counts.cumsum() - counts)
        return Cases(table, self.features(network, precision), streamed=False)

    def outputs(self, network: Network, precision: str) -> Tensor:
        return outputs_of(network, self.features(network, precision), self.table["count"].tolist())


def load_cases(
    store: Store,
    table: pd.DataFrame,
    preprocessing: Preprocessing,
    device: torch.device,
    scratch: Path,
    sharing: int = 1,
) -> Cases:
    """`table` has each case's `sources`. `sharing` processes use this machine's memory."""
    images = list(store.images(table.sources.explode().dropna()))
    counts = np.array([preprocessing.frame_count(image.pixels.shape) for image in images])
    size = preprocessing.size
    channels = size if preprocessing.layout == "volume" else max(i.pixels.shape[-1] for i in images)
    shape = (int(counts.sum()), channels, size, size)
    on_disk = math.prod(shape) > RESIDENT_SHARE * psutil.virtual_memory().available / sharing
    if on_disk:
        with tempfile.TemporaryFile(dir=scratch) as file:  # nameless, so it goes with the process
            array: Any = np.memmap(file, np.uint8, "w+", shape=shape)
    else:
        array = np.empty(shape, np.uint8)
    starts = counts.cumsum() - counts

    def fill(part: NDArray[np.intp]) -> None:
        for n in part:
            array[starts[n] : starts[n] + counts[n]] = preprocessing.frames(images[n])

    # Resizing frees the interpreter, and forking a process that holds a GPU takes a second.
    with ThreadPoolExecutor(threads := min(8, torch.get_num_threads())) as pool:
        list(pool.map(fill, np.array_split(np.arange(len(images)), 16 * threads)))
    frames = torch.from_numpy(array)
    if (
        device.type == "cuda"
        and frames.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    ):
        frames, on_disk = frames.to(device), False
    files = table.sources.map(len).to_numpy()
    ends = np.r_[0, counts.cumsum()][np.r_[0, files.cumsum()]]
    # A case without an image is given some frame, which its model must pass over.
    table = table.assign(start=ends[:-1] % ends[-1], count=np.diff(ends).clip(min=1))
    return Cases(table, frames, streamed=on_disk or frames.device.type != device.type)
