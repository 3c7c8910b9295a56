"""Stage 3: train a candidate, and score it and its opponent on the test set."""

import logging
import math
import time
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from vitrail.data.split import sides_in_use
from vitrail.data.store import Store, group_column
from vitrail.errors import InputError
from vitrail.files import new_folder, read_record, write_bytes, write_record
from vitrail.models.bundle import Bundle, identity_of
from vitrail.monitoring.drift import features, save_reference
from vitrail.progress import progress
from vitrail.project.layout import Project
from vitrail.project.sides import record_sides
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import PIN_FORMAT, publish, tracker, trained_bundle
from vitrail.stats.evaluation import Evaluation, estimate_all
from vitrail.steps.define import step_config
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.text import quoted

log = logging.getLogger(__name__)

FORMAT = 1
_WRAP_UP_SECONDS = 3  # for calibration, and for handing the model to MLflow and DVC


def train(project: Project) -> None:
    started = time.monotonic()
    config, store = step_config(project, "train"), open_store(project)
    cases = cases_with_sides(project, store)
    _require_trainable(store, cases, config["columns"])
    record_sides(project, sides_in_use(cases))  # a split with an accepted leak is not yet on record
    from vitrail.models.backbone import fetch_weights
    from vitrail.training.recipe import Recipe
    from vitrail.training.trainer import train_bundle

    recipe, mlflow = Recipe(**config["train"]), tracker(project)
    before_download = time.monotonic()
    weights = fetch_weights(recipe.model) if recipe.pretrained else None
    started += time.monotonic() - before_download  # a slow network must not shorten training
    budget = 60 * recipe.max_minutes if recipe.max_minutes else math.inf
    versions = {"data_version": store.data_version, "code_version": config["code"]}
    tags = versions | {"kind": store.kind.name, "synthetic": str(store.synthetic).lower()}
    tags |= {package: version(package) for package in ("torch", "timm")}

    with new_folder(project.artifact("train")) as folder:
        with mlflow.run(config["problem"], tags) as run:
            mlflow.log(run, params=config["train"] | versions)
            bundle = folder / trained_bundle(project).name
            reached = train_bundle(
                store,
                cases[cases.side == "train"],
                cases[cases.side == "validation"],
                recipe,
                weights,
                tuple(config["ct_window"]),
                origin={"problem": config["problem"], "code_version": config["code"]},
                folder=bundle,
                deadline=started + budget - _WRAP_UP_SECONDS,
                curves=lambda step, values: mlflow.log(run, metrics=values, step=step),
            )
            mlflow.log(run, params={f"realised_{name}": v for name, v in reached.items()})
            identity, ledger = str(identity_of(bundle)), read_ledger(project)
            if known := ledger.version_of(identity):
                place = ledger.models[known]["mlflow"]
            else:
                place = mlflow.register(run, config["problem"], bundle, identity)
        write_record(folder / "training.json", FORMAT, reached | {"mlflow_run": run})
        publish(
            project, bundle, identity, versions | {"mlflow": place, "synthetic": store.synthetic}
        )
    log.info(
        "  %s steps (%.1f epochs) at %s px, %s on %s",
        *(reached[name] for name in ("steps", "epochs", "image_size", "precision", "device")),
    )


def _require_trainable(store: Store, cases: pd.DataFrame, columns: list[str]) -> None:
    source = cases.source[cases.side == "train"].iloc[0]
    if not source:
        raise InputError("params.yaml: data.image: training needs images. Say where they are.")
    if len(store.arrays["shape"][source]) == 4:
        raise InputError(
            "The data is volumes or cine loops. vitrail validates and audits those, but trains on "
            "single images only. Point data.image at one slice a row."
        )
    if columns:
        raise InputError(
            f"params.yaml: a `{store.kind.name}` model reads images only, and would ignore "
            f"{quoted(columns)}. Remove data.inputs and data.text to train."
        )


def evaluate(project: Project) -> None:
    step_config(project, "evaluate")
    store, folder = open_store(project), project.artifact("evaluate")
    cases = cases_with_sides(project, store)
    test = cases[cases.side == "test"].reset_index(drop=True)
    kind, candidate = store.kind, str(identity_of(trained_bundle(project)))
    results = _score(trained_bundle(project), candidate, store, test)

    opponent = read_record(project.opponent_pin, PIN_FORMAT)["bundle"]
    obstacle = opponent and _obstacle(Bundle.load(project.bundle(opponent), opponent), store)
    rival = None
    if opponent and not obstacle:
        rival = kind.scored(_score(project.bundle(opponent), opponent, store, test), test.target)
    groups = pd.DataFrame(
        {name: test[group_column(name)] for name in store.bands}, index=test.index
    )
    attributes = groups[store.attributes]
    estimates = estimate_all(kind.scored(results, test.target), test.unit, dict(attributes), rival)

    per_case = test[["case", "patient", "source", "target"]].join(results)
    write_bytes(folder / "cases.parquet", per_case.to_parquet())
    measures = store.arrays.loc[test.source]
    reference = features(results, measures, attributes, groups.drop(columns=store.attributes))
    save_reference(reference, test.patient, folder / "reference")
    Evaluation(candidate, opponent, obstacle, store.data_version, store.synthetic, estimates).save(
        folder
    )


def _score(bundle: Path, identity: str, store: Store, test: pd.DataFrame) -> pd.DataFrame:
    from vitrail.models.predictor import Predictor

    predictor = Predictor(bundle, identity)
    return predictor.score(progress("scoring", len(test), store.images(test.source)))


def _obstacle(opponent: Bundle, store: Store) -> str | None:
    if not store.kind.comparable(opponent.kind):
        return "it was trained for another kind or other classes"
    if opponent.decoding != store.recipe:
        return "its images were decoded differently (data.max_side, or another release)"
    return None
