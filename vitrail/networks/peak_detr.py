"""A DETR on the hybrid, whose queries start at the peaks of a map of object centres.

DETR's own queries take hundreds of epochs to share out the image. These need only be corrected.
"""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from vitrail.networks.attention import Places, centres
from vitrail.networks.detr import Guesses, Layer
from vitrail.networks.hybrid import Design, Hybrid, Maps, resized

MASK_SIDE = 128
_HEADS, _PRIOR = 8, 0.02


class Found(NamedTuple):
    dense: Guesses  # one for each cell of the map
    refined: list[Guesses]  # by each decoder layer
    queries: Tensor
    maps: Maps


class PeakDetr(nn.Module):
    def __init__(self, design: Design, classes: int, queries: int, weights: Path | None) -> None:
        super().__init__()
        self.hybrid, self.count = Hybrid(design, 3, 0, weights), queries
        width = design.widths[0]
        self.dense = nn.Linear(width, classes + 4)
        nn.init.normal_(self.dense.weight, std=0.01)
        self.dense.bias.data = torch.tensor([math.log(_PRIOR)] * classes + [0.0] * 4)
        self.enter = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.remember = nn.Sequential(nn.Linear(design.widths[-1], width), nn.LayerNorm(width))
        self.where, self.extent = Places(2, width), nn.Linear(2 + classes, width)
        self.layers = nn.ModuleList(Layer(width, 2 * width, True) for _ in range(2))
        self.corrections = nn.ModuleList(nn.Linear(width, classes + 4) for _ in self.layers)
        for parameter in self.corrections.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor) -> Found:
        maps = self.hybrid.decode(pixels)
        cells, shape = maps.output.flatten(2).mT, maps.output.shape[2:]
        places = (centres(shape, pixels.device).flatten(0, 1) + 1) / 2
        size = torch.full_like(places, 4 / shape[-1])
        start = Guesses(places.new_zeros(1), torch.cat([places, size], dim=1))
        dense = _corrected(start, self.dense, cells)

        heat = dense.logits.detach().amax(dim=2).unflatten(1, shape)
        peaks = heat - 100 * (heat < max_pool2d(heat, 3, 1, 1))
        chosen = peaks.flatten(1).topk(min(self.count, shape.numel())).indices[..., None]
        guess = Guesses(*(own.detach().take_along_dim(chosen, 1) for own in dense))
        queries = self.enter(cells.take_along_dim(chosen, 1))
        memory = self.remember(maps.deepest.flatten(2).mT)
        keys = memory + self.where(centres(maps.deepest.shape[2:], pixels.device).flatten(0, 1))
        refined = []
        for layer, correction in zip(self.layers, self.corrections, strict=True):
            logits, boxes = (own.detach() for own in guess)
            known = self.extent(torch.cat([boxes[..., 2:].log(), logits.sigmoid() * 4], dim=2))
            queries = layer(queries + known, self.where(2 * boxes[..., :2] - 1), (keys, memory))
            refined.append(guess := _corrected(Guesses(logits, boxes), correction, queries))
        return Found(dense, refined, queries, maps)


def _corrected(guess: Guesses, layer: nn.Module, features: Tensor) -> Guesses:
    with torch.autocast(features.device.type, enabled=False):  # bf16 cannot place a box
        logits, shift, growth = layer(features.float()).tensor_split([-4, -2], dim=-1)
    centre, size = guess.boxes.chunk(2, dim=-1)
    boxes = [centre + shift * size / 4, size * (growth / 2).clamp(-4, 4).exp()]
    return Guesses(guess.logits + logits, torch.cat(boxes, dim=-1))


class MaskHead(nn.Module):
    """After Cell-DETR (Prangemeier et al., 2020): a query's attention maps, decoded with skips."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.widths[0]
        self.query, self.key = nn.Linear(width, width), nn.Conv2d(width, width, 1)
        self.skip, self.detail = nn.Conv2d(width, 16, 1), nn.Conv2d(3, 8, 3, padding=1)
        self.first = nn.Conv2d(_HEADS + 2, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 8, 3, padding=1)
        self.last = nn.Conv2d(8, 1, 3, padding=1)

    def forward(self, queries: Tensor, boxes: Tensor, maps: Tensor, pixels: Tensor) -> Tensor:
        """Logits (queries, side, side), for some queries of one image."""
        keys = self.key(maps[None])[0].unflatten(0, (_HEADS, -1))
        asked = self.query(queries).unflatten(1, (_HEADS, -1))
        attention = torch.einsum("qhc,hcyx->qhyx", asked, keys) / keys.shape[1]
        places = (centres(maps.shape[1:], maps.device) + 1) / 2
        within = (places - boxes[:, None, None, :2]).abs() / boxes[:, None, None, 2:]
        nearness = (1 - 2 * within).clamp(min=-1).movedim(-1, 1)
        coarse = self.first(torch.cat([attention.sigmoid(), nearness], dim=1)) + self.skip(
            maps[None]
        )
        side = (MASK_SIDE, MASK_SIDE)
        fine = resized(self.second(coarse.relu()), side) + self.detail(resized(pixels[None], side))
        # Far from its box a mask would have to unlearn every other object.
        logits: Tensor = self.last(fine.relu()).float() + 4 * resized(
            nearness.amin(1, keepdim=True), side
        )
        return logits[:, 0]
