"""Stage 1: resolve params.yaml into one config for each step."""

from pathlib import Path

from vitrail.data.buckets import is_within, located
from vitrail.data.manifest import source_paths
from vitrail.errors import InputError, VitrailError
from vitrail.files import Json, json_bytes, read_record, write_bytes
from vitrail.problem.config import Config, load_config
from vitrail.project.code import code_version
from vitrail.project.layout import Project

FORMAT = 1


def resolved_files(project: Project, config: Config) -> dict[Path, bytes]:
    """Each step gets only the settings that it uses, so a change reruns no more than it must."""
    data = {"kind": config.problem.kind, "data": config.data.model_dump(exclude={"window"})}
    window, recipe = config.data.window, config.data.record_recipe(config.kind)
    read = recipe.inputs if recipe else []
    by_step: dict[str, Json] = {
        "scan": data,
        "ingest": data,
        "validate": data,
        "split": {
            "split": config.split.model_dump(),
            "basis": config.data.model_dump(
                include={
                    "patient",
                    "label",
                    "annotation",
                    "label_map",
                    "exclude",
                    "image",
                    "time",
                    "event",
                    "visits",
                    "text",
                }
            ),
        },
        "audit": data | {"audit": config.audit.model_dump()},
        "train": {
            "problem": config.problem.name,
            "train": config.train.model_dump() | {"goals": config.problem.goals},
            "bag": config.data.bag,
            "federation": config.federation and config.federation.terms,
            "columns": [own for own in config.data.read_by(config.kind) if own not in read],
            "ct_window": [window.center - window.width / 2, window.center + window.width / 2],
        },
        "evaluate": config.evaluation.model_dump() | config.defences,
        "gate": {"problem": config.problem.model_dump(), "policy": config.policy},
    }
    shared = {"format": FORMAT, "code": code_version()}
    return {_path(project, step): json_bytes(shared | own) for step, own in by_step.items()}


def define(project: Project) -> None:
    _refuse_sources_among_outputs(project, config := load_config(project.params))
    for path, content in resolved_files(project, config).items():
        write_bytes(path, content)


def _refuse_sources_among_outputs(project: Project, config: Config) -> None:
    """DVC empties a step's folder before the step runs."""
    data = config.data
    source, root = source_paths(data, project.root)
    named = {"manifest": source, "root": root} | {
        key: located(own.partition("{")[0], root)
        for key, own in (("image", data.image), ("label", data.annotation), ("events", data.events))
        if own
    }
    for key, path in named.items():
        if is_within(path, project.artifact("")):
            raise InputError(
                f"params.yaml: data.{key}: expected a place outside {project.artifact('')}, whose "
                f"folders are deleted and made anew, found {path}. Move the data."
            )


def step_config(project: Project, step: str) -> Json:
    config = read_record(_path(project, step), FORMAT)
    if config["code"] != code_version():
        raise VitrailError("vitrail has changed since `define` ran. Run the same command again.")
    return config


def _path(project: Project, step: str) -> Path:
    return project.artifact("define") / f"{step}.json"
