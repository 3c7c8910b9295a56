"""Augmentation of whole batches, on the device that holds them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

_TURN = math.radians(10)
_ZOOM = 0.12
_SHIFT = 0.08  # of half the side
_TONE = 0.1


def augment(images: Tensor, mirror: bool, generator: torch.Generator) -> Tensor:
    """Turn, zoom, shift and tone each image of (batch, channels, rows, columns), in 0-255."""
    draws = torch.rand(7, len(images), generator=generator, device=images.device) * 2 - 1
    turn, zoom, shift_x, shift_y, side, gain, offset = draws
    scale = torch.exp(zoom * _ZOOM)
    cos, sin = torch.cos(turn * _TURN) * scale, torch.sin(turn * _TURN) * scale
    flip = torch.where(side < 0, -1.0, 1.0) if mirror else 1.0
    rows = [cos * flip, -sin, shift_x * _SHIFT, sin * flip, cos, shift_y * _SHIFT]
    grid = affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    moved = grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
    gain, offset = 1 + gain.view(-1, 1, 1, 1) * _TONE, offset.view(-1, 1, 1, 1) * _TONE * 64
    return moved.mul_(gain).add_(offset).clamp_(0, 255)
