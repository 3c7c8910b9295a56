"""From a case's frames to its outputs: normalise, encode, pool over the frames, and decide."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks.backbone import embed, width_of
from vitrail.networks.device import has_bf16


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Any, kind: PooledKind, preprocessing: Preprocessing) -> None:
        super().__init__()
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.encoder = encoder
        self.pool = _AttentionPool(width_of(encoder)) if preprocessing.layout == "bag" else None
        self.head = kind.build_head(width_of(encoder))

    def placed(self, device: torch.device, precision: str) -> "Network":
        if device.type == "cpu" and precision == "bfloat16" and has_bf16(device):
            for module in self.modules():  # the fused kernel is the slower one here
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False  # type: ignore[assignment]
        return self.to(device)

    def normalise(self, frames: Tensor) -> Tensor:
        """From 0-255, grey or colour, to what the pretrained weights expect."""
        return (frames - self.mean) / self.std

    def encode(self, frames: Tensor) -> Tensor:
        return embed(self.encoder, self.normalise(frames)).float()

    def pooled(self, features: Tensor) -> Tensor:
        """The part of them that stands for a whole frame."""
        return features

    def maps(self, features: Tensor, which: int) -> dict[str, Tensor]:
        """By name, its own heat maps for one case: (frames, rows, columns)."""
        return {}

    def decide(self, features: Tensor, owners: Tensor, cases: int) -> Tensor:
        """`owners` gives the case of each frame, counting from 0."""
        # In bf16, scores would fall on a coarse grid, and tie.
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.head(
                self.pool(features, owners, cases) if self.pool else features
            )
            return outputs

    def forward(self, frames: Tensor, owners: Tensor, cases: int) -> Tensor:
        return self.decide(self.encode(frames), owners, cases)


class _AttentionPool(nn.Module):
    """Gated attention over a bag (Ilse et al., 2018). It starts as the mean."""

    def __init__(self, width: int, hidden: int = 64) -> None:
        super().__init__()
        self.gates, self.score = nn.Linear(width, 2 * hidden), nn.Linear(hidden, 1, bias=False)
        nn.init.zeros_(self.score.weight)

    def forward(self, features: Tensor, owners: Tensor, cases: int) -> Tensor:
        value, gate = self.gates(features).chunk(2, dim=1)
        weights = self.score(value.tanh() * gate.sigmoid()).clamp(-30, 30).exp()
        weighted = torch.cat([features * weights, weights], dim=1)
        sums = weighted.new_zeros(cases, weighted.shape[1])
        sums = sums.index_add(0, owners, weighted)
        return sums[:, :-1] / sums[:, -1:]
