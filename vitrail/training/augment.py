"""Augmentation of whole batches, on the device that holds them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from vitrail.training.plan import Plan

DRAWS = 8  # random numbers for one view of one frame
_TURN = math.radians(10)
_ZOOM = 0.12
_SHIFT = 0.08  # of half the side
_TONE = 0.1


def augment(frames: Tensor, draws: Tensor, plan: Plan, crop: float = 0) -> Tensor:
    """Turn, zoom, shift and tone (batch, channels, rows, columns), in 0-255, by `draws` in 0-1.

    With `crop`, a view is any part that is up to that share narrower than the frame.
    """
    turn, zoom, shift_x, shift_y, gain, offset, side, quarter = (draws * 2 - 1).T
    strength = plan.augmentation
    angle = turn * _TURN * strength + (quarter * 2).floor() * (math.pi / 2 * plan.turn_over)
    scale = 1 - crop * (zoom + 1) / 2 if crop else torch.exp(zoom * _ZOOM * strength)
    reach = 1 - scale if crop else _SHIFT * strength
    cos, sin = angle.cos() * scale, angle.sin() * scale
    flip = torch.where(side < 0, -1.0, 1.0) if plan.mirror else 1.0
    rows = [cos * flip, -sin, shift_x * reach, sin * flip, cos, shift_y * reach]
    grid = affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(frames.shape), align_corners=False)
    # Reflecting the edge would show anatomy the wrong way round.
    edge = "reflection" if plan.mirror else "border"
    moved = grid_sample(frames.float(), grid, padding_mode=edge, align_corners=False)
    gain, offset = (value.view(-1, 1, 1, 1) * _TONE * strength for value in (gain, offset))
    return moved.mul_(1 + gain).add_(offset * 64).clamp_(0, 255)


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
