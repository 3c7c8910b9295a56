"""An image encoder, a classifier of findings, and the writer."""

from typing import Any

import torch
from torch import Tensor, nn

from vitrail.files import Json
from vitrail.kinds.report import Report
from vitrail.language.design import Writing
from vitrail.language.graph import links_between
from vitrail.language.words import END, Lexicon
from vitrail.models.patch_network import PatchNetwork
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks.beam import beam_search
from vitrail.networks.writer import Context, Writer

Draft = tuple[str, bool]  # and whether it came to an end
_AT_ONCE = 64  # cases


class WritingNetwork(PatchNetwork):
    def __init__(
        self, encoder: Any, kind: Report, preprocessing: Preprocessing, plan: Json
    ) -> None:
        design, self.lexicon = Writing(**plan["design"]), Lexicon(plan["words"])
        super().__init__(encoder, kind, preprocessing, design.grid)
        links = torch.tensor(links_between(kind.vocabulary["findings"], kind.classes))
        self.whole = nn.Linear(self.width, self.patch_width)
        self.writer = Writer(design, self.patch_width, len(self.lexicon.words), links)

    def decide(self, features: Tensor, owners: Tensor, cases: int) -> Tensor:
        return super().decide(self.pooled(features), owners, cases)

    def context(
        self, features: Tensor, owners: Tensor, logits: Tensor, labels: Tensor | None = None
    ) -> Context:
        """Only training has `labels`. Otherwise they are the classifier's."""
        tokens = torch.cat([self.whole(self.pooled(features))[:, None], self.patches(features)], 1)
        patches, bias = self.by_case(tokens, owners, len(logits))
        labels = logits > 0 if labels is None else labels
        return self.writer.context(patches, bias, logits.detach().sigmoid(), labels)

    @torch.no_grad()
    def drafts(self, features: Tensor, counts: list[int], cached: bool = True) -> list[Draft]:
        """`counts` has each case's number of frames."""
        sizes, drafts = torch.tensor(counts, device=features.device).split(_AT_ONCE), []
        for own, frames in zip(sizes, features.split([int(n.sum()) for n in sizes]), strict=True):
            owners = torch.repeat_interleave(own)
            context = self.context(frames, owners, self.decide(frames, owners, len(own)))
            for words in beam_search(self.writer, context, cached).tolist():
                drafts.append((self.lexicon.decode(words), END in words))
        return drafts
