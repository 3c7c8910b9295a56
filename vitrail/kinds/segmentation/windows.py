"""Sliding windows that hold one slab of a volume at a time, however many slices it has."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vitrail.networks.attention import part_of
from vitrail.networks.hybrid import resized


def starts_of(length: int, window: int) -> list[int]:
    """Windows overlap by half or more. One that is longer than the image has it in the middle."""
    if length <= window:
        return [-((window - length) // 2)]
    count = math.ceil((length - window) / (window / 2)) + 1
    return [round(n * (length - window) / (count - 1)) for n in range(count)]


def neighbours(count: int, among: int) -> tuple[Any, Any, Any]:
    """For each of `count` slices: the two of `among` that it lies between, and how far along."""
    places = ((np.arange(count) + 0.5) * among / count - 0.5).clip(0, among - 1)
    below = places.astype(int)
    return below, np.minimum(below + 1, among - 1), places - below


def slide(
    answer: Callable[[Tensor], Tensor],
    slab: Callable[[int, int], Tensor],
    shape: Sequence[int],
    patch: Sequence[int],
) -> Iterator[Tensor]:
    """Each slice's (classes, rows, columns), with windows weighted towards their middles.

    `slab` gives (channels, slices, rows, columns) from one slice to another.
    """
    depths, *across = map(starts_of, shape, patch)
    bells = [
        (-0.5 * ((torch.arange(side) + 0.5 - side / 2) * 6 / side) ** 2).exp() for side in patch
    ]
    weight = bells[0][:, None, None] * bells[1][:, None] * bells[2]
    top, left = (-own[0] for own in across)
    sums: Any = None
    for depth, following in zip(depths, [*depths[1:], shape[0]], strict=True):
        pixels = slab(max(0, depth), min(shape[0], depth + patch[0]))
        for y, x in product(*across):
            found = answer(part_of(pixels, (min(0, depth), y, x), patch))
            weighted = torch.cat([found, torch.ones_like(found[:1])]) * weight.to(found.device)
            if sums is None:
                sums = found.new_zeros(len(weighted), patch[0], *map(max, shape[1:], patch[1:]))
            sums[..., top + y : top + y + patch[1], left + x : left + x + patch[2]] += weighted
        done = sums[
            :, max(0, -depth) : following - depth, top : top + shape[1], left : left + shape[2]
        ]
        yield from (done[:-1] / done[-1]).unbind(1)
        if following < shape[0]:
            sums = part_of(sums, (following - depth, 0, 0), sums.shape[1:])


def labelled(planes: Iterator[Tensor], count: int, shape: Sequence[int]) -> Any:
    """The likeliest class on a grid of `shape`, from `count` slices of probabilities."""
    labels, held, read = np.empty(shape, np.uint8), dict[int, Tensor](), 0
    for place, (below, above, along) in enumerate(zip(*neighbours(shape[0], count), strict=True)):
        while read <= above:
            held = {n: own for n, own in held.items() if n >= below} | {read: next(planes)}
            read += 1
        plane = resized(held[below].lerp(held[above], float(along))[None], shape[1:])[0]
        labels[place] = plane.max(dim=0).indices.byte().cpu().numpy()
    return labels
