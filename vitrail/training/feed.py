"""Batches. Each is a function of the seed and the step, so a run can resume or be shared out."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail.stats.scored import Floats
from vitrail.training.cases import Cases
from vitrail.training.plan import BAG_FRAMES
from vitrail.training.team import Team

_AHEAD = 3  # batches


@dataclass(frozen=True)
class Batch:
    cases: Tensor  # places in the table
    frames: Tensor
    owners: Tensor  # for each frame, a place in `cases`
    noise: Tensor  # (frames, draws), uniform; the frames of a case share it
    ends: NDArray[np.intp]  # of each case's frames
    places: NDArray[np.intp]  # of the frames, among all

    def split(self, parts: int) -> Iterator["Batch"]:
        """Into smaller ones, for when the whole does not fit in memory."""
        if parts == 1:
            yield self
            return
        for own in np.array_split(np.arange(len(self.ends)), min(parts, len(self.ends))):
            first, last = own[0], own[-1] + 1
            start = self.ends[first - 1] if first else 0
            at, ends = slice(start, self.ends[last - 1]), self.ends[first:last] - start
            owners = self.owners[at] - int(first)
            yield Batch(
                self.cases[first:last],
                self.frames[at],
                owners,
                self.noise[at],
                ends,
                self.places[at],
            )


class Feed:
    def __init__(
        self, cases: Cases, weights: Floats, size: int, draws: int, seed: int, team: Team
    ) -> None:
        self.cases, self.size, self.draws, self.seed, self.team = cases, size, draws, seed, team
        self._cumulative = np.cumsum(weights / weights.sum()) * len(cases)
        self._starts, self._counts = (cases.table[name].to_numpy() for name in ("start", "count"))
        taken = self._counts if cases.frames.ndim == 2 else self._counts.clip(max=BAG_FRAMES)
        self.even = bool(taken.min() == taken.max())  # every batch has the same shape
        self._taken = taken
        self._epoch = lru_cache(maxsize=2)(self._draw_epoch)

    def _draw_epoch(self, epoch: int) -> NDArray[np.intp]:
        """Systematic sampling: each case comes as often as its weight says, to within one."""
        random, total = np.random.default_rng([self.seed, 0, epoch]), len(self.cases)
        drawn = np.searchsorted(self._cumulative, np.arange(total) + random.random(), "right")
        return random.permutation(drawn.clip(max=total - 1))

    def batch(self, step: int) -> Batch:
        epochs, places = np.divmod(np.arange(self.size) + step * self.size, len(self.cases))
        chosen = np.concatenate([self._epoch(e)[places[epochs == e]] for e in np.unique(epochs)])
        random = np.random.default_rng([self.seed, 1, step])
        noise = random.random((self.size, self.draws), dtype=np.float32)
        # A long bag gives evenly spaced frames, from a start that varies.
        counts, phase = self._counts[chosen], random.random(self.size)
        each = self.size // self.team.size
        own = slice(self.team.rank * each, (self.team.rank + 1) * each)
        chosen, noise, counts, phase = chosen[own], noise[own], counts[own], phase[own]
        taken = self._taken[chosen]
        owners, ends = np.repeat(np.arange(len(chosen)), taken), taken.cumsum()
        within = (np.arange(ends[-1]) - (ends - taken)[owners] + phase[owners]) / taken[owners]
        at = self._starts[chosen][owners] + (within * counts[owners]).astype(int)
        index = torch.from_numpy(at)
        if not self.cases.streamed:
            index = self._moved(index)
        parts = (chosen, self.cases.frames[index], owners, noise[owners])
        cases, frames, owned, draws = (self._moved(torch.as_tensor(part)) for part in parts)
        return Batch(cases, frames, owned, draws, ends, at)

    def _moved(self, tensor: Tensor) -> Tensor:
        device = self.team.device
        if tensor.device.type == device.type:
            return tensor
        return tensor.pin_memory().to(device, non_blocking=True)

    def batches(self, start: int) -> Iterator[Batch]:
        if not self.cases.streamed:
            yield from map(self.batch, count(start))
        with ThreadPoolExecutor(1) as pool:
            pending: deque[Any] = deque()
            for step in count(start):
                pending.append(pool.submit(self.batch, step))
                if len(pending) > _AHEAD:
                    yield pending.popleft().result()
