"""Compare ways of training, on the validation side. No model is kept."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace

from vitrail.backends.dvc import holding_current
from vitrail.data.bags import one_row_each
from vitrail.errors import InputError
from vitrail.files import Json, write_record
from vitrail.language.design import shared_options
from vitrail.problem.defences import Attack
from vitrail.project.layout import Project
from vitrail.records.design import BASELINES
from vitrail.records.tokens import has_signals
from vitrail.release.registry import tracker
from vitrail.reports import write_report
from vitrail.reports.model import axis_ends
from vitrail.steps.define import step_config
from vitrail.steps.jobs import make_job, pretrained_part, recording, training_rows
from vitrail.steps.prepare import open_store
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

FORMAT = 1


def compare(
    project: Project, study: str | None, cnn: str, models: Sequence[str], minutes: float | None
) -> Json:
    from vitrail.networks.backbone import describe
    from vitrail.networks.device import best_device
    from vitrail.training.comparison import arms_of, run_arm
    from vitrail.training.team import Team

    with holding_current(project.root, "audit"):
        config, store, mlflow = step_config(project, "train"), open_store(project), tracker(project)
        rows, recipe = training_rows(project, store, config), Recipe(**config["train"])
        recipe = replace(recipe, max_minutes=minutes, steps=None) if minutes else recipe
        kind, pictured = store.kind, bool(len(store.arrays))
        studies = kind.studies
        if store.has_records:
            studies = (*["inputs"] * pictured, "ablations", "models", "groups")
        if (study := study or studies[0]) not in studies:
            raise InputError(
                f"Expected a study of {', '.join(studies)} for `{kind.name}`, found `{study}`."
            )
        baselines = BASELINES if store.has_records else kind.baselines
        if study == "presets":
            baselines, options = tuple(kind.designs), shared_options(kind.designs, recipe.options)
            recipe = replace(recipe, options=options)
            if unknown := sorted(set(models) - set(baselines)):
                raise InputError(
                    f"--model: expected one of {', '.join(baselines)}, found `{unknown[0]}`."
                )
        arms, scratch = (
            arms_of(
                study,
                recipe,
                cnn,
                models or baselines,
                store.has_records and has_signals(store.histories_of(one_row_each(rows[:200]))),
            ),
            project.artifact("checkpoints") / "compare",
        )
        for arm in arms.values():  # a wrong name should not surface after an hour
            if part := pretrained_part(store, arm.model):
                describe(part)
        experiment, attack = config["problem"], None
        if study == "robustness":
            attack = step_config(project, "evaluate")["attack"] or Attack().model_dump()
        results: list[Json] = []
        with mlflow.run(experiment, {"data_version": store.data_version}, name=study) as parent:
            for name, arm in arms.items():
                log.info("Training %s.", name)
                job = make_job(project, store, rows, config, arm, scratch, spent=0)
                with (
                    mlflow.run(experiment, {}, parent, name) as run,
                    recording(mlflow, experiment, run) as events,
                ):
                    mlflow.log(run, params=vars(arm))
                    results.append(
                        {"arm": name} | run_arm(job, rows, Team(best_device()), events, attack)
                    )
        shutil.rmtree(scratch)
    report = project.reports / f"compare-{study}.html"
    result = {
        "study": study,
        "arms": results,
        "minutes": recipe.max_minutes,
        "data_version": store.data_version,
        "synthetic": store.synthetic,
        "report": str(report),
    }
    write_record(report.with_suffix(".json"), FORMAT, result)
    write_report(report, "compare", result | {"axis_ends": axis_ends(results)})
    return result
