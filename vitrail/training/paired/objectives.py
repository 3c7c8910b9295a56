"""What the dual encoder minimises, and what KAD's text encoder does before."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence

from vitrail.language.cues import PRESENT, UNCERTAIN
from vitrail.language.extraction import Extractor
from vitrail.language.views import entities_of, views_of
from vitrail.models.paired.network import PairedNetwork
from vitrail.networks.decoding import HIDDEN
from vitrail.networks.text_encoder import TextEncoder
from vitrail.training.augment import DRAWS
from vitrail.training.feed import Batch
from vitrail.training.objective import DROP_UNTIL, CaseWise, Objective, OnViews
from vitrail.training.plan import Plan

_TEXT_SHARE = 0.25  # of the cases, for which KAD's queries also read the report
_GRAPH_SCALE = 20


def contrast(logits: Tensor, matches: Tensor, image_weight: float = 0.5) -> Tensor:
    """Both ways, for each pair. All that `matches` are right answers, and none is a negative."""
    ways = [(logits, matches, image_weight), (logits.T, matches.T, 1 - image_weight)]
    return sum(  # type: ignore[return-value]
        weight * cross_entropy(own, right / right.sum(dim=1, keepdim=True), reduction="none")
        for own, right, weight in ways
    )


def _same(texts: Sequence[str], device: torch.device) -> Tensor:
    codes = torch.from_numpy(pd.factorize(np.array(texts, object))[0]).to(device)
    return codes[:, None] == codes


class OnPairs(OnViews, CaseWise):
    replayable = uses_all_weights = False
    least_cases = 2
    network: PairedNetwork

    def __init__(
        self,
        network: PairedNetwork,
        plan: Plan,
        text: TextEncoder,
        reports: Sequence[str],
        extract: Extractor,
        findings: Sequence[str],
    ) -> None:
        super().__init__(network, plan)
        self.reports, self.extract, self.findings = reports, extract, findings
        self.learns = any(own.requires_grad for own in text.parameters())
        # As no part of this module, a frozen one stays out of its checkpoints.
        self.text, self._embedded = text if self.learns else None, text.embedded
        self._known: dict[str, Tensor] = {}

    def slow_weights(self) -> set[Tensor]:
        return (
            set(self.text.parameters())
            if self.text and self.network.design.text_layers > 0
            else set()
        )

    def _features(self, texts: Sequence[str]) -> Tensor:
        codes, distinct = pd.factorize(np.array(texts, object))
        if self.text:
            features: Tensor = self.text(distinct.tolist())[codes]
            return features
        if new := [own for own in distinct if own not in self._known]:
            self._known |= zip(new, self._embedded(new), strict=True)
        return torch.stack([self._known[own] for own in texts])

    def losses(self, batch: Batch, done: float) -> Tensor:
        network, design, count = self.network, self.network.design, len(batch.cases)
        features = batch.frames
        if features.ndim > 2:
            features = network.encode(self.view(batch, self.plan.token_drop * (done < DROP_UNTIL)))
        reports = [self.reports[n] for n in batch.cases.tolist()]
        lots = batch.noise[torch.from_numpy(batch.ends - 1), DRAWS - 1]
        views = [views_of(own, design.reads, self.extract) for own in reports]
        texts = [own[int(lot * len(own))] for own, lot in zip(views, lots.tolist(), strict=True)]
        places = network.text_projection(self._features(texts))
        matches = torch.tensor(
            [[one in own for one in texts] for own in views], device=places.device
        )
        with torch.autocast(places.device.type, enabled=False):
            logits = network.scale() * network.images(features, batch.owners, count) @ places.T
            losses = contrast(logits, matches.float(), design.image_weight)
        if network.asker:
            losses = losses + self._queried(features, batch.owners, reports, lots < _TEXT_SHARE)
        return losses

    def _queried(
        self, features: Tensor, owners: Tensor, reports: list[str], by_text: Tensor
    ) -> Tensor:
        asker, names = self.network.asker, self._features(self.findings)
        assert asker
        facts = list(map(self.extract, reports))
        statuses = np.array([[own.get(name, [""])[0] for name in self.findings] for own in facts])
        truth, sure = (
            features.new_tensor(own) for own in (statuses == PRESENT, statuses != UNCERTAIN)
        )
        entities = [entities_of(own, self.extract) for own in reports]
        tokens = asker.texts(self._features([one for own in entities for one in own]))
        parts = tokens.split(list(map(len, entities)))
        bias = pad_sequence([own.new_zeros(len(own)) for own in parts], True, HIDDEN)[:, None, None]
        from_text = asker(names, pad_sequence(list(parts), True), bias).float()
        from_image = self.network.decide(features, owners, len(reports), names[:, None])
        image, text = (
            (binary_cross_entropy_with_logits(own, truth, reduction="none") * sure).sum(dim=1)
            for own in (from_image, from_text)
        )
        return image + by_text * text


class OnGraph(Objective):
    """Draws a name to its definition, and a triple's start to its end."""

    replayable = uses_all_weights = False
    least_cases = 2

    def __init__(self, text: TextEncoder, plan: Plan, pairs: Sequence[tuple[str, str]]) -> None:
        super().__init__(text, plan)
        self.pairs = pairs

    def forward(self, batch: Batch, done: float) -> Tensor:
        starts, ends = zip(*(self.pairs[n] for n in batch.cases.tolist()), strict=True)
        first, second = (normalize(self.network(own), dim=1) for own in (starts, ends))
        matches = _same(starts, first.device) | _same(ends, first.device)
        return contrast(_GRAPH_SCALE * (first @ second.T).float(), matches.float()).mean()
