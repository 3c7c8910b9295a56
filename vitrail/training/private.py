"""A linear head under differential privacy, in which one patient is the unit that is hidden."""

import math
import os
import warnings
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from vitrail.errors import InputError, needing
from vitrail.files import Json
from vitrail.kinds.pooled import PooledKind
from vitrail.models.familiarity import Familiarity
from vitrail.models.pooled_predictor import embeddings_of
from vitrail.training import validation
from vitrail.training.cases import Cases
from vitrail.training.plan import Plan
from vitrail.training.pooled_session import PooledSession
from vitrail.training.session import Fitted

STEPS, _RATE, _MOMENTUM, _CLIP = 100, 2.0, 0.9, 0.8
_RIDGE = 10.0  # of the mean variance, in the whitening
_RARITY = 0.3  # a class learns faster by its rarity to this power
_A_PATIENT, _AT_ONCE = 16, 2048  # cases that count, and patients in one pass


def noise_for(epsilon: float, delta: float, steps: int) -> tuple[float, float]:
    """The noise multiplier, and the epsilon that it spends, with every patient in every step."""
    with needing("privacy"):
        from opacus.accountants import PRVAccountant
        from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings(action="ignore"):  # about the orders of its first guess
        noise = get_noise_multiplier(
            target_epsilon=epsilon, target_delta=delta, sample_rate=1, steps=steps, accountant="prv"
        )
        accountant = PRVAccountant()
        accountant.history = [(noise, 1, steps)]
        return float(noise), float(accountant.get_epsilon(delta))


def _secret_normal(count: int) -> Tensor:
    """From the operating system. torch's generator has 2**32 seeds, which could all be tried."""
    uniform = ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52
    return torch.from_numpy(ndtri(uniform))


def fit_head(
    head: nn.Linear,
    kind: PooledKind,
    features: Tensor,
    table: pd.DataFrame,
    public: Tensor,
    steps: int,
    noise: float | None,
) -> None:
    """From the head's own bias. `public` features set the scale. No `noise` means no clipping."""
    with needing("privacy"):
        from opacus import GradSampleModule
        from opacus.optimizers import DPOptimizer

    class Secretive(DPOptimizer):  # type: ignore[misc]
        def add_noise(self) -> None:
            for own in self.params:
                drawn = self.noise_multiplier * self.max_grad_norm * _secret_normal(own.numel())
                own.grad = (own.summed_grad.double() + drawn.view_as(own)).float()

    centre, (variances, axes) = public.mean(dim=0), torch.linalg.eigh(public.T.cov())
    whitening = axes / (variances + _RIDGE * variances.mean()).sqrt()
    whitening = whitening / ((public - centre) @ whitening).norm(dim=1).mean()
    inputs, encoded = (features - centre) @ whitening, torch.from_numpy(kind.encode(table.target))
    # (patients, cases): Opacus clips the sum over all axes but the first.
    patients, within = pd.factorize(table.unit)[0], table.groupby("unit").cumcount().to_numpy()
    places, kept = (
        torch.full((patients.max() + 1, min(_A_PATIENT, within.max() + 1)), -1),
        within < _A_PATIENT,
    )
    places[patients[kept], within[kept]] = torch.from_numpy(np.flatnonzero(kept))
    layer, bias = nn.Linear(len(centre), head.out_features, bias=False), head.bias.detach().cpu()
    nn.init.zeros_(layer.weight)
    model: Any = layer
    optimiser: Any = torch.optim.SGD(layer.parameters(), _RATE, _MOMENTUM)
    shares = kind.probabilities(bias[None])[0]
    speeds = (shares.mean() / shares)[:, None] ** _RARITY

    def hasten(*_: Any) -> None:  # after the noise, so it costs no privacy
        cast(Tensor, layer.weight.grad).mul_(speeds)

    optimiser.register_step_pre_hook(hasten)
    if noise is not None:
        model = GradSampleModule(layer, loss_reduction="sum")
        optimiser = Secretive(
            optimiser,
            noise_multiplier=noise,
            max_grad_norm=_CLIP,
            expected_batch_size=None,
            loss_reduction="sum",
        )
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps) / len(places)
        for n, own in enumerate(parts := places.split(_AT_ONCE), start=1):
            losses = kind.loss(
                (model(inputs[own]) + bias).flatten(0, 1), encoded[own].flatten(0, 1)
            )
            with warnings.catch_warnings(action="ignore"):  # about Opacus's hooks
                (
                    losses.view(own.shape) * (own >= 0) / (own >= 0).sum(1, keepdim=True)
                ).sum().backward()
            if noise is not None:
                optimiser.signal_skip_step(n < len(parts))
            if noise is not None or n == len(parts):
                optimiser.step()
                optimiser.zero_grad()
    weight = layer.weight.detach() @ whitening.T
    head.weight.data.copy_(weight)
    head.bias.data.copy_(bias - weight @ centre)


def case_features(cases: Cases) -> Tensor:
    counts = cases.table["count"].tolist()
    return torch.from_numpy(
        embeddings_of(cases.frames[torch.from_numpy(cases.places())], counts)
    ).float()


class PrivateSession(PooledSession):
    """All but the head's weights comes from the validation side, which is not protected."""

    def _plan(self, share: float) -> tuple[Plan, Json]:
        assert self.recipe.privacy
        epsilon, delta = self.recipe.privacy["epsilon"], self.recipe.privacy["delta"]
        if delta * (patients := self.table.unit[self.table.side == "train"].nunique()) >= 1:
            raise InputError(
                f"params.yaml: train.privacy.delta: expected well below 1 in {patients:,} "
                f"patients, found {delta:g}. Use 1e-{math.ceil(math.log10(patients)) + 1}."
            )
        self.recipe = replace(self.recipe, method="linear", mirror=False)
        (plan, situation), steps = super()._plan(share), self.recipe.steps or STEPS
        noise, spent = noise_for(epsilon, delta, steps)
        privacy = {"epsilon": spent, "delta": delta, "noise": noise, "clip": _CLIP, "steps": steps}
        return replace(
            plan,
            steps=steps,
            batch_size=situation["cases"],
            learning_rate=_RATE,
            optimiser="sgd",
            model={"privacy": privacy},
        ), situation

    def for_bundle(self, plan: Plan) -> Json:
        return super().for_bundle(plan) | {"plan": plan.model}

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        assert plan.model
        everyone, network = self.cases(plan, encoded=True), self.network(plan)
        cases, others = everyone.only(~held_out), everyone.only(self._real(held_out))
        kind = self.kind.initialise(network.head, others.table.target, np.ones(len(others)))
        noise, head = plan.model["privacy"]["noise"], network.head
        assert isinstance(head, nn.Linear)
        fit_head(
            head, kind, case_features(cases), cases.table, case_features(others), plan.steps, noise
        )
        outputs = others.outputs(self._prepared(network), plan.precision)
        figures = validation.figures(
            kind, kind.results(outputs), others.table, self.store.attributes
        )
        reached = {
            "steps": plan.steps,
            "best_step": plan.steps,
            "epochs": plan.steps,
            "recoveries": 0,
        }
        return Fitted(network, others.table, outputs, kind, reached | {"figures": figures})

    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        cases = self.cases(plan, encoded=True).only(held_out)
        patients, features = pd.factorize(cases.table.unit)[0], case_features(cases)
        return Familiarity.fit(features.double().numpy(), patients, np.ones(len(cases), bool))
