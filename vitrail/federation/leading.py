"""The lead's training session: one plan for all sites, the rounds, and one calibration."""

import logging
import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from vitrail.errors import InputError, Unavailable
from vitrail.federation.grid import Grid, SiteLost
from vitrail.federation.histograms import stand_ins
from vitrail.federation.learner import Vector, set_weights, weights_of
from vitrail.federation.member import Member
from vitrail.federation.rounds import one_round
from vitrail.files import Json
from vitrail.models.familiarity import Familiarity
from vitrail.networks.device import best_device
from vitrail.problem.federation import SITE
from vitrail.text import counted, fold, quoted
from vitrail.training import validation
from vitrail.training.adapt import adapt, merge
from vitrail.training.job import Events, Job
from vitrail.training.plan import Plan, last_only, make_plan
from vitrail.training.pooled_session import PooledSession
from vitrail.training.session import Fitted, warn_if_few
from vitrail.training.team import Team

log = logging.getLogger(__name__)

MOST_WEIGHTS = 250_000_000  # masked, each takes 8 bytes, and a message holds 2 GB
_FOR_SITES = ("model", "method", "seed", "precision", "balance", "groups")
_MOST_FAILURES = 3  # of one round
_CORRECTIONS = 4
_PRIOR_CASES = 2  # of each class, at its rate in training


