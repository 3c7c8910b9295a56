"""The hybrid: an encoder, a transformer on its last map, and a decoder with skips, in 2D or 3D."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from vitrail.errors import InputError
from vitrail.networks.attention import Swin, Transformer, part_of
from vitrail.networks.backbone import build_encoder

Stage = Literal["conv", "swin"]


@dataclass(frozen=True)
class Design:
    strides: Sequence[Sequence[int]]  # of each stage, finest first, along each axis
    widths: Sequence[int]
    kernels: Sequence[Sequence[int]] | None = None  # by default 3 along every axis
    encoder: Stage = "conv"
    decoder: Stage = "conv"
    layers: int = 2  # of the transformer
    backbone: str | None = None  # a timm model, which takes the place of the stages that it has
    size: int = 0  # the side that the backbone is built for
    dual: bool = False  # a second encoder sees patches of twice the side
    normalised: bool = True  # by batch statistics
    expands: bool = False  # a last layer makes each pixel, in place of interpolation


class Maps(NamedTuple):
    output: Tensor
    deepest: Tensor

    @property
    def embedding(self) -> Tensor:
        return self.deepest.float().flatten(2).mean(dim=2)


def resized(maps: Tensor, shape: Sequence[int], antialias: bool = False) -> Tensor:
    if tuple(maps.shape[2:]) == tuple(shape):
        return maps
    with torch.autocast(maps.device.type, enabled=False):  # it would work in twice the bytes
        mode = "bilinear" if maps.ndim == 4 else "trilinear"
        return interpolate(maps, tuple(shape), mode=mode, antialias=antialias and maps.ndim == 4)


class Hybrid(nn.Module):
    def __init__(
        self, design: Design, inputs: int, outputs: int, weights: Path | None = None
    ) -> None:
        super().__init__()
        self.design, self.axes = design, len(design.strides[0])
        widths, count = list(design.widths), len(design.widths)
        self.multiples = [math.prod(own) for own in zip(*design.strides, strict=True)]
        self.backbone: Any = nn.Identity()
        self.taps, given = list[int](), list[int]()
        if design.backbone:
            given = self._take_backbone(weights)
        own = count - len(given)
        self.stages = self._encoder(inputs, own, 1)
        self.joins = nn.ModuleList(
            [
                *[nn.Identity()] * own,
                *(self._unit(*pair, 1) for pair in zip(given, widths[own:], strict=True)),
            ]
        )
        self.coarse = self._encoder(inputs, count * design.dual, 2)
        self.gates = nn.ModuleList(self._conv(width, width, 1) for width in widths * design.dual)
        self.transformer = (
            Transformer(widths[-1], self.axes, design.layers) if design.layers else None
        )
        self.narrow = nn.ModuleList(
            self._conv(widths[n + 1], widths[n], 1) for n in range(count - 1)
        )
        self.blocks = nn.ModuleList(
            self._mixer(design.decoder, n, 2 if n else 1) for n in range(count - 1)
        )
        self.head = self._conv(widths[0], outputs, 1) if outputs else nn.Identity()
        if design.expands:
            stride: Any = tuple(design.strides[0])
            self.head = (nn.ConvTranspose2d if self.axes == 2 else nn.ConvTranspose3d)(
                widths[0], outputs, stride, stride
            )
        self.layout = torch.channels_last if self.axes == 2 else torch.channels_last_3d

    def _take_backbone(self, weights: Path | None) -> list[int]:
        """Returns the widths of its maps, for as many of the last stages as it has."""
        name, size = str(self.design.backbone), self.design.size
        self.backbone = build_encoder(name, size, weights)
        if not hasattr(self.backbone, "prune_intermediate_layers"):
            raise InputError(
                f"params.yaml: train.model: `{name}` gives no feature maps. Choose a ResNet, ViT "
                "or Swin."
            )
        with torch.no_grad():
            maps = self.backbone.eval().forward_intermediates(
                torch.zeros(1, 3, size, size), intermediates_only=True
            )
        by_step = {2 ** round(math.log2(size / own.shape[-1])): n for n, own in enumerate(maps)}
        steps = torch.tensor(self.design.strides)[:, -1].cumprod(0).tolist()
        if steps[-1] not in by_step:
            raise InputError(
                f"params.yaml: train.model: `{name}` has no map at 1/{steps[-1]} of the image's "
                "side. Choose a ResNet, or a ViT with patches of 16."
            )
        self.taps = [by_step[step] for step in steps if step in by_step]
        self.backbone.train().prune_intermediate_layers(self.taps, prune_norm=True)
        self.multiples = [1] * self.axes
        return [maps[n].shape[1] for n in self.taps]

    def _conv(
        self, inputs: int, outputs: int, kernel: Any, stride: Any = 1, same: bool = True
    ) -> Any:
        margin = tuple(k // 2 for k in kernel) if same and kernel != 1 else 0
        layer = nn.Conv2d if self.axes == 2 else nn.Conv3d
        return layer(inputs, outputs, kernel, stride, margin)

    def _unit(self, inputs: int, outputs: int, kernel: Any, stride: Any = 1) -> nn.Sequential:
        norm = nn.BatchNorm2d if self.axes == 2 else nn.BatchNorm3d
        return nn.Sequential(
            self._conv(inputs, outputs, kernel, stride),
            norm(outputs) if self.design.normalised else nn.Identity(),
            nn.ReLU(inplace=True),
        )

    def _kernel(self, stage: int) -> tuple[int, ...]:
        return tuple(self.design.kernels[stage]) if self.design.kernels else (3,) * self.axes

    def _mixer(self, sort: Stage, stage: int, depth: int) -> nn.Module:
        width = self.design.widths[stage]
        if sort == "swin":
            return nn.Sequential(*(Swin(width, self.axes, shifted) for shifted in (False, True)))
        return _Residual(*(self._unit(width, width, self._kernel(stage)) for _ in range(depth)))

    def _encoder(self, inputs: int, count: int, coarseness: int) -> nn.ModuleList:
        design, stages = self.design, nn.ModuleList()
        for n, (before, width) in enumerate(
            zip([inputs, *design.widths], design.widths[:count], strict=False)
        ):
            stride = tuple(s * (1 if n else coarseness) for s in design.strides[n])
            if design.encoder == "swin":
                enter = self._conv(before, width, stride, stride, same=False)
            else:
                kernel = [
                    max(k, 2 * (s // 2) + 1) for k, s in zip(self._kernel(n), stride, strict=True)
                ]
                enter = self._unit(before, width, kernel, stride)
            stages.append(nn.Sequential(enter, self._mixer(design.encoder, n, 2 if n > 1 else 1)))
        return stages

    def decode(self, pixels: Tensor, context: Tensor | None = None) -> Maps:
        """The output is the decoder's last map."""
        pixels = pixels.contiguous(memory_format=self.layout)
        skips = _chained(self.stages, pixels)
        if self.taps:
            colour = pixels.expand(-1, 3, -1, -1)
            skips += self.backbone.forward_intermediates(
                colour, indices=self.taps, intermediates_only=True
            )
        skips = [join(own) for join, own in zip(self.joins, skips, strict=True)]
        if self.design.dual:
            wide = _chained(
                self.coarse, _padded(pixels, [2 ** len(skips) * s for s in self.design.strides[0]])
            )
            for n, (other, gate) in enumerate(zip(wide, self.gates, strict=True)):
                other = resized(other, skips[n].shape[2:])
                summary = other.mean(dim=tuple(range(2, other.ndim)), keepdim=True)
                skips[n] = skips[n] * 2 * gate(summary).sigmoid() + other
        maps = skips[-1]
        if self.transformer:
            maps = self.transformer(maps, context)
        deepest = maps
        for n in reversed(range(len(self.blocks))):
            maps = self.blocks[n](resized(self.narrow[n](maps), skips[n].shape[2:]) + skips[n])
        return Maps(maps, deepest)

    def forward(self, pixels: Tensor, context: Tensor | None = None, coarse: bool = False) -> Maps:
        """The output has the size of `pixels` or, if `coarse`, that of the first stage."""
        padded = _padded(pixels, self.multiples)
        maps = self.decode(padded, context)
        output = self.head(maps.output).float()
        if not coarse:
            output = part_of(resized(output, padded.shape[2:]), [0] * self.axes, pixels.shape[2:])
        return maps._replace(output=output)

    def start_at_zero(self) -> "Hybrid":
        """For an output that is a correction."""
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        return self


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        added: Tensor = maps + super().forward(maps)  # type: ignore[no-untyped-call]
        return added


def _chained(stages: nn.ModuleList, maps: Tensor) -> list[Tensor]:
    return [maps := stage(maps) for stage in stages]


def _padded(pixels: Tensor, multiples: Sequence[int]) -> Tensor:
    sides = [side + -side % own for side, own in zip(pixels.shape[2:], multiples, strict=True)]
    return part_of(pixels, [0] * len(sides), sides)
