"""Fitting a dense kind's model."""

import time
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.image import plane_of
from vitrail.kinds.dense import DenseKind
from vitrail.kinds.dense_model import Case, DenseModel, Example, Survey
from vitrail.models.dense_predictor import outcome_of
from vitrail.models.familiarity import Familiarity
from vitrail.training import validation
from vitrail.training.cases import Cases
from vitrail.training.examples import load_examples
from vitrail.training.feed import Batch
from vitrail.training.loop import Validation
from vitrail.training.objective import CaseWise, sampling_weights
from vitrail.training.plan import Plan
from vitrail.training.session import Fitted, Session

_SURVEYED, _OF_A_CLASS, _FAMILIAR_CASES = 200, 3, 48
_ROOMY_CORE_SECONDS = 4 * 3600
_MOST_EPOCHS, _LEAST_STEP_LIMIT = 300, 2000
_LEAST_MATRIX_SIDE = 16

Outputs = list[tuple[Json, Tensor]]  # each case's row and embedding


class _OnExamples(CaseWise):
    uses_all_weights = replayable = False
    network: DenseModel

    def __init__(self, network: DenseModel, plan: Plan, examples: Sequence[Example]) -> None:
        super().__init__(network, plan)
        self.examples, self.least_cases = examples, len(network.kind.roles)

    def matrices(self) -> set[Tensor]:
        layers = (
            own for own in self.modules() if isinstance(own, nn.Linear | nn.Conv2d | nn.Conv3d)
        )
        return {
            own.weight for own in layers if min(own.weight.flatten(1).shape) >= _LEAST_MATRIX_SIDE
        }

    def losses(self, batch: Batch, done: float) -> Tensor:
        chosen = [self.examples[n] for n in batch.cases.tolist()]
        with torch.autocast(self.network.device.type, enabled=False):
            return self.network.losses(chosen, self.plan.augmentation)