class LeadSession(PooledSession):
    kind: Any

    def __init__(
        self, job: Job, rows: pd.DataFrame, events: Events, grid: Grid, own: Member
    ) -> None:
        super().__init__(job, rows, Team(best_device()), events)
        self.grid, self.own, self.federation = grid, own, grid.federation
        self.attributes = [SITE]
        grid.admit(len(self.federation.sites))
        if len(grid.present) < self.federation.quorum:
            raise self._too_few()

    def _too_few(self) -> Unavailable:
        absent = [name for name in self.grid.nodes if name not in self.grid.present]
        return Unavailable(
            f"Training takes {self.federation.quorum} sites with sound updates"
            + f", and {quoted(absent)} did not answer" * bool(absent)
            + ". See that `vitrail site` runs at each, and what it says."
        )

    def seconds_left(self) -> float:
        return super().seconds_left() + self.grid.waited

    def _clock(self) -> float:
        return time.monotonic() - self.grid.waited

    def _plan(self, share: float) -> tuple[Plan, Json]:
        """As for the pooled cases, with each site taking its share of the steps."""
        at, count = self._situation(share), len(self.grid.present)
        cases = sum(self.grid.described[name]["cases"]["train"] for name in self.grid.present)
        at = replace(
            at,
            cases=cases,
            frames=round(at.frames * cases / at.cases),
            pixels_per_second=at.pixels_per_second and at.pixels_per_second * count,
        )
        plan = make_plan(
            replace(self.recipe, steps=self.recipe.steps and self.recipe.steps * count), at
        )
        return last_only(replace(plan, steps=math.ceil(plan.steps / count))), asdict(at)

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        network, training = self.network(plan), self.table[~held_out]
        encoder = {key: own.numpy().copy() for key, own in network.encoder.state_dict().items()}
        if (size := sum(own.size for own in encoder.values())) > MOST_WEIGHTS:
            raise InputError(
                f"params.yaml: train.model: expected up to {MOST_WEIGHTS:,} weights in a "
                f"federation, found {size:,}. Choose a smaller model."
            )
        kind = self.kind.initialise(network.head, training.target, self._drawn(training, plan))
        kind = replace(kind, offsets=kind.base_logits(self._rates()).tolist())
        adapt(network, plan.method)
        recipe = {key: getattr(self.recipe, key) for key in _FOR_SITES}
        self._brief = {
            "recipe": recipe,
            "plan": asdict(plan),
            "kind": kind.record(),
            "encoder": encoder,
        }
        self._take_on(self.grid.present)
        weights, reached = self._rounds(name, plan, weights_of(network), share)
        set_weights(network, weights)
        merge(network)
        kind, checked, scores = self._calibrated(kind, weights)
        reached["figures"] = validation.figures(kind, kind.table_of(scores), checked, [SITE])
        return Fitted(self._prepared(network), checked, scores, kind, reached)

    def _rates(self) -> Any:
        """Of each class, in all sites' training cases."""
        counts, cases = Counter[str](), 0
        for own in self.grid.described.values():
            counts.update({fold(name): count for name, count in own["classes"].items()})
            cases += own["cases"]["train"]
        return (np.array([counts[fold(name)] for name in self.kind.classes]) + 0.5) / (cases + 1)

    def _take_on(self, sites: list[str]) -> None:
        self.grid.ask("begin", sites, every=False, **self._brief)

    def _sites(self, least: int) -> list[str]:
        """With any that have come back."""
        self._take_on(self.grid.admit(least))
        return self.grid.present

    def _rounds(self, name: str, plan: Plan, weights: Vector, share: float) -> tuple[Vector, Json]:
        total, quorum = min(self.federation.rounds, plan.steps), self.federation.quorum
        state = self.journal.read(name) or {
            "rounds": [],
            "weights": torch.tensor(weights),
            "sites": {},
        }
        rounds, weights, overhead, failures = state["rounds"], state["weights"].numpy(), 0.0, 0
        if rounds:
            log.info("  Resuming after round %s.", len(rounds))
        end = self._clock() + self.allowance(share)
        while (done := len(rounds)) < total and failures < _MOST_FAILURES:
            if len(sites := self._sites(quorum)) < quorum:
                break
            started = self._clock()
            seconds = max(0.01, (end - started) / (total - done) - overhead)
            terms = {
                "first": done * plan.steps // total,
                "last": (done + 1) * plan.steps // total,
                "seconds": seconds if seconds < math.inf else 0.0,
                "proximal": self.federation.proximal,
            }
            try:
                weights, steps = one_round(self.grid, sites, weights, terms)
            except SiteLost:
                failures += 1
                continue
            overhead, failures = max(0, self._clock() - started - seconds), 0
            rounds.append(steps)
            for site in steps:  # one that returns may have other data
                about = state["sites"].setdefault(site, {"data_versions": []})
                _note(about, self.grid.described[site])
            self.events({"run": name, "step": terms["last"], "metrics": {"sites": len(steps)}})
            log.info("  Round %s of %s, with %s.", done + 1, total, counted(len(steps), "site"))
            if self.journal.due:
                self.journal.write(name, state | {"weights": torch.tensor(weights)})
        if not rounds:
            raise self._too_few()
        if len(rounds) < total:
            log.warning("  Too few sites are left, so training ends after round %s.", len(rounds))
        else:  # one that has just dropped out must not be missing from the calibration
            self._sites(len(rounds[-1]))
        self._record(rounds, total, state["sites"])
        steps_in_all = sum(sum(own.values()) for own in rounds)
        warn_if_few(name, steps_in_all, plan)
        cases = sum(own["cases"]["train"] for own in state["sites"].values())
        return weights, {"steps": steps_in_all, "epochs": steps_in_all * plan.batch_size / cases}

    def _record(self, rounds: list[Json], planned: int, sites: Json) -> None:
        for name, own in sites.items():
            own["rounds"] = sum(name in steps for steps in rounds)
        terms = self.federation.model_dump(include={"lead", "aggregate", "proximal"})
        self.origin = {
            "federation": terms | {"rounds": len(rounds), "planned": planned, "sites": sites},
            "synthetic": any(own["synthetic"] for own in sites.values()),
        }

    def _calibrated(self, kind: Any, weights: Vector) -> tuple[Any, pd.DataFrame, Any]:
        """On all sites' validation cases. Also stand-ins for those, and their scores."""
        failures = 0
        while True:
            sites = self.origin["federation"]["calibrated"] = self.grid.present
            with suppress(SiteLost):
                return self._calibrated_with(sites, kind, weights)
            if (failures := failures + 1) < _MOST_FAILURES:
                self._sites(len(sites))

    def _calibrated_with(
        self, sites: list[str], kind: Any, weights: Vector
    ) -> tuple[Any, pd.DataFrame, Any]:
        fits = pd.DataFrame(self.grid.ask("calibration", sites, weights=weights).values())
        temperature = 1 / np.average(1 / fits.temperature, weights=fits.cases)
        offsets, usual = np.average(fits.offsets.tolist(), 0, fits.cases), self._rates()
        # The mean of the sites' offsets underrates a class that is common at only some of them.
        for _ in range(1 + _CORRECTIONS):
            kind = replace(kind, temperature=float(temperature), offsets=offsets.tolist())
            checked, scores = stand_ins(
                kind, self.grid.ask("validation", sites, kind=kind.record())
            )
            seen, rates = kind.strata(checked.target).sum().to_numpy(), scores.mean(axis=0)
            wanted = usual * (seen + _PRIOR_CASES) / (usual * len(checked) + _PRIOR_CASES)
            rates, wanted = (own.clip(1e-6, 1 - 1e-6) for own in (rates, wanted))
            offsets += kind.base_logits(wanted) - kind.base_logits(rates)
        return replace(kind, thresholds=rates.tolist() * self.recipe.balance), checked, scores

    def calibrated(self, kind: Any, outputs: Any, checked: pd.DataFrame) -> Any:
        return kind

    def results(self, kind: Any, outputs: Any) -> pd.DataFrame:
        return kind.table_of(outputs)

    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        return self.own.learner.familiarity(fitted, plan, held_out)


def _note(about: Json, described: Json) -> None:
    about |= {key: described[key] for key in ("cases", "patients", "synthetic")}
    about["data_versions"] = [*dict.fromkeys([*about["data_versions"], described["data_version"]])]
