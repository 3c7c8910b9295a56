"""From a batch of sequences, and any images among them, to one vector for each case."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vitrail.networks.events.batch import EventBatch
from vitrail.networks.events.embedding import Items, Positions, Waves
from vitrail.networks.events.layers import Block, SignalFront, Streams, Windows
from vitrail.records.design import Design
from vitrail.records.sequences import AT_HEAD
from vitrail.records.tokens import Tokeniser

_LEFT_OUT = 0.1  # of the items, in each training step
_MEAN_GAIN = 3  # a mean over many places varies less than one place does


@dataclass(frozen=True)
class Pictures:
    """The features of each case's frames."""

    features: Tensor  # (frames, width)
    owners: Tensor  # ascending
    hours: Tensor
    present: Tensor  # (cases,); a case without an image has a frame that must not count


@dataclass(frozen=True)
class Encoded:
    summary: Tensor  # (cases, width)
    states: Tensor  # (cases, places, width)
    slots: Tensor  # each item's place in `states`
    attention: Tensor | None  # (cases, places): how much of the summary comes from each


class EventEncoder(nn.Module):
    def __init__(self, tokeniser: Tokeniser, design: Design, picture_width: int = 0) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.items, self.positions = Items(tokeniser, design), Positions(design)
        self.lead_token = nn.Parameter(torch.zeros(1, 1, width))
        self.windows = Windows(design) if design.window else None
        self.streams = Streams(design) if design.streams else None
        dense = design.signals and tokeniser.signals
        self.signals = SignalFront(2 * len(tokeniser.signals), width) if dense else None
        if picture_width:
            self.picture, self.taken = nn.Linear(picture_width, width), Waves(width, learnt=False)
        self.gru = (
            nn.GRU(width, width, design.depth, batch_first=True) if design.recurrent else None
        )
        self.blocks = nn.ModuleList(
            Block(design, design.time_attention) for _ in range(design.depth * (not self.gru))
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        batch: EventBatch,
        pictures: Pictures | None = None,
        attend: bool = False,
        left_out: float = _LEFT_OUT,
    ) -> Encoded:
        places, valid, at_head = self._placed(batch, left_out * self.training)
        hours, slots = batch.column("hours"), batch.slots.clamp(min=0)
        if self.windows:
            places, valid = self.windows(places, valid)
            hours, slots = hours[:, :: self.windows.stride], slots // self.windows.stride
        if self.streams:
            places = self.streams(places)
        if self.gru:
            places = self.gru(places)[0]
        parts = [(self.lead_token.expand(len(places), -1, -1), torch.ones_like(valid[:, :1]))]
        if self.signals:
            parts.append(self.signals(batch.signals))
        if pictures:
            parts.append(self._of_pictures(pictures))
        leading = sum(own.shape[1] for _, own in parts)
        places, valid = (torch.cat(own, dim=1) for own in zip(*parts, (places, valid), strict=True))
        hours, flows = nn.functional.pad(hours, (leading, 0)), list[Tensor]()
        for block in self.blocks:
            places = block(places, valid, hours, flows if attend else None)
        states, shares = self.norm(places), self._readout(valid, leading)
        summary = (shares[:, None] @ states)[:, 0] + at_head
        if self.windows:  # one window among hundreds would get too little attention to be noticed
            summary = summary + states.masked_fill(~valid[..., None], -math.inf).amax(dim=1)
        for flow in reversed(flows):  # rollout (Abnar and Zuidema, 2020)
            shares = (shares + (shares[:, None] @ flow)[:, 0]) / 2
        return Encoded(summary, states, slots + leading, shares if flows else None)

    def _placed(self, batch: EventBatch, left_out: float) -> tuple[Tensor, Tensor, Tensor]:
        """The sequences, which places count, and the sum of what goes straight to the head."""
        cases, count = batch.valid.shape
        kept = (
            torch.rand(len(batch.codes), device=batch.codes.device) >= left_out if left_out else ...
        )
        items = self.items(batch.codes[kept], batch.values[kept])
        slots = batch.slots[kept]
        rows = batch.owners[kept] * (count + 1) + slots.masked_fill(slots == AT_HEAD, count)
        sums = items.new_zeros(cases * (count + 1), items.shape[1]).index_add(0, rows, items)
        sizes = rows.bincount(minlength=len(sums)).view(cases, -1)
        sums = sums.unflatten(0, (cases, -1)) / sizes.clamp(min=1).sqrt()[..., None]
        valid = batch.valid if self.design.tokens == "visits" else sizes[:, :-1] > 0
        return self.positions(sums[:, :-1], batch), valid, sums[:, -1]

    def _of_pictures(self, pictures: Pictures) -> tuple[Tensor, Tensor]:
        owners, cases = pictures.owners, len(pictures.present)
        within = torch.arange(len(owners), device=owners.device) - torch.searchsorted(
            owners, owners
        )
        frames = self.picture(pictures.features) + self.taken(pictures.hours)
        places = frames.new_zeros(cases, int(within.max()) + 1, frames.shape[1])
        valid = torch.zeros_like(places[..., 0], dtype=torch.bool)
        places[owners, within], valid[owners, within] = frames, pictures.present[owners]
        return places, valid

    def _readout(self, valid: Tensor, leading: int) -> Tensor:
        """Each place's weight in the summary."""
        order = torch.arange(valid.shape[1], device=valid.device)
        if self.design.readout == "mean":
            return _MEAN_GAIN * valid / valid.sum(dim=1, keepdim=True)
        if self.design.readout == "cls" and not (self.gru or self.design.causal):
            return (order == 0).float().expand_as(valid)
        last = (order == (order * valid).argmax(dim=1, keepdim=True)).float()
        if not self.gru:
            return last
        passed_by = valid & (order < leading)  # signals and images
        return last + passed_by / passed_by.sum(dim=1, keepdim=True)
