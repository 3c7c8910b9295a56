"""Moving images by fields of displacement.

A field is (batch, axes, *shape), last axis first, in shares of half the image's extent.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from vitrail.networks.attention import centres, part_of

_SLAB = 2**21  # pixels


def warp(images: Tensor, field: Tensor, mode: str = "bilinear") -> Tensor:
    """On the field's grid, whatever the size of `images`."""
    grid = centres(field.shape[2:], field.device) + field.movedim(1, -1)
    return grid_sample(images, grid, mode, "border", align_corners=False)


def integrated(velocity: Tensor, steps: int) -> Tensor:
    """By scaling and squaring, which folds nothing if the velocity is smooth."""
    field = velocity / (1 << steps)
    for _ in range(steps):
        field = field + warp(field, field)
    return field


def half_sides(field: Tensor) -> Tensor:
    """What turns a field into pixels."""
    return field.new_tensor(field.shape[:1:-1]).view(-1, *[1] * (field.ndim - 2)) / 2


def roughness(field: Tensor) -> Tensor:
    """For each of the batch, the mean squared gradient of the displacement."""
    pixels, axes = field * half_sides(field), range(2, field.ndim)
    return torch.stack([pixels.diff(dim=n).square().flatten(1).mean(dim=1) for n in axes]).mean(
        dim=0
    )


def slabs(field: Tensor, shape: Sequence[int]) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Where pixels of `shape` lie and their displacements, both (1, *slab, axes), and its depth.

    A slab has the next one's first slice as well, beyond its depth.
    """
    depth, across = max(1, _SLAB // math.prod(shape[1:])), centres(shape[1:], field.device)
    for start in range(0, shape[0], depth):
        along = centres(shape[:1], field.device)[start : start + depth + 1]
        places = pad(across, (0, 1)).repeat(len(along), *[1] * len(shape))
        places[..., -1] = along.view(-1, *[1] * (len(shape) - 1))
        shifts = grid_sample(field, places[None], padding_mode="border", align_corners=False)
        yield places[None], shifts.movedim(1, -1), depth


def warp_onto(
    images: Tensor, field: Tensor, shape: Sequence[int], mode: str = "bilinear"
) -> Tensor:
    """As `warp` with a field enlarged to `shape`, which is never held whole."""
    parts = [
        grid_sample(images, (places + shifts)[:, :depth], mode, "border", align_corners=False).cpu()
        for places, shifts, depth in slabs(field, shape)
    ]
    return torch.cat(parts, dim=2)


def folding_and_reach(field: Tensor, shape: Sequence[int]) -> tuple[float, float]:
    """On a grid of `shape`: the share of pixels that fold, and the mean displacement in pixels."""
    folded = reach = 0.0
    for _, shifts, depth in slabs(field, shape):
        pixels = shifts * field.new_tensor(shape[::-1]) / 2
        folded += (jacobian_determinants(pixels.movedim(-1, 1)) <= 0).sum().item()
        reach += pixels[:, :depth].norm(dim=-1).sum().item()
    return folded / math.prod(side - 1 for side in shape), reach / math.prod(shape)


def jacobian_determinants(field: Tensor) -> Tensor:
    """Of a field in pixels, by forward differences. Central ones miss a fold one pixel wide."""
    pixels, axes = field.flip(1), field.shape[1]
    inner = [side - 1 for side in field.shape[2:]]
    unit = torch.eye(axes, device=field.device).view(axes, axes, *[1] * axes)
    first, second, *third = (
        part_of(pixels.diff(dim=2 + n), [0] * axes, inner) + unit[n] for n in range(axes)
    )
    if third:
        return (first.cross(second, dim=1) * third[0]).sum(dim=1)
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


@lru_cache(maxsize=16)
def _window(side: int, width: int, device: torch.device) -> Tensor:
    near = (torch.arange(side)[:, None] - torch.arange(side)).abs() <= width // 2
    return (near / near.sum(dim=0)).to(device)


def local_mean(images: Tensor, width: int) -> Tensor:
    """As matrix products, which on a CPU are many times faster than pooling."""
    for _ in range(images.ndim - 2):
        images = (images @ _window(images.shape[-1], width, images.device)).movedim(-1, 2)
    return images


def local_correlation(first: Tensor, second: Tensor, width: int) -> Tensor:
    """For each of the batch, the mean over windows. It holds whatever the scale of intensities."""
    moments = torch.cat([first, second, first * first, second * second, first * second], dim=1)
    a, b, aa, bb, ab = local_mean(moments, width).unbind(1)
    spreads = ((aa - a * a).clamp(min=0) + 1e-2) * ((bb - b * b).clamp(min=0) + 1e-2)
    return ((ab - a * b) * spreads.rsqrt()).flatten(1).mean(dim=1)
