"""Stage 3: train a candidate."""

import logging
import shutil
import time
from importlib.metadata import version
from pathlib import Path

from vitrail.backends.dvc_objects import cached_copies
from vitrail.data.store import Store
from vitrail.evidence.archive import JOB, SPLIT, STARTING_WEIGHTS, STORE, Archive, files_in
from vitrail.evidence.provenance import code_of, data_of, settings_of, training_of
from vitrail.files import Json, new_folder, read_record, write_record
from vitrail.models.bundle import Bundle, identity_of
from vitrail.problem.config import load_config
from vitrail.problem.suites import suite_files
from vitrail.project.access import current_user, flow_run
from vitrail.project.key import project_id
from vitrail.project.layout import Project
from vitrail.project.records import keep_json
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import publish, tracker, trained_bundle
from vitrail.steps.define import step_config
from vitrail.steps.jobs import (
    forget_other_jobs,
    make_job,
    pretrained_part,
    recording,
    training_rows,
)
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.steps.site import train_across
from vitrail.steps.spreading import ray_address, train_on
from vitrail.text import metric_name
from vitrail.training.job import FORMAT as JOB_FORMAT
from vitrail.training.job import RECORD, REPLAY, TEXT_START, Job
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

FORMAT = 1
_WRAP_UP_SECONDS = 4  # for calibration and familiarity, and for handing the model to MLflow and DVC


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

    tags["project"] = project_id(project)
    mlflow.end_abandoned(config["problem"], tags["project"])
    with new_folder(project.artifact("train")) as folder:
        with mlflow.run(config["problem"], tags) as run:
            mlflow.log(run, params=config["train"] | versions)
            with recording(mlflow, config["problem"], run) as events:
                if config["federation"]:
                    train_across(project, job, rows, events)
                elif address := ray_address(project):
                    train_on(address, job, rows, events)
                else:
                    launch(job, rows, events)
            record = read_record(Path(job.folder, RECORD), JOB_FORMAT)
            bundle = Path(job.folder, "bundle").rename(folder / trained_bundle(project).name)
            reached = {k: v for k, v in record["reached"].items() if k != "figures"}
            mlflow.log(
                run,
                params={
                    f"realised_{k}": v
                    for k, v in (record["used"] | reached).items()
                    if k != "model"
                },
            )
            identity, ledger = str(identity_of(bundle)), read_ledger(project)
            if known := ledger.version_of(identity):
                place = ledger.models[known]["mlflow"]
            else:
                place = mlflow.register(run, config["problem"], bundle, identity)
        write_record(folder / RECORD, FORMAT, record | {"mlflow_run": run})
        origin = Bundle.load(bundle).origin
        details = versions | {"mlflow": place, "synthetic": origin["synthetic"]}
        details["federation"] = origin.get("federation")
        publish(project, bundle, identity, details | _evidence(project, store, job, bundle, record))
    shutil.rmtree(parent)
    _summarise(record, store.kind.headline)


def _evidence(project: Project, store: Store, job: Job, bundle: Path, record: Json) -> Json:
    """Keep all that it takes to answer for this model, and to make it again."""
    config = load_config(project.params)
    provenance = {
        "settings": settings_of(config),
        "data": data_of(project, store, cases_with_sides(project, store)),
        "code": code_of(project),
        "training": training_of(config, job, pretrained_part(store, job.recipe.model), record),
    }
    steps = step_config(project, "ingest") | step_config(project, "train")
    write_record(Path(job.folder, JOB), FORMAT, steps)
    files = {JOB: Path(job.folder, JOB), REPLAY: bundle / REPLAY, "params.yaml": project.params}
    files |= files_in(store.folder, STORE) | files_in(project.artifact(SPLIT), SPLIT)
    files |= {f"expectations/{path.name}": path for path in suite_files(project.suites)}
    if (text := Path(job.folder, TEXT_START)).exists():
        files[TEXT_START] = text
    if job.weights:
        files[STARTING_WEIGHTS + Path(job.weights).suffix] = Path(job.weights)
    return {
        "provenance": keep_json(project, provenance),
        "archive": Archive(project).keep(files, cached_copies(project.root, store.folder)),
        "trainer": current_user(),
        "flow_run": flow_run.get(),
    }


def _summarise(record: Json, metric: str) -> None:
    plan, reached, levels = record["used"], record["reached"], dict(record["validation"])
    if reached["steps"]:
        sides = "mirrored" if plan["mirror"] else "never mirrored"
        log.info(
            "  %s steps (%.1f epochs) of %s%s, learning rate %g%s.",
            *(reached["steps"], reached["epochs"], plan["batch_size"]),
            f" at {plan['image_size']} px" * bool(plan["image_size"]),
            *(plan["learning_rate"], f", {sides}" * bool(plan["image_size"])),
        )
    if "rounds" in reached:
        log.info("  %s rounds of boosting.", reached["rounds"])
    if (overall := levels.pop("everyone", None)) is not None:
        worst = f", and {min(levels.values()):.3f} in its worst group" if levels else ""
        how = "Cross-validated" if "cross_validation" in record else "Validation"
        worst += ". It was tuned on these patients, so expect less" * ("trials" in record)
        log.info("  %s %s %.3f%s.", how, metric_name(metric), overall, worst)
