"""Fitting the dual encoder."""

import json
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.extracted import counted_in
from vitrail.kinds.image_text import ImageText
from vitrail.kinds.multilabel import Multilabel
from vitrail.language.cues import ABSENT, PRESENT
from vitrail.language.design import PAIRINGS, chosen
from vitrail.language.extraction import extractor_of
from vitrail.language.graph import pairs_in
from vitrail.language.words import Lexicon
from vitrail.models.paired.network import PairedNetwork
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks.text_encoder import TextEncoder
from vitrail.networks.text_starts import TextStart, read_start
from vitrail.stats.scored import Floats
from vitrail.training import validation
from vitrail.training.cases import Cases
from vitrail.training.job import TEXT_START
from vitrail.training.objective import sampling_weights
from vitrail.training.paired.objectives import OnGraph, OnPairs
from vitrail.training.plan import Plan
from vitrail.training.session import Fitted
from vitrail.training.text_session import TextSession

_PIVOT_CASES = 500
_DENYING_SHARE = 0.1  # of the reports
_LEAST_REPORTS = 5  # that state a finding, before KAD asks about it
_GRAPH_SHARE, _GRAPH_EPOCHS, _GRAPH_LAYERS, _GRAPH_BATCH = 0.05, 10, 2, 32


class PairedSession(TextSession):
    """Labels serve to validate and to calibrate. All that it learns comes from the text."""

    kind: ImageText

    @cached_property
    def _stated(self) -> pd.Series:
        """For each case that it may learn from, the findings in its text, as a target."""
        kind, table, extract = self.kind, self.table, extractor_of(self.kind.vocabulary)
        facts = table.text.map({text: extract(text) for text in table.text.unique()})
        hidden = [
            bool(set(kind.unseen) & {*own, *extract.named(text), *kind.members(target)})
            for own, text, target in zip(facts, table.text, table.target, strict=True)
        ]
        stated = facts[(table.text != "") & ~np.array(hidden)].map(
            lambda own: json.dumps(counted_in(own, PRESENT))
        )
        if len(stated[table.side == "train"]) < 2 * self.team.size:
            raise InputError(
                "Too few training cases have a report. Check data.text and data.unseen."
            )
        return stated

    @property
    def _training(self) -> pd.DataFrame:
        return self.table.loc[self._stated.index].query("side == 'train'")

    @cached_property
    def _start(self) -> TextStart:
        if (path := Path(self.job.folder, TEXT_START)).exists():
            start = read_start(path)
        else:
            torch.manual_seed(self.recipe.seed)
            start = TextStart(
                TextEncoder.untrained(Lexicon.fit(self._training.text, self._training.unit)), {}, {}
            )
        start.text.to(self.team.device)
        return start

    def preprocessing(self, size: int) -> Preprocessing:
        return replace(super().preprocessing(size), **self._start.pixels)

    def _plan(self, share: float) -> tuple[Plan, Json]:
        design, start = chosen(PAIRINGS, self.recipe.options), self._start
        if design.frozen and not start.shared:
            raise InputError(
                "params.yaml: train.options.frozen: expected open_clip's weights in train.weights, "
                "found none. Add them, or remove the option."
            )
        if design.frozen:
            self.recipe = replace(self.recipe, method="linear")
        if start.shared:
            design = replace(design, width=start.text.width)
        if not Path(self.job.folder, TEXT_START).exists():
            design = replace(design, text_layers=-1)
        (plan, situation), extract = super()._plan(share), extractor_of(self.kind.vocabulary)
        denies = self._training.text.map(
            lambda own: any(fact.status == ABSENT for fact in extract(own).values())
        )
        own = {
            "design": asdict(design),
            "text": start.text.about,
            "denials": bool(denies.mean() > _DENYING_SHARE),
        }
        return replace(
            plan, model=own, batch_size=max(plan.batch_size, 2 * self.team.size)
        ), situation

    def make_plan(self, share: float) -> tuple[Plan, Json]:
        """The graph is learnt here, so that all fits and processes share the result."""
        plan, situation = super().make_plan(share)
        if chosen(PAIRINGS, self.recipe.options).knowledge:
            self._learn_graph(plan)
        return plan, situation

    def _learn_graph(self, plan: Plan) -> None:
        extract, text, team = extractor_of(self.kind.vocabulary), self._start.text, self.team
        pairs = [
            own
            for own in pairs_in(self.kind.vocabulary["findings"])
            if not set(self.kind.unseen) & extract.named(". ".join(own))
        ]
        if (size := min(_GRAPH_BATCH, len(pairs)) // team.size * team.size) < 2 * team.size:
            raise InputError(
                "params.yaml: data.vocabulary: expected definitions or relations for the text "
                "encoder to learn, found too few. Add some, or turn train.options.knowledge off."
            )
        steps = min(plan.steps, _GRAPH_EPOCHS * len(pairs) // size)
        own = replace(
            plan, steps=steps, optimiser="adamw", learning_rate=1e-4, checks=[1.0], token_drop=0
        )
        table = pd.DataFrame({"start": np.arange(len(pairs)), "count": 1})
        cases = Cases(table, torch.zeros(len(pairs), 0, device=team.device), False)
        text.unlock(_GRAPH_LAYERS)
        self._run(
            "the knowledge graph",
            OnGraph(text, own, pairs),
            cases,
            np.ones(len(pairs)),
            size,
            _GRAPH_SHARE,
            None,
        )
        text.unlock(0)

    def _runs_once(self, plan: Plan) -> bool:
        design = chosen(PAIRINGS, self.recipe.options)
        return super()._runs_once(plan) and not (design.queries or design.frozen)

    def _around(self, encoder: nn.Module, plan: Plan) -> PairedNetwork:
        assert plan.model
        network = PairedNetwork(encoder, self.kind, self.preprocessing(plan.image_size), plan.model)
        if shared := self._start.shared:
            network.image_projection.linear.weight.data.copy_(shared["image_projection"])
            nn.init.eye_(network.text_projection.linear.weight)
            if network.design.learnt_temperature:
                network.log_scale.data.copy_(shared["log_scale"].reshape(()))
        return network

    def _taught(self, everyone: Cases, chosen: pd.Series, plan: Plan) -> tuple[Cases, Floats]:
        chosen = chosen & chosen.index.isin(self._stated.index)
        cases, stated = everyone.only(chosen), self._stated[chosen].reset_index(drop=True)
        counts = pd.Series([name for own in stated for name in json.loads(own)]).value_counts()
        self._findings = sorted(counts.index[counts >= _LEAST_REPORTS]) or list(self.kind.classes)
        table = cases.table.assign(target=stated)
        return cases, sampling_weights(
            table, Multilabel(self._findings), plan, self.store.attributes
        )

    def _objective(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> OnPairs:
        layers = network.design.text_layers
        self._text = deepcopy(self._start.text) if layers else self._start.text
        self._text.unlock(layers)
        extract = extractor_of(kind.vocabulary)
        return OnPairs(
            network, plan, self._text, cases.table.text.tolist(), extract, self._findings
        )

    def _outputs(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> tuple[Any, Json]:
        network.prompts.copy_(network.prompts_for(self._text, kind.classes))
        return super()._outputs(network, plan, kind, cases)[0], {}

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        frozen = chosen(PAIRINGS, self.recipe.options).frozen
        fitted = (
            self._as_published(plan, held_out)
            if frozen
            else super().fit(name, plan, held_out, share)
        )
        fitted.network.prompts.copy_(fitted.network.prompts_for(self._text, self.kind.classes))
        if self.recipe.folds:  # each fit's scores have a level of their own
            some = self._training.index[:: 1 + len(self._training) // _PIVOT_CASES]
            cases = self.cases(plan, self._runs_once(plan)).only(self.table.index.isin(some))
            pivots = self._outputs(fitted.network, plan, self.kind, cases)[0].mean(dim=0).tolist()
            fitted = replace(fitted, kind=replace(fitted.kind, pivots=pivots))
        fitted.network.text = self._text
        return fitted

    def _as_published(self, plan: Plan, held_out: pd.Series) -> Fitted:
        self._text, network = self._start.text, self._prepared(self.network(plan))
        kind = self.kind.initialise(None, self.table.target[~held_out], np.ones(0))
        others = self.cases(plan, encoded=False).only(self._real(held_out))
        reached: Json = {"steps": 0, "best_step": 0, "recoveries": 0, "epochs": 0, "figures": {}}
        outputs = self._outputs(network, plan, kind, others)[0] if len(others) else None
        if outputs is not None:
            reached["figures"] = validation.figures(
                kind, kind.results(outputs), others.table, self.store.attributes
            )
        return Fitted(network, others.table, outputs, kind, reached)
