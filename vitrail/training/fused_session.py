"""Fitting the models that read a record, with or without images."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Goals
from vitrail.kinds.pooled import PooledKind
from vitrail.models.familiarity import Familiarity
from vitrail.models.fused.members import NETWORKS, Members, shares_of
from vitrail.models.fused.network import FusedNetwork
from vitrail.models.fused.reading import Reader, Record, coarse_of
from vitrail.models.fused.tabular import Trees
from vitrail.records.design import EXTRA_TREES, LINEAR, MODELS, design_of
from vitrail.records.summaries import Summariser
from vitrail.records.tokens import LEAST_PATIENTS, SPECIAL, Tokeniser
from vitrail.training import validation
from vitrail.training.adapt import adapt, merge
from vitrail.training.cases import Cases
from vitrail.training.event_objectives import OnEvents, OnRecords, Sequences
from vitrail.training.job import FINAL
from vitrail.training.loop import Validation
from vitrail.training.objective import sampling_weights
from vitrail.training.plan import BAG_FRAMES, Plan
from vitrail.training.pooled_session import PooledSession
from vitrail.training.session import Fitted
from vitrail.training.tabular import Rows, fit_linear, fit_trees

_EPOCHS, _LEAST_STEPS, _FAMILIAR_CASES = 14, 300, 400
_PRETRAINING_SHARE, _TREES_SHARE, _WRAP_UP_SHARE = 0.3, 0.3, 0.05


class FusedSession(PooledSession):
    _events_start: dict[str, Tensor] | None = None  # the event encoder, once it is pretrained

    @property
    def _sees_images(self) -> bool:
        return self.recipe.model not in MODELS

    @cached_property
    def _read(self) -> tuple[Reader, list[Record]]:
        """Vocabulary and scales come from the training side alone."""
        assert self.store.records
        histories, recipe = self.store.histories_of(self.table), self.store.records.recipe
        if self.recipe.images_only:
            histories = [replace(own, events=own.events[:0]) for own in histories]
        training = np.flatnonzero(self.table.side == "train")
        patients = pd.factorize(self.table.unit)[0][training]
        tokeniser = Tokeniser.fit([histories[n] for n in training], patients)
        tokens, pictured = tokeniser(histories), bool(len(self._shapes))
        if len(tokeniser.names) == len(SPECIAL) and not pictured:
            raise InputError(
                f"No code or column is known for {LEAST_PATIENTS} training patients by their "
                "prediction time. Check data.events, data.inputs and data.until."
            )
        summariser = Summariser.fit(
            [tokens[n] for n in training], tokeniser.span, len(tokeniser.names)
        )
        design = design_of(self.recipe.model, self.recipe.options)
        design = replace(design, networks=1) if self._sees_images else design
        records = list(map(Record, tokens, summariser(tokens)))
        for n, (sources, history) in enumerate(zip(self.table.sources, histories, strict=True)):
            if sources:
                taken = np.nan_to_num(history.taken)
                latest = (
                    self._coarse.loc[np.array(sources)[taken == taken.min()]]
                    .to_numpy()
                    .mean(axis=0)
                )
                records[n] = replace(records[n], taken=taken.tolist(), coarse=latest)
        return Reader(recipe, tokeniser, summariser, design, pictured, None), records

    @cached_property
    def _coarse(self) -> pd.DataFrame:
        sources = self._shapes.index.unique()
        return pd.DataFrame(coarse_of(self.store.thumbnails(sources)), sources)

    def _reader(self, plan: Plan) -> Reader:
        frames = self.preprocessing(plan.image_size) if self._sees_images else None
        return replace(self._read[0], preprocessing=frames)

    def for_bundle(self, plan: Plan) -> Json:
        about = {"layout": "fused", "stacks": self.stacks, "size": plan.image_size}
        about |= {"bag_column": self.job.bag_column, "reader": self._reader(plan).as_json()}
        return about | {"yardstick": asdict(self._yardstick)}

    def make_plan(self, share: float) -> tuple[Plan, Json]:
        """The event encoder is pretrained here, so that all fits and processes share the result."""
        plan, situation = super().make_plan(share)
        self._linear: dict[str, Fitted] = {}
        if self._read[0].design.pretrains and NETWORKS in shares_of(self.recipe.model):
            self._pretrain_events(plan, _PRETRAINING_SHARE)
        return plan, situation

    def calibrated(self, kind: PooledKind, outputs: Tensor, checked: pd.DataFrame) -> PooledKind:
        """The linear model gets the same, so that it is a fair yardstick."""
        names = [f"fold {n + 1}" for n in range(self.recipe.folds)] or [FINAL]
        linear = self.joined([self._linear[name] for name in names], kind)
        plain, patients = super().calibrated(kind, linear, checked), pd.factorize(checked.unit)[0]
        self._yardstick = plain.aim(
            plain.results(linear), checked.target, patients, Goals(**self.recipe.goals)
        )
        return super().calibrated(kind, outputs, checked)

    def _plan(self, share: float) -> tuple[Plan, Json]:
        recipe, design, processes = self.recipe, self._read[0].design, self.team.size
        if self._sees_images:
            plan, situation = super()._plan(share)
            mixup = plan.mixup * bool(self.table.sources.map(bool).all())
            return replace(plan, mixup=mixup, compile=False, model=asdict(design)), situation
        cases = int((self.table.side == "train").sum())
        size = recipe.batch_size or {"codes": 64, "visits": 32, "events": 16}[design.tokens]
        size = max(1, min(size, cases) // processes) * processes
        plan = Plan(
            image_size=0,
            batch_size=size,
            steps=recipe.steps or max(_LEAST_STEPS, _EPOCHS * cases // size),
            optimiser="adamw",
            learning_rate=recipe.learning_rate or (3e-3 if design.tokens == "codes" else 2e-3),
            mirror=False,
            turn_over=False,
            augmentation=0,
            balance=0,
            groups=recipe.groups,
            # The lasso keeps a network from overfitting. Without it, stopping early must.
            checks=[1.0] if design.sparsity else [0.2, 0.35, 0.5, 0.75, 1.0],
            precision="float32",
            model=asdict(design),
        )
        return plan, {
            "cases": cases,
            "gpu": self.team.device.type == "cuda",
            "processes": processes,
        }

    def _all_cases(self, plan: Plan) -> tuple[Cases, list[Record], Any]:
        """With their frames, if a network sees them, and the hours of each of those."""
        records = self._read[1]
        if not self._sees_images:
            none = torch.zeros(len(records), 0, device=self.team.device)
            return (
                Cases(self.table.assign(start=self.table.index, count=1), none, False),
                records,
                None,
            )
        cases, preprocessing = self.cases(plan, encoded=False), self.preprocessing(plan.image_size)
        counts = dict(
            zip(self._shapes.index, map(preprocessing.frame_count, self._shapes), strict=True)
        )
        records, hours = list(records), np.zeros(len(cases.frames), np.float32)
        for n, (sources, start) in enumerate(
            zip(cases.table.sources, cases.table.start, strict=True)
        ):
            sizes = [counts[own] for own in sources]
            own = slice(start, start + sum(sizes))
            hours[own] = np.repeat(records[n].taken, sizes) if sizes else 0
            records[n] = replace(
                records[n], frames=_Frames(cases.frames[own].split(sizes or 1)[: len(sizes)])
            )
        return cases, records, hours

    def _network(self, plan: Plan, number: int) -> FusedNetwork:
        image = self._prepared(self.network(plan)) if self._sees_images else None
        torch.manual_seed(self.recipe.seed + number)
        network = FusedNetwork(self.kind, self._reader(plan), image).to(self.team.device)
        network.events.load_state_dict(self._events_start or {}, strict=False)
        return network

    def _pretrain_events(self, plan: Plan, share: float) -> None:
        """On the training side only. Every later fit starts from the result."""
        (reader, records), chosen = self._read, np.flatnonzero(self.table.side == "train")
        torch.manual_seed(self.recipe.seed)
        size = max(1, min(32, plan.batch_size) // self.team.size) * self.team.size
        own = replace(
            plan, optimiser="adamw", learning_rate=2e-3, layer_decay=1, checks=[1.0], token_drop=0
        )
        own = replace(own, steps=max(1, plan.steps // 2), batch_size=size)
        network = FusedNetwork(self.kind, reader, None)
        objective = OnEvents(network, own, reader, Sequences(reader, [records[n] for n in chosen]))
        table = pd.DataFrame({"start": np.arange(len(chosen)), "count": 1})
        cases = Cases(table, torch.zeros(len(chosen), 0, device=self.team.device), False)
        self._run("pretraining on events", objective, cases, np.ones(len(cases)), size, share, None)
        self._events_start = deepcopy(network.events.state_dict())

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        (everyone, records, hours), attributes = self._all_cases(plan), self.store.attributes
        reader, shares, real = (
            self._reader(plan),
            shares_of(self.recipe.model),
            self._real(held_out),
        )
        cases, checked = everyone.only(~held_out), everyone.only(real).table
        training, others = ([records[n] for n in np.flatnonzero(own)] for own in (~held_out, real))
        count = reader.design.networks * (NETWORKS in shares)
        parts = _Shares(share, shares, count)
        networks = [self._network(plan, number) for number in range(count)]
        torch.manual_seed(self.recipe.seed)
        members = Members(self.kind, reader, self.recipe.model, networks, plan.precision)
        weights = sampling_weights(cases.table, self.kind, plan, attributes)
        for head in (members.linear.head, *(own.head for own in networks)):
            kind = self.kind.initialise(head, cases.table.target, weights)
        rows = Rows(kind, reader.table(training), cases.table, self.recipe.seed)
        fit_linear(members.linear, rows)
        reached: Json = {"steps": 0, "best_step": 0, "recoveries": 0}
        for sort, trees in members.trees.items():
            key, replay = f"{name}, {sort}", self.job.replay
            rounds = int(replay["schedules"][key][0]) if replay else None
            seconds = self.allowance(parts.trees())
            reached["rounds"] = fit_trees(
                cast(Trees, trees), rows, weights, sort == EXTRA_TREES, seconds, rounds
            )
            self.schedules[key] = [reached["rounds"]]
        members.to(self.team.device)
        sequences = Sequences(reader, training)
        for number, network in enumerate(networks):
            adapt(network, plan.method)  # type: ignore[arg-type]
            objective = OnRecords(network, plan, kind, cases.table, sequences, hours)
            check = self._validation(members, network, kind, plan, others, checked)
            reached |= self._run(
                f"{name}, network {number + 1}" if number else name,
                self._weighted(objective, cases.table, weights),
                *(cases, weights, plan.batch_size, parts.network(), check),
                seed=number,
            )
            merge(network)  # type: ignore[arg-type]
        reached.pop("outputs", None)
        reached |= {"epochs": reached["steps"] * plan.batch_size / len(cases), "figures": {}}
        outputs = None
        if others:
            by_member = members.by_member(others)[0]
            outputs = members.mean_of(by_member)
            reached["figures"] = validation.figures(
                kind, kind.results(outputs), checked, attributes
            )
            self._linear[name] = Fitted(None, checked, by_member[LINEAR], kind, {})
        return Fitted(members, checked, outputs, kind, reached)

    def _validation(
        self,
        members: Members,
        network: FusedNetwork,
        kind: PooledKind,
        plan: Plan,
        records: Sequence[Record],
        table: pd.DataFrame,
    ) -> Validation | None:
        def validate() -> tuple[dict[str, float], None]:
            outputs = members.through([network], records)[0]
            loss = kind.loss(outputs, outputs.new_tensor(kind.encode(table.target))).mean().item()
            return {"loss": loss} | validation.figures(
                kind, kind.results(outputs), table, self.store.attributes
            ), None

        if not records:
            return None
        frames = plan.batch_size / self.team.size * table["count"].clip(upper=BAG_FRAMES).mean()
        return Validation(validate, float(2 * table["count"].sum() / (3 * frames)))

    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        order = held_out.sample(frac=1, random_state=0).sort_values(ascending=False, kind="stable")
        chosen, records = np.sort(order.index[:_FAMILIAR_CASES]), self._all_cases(plan)[1]
        embeddings = fitted.network([records[n] for n in chosen])[1].double().numpy()
        patients = pd.factorize(self.table.unit[chosen])[0]
        return Familiarity.fit(embeddings, patients, held_out[chosen].to_numpy())


class _Frames(Sequence[Any]):
    """A case's images, fetched from wherever the training data lies when they are needed."""

    def __init__(self, images: Sequence[Tensor]) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, place: Any) -> Any:
        return self.images[place].cpu().numpy()


class _Shares:
    """Deals a fit's share of the time among its parts. Each is told its share of what is left."""

    def __init__(self, whole: float, members: Json, networks: int) -> None:
        whole, self._left = whole * (1 - _WRAP_UP_SHARE), 1.0
        self._trees = whole * (_TREES_SHARE if networks else 1) * (members.keys() != {NETWORKS})
        self._network = (whole - self._trees) / max(1, networks)

    def _take(self, part: float) -> float:
        share, self._left = part / self._left, self._left - part
        return share

    def trees(self) -> float:
        return self._take(self._trees)

    def network(self) -> float:
        return self._take(self._network)
