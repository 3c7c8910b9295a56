"""A model as the weighted mean of its members' outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.fused.network import FusedNetwork
from vitrail.models.fused.reading import Reader, Record
from vitrail.models.fused.tabular import Linear, Trees
from vitrail.models.pooled_predictor import features_of
from vitrail.networks.backbone import width_of
from vitrail.networks.device import without_tf32
from vitrail.networks.events.batch import EventBatch
from vitrail.networks.events.encoder import Pictures
from vitrail.records.design import ENSEMBLE, EXTRA_TREES, LINEAR, TREES

NETWORKS = "networks"
_CASES, _TOKENS = 256, 40_000  # at once


def shares_of(model: str) -> dict[str, float]:
    if model == ENSEMBLE:
        return {NETWORKS: 0.4, EXTRA_TREES: 0.6}
    return {model if model in (TREES, EXTRA_TREES, LINEAR) else NETWORKS: 1}


class Members(nn.Module):
    """The linear model is always there, as a yardstick."""

    def __init__(
        self,
        kind: PooledKind,
        reader: Reader,
        model: str,
        networks: Sequence[FusedNetwork],
        precision: str,
    ) -> None:
        super().__init__()
        self.reader, self.precision = reader, precision
        self.shares: Mapping[str, float] = shares_of(model)
        self.networks = nn.ModuleList(networks)
        self.trees = nn.ModuleDict(
            {k: Trees(kind) for k in (TREES, EXTRA_TREES) if k in self.shares}
        )
        self.linear = Linear(kind, reader)

    @property
    def first(self) -> FusedNetwork | None:
        return cast(FusedNetwork, self.networks[0]) if self.networks else None

    def seen(self, records: Sequence[Record]) -> list[Record]:
        """With their frames' features."""
        unseen = [own for own in records if own.frames and own.features is None]
        if not (unseen and self.first and self.first.image):
            return list(records)
        frames = (frame for own in unseen for image in own.frames for frame in image)
        features = features_of(self.first.image, frames, self.precision)
        parts = iter(features.split([sum(map(len, own.frames)) for own in unseen]))
        return [
            replace(own, features=next(parts)) if own.frames and own.features is None else own
            for own in records
        ]

    def inputs(self, records: Sequence[Record]) -> tuple[EventBatch, Pictures | None]:
        device, reader = self.linear.sketch.device, self.reader
        batch = EventBatch.of(
            list(map(reader.sequence, records)), device, max(1, reader.design.streams)
        )
        if not (self.first and self.first.image):
            return batch, None
        blank = torch.zeros(1, width_of(self.first.image.encoder), device=device)
        parts = [blank if own.features is None else own.features for own in records]
        hours = [
            np.repeat(own.taken, list(map(len, own.frames))) if own.frames else [0]
            for own in records
        ]
        owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return batch, Pictures(
            torch.cat(parts),
            torch.tensor(owners, device=device),
            blank.new_tensor(np.concatenate(hours)),
            torch.tensor([bool(own.frames) for own in records], device=device),
        )

    def _parts(self, records: Sequence[Record]) -> Iterator[Sequence[Record]]:
        design = self.reader.design
        longest = min(design.length, max(len(own.tokens) for own in records))
        size = max(1, min(_CASES, _TOKENS // max(1, longest)))
        return (records[start : start + size] for start in range(0, len(records), size))

    @torch.no_grad()
    def by_member(self, records: Sequence[Record]) -> tuple[dict[str, Tensor], Tensor]:
        """Their outputs, and the cases' embeddings."""
        self.eval()
        found: dict[str, list[Tensor]] = {}
        for part in self._parts(records):
            table = self.reader.table(part)
            own = {name: trees(table) for name, trees in self.trees.items()}
            own[LINEAR], own["embeddings"] = self.linear(table)
            if self.networks:
                own[NETWORKS], own["embeddings"] = self.through(self.networks, part)  # type: ignore[arg-type]
            for name, values in own.items():
                found.setdefault(name, []).append(values)
        joined = {name: torch.cat(parts) for name, parts in found.items()}
        return joined, joined.pop("embeddings")

    @torch.no_grad()
    def through(
        self, networks: Sequence[FusedNetwork], records: Sequence[Record]
    ) -> tuple[Tensor, Tensor]:
        """Their mean outputs, and the first one's embeddings."""
        outputs, embeddings = [], []
        for part in self._parts(records):
            inputs = self.inputs(self.seen(part))
            with without_tf32(self.linear.sketch.device):
                own = [network.eval().embed(*inputs) for network in networks]
            outputs.append(
                torch.stack(list(map(FusedNetwork.decide, networks, own))).mean(dim=0).cpu()
            )
            embeddings.append(own[0].cpu())
        return torch.cat(outputs), torch.cat(embeddings)

    def forward(self, records: Sequence[Record]) -> tuple[Tensor, Tensor]:
        outputs, embeddings = self.by_member(records)
        return self.mean_of(outputs), embeddings

    def mean_of(self, outputs: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([share * outputs[k] for k, share in self.shares.items()]).sum(dim=0)
