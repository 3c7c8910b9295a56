"""From a job to a bundle: pretrain, tune, cross-validate, fit and calibrate."""

import math
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
from safetensors.torch import save_file

from vitrail.data.store import Store
from vitrail.errors import InputError
from vitrail.files import Json, new_folder, sha256_file, write_record
from vitrail.kinds.base import Goals
from vitrail.models.bundle import FAMILIARITY, WEIGHTS, Bundle
from vitrail.training import validation
from vitrail.training.dense_session import DenseSession
from vitrail.training.fused_session import FusedSession
from vitrail.training.job import FINAL, FORMAT, RECORD, REPLAY, Events, Job
from vitrail.training.paired.session import PairedSession
from vitrail.training.plan import Plan, last_only
from vitrail.training.pooled_session import PooledSession
from vitrail.training.private import PrivateSession
from vitrail.training.session import Fitted, Session
from vitrail.training.team import Team
from vitrail.training.writing.session import WritingSession

PRETRAINING_SHARE = 0.3
_TUNING_SHARE = 0.5
_SESSIONS: dict[str, type[Session]] = {"pooled": PooledSession, "dense": DenseSession}
_SESSIONS |= {"paired": PairedSession, "writing": WritingSession}


def open_session(job: Job, rows: pd.DataFrame, team: Team, events: Events) -> Session:
    store = Store(Path(job.store))
    session = FusedSession if store.has_records else _SESSIONS[store.kind.design]
    return (PrivateSession if job.recipe.privacy else session)(job, rows, team, events)


def train_bundle(job: Job, rows: pd.DataFrame, team: Team, events: Events) -> None:
    make_bundle(open_session(job, rows, team, events))


def make_bundle(session: Session) -> None:
    """Leaves `bundle/` in the job's folder, with a record of what was chosen and reached."""
    job, recipe, table, attributes = session.job, session.recipe, session.table, session.attributes
    session.kind.check_goals(Goals(**recipe.goals))
    share = (1 - PRETRAINING_SHARE * (recipe.pretrain != "none")) / (1 + recipe.folds)
    plan, situation = session.make_plan(share * (1 - _TUNING_SHARE * bool(recipe.trials)))
    record: Json = {"plan": asdict(plan), "from": situation}
    if recipe.pretrain != "none":
        record["pretraining"] = session.pretrain(plan, PRETRAINING_SHARE)
    if recipe.trials:
        plan, record["trials"] = _tune(session, plan)
    held_out = table.side == "validation"
    if recipe.folds:
        # Each patient is held out once, so the last model may learn from them all.
        fits, held_out = _cross_validate(session, plan, "fold", 1, later=1), held_out | True
        fitted = session.fit(FINAL, plan, ~held_out, 1)
        checked, outputs = _checked(fits), session.joined(fits, fitted.kind)
        results = session.results(fitted.kind, outputs)
        record["cross_validation"] = validation.with_interval(fitted.kind, results, checked)
    else:
        fitted = session.fit(FINAL, plan, held_out, 1)
        checked, outputs = fitted.checked, fitted.outputs
    if not session.team.leads:
        return

    kind = session.calibrated(fitted.kind, outputs, checked)
    patients, goals = pd.factorize(checked.unit)[0], Goals(**recipe.goals)
    kind = kind.aim(session.results(kind, outputs), checked.target, patients, goals)
    record |= {
        "used": asdict(plan),
        "reached": fitted.reached,
        "validation": validation.by_group(
            kind, session.results(kind, outputs), checked, attributes
        ),
    }
    record["reached"]["figures"] = {k: v for k, v in fitted.reached["figures"].items() if v == v}
    origin = job.origin | {
        "data_version": session.store.data_version,
        "starting_weights": job.weights and sha256_file(job.weights),
        "synthetic": session.store.synthetic,
        **session.origin,
    }
    with new_folder(Path(job.folder, "bundle")) as folder:
        state = {k: v.cpu().contiguous() for k, v in fitted.network.state_dict().items()}
        save_file(state, folder / WEIGHTS)
        session.familiarity(fitted, plan, held_out).save(folder / FAMILIARITY)
        preprocessing = session.for_bundle(plan)
        decoding, bands, records = session.store.recipe, session.store.bands, session.store.records
        Bundle(
            kind,
            recipe.model,
            plan.precision,
            decoding,
            preprocessing,
            bands,
            origin,
            records.recipe if records else None,
        ).save(folder)
        replay = {key: record[key] for key in ("plan", "from")} | {"schedules": session.schedules}
        write_record(folder / REPLAY, FORMAT, replay)
    write_record(Path(job.folder, RECORD), FORMAT, record)


