"""A site's share of training: the usual loop, for one stretch of its schedule at a time."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vitrail.federation.histograms import histograms
from vitrail.files import Json
from vitrail.kinds import restore_kind
from vitrail.networks.device import best_device
from vitrail.training.adapt import adapt
from vitrail.training.job import FINAL, Events, Job
from vitrail.training.pace import Pace
from vitrail.training.plan import Plan
from vitrail.training.pooled_session import PooledSession
from vitrail.training.team import Team

Vector = NDArray[np.float32]


def _shared(network: nn.Module) -> list[Tensor]:
    """All that training changes, batch statistics included."""
    state = network.state_dict(keep_vars=True).values()
    return [own for own in state if own.requires_grad or _is_statistic(own)]


def _is_statistic(tensor: Tensor) -> bool:
    """It may move by hundreds, where a masked update holds 8. So it is shared on a log scale."""
    return tensor.is_floating_point() and not isinstance(tensor, nn.Parameter)


@torch.no_grad()
def weights_of(network: nn.Module) -> Vector:
    parts = (own.asinh() if _is_statistic(own) else own for own in _shared(network))
    return torch.cat([own.flatten() for own in parts]).cpu().numpy()


@torch.no_grad()
def set_weights(network: nn.Module, weights: Vector) -> None:
    tensors = _shared(network)
    parts = torch.tensor(weights).split([own.numel() for own in tensors])
    for own, part in zip(tensors, parts, strict=True):
        own.copy_((part.sinh() if _is_statistic(own) else part).view(own.shape))


class Learner(PooledSession):
    """Its optimiser's state stays here, from round to round."""

    kind: Any

    def __init__(
        self, job: Job, rows: pd.DataFrame, events: Events, plan: Plan, kind: Json, encoder: Json
    ) -> None:
        super().__init__(job, rows, Team(best_device()), events)
        self.journal.writes = False  # the lead keeps the shared weights
        self.kind, self.plan = restore_kind(kind), plan
        self.start = {name: torch.tensor(own) for name, own in encoder.items()}
        everyone, held_out = self.cases(plan, self._runs_once(plan)), self.table.side != "train"
        cases, weights = self._taught(everyone, ~held_out, plan)
        self.model, self.others = self.network(plan), everyone.only(self._real(held_out))
        adapt(self.model, plan.method)
        objective = self._objective(self._prepared(self.model), plan, self.kind, cases)
        weighted = self._weighted(objective, cases.table, weights)
        self.loop, self.size = (
            self._loop(FINAL, weighted, cases, weights, plan.batch_size),
            len(cases),
        )

    def learn(self, weights: Vector, terms: Json) -> tuple[Vector, int]:
        """The update from steps `first` to `last`, or from fewer if `seconds` are up."""
        set_weights(self.model, weights)
        self.loop.optimiser.tether(terms["proximal"])
        first, steps = terms["first"], self.plan.steps
        start, end = (round(own / steps, 9) for own in (first, terms["last"]))
        seconds = (terms["seconds"] or math.inf) / (end - start)
        self.loop.advance(pace := Pace(steps, seconds, None, [start] * first, end), None)
        return weights_of(self.model) - weights, len(pace.realised) - first

    def calibration(self, weights: Vector) -> Json:
        """As these validation cases alone would have it."""
        set_weights(self.model, weights)
        self.outputs = self._outputs(self.model, self.plan, self.kind, self.others)[0]
        fitted: Any = self.calibrated(self.kind, self.outputs, self.others.table)
        return {
            "temperature": fitted.temperature,
            "offsets": fitted.offsets,
            "cases": len(self.others),
        }

    def validation(self, kind: Json) -> Json:
        own: Any = restore_kind(kind)
        return histograms(own, own.calibrated(self.outputs), self.others.table)
