"""What the event encoder is trained on: the outcome or, before that, the events themselves."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from vitrail.kinds.pooled import PooledKind
from vitrail.models.fused.network import FusedNetwork
from vitrail.models.fused.reading import Reader, Record
from vitrail.networks.events.batch import EventBatch
from vitrail.networks.events.encoder import Pictures
from vitrail.records.codes import code_key, is_admission, vocabulary_of
from vitrail.records.summaries import MEAN
from vitrail.records.tokens import MASK, SPECIAL
from vitrail.training.feed import Batch
from vitrail.training.objective import Objective, Supervised
from vitrail.training.plan import Plan
from vitrail.training.team import Team

_WITHHELD = 0.08  # of the cases lose their image in a step, and as many their record
_LONG_STAY, _MOMENTUM, _KEPT_SEQUENCES = 7 * 24, 0.99, 20_000


class Sequences:
    """Of the training cases, laid out when first needed."""

    def __init__(self, reader: Reader, records: Sequence[Record]) -> None:
        self.step, self.count = max(1, reader.design.streams), len(records)
        nothing = reader.with_tokens(records[:1], [records[0].tokens[:0]])
        everything = [*records, *nothing]
        self._of = lru_cache(_KEPT_SEQUENCES)(lambda place: reader.sequence(everything[place]))

    def batch(self, cases: Tensor) -> EventBatch:
        """The case -1 has no record."""
        return EventBatch.of(list(map(self._of, cases.tolist())), cases.device, self.step)


class OnRecords(Supervised):
    uses_all_weights = replayable = False

    def __init__(
        self,
        network: Any,
        plan: Plan,
        kind: PooledKind,
        table: pd.DataFrame,
        sequences: Sequences,
        hours: Any,
    ) -> None:
        """`hours` has, for each frame of all cases, how long before the prediction it was taken."""
        super().__init__(network, plan, kind, table)
        self.sequences, self.hours, self.pictured = (
            sequences,
            hours,
            table.sources.map(bool).to_numpy(),
        )

    @property
    def fused(self) -> FusedNetwork:
        return cast(FusedNetwork, self.network)

    def case_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        events = self.fused.events
        losses = self.kind.loss_with_unlabelled(outputs, targets, events.design.labelled_share)
        return losses + events.items.lasso() / self.sequences.count

    def outputs(
        self, features: Tensor, batch: Batch, mix: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        cases, pictures = batch.cases, None
        if self.fused.image:
            lots = torch.rand(len(cases), device=cases.device)
            present = torch.tensor(self.pictured[cases.tolist()], device=cases.device)
            cases = cases.masked_fill(present & (lots > 1 - _WITHHELD), -1)
            hours = features.new_tensor(self.hours[batch.places])
            pictures = Pictures(features, batch.owners, hours, present & (lots > _WITHHELD))
        return self.fused.decide(self.fused.embed(self.sequences.batch(cases), pictures, mix))


class OnEvents(Objective):
    """Masked prediction of codes and values, what some presets add to it, and BYOL."""

    uses_all_weights = replayable = False
    network: FusedNetwork
    rates: Tensor

    def __init__(
        self, network: FusedNetwork, plan: Plan, reader: Reader, sequences: Sequences
    ) -> None:
        super().__init__(network, plan)
        self.design, self.sequences, names = reader.design, sequences, reader.tokeniser.names
        design, width = self.design, self.design.width
        wanted = set(map(code_key, design.masked_vocabularies))
        rates = (
            np.array([not wanted or code_key(vocabulary_of(k)) in wanted for k in names])
            * design.masked
        )
        rates[: len(SPECIAL)] = 0
        if design.visit_type:
            rates[list(map(is_admission, names))] = 0.5
        self.register_buffer("rates", torch.tensor(rates), persistent=False)
        self.code, self.stay = nn.Linear(width, len(names)), nn.Linear(width, 1)
        self.value = nn.Embedding(len(names), width)
        nn.init.zeros_(self.value.weight)
        if design.byol:
            self.project, self.predict = (
                nn.Sequential(
                    nn.Linear(width, 4 * width),
                    nn.LayerNorm(4 * width),
                    nn.GELU(),
                    nn.Linear(4 * width, width),
                )
                for _ in range(2)
            )
            self.target = deepcopy(nn.ModuleList([network.events, self.project])).requires_grad_(
                False
            )

    def forward(self, batch: Batch, done: float) -> Tensor:
        events = self.sequences.batch(batch.cases)
        with torch.autocast(batch.cases.device.type, enabled=False):
            losses = [self._masked(events)] if self.design.masked else []
            return torch.stack(losses + ([self._byol(events)] if self.design.byol else [])).sum()

    def _masked(self, events: EventBatch) -> Tensor:
        """Of an event with a value, either the code or the value is hidden."""
        codes, scores = events.codes, events.values[:, MEAN if self.design.tokens == "codes" else 0]
        lots = torch.rand(3, len(codes), device=codes.device)
        chosen = (lots[0] < self.rates[codes]) & (events.slots >= 0)
        imputed = chosen & ~scores.isnan() & (lots[1] < 0.5)
        named, shown = chosen & ~imputed, torch.randint_like(codes, len(self.rates))
        shown = torch.where(named, shown.masked_fill(lots[2] >= self.design.replaced, MASK), codes)
        values = events.values.masked_fill(chosen[:, None], torch.nan)
        encoded = self.network.events(replace(events, codes=shown, values=values), left_out=0)
        states = encoded.states[events.owners, encoded.slots]
        guesses = (states[imputed] * self.value(codes[imputed])).sum(dim=1)
        loss = functional.cross_entropy(self.code(states[named]), codes[named], reduction="sum")
        loss = (loss + (guesses - scores[imputed]).square().sum()) / chosen.sum().clamp(min=1)
        if self.design.long_stay:
            long = (events.column("stay") > _LONG_STAY).any(dim=1).float()
            loss = loss + functional.binary_cross_entropy_with_logits(
                self.stay(encoded.summary)[:, 0], long
            )
        return cast(Tensor, loss)

    def _byol(self, events: EventBatch) -> Tensor:
        """Grill et al. (2020). The two views each lack their own random events."""
        online = self.predict(self.project(self.network.events(events, left_out=0.3).summary))
        with torch.no_grad():
            target = self.target[1](self.target[0](events, left_out=0.3).summary)
        return 1 - functional.cosine_similarity(online, target).mean()

    @torch.no_grad()
    def stepped(self, done: float, team: Team) -> None:
        if self.design.byol:
            online = (*self.network.events.parameters(), *self.project.parameters())
            for slow, fast in zip(self.target.parameters(), online, strict=True):
                slow.lerp_(fast, 1 - _MOMENTUM)
