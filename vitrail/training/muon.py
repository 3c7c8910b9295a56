"""Muon (Jordan et al., 2024): momentum, made orthogonal for each weight matrix.

torch's own takes the matrices one by one, which on a CPU costs a quarter of the whole step.
"""

from typing import Any

import torch
from torch import Tensor

from vitrail.networks.device import has_bf16

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.775, 2.0315)
_ADAMW_RMS = 0.2  # so that one learning rate serves both optimisers


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        by_shape: dict[torch.Size, list[tuple[Any, Any]]] = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    if not self.state[weight]:
                        self.state[weight]["momentum"] = torch.zeros_like(weight)
                    by_shape.setdefault(weight.shape, []).append((weight, group))
        for shape, alike in by_shape.items():
            weights, gradients = [w for w, _ in alike], [w.grad for w, _ in alike]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
            matrices = _orthogonal(torch.stack(gradients).flatten(2).bfloat16())
            updates, side = matrices.float().reshape(-1, *shape).unbind(), max(matrices.shape[1:])
            torch._foreach_mul_(weights, [1 - g["lr"] * g["weight_decay"] for _, g in alike])
            torch._foreach_mul_(updates, [g["lr"] * _ADAMW_RMS * side**0.5 for _, g in alike])
            torch._foreach_sub_(weights, updates)


def _orthogonal(matrices: Tensor) -> Tensor:
    """By Newton-Schulz iteration, which brings all singular values near 1."""
    tall, (a, b, c) = matrices.shape[1] > matrices.shape[2], _QUINTIC
    x = matrices if has_bf16(matrices.device) else matrices.float()
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x.mT @ x if tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=a)
    return x
