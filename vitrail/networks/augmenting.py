"""Random changes to training images. The draws are torch's own, which the loop seeds each step."""

import torch
from torch import Tensor


def signed(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


def random_turn(axes: int, angle: float, in_plane: bool = False) -> Tensor:
    """A rotation, last axis first, by up to `angle` in each plane or in that of the slices."""
    skew = (signed(axes, axes) * angle).triu(1)
    if in_plane:
        skew[:, 2:] = 0
    return torch.linalg.matrix_exp(skew - skew.T)  # type: ignore[no-any-return]


def toned(images: Tensor, strength: float) -> Tensor:
    """Of (batch, channels, ...), whose deviation is about 1."""
    gain, offset = (signed(2, len(images), 1) + 0.3 * signed(2, *images.shape[:2])).to(
        images.device
    )
    shape = (*gain.shape, *[1] * (images.ndim - 2))
    scaled: Tensor = images * (0.15 * strength * gain.view(shape)).exp()
    return scaled.add(offset.view(shape), alpha=0.2 * strength)
