"""Which weights learn: all of them, low-rank additions (LoRA; Hu et al., 2021), or the head."""

import math

import torch
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.models.network import Network

_RANK = 8


class _LowRank(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base, self.bias = base, base.bias
        self.down = nn.Parameter(torch.randn(_RANK, base.in_features) / math.sqrt(base.in_features))
        self.up = nn.Parameter(torch.zeros(base.out_features, _RANK))

    @property
    def weight(self) -> Tensor:
        """Some attention layers read this, and never call the module."""
        return self.base.weight + self.up @ self.down

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.base(inputs) + inputs @ self.down.T @ self.up.T
        return outputs


def adapt(network: Network, method: str) -> None:
    encoder = network.encoder
    encoder.requires_grad_(method == "full")
    if method == "lora":
        names = [name for name, layer in encoder.named_modules() if type(layer) is nn.Linear]
        if not names:
            raise InputError(
                "params.yaml: train.method: LoRA needs linear layers, and this model has only "
                "convolutions. Use `full` or `linear`."
            )
        for name in names:
            encoder.set_submodule(name, _LowRank(encoder.get_submodule(name)))


@torch.no_grad()
def merge(network: Network) -> None:
    """Fold any additions in, so that a bundle is the plain model whatever the method."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, _LowRank):
            layer.base.weight.copy_(layer.weight)
            network.set_submodule(name, layer.base)
