"""Fitting the report writer."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.files import Json
from vitrail.kinds.report import Report
from vitrail.language.design import WRITINGS, chosen
from vitrail.language.words import Lexicon, words_of
from vitrail.models.pooled_predictor import outputs_of
from vitrail.models.writing.network import Draft, WritingNetwork
from vitrail.training.cases import Cases
from vitrail.training.plan import Plan
from vitrail.training.session import Fitted
from vitrail.training.text_session import TextSession
from vitrail.training.writing.objective import OnReports
from vitrail.training.writing.prototypes import start_prototypes

Written = tuple[Tensor, list[Draft]]  # the classifier's outputs, and the drafts


class WritingSession(TextSession):
    kind: Report
    checking_cost = 3
    most_augmentation = 1  # more would change the size of a heart, or cut off a lung's base

    def _plan(self, share: float) -> tuple[Plan, Json]:
        # With a finding's patches hidden, it would learn to state what it cannot see.
        self.recipe = replace(self.recipe, token_drop=0)
        (plan, situation), training = super()._plan(share), self.table[self.table.side == "train"]
        design, longest = (
            chosen(WRITINGS, self.recipe.options),
            training.text.map(words_of).map(len).max(),
        )
        design = replace(design, length=min(design.length, int(1.5 * longest) + 2))
        own = {
            "design": asdict(design),
            "words": list(Lexicon.fit(training.text, training.unit).words),
        }
        return replace(
            plan, augmentation=min(self.most_augmentation, plan.augmentation), model=own
        ), situation

    def _runs_once(self, plan: Plan) -> bool:
        return False  # every patch's features would take more room than the frames

    def _around(self, encoder: nn.Module, plan: Plan) -> WritingNetwork:
        assert plan.model
        return WritingNetwork(encoder, self.kind, self.preprocessing(plan.image_size), plan.model)

    def _objective(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> OnReports:
        objective = OnReports(network, plan, kind, cases.table)
        if network.writer.design.prototypes:
            start_prototypes(network, cases, objective.words, objective.labels, plan.precision)
        return objective

    def _outputs(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> tuple[Written, Json]:
        logits, drafts = [], []
        for part in cases.in_parts():
            features, counts = part.features(network, plan.precision), part.table["count"].tolist()
            logits.append(outputs_of(network, features, counts))
            drafts += network.drafts(features, counts)
        return (torch.cat(logits), drafts), {}

    def joined(self, fits: Sequence[Fitted], kind: Any) -> Any:
        logits = super().joined([replace(own, outputs=own.outputs[0]) for own in fits], kind)
        return logits, [draft for own in fits for draft in own.outputs[1]]

    def results(self, kind: Any, outputs: Any) -> pd.DataFrame:
        return kind.drafted(kind.results(outputs[0]), outputs[1])

    def calibrated(self, kind: Any, outputs: Any, checked: pd.DataFrame) -> Any:
        return super().calibrated(kind, outputs[0], checked)
