"""A network whose features also hold each frame's patches, for a decoder to attend to."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.network import Network
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks.backbone import width_of
from vitrail.networks.decoding import HIDDEN

MOST_FRAMES = 16  # of a case; a longer one is thinned evenly


class PatchNetwork(Network):
    """A frame's features are one row: the whole frame's, and then each patch's."""

    def __init__(
        self, encoder: Any, kind: PooledKind, preprocessing: Preprocessing, grid: int
    ) -> None:
        """A frame has at most `grid` patches a side. With 0, it has none."""
        super().__init__(encoder, kind, preprocessing)
        self.grid, self.width, self.patch_width = grid, width_of(encoder), int(encoder.num_features)

    def encode(self, frames: Tensor) -> Tensor:
        if not self.grid:
            return super().encode(frames)
        maps = self.encoder.forward_features(self.normalise(frames))
        whole = self.encoder.forward_head(maps)
        if maps.ndim == 3:
            patches = maps[:, getattr(self.encoder, "num_prefix_tokens", 0) :]
        else:
            last = getattr(self.encoder, "output_fmt", None) == "NHWC"
            patches = (maps if last else maps.movedim(1, -1)).flatten(1, 2)
        if (side := round(patches.shape[1] ** 0.5)) > self.grid:
            square = patches.mT.unflatten(2, (side, side))
            patches = nn.functional.adaptive_avg_pool2d(square, self.grid).flatten(2).mT
        return torch.cat([whole, patches.flatten(1)], dim=1).float()

    def pooled(self, features: Tensor) -> Tensor:
        return features[:, : self.width]

    def patches(self, features: Tensor) -> Tensor:
        """(frames, patches, features)."""
        return torch.unflatten(features[:, self.width :], 1, (-1, self.patch_width))

    def of_cases(self, features: Tensor, owners: Tensor, cases: int) -> Tensor:
        """One vector for each."""
        whole = self.pooled(features)
        return self.pool(whole, owners, cases) if self.pool else whole

    def by_case(self, tokens: Tensor, owners: Tensor, cases: int) -> tuple[Tensor, Tensor | None]:
        """From (frames, tokens, ...) to (cases, frames, tokens, ...), and the padding's bias."""
        if self.pool is None:
            return tokens[:, None], None
        counts = torch.bincount(owners, minlength=cases)[:, None]
        slots = torch.arange(min(MOST_FRAMES, int(counts.max())), device=tokens.device)
        within = torch.minimum(slots * counts // counts.clamp(max=len(slots)), counts - 1)
        bias = torch.where(slots < counts, 0, HIDDEN).repeat_interleave(tokens.shape[1], dim=1)
        return tokens[counts.cumsum(0) - counts + within], bias[:, None, None]
