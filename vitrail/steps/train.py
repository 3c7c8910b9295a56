"""Stage 3: train a candidate."""

import logging
import shutil
import time
from importlib.metadata import version
from pathlib import Path

from vitrail.files import Json, new_folder, read_record, write_record
from vitrail.models.bundle import identity_of
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import publish, tracker, trained_bundle
from vitrail.steps.define import step_config
from vitrail.steps.jobs import forget_other_jobs, make_job, recording, training_rows
from vitrail.steps.prepare import open_store
from vitrail.text import metric_name
from vitrail.training.job import FORMAT as JOB_FORMAT
from vitrail.training.job import RECORD
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

FORMAT = 1
_WRAP_UP_SECONDS = (
    3.5  # for calibration and familiarity, and for handing the model to MLflow and DVC
)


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
