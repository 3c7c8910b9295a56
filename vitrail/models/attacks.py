"""White-box attacks: FGSM (Goodfellow et al., 2015) and PGD (Madry et al., 2018)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail.files import Json
from vitrail.kinds.labels import LabelKind
from vitrail.models.network import Network
from vitrail.models.preprocessing import Frames

_AT_ONCE = 16  # frames
Losses = Callable[[Tensor], Tensor]  # from frames, in 0-255, to one for each frame


def climbed(
    losses: Losses, clean: Tensor, start: Tensor, levels: float, stride: float
) -> tuple[Tensor, Tensor]:
    """One step up the loss, within `levels` of the clean frames. Also the losses before it."""
    with torch.enable_grad():
        found = losses(start := start.detach().requires_grad_())
        slope = torch.autograd.grad(found.sum(), start)[0]
    moved = (start.detach() + stride * slope.sign()).clamp(clean - levels, clean + levels)
    return moved.clamp(0, 255), found.detach()


def attacks_in(settings: Json) -> dict[str, int]:
    """By name, each one's steps."""
    within = f"within {settings['levels']} of 255 levels"
    return {f"FGSM {within}": 1, f"PGD {within}": settings["steps"]}


def attacked(
    network: Network,
    kind: LabelKind,
    cases: Sequence[Frames],
    targets: Any,
    levels: int,
    steps: int,
) -> Iterator[Frames]:
    """Each case's frames, in whole levels, at their worst. Gradients are in full precision."""
    device, encoded = network.mean.device, torch.from_numpy(kind.encode(targets))
    network.eval()
    parts: NDArray[Any] = np.cumsum(list(map(len, cases))) // _AT_ONCE
    for places in (np.flatnonzero(parts == part) for part in np.unique(parts)):
        own, truth = [cases[n] for n in places.tolist()], encoded[places.tolist()].to(device)
        clean = (
            torch.from_numpy(np.stack(np.broadcast_arrays(*(f for c in own for f in c))))
            .to(device)
            .float()
        )
        owners = torch.repeat_interleave(torch.tensor(list(map(len, own)), device=device))

        def losses(frames: Tensor, owners: Tensor = owners, truth: Tensor = truth) -> Tensor:
            # In single precision a confident score has no slope, and would pass for robust.
            logits = kind.logits(network(frames, owners, len(truth)).double())
            return kind.loss(logits, truth.double()).clamp(min=1e-300).log()[owners]

        worst = _worst(losses, clean, levels, steps).byte().cpu().numpy()
        yield from np.split(worst, np.cumsum(list(map(len, own)))[:-1])


@torch.no_grad()
def _worst(losses: Losses, clean: Tensor, levels: int, steps: int) -> Tensor:
    """PGD starts where FGSM ends, and keeps the best step, so it is never the weaker."""
    frames = best = climbed(losses, clean, clean, levels, levels)[0]
    highest = torch.full((len(clean),), -torch.inf, device=clean.device, dtype=torch.float64)
    for step in range(steps * (steps > 1)):
        moved, found = climbed(losses, clean, frames, levels, levels * (1 - step / steps))
        better, highest = found > highest, torch.maximum(found, highest)
        best, frames = torch.where(better.view(-1, 1, 1, 1), frames, best), moved
    return best.round()
