"""Stage 3: train a candidate, and score it and its opponent on the test set."""

import logging
import shutil
import time
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import pandas as pd

from vitrail.data.bags import one_row_each
from vitrail.data.store import Store, group_column
from vitrail.files import Json, new_folder, read_record, write_bytes, write_record
from vitrail.models.bundle import Bundle, identity_of
from vitrail.monitoring.drift import MEASURES, features, save_reference
from vitrail.progress import progress
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import PIN_FORMAT, publish, tracker, trained_bundle
from vitrail.stats.evaluation import Evaluation, estimate_all
from vitrail.steps.define import step_config
from vitrail.steps.jobs import forget_other_jobs, make_job, recording, training_rows
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.text import metric_name
from vitrail.training.job import FORMAT as JOB_FORMAT
from vitrail.training.job import RECORD
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

FORMAT = 1
_WRAP_UP_SECONDS = 2.5  # for calibration, and for handing the model to MLflow and DVC


def train(project: Project) -> None:
    started = time.monotonic()
    config, store = step_config(project, "train"), open_store(project)
    rows, recipe = training_rows(project, store, config), Recipe(**config["train"])
    from vitrail.training.launch import launch

    mlflow, parent = tracker(project), project.artifact("checkpoints") / "train"
    spent = time.monotonic() - started + _WRAP_UP_SECONDS
    job = make_job(project, store, rows, config, recipe, parent, spent)
    forget_other_jobs(job)
    versions = {"data_version": store.data_version, "code_version": config["code"]}
    tags = versions | {"kind": store.kind.name, "synthetic": str(store.synthetic).lower()}
    tags |= {package: version(package) for package in ("torch", "timm")}

    with new_folder(project.artifact("train")) as folder:
        with mlflow.run(config["problem"], tags) as run:
            mlflow.log(run, params=config["train"] | versions)
            with recording(mlflow, config["problem"], run) as events:
                launch(job, rows, events)
            record = read_record(Path(job.folder, RECORD), JOB_FORMAT)
            bundle = Path(job.folder, "bundle").rename(folder / trained_bundle(project).name)
            reached = {k: v for k, v in record["reached"].items() if k != "figures"}
            mlflow.log(
                run, params={f"realised_{k}": v for k, v in (record["used"] | reached).items()}
            )
            identity, ledger = str(identity_of(bundle)), read_ledger(project)
            if known := ledger.version_of(identity):
                place = ledger.models[known]["mlflow"]
            else:
                place = mlflow.register(run, config["problem"], bundle, identity, job.bag_column)
        write_record(folder / RECORD, FORMAT, record | {"mlflow_run": run})
        publish(
            project, bundle, identity, versions | {"mlflow": place, "synthetic": store.synthetic}
        )
    shutil.rmtree(parent)
    _summarise(record, store.kind.metrics[0])


def _summarise(record: Json, metric: str) -> None:
    plan, reached, levels = record["used"], record["reached"], dict(record["validation"])
    log.info(
        "  %s steps (%.1f epochs) of %s at %s px, learning rate %g, %s.",
        *(reached["steps"], reached["epochs"], plan["batch_size"], plan["image_size"]),
        *(plan["learning_rate"], "mirrored" if plan["mirror"] else "never mirrored"),
    )
    if (overall := levels.pop("everyone", None)) is not None:
        worst = f", and {min(levels.values()):.3f} in its worst group" if levels else ""
        how = "Cross-validated" if "cross_validation" in record else "Validation"
        worst += ". It was tuned on these patients, so expect less" * ("trials" in record)
        log.info("  %s %s %.3f%s.", how, metric_name(metric), overall, worst)


def evaluate(project: Project) -> None:
    step_config(project, "evaluate")
    store, folder = open_store(project), project.artifact("evaluate")
    cases = cases_with_sides(project, store)
    test = one_row_each(cases[cases.side == "test"])
    kind, candidate = store.kind, str(identity_of(trained_bundle(project)))
    results = _score(trained_bundle(project), candidate, store, test)

    opponent = read_record(project.opponent_pin, PIN_FORMAT)["bundle"]
    own = Bundle.load(trained_bundle(project))
    obstacle = opponent and _obstacle(Bundle.load(project.bundle(opponent), opponent), own)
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
    sources = test.sources.explode()
    measures = store.arrays.loc[sources, MEASURES].groupby(sources.index).mean()
    reference = features(results, measures, attributes, groups.drop(columns=store.attributes))
    save_reference(reference, test.patient, folder / "reference")
    Evaluation(candidate, opponent, obstacle, store.data_version, store.synthetic, estimates).save(
        folder
    )


def _score(bundle: Path, identity: str, store: Store, test: pd.DataFrame) -> pd.DataFrame:
    from vitrail.models.predictor import Predictor

    predictor = Predictor(bundle, identity)
    images = store.images(test.sources.explode())
    cases = (list(islice(images, len(sources))) for sources in test.sources)
    return predictor.score(progress("scoring", len(test), cases))


def _obstacle(opponent: Bundle, candidate: Bundle) -> str | None:
    if not candidate.kind.comparable(opponent.kind):
        return "it was trained for another kind or other classes"
    if opponent.decoding != candidate.decoding:
        return "its images were decoded differently (data.max_side, data.tiles, or another release)"
    if any(
        opponent.preprocessing[k] != candidate.preprocessing[k] for k in ("stacks", "bag_column")
    ):
        return "it takes another sort of case (single images, volumes, or data.bag)"
    return None
