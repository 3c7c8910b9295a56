"""Sequences side by side, as tensors."""

from collections.abc import Sequence as Many
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vitrail.records.sequences import ABOUT, Sequence


@dataclass(frozen=True)
class EventBatch:
    codes: Tensor  # (items,), of all cases
    values: Tensor  # (items, features)
    slots: Tensor
    owners: Tensor
    about: Tensor  # (cases, places, ABOUT)
    valid: Tensor  # (cases, places)
    signals: Tensor | None

    @classmethod
    def of(cls, sequences: Many[Sequence], device: torch.device, step: int = 1) -> "EventBatch":
        """The places are a multiple of `step`."""
        lengths = np.array([len(own.about) for own in sequences])
        valid = np.arange(max(step, lengths.max())) < lengths[:, None]
        about = np.zeros((*valid.shape, len(ABOUT)), np.float32)
        about[valid] = np.concatenate([own.about for own in sequences])
        arrays = (
            np.concatenate([own.codes for own in sequences]).astype(np.int64),
            np.concatenate([own.values for own in sequences]),
            np.concatenate([own.slots for own in sequences]).astype(np.int64),
            np.repeat(np.arange(len(sequences)), [len(own.codes) for own in sequences]),
            about,
            valid,
        )
        grids = [own.signals for own in sequences if own.signals is not None]
        signals = torch.from_numpy(np.stack(grids)).to(device) if grids else None
        return cls(*(torch.from_numpy(own).to(device) for own in arrays), signals)  # type: ignore[call-arg]

    def column(self, name: str) -> Tensor:
        return self.about[..., ABOUT.index(name)]
