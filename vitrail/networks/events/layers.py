"""The layers that mix a sequence."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from vitrail.records.design import Design

_INTERVALS, _SIGNAL_TOKENS = 32, 16
_CLOSED = -1e9


class Block(nn.Module):
    def __init__(self, design: Design, timed: bool) -> None:
        super().__init__()
        width, self.heads, self.causal = design.width, design.heads, design.causal
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.interval = nn.Embedding(_INTERVALS, design.heads) if timed else None
        self.convolution = nn.Conv1d(width, width, 3, padding=2) if design.convolution else None

    def forward(
        self, places: Tensor, valid: Tensor, hours: Tensor | None, flows: list[Tensor] | None = None
    ) -> Tensor:
        """`flows`, if given, gets the attention, as a mean over the heads."""
        normed, count = self.before(places), places.shape[1]
        query, key, value = (
            self.qkv(normed).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        bias = (_CLOSED * ~valid).to(places)[:, None, None]
        if self.causal:
            bias = bias + places.new_full((count, count), _CLOSED).triu(1)
        if self.interval and hours is not None:
            apart = (2 * (hours[:, None] - hours[..., None]).abs().log1p()).long()
            bias = bias + self.interval(apart.clamp(max=_INTERVALS - 1)).permute(0, 3, 1, 2)
        if flows is not None:
            flows.append((query @ key.mT / query.shape[3] ** 0.5 + bias).softmax(dim=3).mean(dim=1))
        mixed = scaled_dot_product_attention(query, key, value, bias)
        places = places + self.out(mixed.transpose(1, 2).flatten(2))
        if self.convolution:  # it looks back only, so padding changes nothing
            places = places + self.convolution((normed * valid[..., None]).mT)[..., :count].mT
        result: Tensor = places + self.mlp(self.between(places))
        return result


class Windows(nn.Module):
    """A local encoder on overlapping windows, each of which becomes one place."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.size, self.stride = design.window, max(1, design.window * 3 // 5)
        self.block, self.project = (
            Block(design, timed=False),
            nn.Linear(2 * design.width, design.width),
        )

    def cut(self, values: Tensor) -> Tensor:
        """From (cases, places, ...) to (cases, windows, size, ...)."""
        padding = values.new_zeros(len(values), self.size - 1, *values.shape[2:])
        return torch.cat([values, padding], dim=1).unfold(1, self.size, self.stride).movedim(-1, 2)

    def forward(self, places: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        inside = self.cut(valid)
        filled = inside.any(dim=2)
        inside = inside[filled]
        states = self.block(self.cut(places)[filled], inside, None)
        # The greatest keeps one telling event from being averaged away.
        most = states.masked_fill(~inside[..., None], _CLOSED).amax(dim=1)
        windows = places.new_zeros(*filled.shape, places.shape[2])
        windows[filled] = self.project(torch.cat([most, masked_mean(states, inside)], dim=1))
        return windows, filled


class Streams(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.width
        self.lstms = nn.ModuleList(
            nn.LSTM(width, width, batch_first=True) for _ in range(design.streams)
        )

    def forward(self, places: Tensor) -> Tensor:
        """Places go visit by visit, and within each stream by stream."""
        streams = places.unflatten(1, (-1, len(self.lstms))).unbind(2)
        states = [own + lstm(own)[0] for lstm, own in zip(self.lstms, streams, strict=True)]
        return torch.stack(states, dim=2).flatten(1, 2)


class SignalFront(nn.Module):
    """From (cases, channels, steps) to a few places."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(channels, width, 9, 2, 4), nn.GELU()),
            *(nn.Conv1d(width, width, 9, 4, 4), nn.GELU()),
            nn.AdaptiveAvgPool1d(_SIGNAL_TOKENS),
        )
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.position = nn.Parameter(0.1 * torch.randn(_SIGNAL_TOKENS, width))

    def forward(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        valid = signals[:, 1::2].flatten(1).any(dim=1, keepdim=True).expand(-1, _SIGNAL_TOKENS)
        return self.project(self.layers(signals).mT) + self.position, valid


def masked_mean(states: Tensor, valid: Tensor) -> Tensor:
    return (states * valid[..., None]).sum(dim=1) / valid.sum(dim=1, keepdim=True).clamp(min=1)
