"""The optimiser: AdamW, with Muon for a transformer's matrices, and a rate for each layer."""

from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from vitrail.training.muon import Muon
from vitrail.training.objective import Objective

_WARM_UP = 0.1
_NEW_LAYER_RATE, _SLOW_RATE = 6, 0.3  # times the encoder's


def rate_at(done: float) -> float:
    """Linear warm-up, then linear decay to zero."""
    return min(0.02 + done / _WARM_UP, (1 - done) / (1 - _WARM_UP), 1)


class Optimiser:
    def __init__(self, module: Objective) -> None:
        depths, matrices, plan = _depths(module.network.encoder), module.matrices(), module.plan
        last, slow = max(depths.values(), default=0), module.slow_weights()
        groups: dict[bool, dict[tuple[float, float], list[Tensor]]] = {False: {}, True: {}}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                scale: float = _NEW_LAYER_RATE if plan.method != "lora" else 2
                if parameter in depths:  # 12 layers take the whole decay, and so do more or fewer
                    scale = plan.layer_decay ** (12 * (1 - depths[parameter] / max(1, last)))
                if parameter in slow:
                    scale = _SLOW_RATE
                exempt = parameter.ndim < 2 or name.endswith(("pos_embed", "_token"))
                key = plan.learning_rate * scale, 0 if exempt else plan.weight_decay
                muon = plan.optimiser == "muon" and parameter in matrices
                groups[muon].setdefault(key, []).append(parameter)
        adamw, muon_groups = (
            [{"params": own, "peak": key[0], "weight_decay": key[1]} for key, own in by.items()]
            for by in groups.values()
        )
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(adamw, fused=True)]
        if muon_groups:
            self.parts.append(Muon(muon_groups))
        self._anchors: list[tuple[Tensor, Tensor]] = []

    def tether(self, mu: float) -> None:
        """FedProx (Li et al., 2020): the loss gains mu / 2 times the squared way from here."""
        self._mu = mu
        self._anchors = [(own, own.detach().clone()) for own in self.parameters if mu]

    def step(self, rate: float) -> None:
        for own, anchor in self._anchors:
            if own.grad is not None:
                own.grad.add_(own.detach() - anchor, alpha=self._mu)
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = group["peak"] * rate
            part.step()
            part.zero_grad()

    def state(self) -> list[Any]:
        return [part.state_dict() for part in self.parts]

    def restore(self, states: list[Any]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _depths(encoder: Any) -> dict[Tensor, int]:
    if not hasattr(encoder, "group_matcher"):
        return dict.fromkeys(encoder.parameters(), 0)
    by_name = group_parameters(encoder, encoder.group_matcher(), reverse=True)
    return {p: by_name.get(name, 0) for name, p in encoder.named_parameters()}
