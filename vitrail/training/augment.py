"""Augmentation of whole batches, on the device that holds them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from vitrail.training.plan import Plan

DRAWS = 13  # random numbers for one view of one frame; the last is for mixing
# At strength 1. A run of many epochs has 2.
_TURN = math.radians(7)
_ZOOM, _ZOOM_IN = 0.12, 0.04
_SHIFT = 0.06  # of half the side
_TONE, _CONTRAST, _TINT = 0.1, 0.12, 0.03


def augment(frames: Tensor, draws: Tensor, plan: Plan, crop: float = 0) -> Tensor:
    """Turn, zoom, shift and tone (batch, channels, rows, columns), in 0-255, by `draws` in 0-1.

    With `crop`, a view is any part that is up to that share narrower than the frame.
    """
    signed, strength = draws * 2 - 1, plan.augmentation
    turn, zoom, shift_x, shift_y, side, quarter = signed[:, :6].T
    angle = turn * _TURN * strength
    if plan.turn_over:
        angle = (quarter * 2).floor() * (math.pi / 2) + turn * min(_TURN * strength**3, math.pi / 4)
    scale = 1 - crop * (zoom + 1) / 2 if crop else torch.exp((zoom * _ZOOM - _ZOOM_IN) * strength)
    reach = 1 - scale if crop else _SHIFT * strength
    cos, sin = angle.cos() * scale, angle.sin() * scale
    flip = torch.where(side < 0, -1.0, 1.0) if plan.mirror else 1.0
    rows = [cos * flip, -sin, shift_x * reach, sin * flip, cos, shift_y * reach]
    along, down, shift = torch.stack(rows, 1).view(-1, 1, 1, 2, 3).unbind(4)
    centres = (2 * torch.arange(side_ := frames.shape[-1], device=frames.device) + 1) / side_ - 1
    grid = along * centres[:, None] + (down * centres[:, None, None] + shift)
    # Reflecting the edge would show anatomy the wrong way round.
    edge = "reflection" if plan.mirror else "border"
    moved = grid_sample(frames.float(), grid, padding_mode=edge, align_corners=False)

    looks = (signed[:, 6:12] * strength)[..., None, None]
    gain, contrast = 1 + looks[:, :1] * _TONE, looks[:, 1:2] * _CONTRAST
    if frames.shape[1] == 3:
        gain = gain * (1 + looks[:, 3:] * _TINT)
    offset = looks[:, 2:3] * _TONE * 64 - gain * contrast * moved.mean((2, 3), keepdim=True)
    return moved.mul_(gain * (1 + contrast)).add_(offset).clamp_(0, 255)


class TokenDrop(nn.Module):
    """Takes the place of a timm ViT's `patch_drop`. Only the patches in `kept` go on."""

    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix
        self.kept: Tensor | None = None  # (batch, patches)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.kept is None or not self.training:
            return tokens
        index = (self.kept + self.prefix)[..., None].expand(-1, -1, tokens.shape[-1])
        return torch.cat([tokens[:, : self.prefix], tokens.gather(1, index)], dim=1)


def patches_kept(noise: Tensor, dropped: float) -> Tensor:
    return noise.argsort(dim=1)[:, : max(1, round(noise.shape[1] * (1 - dropped)))]
