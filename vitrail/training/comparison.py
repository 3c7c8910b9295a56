"""Studies that train several recipes alike, and score them on the validation side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.models.attacks import attacked, attacks_in
from vitrail.models.pooled_predictor import features_of, outputs_of
from vitrail.networks.backbone import VOLUME_VIT
from vitrail.records.design import (
    DEFAULT,
    ENSEMBLE,
    EXTRA_TREES,
    LINEAR,
    MODELS,
    TREES,
    ablations,
    design_of,
)
from vitrail.stats.measuring import mean_level, measure_exactly
from vitrail.training import validation
from vitrail.training.job import FINAL, Events, Job
from vitrail.training.plan import Plan, last_only
from vitrail.training.recipe import Recipe
from vitrail.training.session import Fitted
from vitrail.training.team import Team
from vitrail.training.trainer import PRETRAINING_SHARE, open_session


def arms_of(
    study: str, recipe: Recipe, cnn: str, models: Sequence[str], signals: bool = False
) -> dict[str, Recipe]:
    base = replace(recipe, trials=0, folds=0, replay=None, privacy=None)
    others = {
        name: replace(
            base,
            model=name,
            weights=None,
            learning_rate=None,
            options={} if name in MODELS else base.options,
            pretrain=base.pretrain if name not in MODELS else "none",
        )
        for name in models
    }
    if study == "presets":
        return {name: replace(base, options=base.options | {"preset": name}) for name in models}
    if study == "models":
        return others | {recipe.model: base}
    if study == "inputs":
        if recipe.model in MODELS:
            raise InputError(
                "`compare inputs` sets images beside records, and this model sees no images."
            )
        return {
            "images alone": replace(base, images_only=True),
            "record alone": replace(
                base,
                model=DEFAULT,
                weights=None,
                learning_rate=None,
                options={},
                method="full",
                pretrain="none",
            ),
            "both": base,
        }
    if study == "ablations":
        network = (
            replace(base, model=recipe.options.get("preset", DEFAULT))
            if recipe.model in (ENSEMBLE, TREES, EXTRA_TREES, LINEAR)
            else base
        )
        without = ablations(design_of(network.model, recipe.options), signals)
        arms = {
            f"{network.model}, {k}": replace(network, options=recipe.options | own)
            for k, own in without.items()
        }
        return others | {recipe.model: base, network.model: network} | arms
    if study == "robustness":
        plain, levels = replace(base, method="full", adversarial=None), recipe.adversarial or 2
        pair = {"ViT": plain, "CNN": replace(plain, model=cnn, weights=None, learning_rate=None)}
        return pair | {
            f"{k}, adversarial": replace(own, adversarial=levels) for k, own in pair.items()
        }
    if study == "methods":
        return {method: replace(base, method=method) for method in ("linear", "lora", "full")}
    if study == "groups":
        return {way: replace(base, groups=way) for way in ("none", "reweight", "dro")}
    # After Matsoukas et al. (2021), whose self-supervised start is ImageNet's, then DINO.
    pretrain = "dino" if recipe.pretrain == "none" else recipe.pretrain
    vit = replace(base, method="full", pretrained=True, pretrain="none", learning_rate=None)
    families = {"CNN": replace(vit, model=cnn, weights=None, image_size=None), "ViT": vit}
    arms = {}
    for family, own in families.items():
        objective = "dino" if (family, pretrain) == ("CNN", "mae") else pretrain
        arms[f"{family}, random"] = replace(own, pretrained=False, weights=None)
        if own.weights or own.model != VOLUME_VIT:  # which has no weights of its own
            arms[f"{family}, {'given weights' if own.weights else 'ImageNet'}"] = own
        arms[f"{family}, self-supervised ({objective})"] = replace(own, pretrain=objective)
    return arms


def run_arm(
    job: Job, rows: pd.DataFrame, team: Team, events: Events, attack: Json | None = None
) -> Json:
    session, pretrains = open_session(job, rows, team, events), job.recipe.pretrain != "none"
    plan = last_only(session.make_plan(1 - PRETRAINING_SHARE * pretrains)[0])
    if pretrains:
        session.pretrain(plan, PRETRAINING_SHARE)
    held_out = session.table.side == "validation"
    fitted = session.fit(FINAL, plan, held_out, 1)
    table, results = fitted.checked, session.results(fitted.kind, fitted.outputs)
    groups = validation.by_group(fitted.kind, results, table, session.store.attributes)
    groups.pop("everyone", None)
    worst = min(groups, key=groups.__getitem__, default=None)
    return validation.with_interval(fitted.kind, results, table) | {
        "attacks": _under_attack(session, fitted, plan, attack) if attack else {},
        "model": job.recipe.model,
        "worst_group": worst,
        "worst_value": groups.get(worst or ""),
        "steps": fitted.reached["steps"],
        "image_size": plan.image_size,
    }


def _under_attack(session: Any, fitted: Fitted, plan: Plan, settings: Json) -> dict[str, float]:
    """Balanced accuracy on some validation cases, as they are and under each attack."""
    kind, everyone = (
        session.calibrated(fitted.kind, fitted.outputs, fitted.checked),
        session.cases(plan, False),
    )
    chosen = fitted.checked.sample(frac=1, random_state=0)[: settings["cases"]]
    counts, network, found = chosen["count"].tolist(), fitted.network, {}
    clean = [
        everyone.frames[at : at + n].cpu().numpy()
        for at, n in zip(chosen.start, counts, strict=True)
    ]
    for name, steps in ({"no attack": 0} | attacks_in(settings)).items():
        cases = (
            attacked(network, kind, clean, chosen.target, settings["levels"], steps)
            if steps
            else clean
        )
        features = features_of(network, (frame for own in cases for frame in own), plan.precision)
        scored = kind.scored(kind.results(outputs_of(network, features, counts)), chosen.target)
        each = np.arange(len(chosen))
        found[name] = mean_level(measure_exactly(scored, each, [each])[0], "balanced_accuracy")
    return {name: value for name, value in found.items() if value == value}
