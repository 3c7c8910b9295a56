"""One job's data, model and hardware, and fitting a plan to them."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from vitrail.data.bags import one_row_each
from vitrail.data.store import Store
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.models.familiarity import Familiarity
from vitrail.stats.scored import Floats
from vitrail.training.cases import Cases
from vitrail.training.feed import Feed
from vitrail.training.job import Events, Job
from vitrail.training.journal import Journal
from vitrail.training.loop import Loop, Validation
from vitrail.training.objective import CaseWise, GroupRobust, Objective, group_codes
from vitrail.training.pace import Pace
from vitrail.training.plan import Plan
from vitrail.training.symmetry import is_orientation_free
from vitrail.training.team import Team

log = logging.getLogger(__name__)

_ORIENTATION_SAMPLE = 1500
_FEWEST_STEPS = 20


@dataclass(frozen=True)
class Fitted:
    network: Any
    checked: pd.DataFrame  # the held-out cases, if any
    outputs: Any  # for them
    kind: Any  # set to undo the sampling, and not yet calibrated
    reached: Json


def warn_if_few(name: str, steps: int, plan: Plan) -> None:
    if steps < min(_FEWEST_STEPS, plan.steps):
        log.warning("  %s got only %s steps. Raise train.max_minutes.", name, steps)


class Session(ABC):
    most_augmentation = 2.5

    def __init__(self, job: Job, rows: pd.DataFrame, team: Team, events: Events) -> None:
        self.job, self.recipe, self.team = job, job.recipe, team
        self._report = events
        self.events: Events = events if team.leads else lambda event: None
        self.store = Store(Path(job.store))
        self.kind: Any = self.store.kind
        self.table, self.attributes = one_row_each(rows), self.store.attributes
        self.origin: Json = {}  # what the bundle says of its making, beyond the job's
        self.journal = Journal(Path(job.folder, "journal"), team.leads)
        self.schedules: dict[str, list[float]] = {}
        self._shapes = self.store.arrays["shape"][rows.source[rows.source != ""]]
        self.stacks = any(len(shape) == 4 for shape in self._shapes[:1])
        self._unspent = 1.0  # the share of the budget that no fit has been given yet
        if self.recipe.groups != "none" and not self.store.attributes:
            raise InputError("params.yaml: train.groups needs groups. Set data.attributes.")

    def alone(self) -> Self:
        """This process's own, for a fit that it does while the others do theirs."""
        if self.team.size == 1:
            return self
        own = copy(self)
        own.team, own.events = (
            Team(self.team.device, on_this_machine=self.team.on_this_machine),
            self._report,
        )
        own.journal, own.schedules = copy(self.journal), {}
        own.journal.writes = True
        return own

    def seconds_left(self) -> float:
        if self.job.deadline is None:
            return math.inf
        return self.job.deadline - time.time() - self.journal.spent

    def make_plan(self, share: float) -> tuple[Plan, Json]:
        """For fits that each get `share` of the time. Returns what it was made from, too."""
        record = self.job.replay or self.journal.read("plan")
        if record is None:
            plan, situation = self._plan(share)
            record = {"plan": asdict(plan), "from": situation}
        record = self.team.agree({key: record[key] for key in ("plan", "from")})
        self.journal.write("plan", record)
        return Plan(**record["plan"]), record["from"]

    def allowance(self, share: float) -> float:
        """A slow start must not leave the model untrained."""
        return share * max(self.seconds_left(), 15 * (self.recipe.max_minutes or 0) * self._unspent)

    def _has_no_way_up(self) -> bool:
        training = self.table[
            (self.table.side == "train") & (self.table.source != "")
        ].drop_duplicates("unit")
        sample = training[:: 1 + len(training) // _ORIENTATION_SAMPLE]
        grey = self.store.thumbnails(sample.source)["grey"].reshape(-1, 8, 8, 8, 8).mean((2, 4))
        return is_orientation_free(grey.astype(np.float32), self.kind.strata(sample.target))

    def _loop(
        self,
        name: str,
        objective: Objective,
        cases: Cases,
        weights: Floats,
        size: int,
        seed: int = 0,
    ) -> Loop:
        def curves(step: int, values: dict[str, float]) -> None:
            self.events({"run": name, "step": step, "metrics": values})

        feed = Feed(cases, weights, size, objective.draws, self.recipe.seed + seed, self.team)
        return Loop(name, objective, feed, self.journal, curves)

    def _run(
        self,
        name: str,
        objective: Objective,
        cases: Cases,
        weights: Floats,
        batch_size: int,
        share: float,
        check: Validation | None,
        seed: int = 0,
    ) -> Json:
        loop = self._loop(name, objective, cases, weights, batch_size, seed)
        replay = self.job.replay and self.job.replay["schedules"].get(name, [])
        pace = Pace(objective.plan.steps, self.allowance(share), replay)  # type: ignore[arg-type]
        self._unspent *= 1 - share
        reached = loop.run(pace, check)
        warn_if_few(name, reached["steps"], objective.plan)
        self.schedules[name] = reached.pop("schedule")
        return reached

    def _real(self, held_out: pd.Series) -> pd.Series:
        """A synthesised image is never a test of anything."""
        return held_out & (self.table.get("synthesised", "") == "")

    def _weighted(self, objective: CaseWise, table: pd.DataFrame, weights: Floats) -> Objective:
        if objective.plan.groups != "dro":
            return objective
        return GroupRobust(objective, group_codes(table, self.store.attributes), weights)

    def pretrain(self, plan: Plan, share: float) -> Json:
        raise NotImplementedError  # params.yaml refuses it where it is not

    @abstractmethod
    def _plan(self, share: float) -> tuple[Plan, Json]: ...

    @abstractmethod
    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        """Train on all cases but those `held_out`, with `share` of the time that is left."""

    @abstractmethod
    def joined(self, fits: Sequence[Fitted], kind: Any) -> Any:
        """Their outputs, as if a model of `kind` had given them all."""

    @abstractmethod
    def results(self, kind: Any, outputs: Any) -> pd.DataFrame: ...

    def calibrated(self, kind: Any, outputs: Any, checked: pd.DataFrame) -> Any:
        return kind

    @abstractmethod
    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        """From the held-out cases, and as many others as it takes to have enough."""

    @abstractmethod
    def for_bundle(self, plan: Plan) -> Json:
        """How cases become the network's input, with at least `layout`, `stacks` and `size`."""
