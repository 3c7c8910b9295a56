"""The settings of a training run, and the choices made from data and hardware."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

_SIZE_STEP = 16
_SMALLEST_SIZE = 64  # below this a pretrained ViT has too few patches to work with
_CPU_SIZE = 112  # at a budget of minutes, more steps are worth more than more pixels


@dataclass(frozen=True)
class Recipe:
    """The `train` block of params.yaml. Plain, since a GPU node need not have pydantic."""

    model: str
    pretrained: bool
    max_minutes: float | None
    steps: int | None
    seed: int
    learning_rate: float
    batch_size: int
    image_size: int | None
    mirror: bool


def choose_size(
    stored_shapes: pd.Series, model: str, pretrained_size: int, device: torch.device
) -> int:
    """No larger than the images, than the weights were trained at, or than a CPU can afford."""
    step = 14 if "patch14" in model else 32 if "patch32" in model else _SIZE_STEP
    typical = np.median([max(shape[:2]) for shape in stored_shapes])
    most = min(pretrained_size, _CPU_SIZE) if device.type == "cpu" else pretrained_size
    return int(min(max(typical, _SMALLEST_SIZE), most) // step * step)
