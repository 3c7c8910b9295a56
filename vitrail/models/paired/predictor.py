"""The predictor of a dual encoder."""

import json
import threading
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.kinds.image_text import ZERO_SHOT, ImageText
from vitrail.kinds.multilabel import Multilabel
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.language.extraction import extractor_of
from vitrail.language.views import views_of
from vitrail.models.paired.network import PairedNetwork
from vitrail.models.pooled_predictor import PooledPredictor, checked, in_parts
from vitrail.models.preprocessing import Frames
from vitrail.networks.text_encoder import TextEncoder
from vitrail.stats.retrieval import recall_both_ways
from vitrail.stats.scored import Floats
from vitrail.text import quoted

TEXT = "text."  # before the names of the text encoder's weights
MOST_FINDINGS, _MOST_RETRIEVED = 500, 2000


class Question(list[Frames]):
    """A case, with what is asked about it."""

    names: Sequence[str] = ()
    prompts: Tensor | None = None
    placed: bool = False


class PairedPredictor(PooledPredictor):
    kind: ImageText
    network: PairedNetwork
    _asked: Json

    def _loaded(self, encoder: nn.Module, state: dict[str, Tensor]) -> PairedNetwork:
        own = {k.removeprefix(TEXT): state.pop(k) for k in list(state) if k.startswith(TEXT)}
        # Its own classes need no text encoder, and that takes seconds to import.
        self._text = cache(lambda: TextEncoder.restored(self.plan["text"], own).to(self.device))
        self._asked, self._explaining = {}, cache(threading.Lock)
        network = PairedNetwork(encoder, self.kind, self.preprocessing, self.plan)
        network.load_state_dict(state)
        return network.eval()

    def _asking(self, **question: Any) -> "PairedPredictor":
        own = copy(self)
        own._asked = question
        return own

    def asked(self, findings: Sequence[str]) -> "PairedPredictor":
        names = list(dict.fromkeys(" ".join(name.split()) for name in findings))
        if not names:
            return self
        if len(names) > MOST_FINDINGS or not all(any(map(str.isalpha, own)) for own in names):
            raise InputError(f"Expected up to {MOST_FINDINGS} findings, each named in words.")
        if unknown := self._text().unknown_in(names):
            raise InputError(
                f"This model's text encoder learnt from its reports alone, and they lack "
                f"{quoted(unknown)}. Use their words, or train with train.pretrained."
            )
        return self._asking(names=names, prompts=self.network.prompts_for(self._text(), names))

    def matching(self, texts: Sequence[str]) -> tuple["PairedPredictor", Floats]:
        return self._asking(placed=True), self._places(texts).cpu().numpy()

    @torch.no_grad()
    def _places(self, texts: Sequence[str]) -> Tensor:
        """Read as in training, unless that would leave nothing of a text."""
        extract, reads = extractor_of(self.kind.vocabulary), self.network.design.reads
        views = [
            (views_of(own, reads, extract) if reads != "findings" or extract(own) else []) or [own]
            for own in texts
        ]
        codes, distinct = pd.factorize(pd.Series([one for own in views for one in own]))
        places = self.network.text_projection(self._text().embedded(distinct.tolist()))[codes]
        means = [own.mean(dim=0) for own in places.split(list(map(len, views)))]
        return nn.functional.normalize(torch.stack(means), dim=1)

    def prepared(self, images: Iterable[Image], target: str = "") -> Question:
        case = Question(super().prepared(images))
        vars(case).update(self._asked)
        return case

    @torch.no_grad()
    def _results(self, cases: Sequence[Any], features: Tensor, counts: list[int]) -> pd.DataFrame:
        results, network = super()._results(cases, features, counts), self.network
        scores, places = [""] * len(cases), []
        for n, (case, own) in enumerate(zip(cases, features.split(counts), strict=True)):
            alone = own, own.new_zeros(len(own)).long(), 1
            if getattr(case, "names", None):
                found = checked(network.decide(*alone, case.prompts))[0].tolist()
                scores[n] = json.dumps(dict(zip(case.names, found, strict=True)))
            if getattr(case, "placed", False):
                places.append(checked(network.images(*alone)[0]).cpu().numpy())
        results = results.assign(**{ZERO_SHOT: scores}) if any(scores) else results
        return results.assign(place=places) if places else results

    def picture(self, case: Sequence[Frames], suffix: str) -> tuple[str, bytes]:
        """About the first finding that was asked for, if any was."""
        explainer: Any = self.explainer
        with self._explaining():
            explainer.kind, explainer.network.prompts = self.kind, self.network.prompts
            if isinstance(case, Question) and case.prompts is not None:
                explainer.kind, explainer.network.prompts = (
                    Multilabel(case.names[:1]),
                    case.prompts[:1],
                )
            try:
                return super().picture(case, suffix)
            finally:
                explainer.kind, explainer.network.prompts = self.kind, self.network.prompts

    @torch.no_grad()
    def further(self, cases: Iterable[Any], table: pd.DataFrame) -> list[Json]:
        unseen, network, places, scores = list(self.kind.unseen), self.network, [], []
        prompts = network.prompts_for(self._text(), unseen) if unseen else network.prompts
        for some in in_parts(cases):
            features, counts = self.features(some)
            owners = torch.repeat_interleave(torch.tensor(counts, device=features.device))
            places.append(network.images(features, owners, len(counts)).cpu())
            scores.append(network.decide(features, owners, len(counts), prompts).cpu())
        return [
            *self._retrieval(torch.cat(places), table.text),
            *self._unseen(torch.cat(scores), table.target),
        ]

    def _retrieval(self, images: Tensor, texts: pd.Series) -> list[Json]:
        shuffled = np.random.default_rng(0).permutation(len(texts))
        if len(rows := np.sort(shuffled[texts.to_numpy()[shuffled] != ""][:_MOST_RETRIEVED])) < 2:
            return []
        extract, own = extractor_of(self.kind.vocabulary), texts.iloc[rows]
        read = own.map(lambda text: " ".join(views_of(text, self.network.design.reads, extract)))
        codes, distinct = pd.factorize(read)[0], own[~read.duplicated()]
        similarity = images[rows] @ self._places(distinct.tolist()).cpu().T
        note = (
            f"Among {len(rows):,} test cases with {len(distinct):,} different reports. A match is "
            "the case's own report, or one that the text encoder is given in the same words."
        )
        found = recall_both_ways(similarity.numpy(), codes, rows, len(texts))
        return [{"title": "Retrieval", "note": note, "rows": found}]

    def _unseen(self, scores: Tensor, targets: pd.Series) -> list[Json]:
        truth = (
            replace(self.kind, classes=self.kind.unseen).strata(targets) if self.kind.unseen else {}
        )
        rows = {}
        for n, (name, has) in enumerate(truth.items()):
            flags, own = has.to_numpy()[:, None], scores[:, n, None].double().sigmoid().numpy()
            rows[name] = ScoredLabels((name,), flags, flags, own, ("auroc", "auprc"))
        note = "Scored by name alone. No gate is about them, and no other figure includes them."
        if self.kind.unseen and self._text().unknown_in(self.kind.unseen):
            note += " The text encoder was not pretrained, so the names mean nothing to it."
        return [{"title": "Classes in no training text", "note": note, "rows": rows}] * bool(rows)