class DenseSession(Session):
    kind: DenseKind
    _examples: list[Example] | None = None

    def _cases(self, table: pd.DataFrame, brief: bool = False) -> Iterator[Case]:
        return map(Case, self.store.inputs_of(table), table.target, repeat(brief), repeat(False))

    def _sample(self, table: pd.DataFrame) -> pd.DataFrame:
        """Evenly spaced, with a few of each class however rare."""
        chosen = np.arange(len(table)) % (1 + len(table) // _SURVEYED) == 0
        for has in self.kind.strata(table.target).to_numpy().T:
            if (has & chosen).sum() < _OF_A_CLASS:
                chosen[np.flatnonzero(has)[:_OF_A_CLASS]] = True
        return table[chosen]

    def _plan(self, share: float) -> tuple[Plan, Json]:
        recipe, training = self.recipe, self.table[self.table.side == "train"]
        gpu, processes = self.team.device.type == "cuda", self.team.size
        core_seconds = 60 * (recipe.max_minutes or 0) * share * torch.get_num_threads() * processes
        survey = Survey(
            preset=recipe.model if recipe.model in self.kind.presets else self.kind.default_model,
            backbone=self.kind.pretrained_part(recipe.model, self.stacks),
            cases=list(self._cases(self._sample(training))),
            roomy=gpu or core_seconds > _ROOMY_CORE_SECONDS,
            orientation_free=recipe.mirror is not False
            and not self.stacks
            and self._has_no_way_up(),
            size=recipe.image_size,
            mirror=recipe.mirror,
            ct_window=self.job.ct_window,
            planes=sorted(set(map(plane_of, self.store.arrays.affine))),
        )
        own = self.kind.model_type().make_plan(self.kind, survey)
        if recipe.groups == "dro" and own.get("one_loss"):
            raise InputError(
                f"params.yaml: train.groups: dro needs each case's loss, and {recipe.model} gives "
                "one for a batch. Use `reweight`."
            )
        batch_size = max(1, min(recipe.batch_size or own["batch_size"], len(training)) // processes)
        batch_size = max(batch_size, len(self.kind.roles)) * processes
        plan = Plan(
            image_size=own["size"],
            batch_size=batch_size,
            steps=recipe.steps
            or max(_LEAST_STEP_LIMIT, _MOST_EPOCHS * len(training) // batch_size),
            optimiser=own.get("optimiser", "muon"),
            learning_rate=recipe.learning_rate or own["learning_rate"],
            mirror=own["mirror"],
            turn_over=own.get("turn_over", False),
            augmentation=own.get("augmentation", 1),
            balance=0.25 * recipe.balance,
            groups=recipe.groups,
            checks=[1.0],
            precision=recipe.precision,
            model=own,
        )
        return plan, {
            "cases": len(training),
            "gpu": gpu,
            "processes": processes,
            "roomy": survey.roomy,
        }

    def for_bundle(self, plan: Plan) -> Json:
        return {
            "layout": "dense",
            "stacks": self.stacks,
            "size": plan.image_size,
            "plan": plan.model,
        }

    def _model(self, plan: Plan) -> DenseModel:
        assert plan.model
        torch.manual_seed(self.recipe.seed)
        weights = Path(self.job.weights) if self.job.weights else None
        return self.kind.model_type()(self.kind, plan.model, weights).placed(
            self.team.device, plan.precision
        )

    def _example(self, model: DenseModel, case: Case) -> Any:
        for refusal in filter(None, map(model.refusal, case.images)):
            raise InputError(f"A training image {refusal}.")
        return model.example(case)

    def fit(self, name: str, plan: Plan, held_out: pd.Series, share: float) -> Fitted:
        model, attributes, kind = self._model(plan), self.store.attributes, self.kind
        if self._examples is None:
            made = (self._example(model, case) for case in self._cases(self.table))
            self._examples = load_examples(made, self.team, self.journal.folder.parent)
        table = self.table[~held_out].reset_index(drop=True)
        examples = [self._examples[n] for n in np.flatnonzero(~held_out)]
        weights = sampling_weights(table, kind, plan, attributes)
        objective = self._weighted(_OnExamples(model, plan, examples), table, weights)
        checked, check = self.table[self._real(held_out)].reset_index(drop=True), None

        def validate() -> tuple[dict[str, float], Outputs]:
            outputs = self._outputs(model, checked)
            return validation.figures(
                kind, self.results(kind, outputs), checked, attributes
            ), outputs

        if len(checked):
            checked = kind.compose(checked)
            whole, brief = (self._seconds_a_case(model, checked, own) for own in (False, True))
            check = Validation(
                validate, seconds=whole * len(checked) + brief * self._others(checked)
            )
        cases = Cases(
            table.assign(start=table.index, count=1),
            torch.zeros(len(table), device=model.device),
            False,
        )
        reached = self._run(name, objective, cases, weights, plan.batch_size, share, check)
        reached["epochs"] = reached["steps"] * plan.batch_size / len(table)
        return Fitted(model, checked, reached.pop("outputs"), kind, reached)

    def _seconds_a_case(self, model: DenseModel, table: pd.DataFrame, brief: bool) -> float:
        seconds = 0.0
        for _ in range(2 * bool(self.job.deadline)):  # the first also sets up kernels
            started = time.monotonic()
            self._outputs(model, table[:1], brief)
            seconds = time.monotonic() - started
        return seconds

    def _outputs(self, model: DenseModel, table: pd.DataFrame, brief: bool = False) -> Outputs:
        outcomes = (outcome_of(model, case) for case in self._cases(table, brief))
        return [(own.row, own.embedding) for own in outcomes]

    def joined(self, fits: Sequence[Fitted], kind: DenseKind) -> Outputs:
        return [own for fitted in fits for own in fitted.outputs]

    def results(self, kind: DenseKind, outputs: Outputs) -> pd.DataFrame:
        return kind.revised(pd.DataFrame([row for row, _ in outputs]))

    def _others(self, checked: pd.DataFrame) -> int:
        return max(0, _FAMILIAR_CASES - len(checked))

    def familiarity(self, fitted: Fitted, plan: Plan, held_out: pd.Series) -> Familiarity:
        """After cross-validation no case is held out, and training cases stand in."""
        outputs, rest = fitted.outputs or [], self.table[~held_out if fitted.outputs else held_out]
        others = self.kind.compose(rest.sample(frac=1, random_state=0)[: 2 * _FAMILIAR_CASES])
        others = others[: self._others(fitted.checked)]
        embeddings = [own for _, own in outputs + self._outputs(fitted.network, others, brief=True)]
        patients = pd.factorize(pd.concat([fitted.checked.unit, others.unit]))[0]
        is_held_out = np.arange(len(embeddings)) < (len(outputs) or len(embeddings))
        return Familiarity.fit(torch.stack(embeddings).numpy(), patients, is_held_out)
