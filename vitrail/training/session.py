"""One job's data, model and hardware, and fitting a plan to them."""

import logging
import math
import time
from copy import copy, deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.data.bags import one_row_each
from vitrail.data.store import Store
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.models import backbone
from vitrail.models.device import computing
from vitrail.models.familiarity import Familiarity
from vitrail.models.network import Network
from vitrail.models.predictor import embeddings_of
from vitrail.models.preprocessing import Preprocessing
from vitrail.stats.scored import Floats
from vitrail.training import validation
from vitrail.training.adapt import adapt, merge
from vitrail.training.cases import Cases, load_cases
from vitrail.training.feed import Feed
from vitrail.training.job import Events, Job
from vitrail.training.journal import Journal
from vitrail.training.loop import Loop, Validation
from vitrail.training.objective import (
    GroupRobust,
    Objective,
    Supervised,
    group_codes,
    sampling_weights,
)
from vitrail.training.pace import Pace
from vitrail.training.plan import BAG_FRAMES, Plan, Situation, make_plan
from vitrail.training.pretraining import PRETRAINING
from vitrail.training.symmetry import is_orientation_free
from vitrail.training.team import Team

log = logging.getLogger(__name__)

_MOST_SLICES = 32
_ORIENTATION_SAMPLE = 1500
_LEAST_SPREAD = 0.01
_FEWEST_STEPS = 20
_FAMILIAR_CASES, _FAMILIAR_FRAMES = 400, 3000


@dataclass(frozen=True)
class Fitted:
    network: Network
    outputs: Tensor  # for the held-out cases, if any
    kind: Kind  # set to undo the sampling, and not yet calibrated
    reached: Json


