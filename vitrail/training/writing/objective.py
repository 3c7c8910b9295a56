"""What the report writer minimises."""

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence

from vitrail.kinds.report import Report
from vitrail.language.extraction import extractor_of
from vitrail.language.rewards import factual_reward
from vitrail.language.words import BLANK, PAD
from vitrail.models.writing.network import WritingNetwork
from vitrail.networks.beam import greedy_and_drawn
from vitrail.networks.writer import Context, with_none
from vitrail.training.feed import Batch
from vitrail.training.objective import CaseWise, OnViews
from vitrail.training.plan import Plan

_WORD_WEIGHT = 0.25  # against a finding of the classifier
_MARGIN = 0.4  # XPRONET's
_DRAWN, _REWARD_WEIGHT = 1, 1.0


class OnReports(OnViews, CaseWise):
    replayable = uses_all_weights = False
    network: WritingNetwork
    words: Tensor
    labels: Tensor
    sides: Tensor

    def __init__(
        self, network: WritingNetwork, plan: Plan, kind: Report, table: pd.DataFrame
    ) -> None:
        super().__init__(network, plan)
        self.kind, self.texts = kind, table.text.tolist()
        length = network.writer.design.length
        words = [torch.tensor(network.lexicon.encode(own)[: length + 1]) for own in self.texts]
        self.register_buffer("words", pad_sequence(words, True, PAD), persistent=False)
        self.register_buffer(
            "labels", torch.from_numpy(kind.encode(table.target)) > 0, persistent=False
        )
        self.register_buffer("sides", torch.from_numpy(kind.sides(table.target)), persistent=False)
        self.side_head = nn.Linear(network.width, 2 * len(kind.classes))
        self.extract = extractor_of(kind.vocabulary)

    def matrices(self) -> set[Tensor]:
        layers = nn.ModuleList([self.network.writer.encoder, self.network.writer.decoder])
        return super().matrices() | {
            own.weight for own in layers.modules() if type(own) is nn.Linear
        }

    def losses(self, batch: Batch, done: float) -> Tensor:
        network, design = self.network, self.network.writer.design
        labels, words = self.labels[batch.cases], self.words[batch.cases]
        words = words[:, : int((words != PAD).sum(dim=1).max())]
        features = network.encode(self.view(batch, 0))
        logits = network.decide(features, batch.owners, len(batch.cases))
        context = network.context(features, batch.owners, logits, labels)
        surprise, response = self._surprise(words, context)
        losses = self.kind.loss(logits, labels.float()) + _WORD_WEIGHT * surprise
        losses = losses + self._sides(network.of_cases(features, batch.owners, len(labels)), batch)
        if design.prototypes:
            assert context.response is not None
            assert response is not None
            written = (response * (words[:, :-1] >= BLANK)[..., None]).sum(dim=1)
            losses = losses + _apart(context.response, labels) + _apart(written, labels)
        if design.self_critical and done >= 1 - design.self_critical:
            losses = losses + _REWARD_WEIGHT * self._self_critical(context, batch.cases.tolist())
        return losses

    def _sides(self, features: Tensor, batch: Batch) -> Tensor:
        """A side is one word in a report, and that alone is too little to teach the encoder."""
        truth = self.sides[batch.cases].float()
        logits = self.side_head(features).float().view_as(truth)
        losses = binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(dim=2)
        return (losses * truth.amax(dim=2)).sum(dim=1)

    def _surprise(self, words: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        """Each row's negative log probability."""
        states, response = self.network.writer.states(words[:, :-1], context)
        logits = self.network.writer.out(states).float()
        each = cross_entropy(
            logits.flatten(0, 1), words[:, 1:].ravel(), ignore_index=PAD, reduction="none"
        )
        return each.view(len(words), -1).sum(dim=1), response

    def _self_critical(self, context: Context, cases: list[int]) -> Tensor:
        """A drawn report gains by how far it beats the greedy one (Rennie et al., 2017)."""
        writer, lexicon = self.network.writer, self.network.lexicon
        writer.eval()
        words = greedy_and_drawn(writer, context, _DRAWN)
        surprise = self._surprise(words[:, 1:].flatten(0, 1), context)[0].view(len(cases), -1)
        writer.train()
        rewards = surprise.new_tensor(
            [
                [factual_reward(lexicon.decode(one), self.texts[case], self.extract) for one in own]
                for case, own in zip(cases, words.tolist(), strict=True)
            ]
        )
        return ((rewards[:, 1:] - rewards[:, :1]) * surprise).mean(dim=1)


def _apart(responses: Tensor, labels: Tensor) -> Tensor:
    """Cases that share a finding should get like responses from the prototypes, and others not."""
    own, has = normalize(responses.float(), dim=1), with_none(labels).float()
    alike = own @ own.T
    return torch.where(has @ has.T > 0, 1 - alike, (alike - _MARGIN).relu()).mean(dim=1)
