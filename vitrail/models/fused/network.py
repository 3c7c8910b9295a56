"""The event encoder, any image encoder, and a head on both."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.fused.reading import Reader
from vitrail.models.network import Network
from vitrail.networks.backbone import width_of
from vitrail.networks.events.batch import EventBatch
from vitrail.networks.events.encoder import EventEncoder, Pictures


class FusedNetwork(nn.Module):
    """Frames join the events as tokens at their own times, and reach the head directly too."""

    def __init__(self, kind: PooledKind, reader: Reader, image: Network | None) -> None:
        super().__init__()
        self.image, width = image, width_of(image.encoder) if image else 0
        if image:
            image.head = nn.Identity()
        self.events = EventEncoder(reader.tokeniser, reader.design, width)
        self.head = kind.build_head(reader.design.width + width)

    @property
    def encoder(self) -> Any:
        """What learns at the plan's own rate."""
        return self.image.encoder if self.image else self

    def encode(self, frames: Tensor) -> Tensor:
        assert self.image
        return self.image.encode(frames)

    def embed(
        self,
        batch: EventBatch,
        pictures: Pictures | None,
        mix: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`mix` blends the cases' records as their images have been."""
        with torch.autocast(batch.valid.device.type, enabled=False):
            summary: Tensor = self.events(batch, pictures).summary
        if not (self.image and pictures):
            return summary
        pooled = self.image.decide(pictures.features, pictures.owners, len(summary))
        return torch.cat(
            [mix(summary) if mix else summary, pooled * pictures.present[:, None]], dim=1
        )

    def decide(self, embeddings: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):
            outputs: Tensor = self.head(embeddings)
            return outputs