class Session:
    def __init__(self, job: Job, rows: pd.DataFrame, team: Team, events: Events) -> None:
        self.job, self.recipe, self.team = job, job.recipe, team
        self._report = events
        self.events: Events = events if team.leads else lambda event: None
        self.store = Store(Path(job.store))
        self.kind, self.table = self.store.kind, one_row_each(rows)
        self.journal = Journal(Path(job.folder, "journal"), team.leads)
        self.schedules: dict[str, list[float]] = {}
        self.start: dict[str, Tensor] | None = None  # the encoder, once it is pretrained here
        self._shapes = self.store.arrays["shape"][rows.source]
        self._cases: Cases | None = None
        self._unspent = 1.0  # the share of the budget that no fit has been given yet
        if self.recipe.groups != "none" and not self.store.attributes:
            raise InputError("params.yaml: train.groups needs groups. Set data.attributes.")

    def alone(self) -> "Session":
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

    def preprocessing(self, size: int) -> Preprocessing:
        stacks, tiles = len(self._shapes.iloc[0]) == 4, self.store.recipe.tiles
        layout: Any = "bag" if stacks or self.job.bag_column else "image"
        if self.recipe.model == backbone.VOLUME_VIT:
            if not stacks or tiles or self.job.bag_column:
                raise InputError(
                    f"params.yaml: train.model: {backbone.VOLUME_VIT} takes one volume a case, and "
                    "this data has other images. Choose a timm model."
                )
            layout = "volume"
        config, frames = backbone.describe(self.recipe.model), tiles or _MOST_SLICES
        window, column = self.job.ct_window, self.job.bag_column
        return Preprocessing(size, config.mean, config.std, window, layout, stacks, frames, column)

    def make_plan(self, share: float) -> tuple[Plan, Json]:
        """For fits that each get `share` of the time. Returns what it was made from, too."""
        record = self.job.replay or self.journal.read("plan")
        if record is None:
            situation = self._situation(share)
            record = {"plan": asdict(make_plan(self.recipe, situation)), "from": asdict(situation)}
        record = self.team.agree({key: record[key] for key in ("plan", "from")})
        self.journal.write("plan", record)
        return Plan(**record["plan"]), record["from"]

    def _situation(self, share: float) -> Situation:
        name, training = self.recipe.model, self.table[self.table.side == "train"]
        step = backbone.size_step(name)
        probe = self.preprocessing(
            max(1, (32 if name == backbone.VOLUME_VIT else 112) // step) * step
        )
        network = self._prepared(
            Network(backbone.build_encoder(name, probe.size), self.kind, probe)
        )
        counts = dict(zip(self._shapes.index, map(probe.frame_count, self._shapes), strict=True))
        frames = sum(min(BAG_FRAMES, sum(map(counts.__getitem__, own))) for own in training.sources)
        free = (
            self.recipe.mirror is not False and probe.layout != "volume" and self._has_no_way_up()
        )
        speed = self._speed(network, probe) * self.team.size if self.job.deadline else None
        return Situation(
            cases=len(training),
            frames=frames,
            native_side=int(np.median([max(shape[-3:-1]) for shape in self._shapes])),
            pretrained_side=backbone.describe(name).input_size[-1],
            size_step=step,
            width=backbone.width_of(network.encoder),
            transformer=any("Attention" in type(m).__name__ for m in network.encoder.modules())
            or probe.layout == "volume",
            droppable=backbone.has_patch_tokens(network.encoder),
            pretrained=self.job.weights is not None,
            layout=probe.layout,
            orientation_free=free,
            gpu=self.team.device.type == "cuda",
            processes=self.team.size,
            seconds=self.allowance(share) if speed else None,
            pixels_per_second=speed,
        )

    def allowance(self, share: float) -> float:
        """A slow start must not leave the model untrained."""
        return share * max(self.seconds_left(), 15 * (self.recipe.max_minutes or 0) * self._unspent)

    def _has_no_way_up(self) -> bool:
        training = self.table[self.table.side == "train"].drop_duplicates("unit")
        sample = training[:: 1 + len(training) // _ORIENTATION_SAMPLE]
        grey = self.store.thumbnails(sample.source)["grey"].reshape(-1, 8, 8, 8, 8).mean((2, 4))
        return is_orientation_free(grey.astype(np.float32), self.kind.strata(sample.target))

    def _speed(self, network: Network, probe: Preprocessing) -> float:
        """Pixels a second, through a forward and a backward pass."""
        device, size = self.team.device, probe.size
        shape = (size if probe.layout == "volume" else 1, size, size)
        frames, seconds = (
            torch.zeros(128 if device.type == "cuda" else 16, *shape, device=device),
            [],
        )
        for _ in range(3):
            started = time.monotonic()
            with computing(device, self.recipe.precision):
                loss = network.encode(frames).square().mean()
            loss.backward()
            next(p.grad for p in network.parameters() if p.grad is not None).sum().item()
            seconds.append(time.monotonic() - started)
        return 0.7 * frames.numel() / min(seconds)  # the rest of a step is augmentation and update

    def _prepared(self, network: Network) -> Network:
        return network.placed(self.team.device, self.recipe.precision)

    def network(self, plan: Plan) -> Network:
        torch.manual_seed(self.recipe.seed)
        weights = Path(self.job.weights) if self.job.weights and not self.start else None
        encoder = backbone.build_encoder(
            self.recipe.model, plan.image_size, weights, plan.drop_path
        )
        if self.start:
            encoder.load_state_dict(self.start)
        return Network(encoder, self.kind, self.preprocessing(plan.image_size))

    def cases(self, plan: Plan, encoded: bool) -> Cases:
        if self._cases is None:
            scratch, team = self.journal.folder.parent, self.team
            preprocessing = self.preprocessing(plan.image_size)
            self._cases = load_cases(
                self.store, self.table, preprocessing, team.device, scratch, team.on_this_machine
            )
        if encoded and self._cases.frames.ndim > 2:
            network = self._prepared(self.network(plan))
            self._cases = self._cases.encoded(network, plan.precision)
        return self._cases

    def pretrain(self, plan: Plan, share: float) -> Json:
        """On the training side only. Every later fit starts from the result."""
        cases = self.cases(plan, encoded=False).only(self.table.side == "train").singly()
        frames = plan.batch_size * min(BAG_FRAMES, len(cases) / (self.table.side == "train").sum())
        size = max(2, int(min(frames, len(cases))) // self.team.size) * self.team.size
        rate = plan.learning_rate / 2 if plan.method == "full" else 1e-4
        own = replace(plan, method="full", learning_rate=rate, augmentation=2, checks=[1.0])
        network = self.network(own)
        nn.ModuleList([network.head, network.pool or nn.Identity()]).requires_grad_(False)
        objective = PRETRAINING[self.recipe.pretrain](self._prepared(network), own)
        weights = np.ones(len(cases))
        reached = self._run("pretraining", objective, cases, weights, size, share, None)
        features = cases.only(cases.table.index < 128).features(network, plan.precision)
        spread = nn.functional.normalize(features, dim=1).var(dim=0).sum().sqrt().item()
        if not spread > _LEAST_SPREAD:
            raise InputError(
                "Pretraining collapsed: the encoder gives all images the same features. Lower "
                "train.learning_rate, or choose another train.pretrain."
            )
        self.start = deepcopy(network.encoder.state_dict())
        return {"steps": reached["steps"], "feature_spread": spread}

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        """Train on all cases but those `held_out`, with `share` of the time that is left."""
        everyone, attributes = self.cases(plan, plan.method == "linear"), self.store.attributes
        cases, others = everyone.only(~held_out), everyone.only(held_out)
        weights = sampling_weights(cases.table, self.kind, plan, attributes)
        network = self.network(plan)
        kind = self.kind.initialise(network.head, cases.table.target, weights)
        adapt(network, plan.method)
        self._prepared(network)
        objective = Supervised(network, plan, kind, cases.table)
        if plan.groups == "dro":
            codes = group_codes(cases.table, attributes)
            objective = GroupRobust(network, plan, kind, cases.table, codes, weights)

        def validate() -> tuple[dict[str, float], Tensor]:
            outputs = others.outputs(network, plan.precision)
            return validation.figures(kind, outputs, others.table, attributes), outputs

        frames_a_step = (
            plan.batch_size / self.team.size * cases.table["count"].clip(upper=BAG_FRAMES)
        )
        cost = others.table["count"].sum() / (3 * frames_a_step.mean())
        check = Validation(validate, float(cost)) if len(others) else None
        reached = self._run(name, objective, cases, weights, plan.batch_size, share, check)
        merge(network)
        reached["epochs"] = reached["steps"] * plan.batch_size / len(cases)
        return Fitted(network, reached.pop("outputs"), kind, reached)

    def familiarity(self, network: Network, plan: Plan, held_out: pd.Series) -> Familiarity:
        """From the held-out cases, and as many others as it takes to have enough."""
        everyone = self.cases(plan, plan.method == "linear")
        order = held_out.sample(frac=1, random_state=0).sort_values(ascending=False, kind="stable")
        most = min(_FAMILIAR_CASES, int(_FAMILIAR_FRAMES / everyone.table["count"].mean()) + 20)
        cases = everyone.only(chosen := held_out.index.isin(order.index[:most]))
        features, counts = cases.features(network, plan.precision), cases.table["count"].tolist()
        patients = pd.factorize(cases.table.unit)[0]
        return Familiarity.fit(
            embeddings_of(features, counts), patients, held_out[chosen].to_numpy()
        )

    def _run(
        self,
        name: str,
        objective: Objective,
        cases: Cases,
        weights: Floats,
        batch_size: int,
        share: float,
        check: Validation | None,
    ) -> Json:
        def curves(step: int, values: dict[str, float]) -> None:
            self.events({"run": name, "step": step, "metrics": values})

        feed = Feed(cases, weights, batch_size, objective.draws, self.recipe.seed, self.team)
        loop = Loop(name, objective, feed, self.journal, curves)
        replay = self.job.replay and self.job.replay["schedules"].get(name, [])
        pace = Pace(objective.plan.steps, self.allowance(share), replay)  # type: ignore[arg-type]
        self._unspent *= 1 - share
        reached = loop.run(pace, check)
        if reached["steps"] < min(_FEWEST_STEPS, objective.plan.steps):
            log.warning("  %s got only %s steps. Raise train.max_minutes.", name, reached["steps"])
        self.schedules[name] = reached.pop("schedule")
        return reached
