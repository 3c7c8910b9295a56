"""Studies that train several recipes alike, and score them on the validation side."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json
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
from vitrail.training import validation
from vitrail.training.job import FINAL, Events, Job
from vitrail.training.plan import last_only
from vitrail.training.recipe import Recipe
from vitrail.training.team import Team
from vitrail.training.trainer import PRETRAINING_SHARE, open_session


def arms_of(
    study: str, recipe: Recipe, cnn: str, models: Sequence[str], signals: bool = False
) -> dict[str, Recipe]:
    base = replace(recipe, trials=0, folds=0, replay=None)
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


def run_arm(job: Job, rows: pd.DataFrame, team: Team, events: Events) -> Json:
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
        "model": job.recipe.model,
        "worst_group": worst,
        "worst_value": groups.get(worst or ""),
        "steps": fitted.reached["steps"],
        "image_size": plan.image_size,
    }