def _cross_validate(
    session: Session, plan: Plan, name: str, share: float, later: int
) -> list[Fitted]:
    """Each fold's outputs, from the model that did not see its patients.

    The folds and `later` fits of the same length have `share` of the time that is left.
    """
    recipe, table = session.recipe, session.table
    if table.unit.nunique() < 2 * recipe.folds:
        raise InputError(
            f"params.yaml: train.folds: expected at most {table.unit.nunique() // 2}, half the "
            f"patients outside the test set, found {recipe.folds}. Lower it."
        )
    folds, parts = validation.deal_folds(session.kind, table, recipe.folds, recipe.seed), []
    for fold in range(recipe.folds):
        own = share / (recipe.folds + later)
        fitted = session.fit(
            f"{name} {fold + 1}", last_only(plan), folds == fold, own / (1 - fold * own)
        )
        parts.append(replace(fitted, network=None))
    return parts


def _checked(fits: list[Fitted]) -> pd.DataFrame:
    return pd.concat([own.checked for own in fits], ignore_index=True)


def _tune(session: Session, plan: Plan) -> tuple[Plan, list[Json]]:
    """The first trial is the plan as it stands, so tuning can only confirm it or improve on it."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    recipe = session.recipe
    sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=recipe.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    ranges = {"weight_decay": (0.01, 0.3, True)}
    if recipe.learning_rate is None:
        ranges["learning_rate"] = (plan.learning_rate / 4, plan.learning_rate * 4, True)
    if recipe.method != "linear":
        ranges["layer_decay"] = (0.65, 1, False)
    if recipe.method != "linear" and plan.augmentation:
        ranges["augmentation"] = (0.3, session.most_augmentation, False)
    if recipe.balance:
        ranges["balance"] = (0, 1, False)
    study.enqueue_trial({name: getattr(plan, name) for name in ranges})
    team, trials, waves = session.team, list[Json](), math.ceil(recipe.trials / session.team.size)
    solo = session.alone()
    for wave in range(waves):  # each process tries another plan
        asked = [study.ask() for _ in range(min(team.size, recipe.trials - len(trials)))]
        values = [
            {k: trial.suggest_float(k, a, b, log=log) for k, (a, b, log) in ranges.items()}
            for trial in asked
        ]
        own, score = _TUNING_SHARE / waves, 0.0
        if team.rank < len(asked):
            name = f"trial {len(trials) + team.rank + 1}"
            score = _try(solo, plan, values[team.rank], name, own / (1 - wave * own))
        outcomes = team.gather((score, solo.schedules))
        for trial, tried, (score, schedules) in zip(asked, values, outcomes, strict=False):
            study.tell(trial, score)
            session.schedules |= schedules
            trials.append(tried | {"score": score})
    return replace(plan, **study.best_params), trials


def _try(session: Session, plan: Plan, values: Json, name: str, share: float) -> float:
    tried, table = replace(last_only(plan), **values), session.table
    session.events({"run": name, "params": values})
    if session.recipe.folds:
        fits = _cross_validate(session, tried, f"{name} fold", share, later=0)
        kind = fits[0].kind
        results = session.results(kind, session.joined(fits, kind))
        figures = validation.figures(kind, results, _checked(fits), session.store.attributes)
    else:
        figures = session.fit(name, tried, table.side == "validation", share).reached["figures"]
    score = 0.0 if math.isnan(figures["score"]) else float(figures["score"])
    session.events({"run": name, "step": 0, "metrics": {"score": score}})
    return score
