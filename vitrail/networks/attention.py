"""Attention over feature maps of two or three axes."""

import math
from collections.abc import Sequence

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

_OCTAVES = 5


def centres(shape: Sequence[int], device: torch.device) -> Tensor:
    """(*shape, axes): where each pixel lies, from -1 to 1, last axis first."""
    axes = [(2 * torch.arange(side, device=device) + 1) / side - 1 for side in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)


def part_of(maps: Tensor, starts: Sequence[int], sides: Sequence[int]) -> Tensor:
    """Along its last axes, with zeros where that reaches outside."""
    spans = list(zip(starts, sides, maps.shape[-len(sides) :], strict=True))
    for axis, (at, side, end) in enumerate(spans, start=-len(spans)):
        maps = maps.narrow(axis, max(0, at), min(end, at + side) - max(0, at))
    margins = [max(0, n) for at, side, end in spans[::-1] for n in (-at, at + side - end)]
    return pad(maps, margins) if any(margins) else maps


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor | None = None
) -> Tensor:
    """Each is (..., tokens, width)."""
    query, key, value = (
        own.unflatten(-1, (heads, -1)).transpose(-2, -3) for own in (query, key, value)
    )
    if query.is_cuda:
        mixed = scaled_dot_product_attention(
            query, key, value, bias if bias is None else bias.to(query)
        )
    else:  # the fused kernel is the slower one here
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        mixed = (scores if bias is None else scores + bias.to(scores)).softmax(-1) @ value
    return mixed.transpose(-2, -3).flatten(-2)


class Places(nn.Module):
    """Embeds coordinates from -1 to 1, so that a map may have any size."""

    def __init__(self, axes: int, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(2 * _OCTAVES * axes, width)

    def forward(self, places: Tensor) -> Tensor:
        rates = math.pi / 2 * 2 ** torch.arange(_OCTAVES, device=places.device)
        angles = (places.float()[..., None] * rates).flatten(-2)
        embedded: Tensor = self.mix(torch.cat([angles.sin(), angles.cos()], dim=-1))
        return embedded


class Block(nn.Module):
    """A pre-norm transformer layer over (..., tokens, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 32)
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = Mlp(width, 2 * width)

    def forward(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        query, key, value = self.qkv(self.before(tokens)).chunk(3, dim=-1)
        tokens = tokens + self.out(attend(query, key, value, self.heads, bias))
        mixed: Tensor = tokens + self.mlp(self.between(tokens))
        return mixed


class Transformer(nn.Module):
    """Global attention over a map, and over the tokens of a `context` map too."""

    def __init__(self, width: int, axes: int, layers: int) -> None:
        super().__init__()
        self.places = Places(axes, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))

    def forward(self, features: Tensor, context: Tensor | None = None) -> Tensor:
        maps = [own.movedim(1, -1) for own in (features, context) if own is not None]
        placed = [own + self.places(centres(own.shape[1:-1], own.device)) for own in maps]
        tokens = self.blocks(torch.cat([own.flatten(1, -2) for own in placed], dim=1))
        own: Tensor = tokens[:, : maps[0].shape[1:-1].numel()]
        return own.reshape(maps[0].shape).movedim(-1, 1)


class Swin(nn.Module):
    """Attention within windows (Liu et al., 2021). Masked padding in front does the shifting."""

    offsets: Tensor

    def __init__(self, width: int, axes: int, shifted: bool) -> None:
        super().__init__()
        self.window = window = 8 if axes == 2 else 4
        self.shift, self.block = shifted * window // 2, Block(width)
        self.table = nn.Parameter(torch.zeros(self.block.heads, (2 * window - 1) ** axes))
        cells = torch.cartesian_prod(*[torch.arange(window)] * axes)
        apart = (cells[:, None] - cells + window - 1) * (2 * window - 1) ** torch.arange(axes)
        self.register_buffer("offsets", apart.sum(dim=-1), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        shape, window, shift = features.shape[2:], self.window, self.shift
        margins = [n for side in shape[::-1] for n in (shift, -(side + shift) % window)]
        padded, outside = (
            pad(features, margins),
            pad(features.new_zeros(1, 1, *shape), margins, value=-1e4),
        )
        split = [n for side in padded.shape[2:] for n in (side // window, window)]
        order = [0, *range(2, 2 + len(split), 2), *range(3, 2 + len(split), 2), 1]
        tokens, outside = (
            own.reshape(*own.shape[:2], *split).permute(order) for own in (padded, outside)
        )
        bias = self.table[:, self.offsets] + outside.reshape(-1, 1, 1, len(self.offsets))
        mixed = self.block(tokens.reshape(len(tokens), len(bias), -1, tokens.shape[-1]), bias)
        back = sorted(range(len(order)), key=order.__getitem__)
        whole: Tensor = mixed.view(tokens.shape).permute(back).reshape(padded.shape)
        return part_of(whole, [shift] * len(shape), shape)
