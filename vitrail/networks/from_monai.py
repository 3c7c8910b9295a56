"""MONAI's networks, with the hybrid's interface."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from vitrail.networks.hybrid import Design, Maps

MULTIPLES = {"unet": 1, "unetr": 16, "swin_unetr": 32}  # that a patch's sides must be of


class FromMonai(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.backbone = network, nn.Identity()
        convolutions = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)]
        self._widest = [max(convolutions, key=lambda own: own.out_channels)]

    def forward(self, pixels: Tensor, coarse: bool = False) -> Maps:
        seen: list[Tensor] = []
        with self._widest[0].register_forward_hook(lambda _, __, maps: seen.append(maps)):
            return Maps(self.network(pixels).float(), seen[-1])


def segmenter(
    name: str, design: Design, patch: Sequence[int], inputs: int, outputs: int
) -> FromMonai:
    from monai.networks import nets

    axes = len(patch)
    network: Any
    if name == "unet":
        strides = [tuple(own) for own in design.strides[1:]]
        network = nets.UNet(axes, inputs, outputs, design.widths, strides, num_res_units=2)
    elif name == "unetr":
        network = nets.UNETR(inputs, outputs, patch, 16, 192, 768, 3, spatial_dims=axes)
    else:
        network = nets.SwinUNETR(inputs, outputs, feature_size=12, spatial_dims=axes)
    return FromMonai(network)


def voxelmorph(axes: int) -> FromMonai:
    from monai.networks.nets import VoxelMorphUNet

    network = VoxelMorphUNet(axes, 2, 32, (16, 32, 32, 32, 32, 32), (16, 16))
    last = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)][-1]
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return FromMonai(network)
