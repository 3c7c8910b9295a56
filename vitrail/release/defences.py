"""Tests of a classifier against an adversary: attacks and backdoors, and the cost of privacy."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from vitrail.data.store import Store
from vitrail.files import Json
from vitrail.kinds.labels import LabelKind
from vitrail.models.attacks import attacked, attacks_in
from vitrail.models.pooled_predictor import PooledPredictor, embeddings_of, in_parts
from vitrail.release.assessment import Tested
from vitrail.release.backdoors import find_backdoors
from vitrail.release.membership import membership
from vitrail.stats.estimates import Engine, Estimate

_LEAST_ATTACKED = 20  # cases of a class


@dataclass(frozen=True)
class Adversary:
    predictor: PooledPredictor
    store: Store
    sides: dict[str, pd.DataFrame]  # each one's cases
    tested: Tested

    @cached_property
    def kind(self) -> LabelKind:
        return cast(LabelKind, self.predictor.kind)

    def attacks(self, settings: Json) -> Iterator[Estimate]:
        """Levels on some test cases, as they are and under each attack."""
        order = np.random.default_rng(0).permutation(len(self.tested.targets))
        has = self.kind.strata(self.tested.targets).to_numpy()[order]
        # A rare class must not drop out, so each is topped up.
        early = (has & (has.cumsum(axis=0) <= _LEAST_ATTACKED)).any(axis=1)
        places = np.sort(order[early | (np.arange(len(order)) < settings["cases"])])
        clean, network = self.tested.only(places), deepcopy(self.predictor.network).float()
        inputs = self.store.inputs_of(self.sides["test"].iloc[places])
        cases = [
            np.concatenate(
                np.broadcast_arrays(
                    *(f[None] for part in self.predictor.prepare(own) for f in part)
                )
            )
            for own in inputs
        ]
        outcomes = {"none": clean}
        for name, steps in attacks_in(settings).items():
            changed = attacked(network, self.kind, cases, clean.targets, settings["levels"], steps)
            results = self.predictor.examine([own] for own in changed)[0]
            outcomes[name] = replace(clean, results=results.set_axis(clean.results.index))
        for name, own in outcomes.items():
            levels = Engine(own.scored, own.patients).overall(["attack"])
            yield from (replace(estimate, group={"attack": name}) for estimate in levels)

    def backdoors(self) -> Json:
        training = self.sides["train"]
        found = find_backdoors(
            self.predictor,
            self.store.inputs_of(training),
            training.target,
            self.store.inputs_of(self.sides["validation"]),
        )
        for own in found["trials"]:  # by its file's SHA-256
            own["case"] = training.source.iloc[own["case"]]
        return found

    def privacy_cost(self, groups: pd.DataFrame) -> list[Json]:
        """Its headline metric minus that of the same head without noise, which is not kept."""
        from vitrail.training.private import fit_head

        head, (training, others) = (
            deepcopy(self.predictor.network.head).cpu(),
            (self.sides[k] for k in ("train", "validation")),
        )
        assert isinstance(head, torch.nn.Linear)
        features = {
            name: self._features(self.store.inputs_of(own)) for name, own in self.sides.items()
        }
        kind = cast(LabelKind, self.store.kind).initialise(
            head, others.target, np.ones(len(others))
        )
        steps = self.predictor.plan["privacy"]["steps"]
        fit_head(head, kind, features["train"], training, features["validation"], steps, None)
        plain = kind.scored(kind.results(head(features["test"]).detach()), self.tested.targets)
        engine = Engine(self.tested.scored, self.tested.patients)
        estimates = list(engine.overall(["change"], plain))
        for name, values in groups.items():
            estimates += engine.by_group(name, values, ["firm change"], plain)
        return [own.summary() for own in estimates if own.name == kind.headline]

    def _features(self, inputs: Sequence[Any]) -> torch.Tensor:
        parts = in_parts(map(self.predictor.prepare, inputs))
        found = [embeddings_of(*self.predictor.features(own)) for own in parts]
        return torch.from_numpy(np.concatenate(found)).float()


def tried(adversary: Adversary, asked: Json, groups: pd.DataFrame) -> tuple[list[Estimate], Json]:
    estimates, details = list[Estimate](), {}
    if asked["attack"]:
        estimates += adversary.attacks(asked["attack"])
    if (privacy := adversary.predictor.plan.get("privacy")) or asked["membership"]:
        estimates.append(
            membership(adversary.predictor, adversary.store, adversary.sides, adversary.tested)
        )
    if privacy:
        details["privacy"] = privacy | {"cost": adversary.privacy_cost(groups)}
    if asked["backdoor"] and adversary.predictor.preprocessing.layout == "image":
        details["backdoors"] = adversary.backdoors()
    return estimates, details
