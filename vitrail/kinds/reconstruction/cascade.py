"""Hybrids in a row, each followed by agreement with the measurements."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad, softplus

from vitrail.files import Json
from vitrail.networks.hybrid import Design, Hybrid, resized
from vitrail.networks.operators import Measured, Projected

_GAIN = 4  # images from 0 to 1 have a deviation of about a quarter


class Estimate(NamedTuple):
    image: Tensor
    first_stage: Tensor
    embedding: Tensor


class Cascade(nn.Module):
    def __init__(self, plan: Json, rounded: Callable[[], Any]) -> None:
        super().__init__()
        self.plan, self.rounded, design = plan, rounded, Design(**plan["design"])
        channels = plan["channels"]
        state = 2 if plan["operator"] == "kspace" else channels
        inputs = state + 2 * channels + plan["sinogram"] + 2 * plan["edges"]
        count = 1 if plan["shared"] else plan["stages"]
        self.networks = nn.ModuleList(
            Hybrid(design, inputs, state).start_at_zero() for _ in range(count)
        )
        self.steps = nn.Parameter(torch.full([plan["stages"]], plan["step"]))
        self.views = (
            Hybrid(replace(design, strides=[(1, 2), *design.strides[1:]]), 2, 1).start_at_zero()
            if plan["sinogram"]
            else None
        )

    def run(self, network: nn.Module, planes: Tensor, context: Tensor | None = None) -> Any:
        with self.rounded():
            return network(planes, context)

    def _more_views(self, measured: Projected) -> Tensor:
        assert self.views
        between = measured.between()
        scale = between.shape[-1] / 8
        inputs = torch.cat([between, 4 * (measured.sinograms - between)], dim=1) / scale
        return measured.with_views(between + self.run(self.views, inputs).output * scale / 16)

    def forward(self, measured: Measured) -> Estimate:
        estimate, first, plan = measured.start(), measured.first, self.plan
        guides = [
            first,
            *(
                [self._more_views(measured)]
                if isinstance(measured, Projected) and self.views
                else []
            ),
        ]
        if plan["edges"]:
            guides += [
                _GAIN * first.diff(dim=n, append=first.narrow(n, -1, 1))[:, :1] for n in (2, 3)
            ]
        context, stages = None, []
        for stage, step in enumerate(self.steps):
            lacking = (
                measured.mismatch(estimate) if stage or plan["step"] else torch.zeros_like(first)
            )
            estimate = estimate + step * pad(
                lacking, (0, 0, 0, 0, 0, estimate.shape[1] - lacking.shape[1])
            )
            inputs = _GAIN * torch.cat([estimate, _GAIN * lacking, *guides], dim=1)
            maps = self.run(self.networks[stage % len(self.networks)], inputs, context)
            context = maps.deepest if plan["twin"] else None
            estimate = estimate + maps.output / _GAIN
            stages.append(estimate := measured.agree(estimate) if plan["exact"] else estimate)
        image = measured.finish(estimate)
        return Estimate(
            image, measured.finish(stages[0]) if plan["twin"] else image, maps.embedding.mean(dim=0)
        )

    def imagined(self, noise: Tensor, shape: Any) -> Any:
        """As a generator, which knows nothing of a measurement."""
        return self.run(self.networks[0], resized(noise, shape))

    def noise(self, count: int, random: torch.Generator | None = None) -> Tensor:
        channels = self.networks[0].get_parameter("stages.0.0.0.weight").shape[1]
        return torch.randn(count, channels, 8, 8, generator=random).to(self.steps.device)


class Critic(nn.Sequential):
    """A discriminator of patches."""

    def __init__(self, channels: int) -> None:
        layers = [nn.Conv2d(a, b, 3, 2, 1) for a, b in ((channels, 32), (32, 64), (64, 64))]
        super().__init__(
            *(own for layer in layers for own in (layer, nn.LeakyReLU(0.2))), nn.Conv2d(64, 1, 1)
        )

    def losses(self, made: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's and its own, for each slice. Neither's gradient reaches the other."""
        fixed = {name: own.detach() for name, own in self.named_parameters()}
        fooling = softplus(-functional_call(self, fixed, _GAIN * made))
        telling = softplus(self(_GAIN * made.detach())) + softplus(-self(_GAIN * real))
        return fooling.mean(dim=(1, 2, 3)), telling.mean(dim=(1, 2, 3))
