"""Fitting an encoder and a head, for the pooled kinds."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.pooled import PooledKind
from vitrail.models.familiarity import Familiarity
from vitrail.models.network import Network
from vitrail.models.pooled_predictor import embeddings_of
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks import backbone
from vitrail.networks.device import computing
from vitrail.stats.scored import Floats
from vitrail.training import validation
from vitrail.training.adapt import adapt, merge
from vitrail.training.cases import Cases, load_cases
from vitrail.training.loop import Validation
from vitrail.training.objective import (
    CaseWise,
    Supervised,
    sampling_weights,
)
from vitrail.training.plan import BAG_FRAMES, Plan, Situation, make_plan
from vitrail.training.pretraining import PRETRAINING
from vitrail.training.session import Fitted, Session

_MOST_SLICES = 32
_LEAST_SPREAD = 0.01
_FAMILIAR_CASES, _FAMILIAR_FRAMES = 400, 3000


class PooledSession(Session):
    kind: PooledKind
    start: dict[str, Tensor] | None = None  # the encoder, once it is pretrained here
    checking_cost = 1  # of validating a case, in passes through the encoder
    _cases: Cases | None = None

    def for_bundle(self, plan: Plan) -> Json:
        return asdict(self.preprocessing(plan.image_size))

    def _plan(self, share: float) -> tuple[Plan, Json]:
        situation = self._situation(share)
        return make_plan(self.recipe, situation), asdict(situation)

    def joined(self, fits: Sequence[Fitted], kind: PooledKind) -> Tensor:
        return torch.cat([kind.rebased(own.outputs, own.kind) for own in fits])

    def results(self, kind: PooledKind, outputs: Tensor) -> pd.DataFrame:
        return kind.results(outputs)

    def calibrated(self, kind: PooledKind, outputs: Tensor, checked: pd.DataFrame) -> PooledKind:
        return kind.calibrate(outputs, checked.target, balanced=self.recipe.balance)

    def preprocessing(self, size: int) -> Preprocessing:
        stacks, tiles = self.stacks, self.store.recipe.tiles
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
        return self._around(encoder, plan)

    def _around(self, encoder: nn.Module, plan: Plan) -> Network:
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
        chosen = (self.table.side == "train") & self.table.sources.map(bool)
        cases = self.cases(plan, encoded=False).only(chosen).singly()
        frames = plan.batch_size * min(BAG_FRAMES, len(cases) / chosen.sum())
        size = max(2, int(min(frames, len(cases))) // self.team.size) * self.team.size
        rate = plan.learning_rate / 2 if plan.method == "full" else 1e-4
        own = replace(plan, method="full", learning_rate=rate, augmentation=2, checks=[1.0])
        network = Network(self.network(own).encoder, self.kind, self.preprocessing(own.image_size))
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

    def _runs_once(self, plan: Plan) -> bool:
        """Whether the encoder's features are kept in place of the frames."""
        return plan.method == "linear"

    def _taught(self, everyone: Cases, chosen: pd.Series, plan: Plan) -> tuple[Cases, Floats]:
        """Those of `chosen` that it learns from, and how often each is drawn."""
        cases = everyone.only(chosen)
        return cases, self._drawn(cases.table, plan)

    def _drawn(self, table: pd.DataFrame, plan: Plan) -> Floats:
        return sampling_weights(table, self.kind, plan, self.store.attributes)

    def _objective(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> CaseWise:
        return Supervised(network, plan, kind, cases.table)

    def _outputs(self, network: Any, plan: Plan, kind: Any, cases: Cases) -> tuple[Any, Json]:
        """With figures that only they can give."""
        outputs = torch.cat([own.outputs(network, plan.precision) for own in cases.in_parts()])
        loss = kind.loss(outputs, outputs.new_tensor(kind.encode(cases.table.target))).mean()
        return outputs, {"loss": loss.item()}

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        everyone, attributes = self.cases(plan, self._runs_once(plan)), self.store.attributes
        cases, weights = self._taught(everyone, ~held_out, plan)
        network, others = self.network(plan), everyone.only(self._real(held_out))
        kind = self.kind.initialise(network.head, cases.table.target, weights)
        adapt(network, plan.method)
        self._prepared(network)
        objective = self._weighted(
            self._objective(network, plan, kind, cases), cases.table, weights
        )

        def validate() -> tuple[dict[str, float], Any]:
            outputs, own = self._outputs(network, plan, kind, others)
            results = self.results(kind, outputs)
            return own | validation.figures(kind, results, others.table, attributes), outputs

        frames_a_step = (
            plan.batch_size / self.team.size * cases.table["count"].clip(upper=BAG_FRAMES)
        )
        cost = self.checking_cost * others.table["count"].sum() / (3 * frames_a_step.mean())
        check = Validation(validate, float(cost)) if len(others) else None
        reached = self._run(name, objective, cases, weights, plan.batch_size, share, check)
        merge(network)
        reached["epochs"] = reached["steps"] * plan.batch_size / len(cases)
        return Fitted(network, others.table, reached.pop("outputs"), kind, reached)

    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        network = fitted.network
        everyone = self.cases(plan, self._runs_once(plan))
        order = held_out.sample(frac=1, random_state=0).sort_values(ascending=False, kind="stable")
        most = min(_FAMILIAR_CASES, int(_FAMILIAR_FRAMES / everyone.table["count"].mean()) + 20)
        cases = everyone.only(chosen := held_out.index.isin(order.index[:most]))
        features, counts = cases.features(network, plan.precision), cases.table["count"].tolist()
        patients = pd.factorize(cases.table.unit)[0]
        return Familiarity.fit(
            embeddings_of(network.pooled(features), counts), patients, held_out[chosen].to_numpy()
        )
