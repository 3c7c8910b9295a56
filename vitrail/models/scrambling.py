"""Keyed block scrambling (Kiya et al., 2023). It is obfuscation, and no encryption."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from timm.layers import PatchEmbed

from vitrail.errors import InputError
from vitrail.networks.backbone import has_patch_tokens


@dataclass(frozen=True)
class Scrambling:
    patch: int  # pixels a side
    blocks: NDArray[Any]  # for each place, the block that goes there
    pixels: NDArray[Any]  # likewise, within every block

    @classmethod
    def of(cls, encoder: Any, key: bytes) -> Self:
        if not has_patch_tokens(encoder) or type(layer := encoder.patch_embed) is not PatchEmbed:
            raise InputError("Only a plain ViT can read scrambled images. Change train.model.")

        def order(name: bytes, count: int) -> NDArray[Any]:
            return np.argsort(np.frombuffer(hashlib.shake_256(key + name).digest(8 * count), "<u8"))

        patch = layer.patch_size[0]
        return cls(patch, order(b"blocks", layer.num_patches), order(b"pixels", patch**2))

    def scrambled(self, frame: NDArray[Any]) -> NDArray[Any]:
        """From (channels, side, side) to (side, side, channels)."""
        (channels, side, _), patch = frame.shape, self.patch
        grid = side // patch
        cut = frame.reshape(channels, grid, patch, grid, patch).transpose(1, 3, 2, 4, 0)
        mixed = cut.reshape(grid**2, patch**2, channels)[self.blocks][:, self.pixels]
        joined = mixed.reshape(grid, grid, patch, patch, channels).swapaxes(1, 2)
        return np.asarray(joined.reshape(side, side, channels))

    @torch.no_grad()
    def adapt(self, encoder: Any) -> None:
        """In place, so that it reads a scrambled frame as it read the plain one."""
        weight = encoder.patch_embed.proj.weight
        weight.copy_(weight.flatten(2)[:, :, self.pixels.tolist()].view_as(weight))
        places = encoder.pos_embed[:, -len(self.blocks) :]
        places.copy_(places[:, self.blocks.tolist()])
