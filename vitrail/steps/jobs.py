"""Make a training job of a project, and follow it in MLflow."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from safetensors import SafetensorError, safe_open

from vitrail.data.digests import Cache, digest_sources
from vitrail.data.split import sides_in_use
from vitrail.data.store import Store
from vitrail.errors import InputError
from vitrail.files import Json, json_bytes, read_record, sha256_file, sha256_json, write_bytes
from vitrail.language.design import OPEN_CLIP
from vitrail.networks.pins import WEIGHTS, require_digest
from vitrail.project.layout import Project
from vitrail.project.pins import require_as_first_seen
from vitrail.project.shelf import published
from vitrail.project.sides import record_sides
from vitrail.records.design import MODELS
from vitrail.records.packing import RECORDS
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import PIN_FORMAT
from vitrail.steps.prepare import cases_with_sides
from vitrail.text import quoted
from vitrail.training.job import FINAL, FORMAT, REPLAY, TEXT_START, Events, Job
from vitrail.training.recipe import Recipe

if TYPE_CHECKING:
    from vitrail.backends.tracking import Tracker

_TEXT_FILES = (OPEN_CLIP, "config.json", "tokenizer.json", "model.safetensors")


def weights_pin(project: Project, train: Json) -> bytes:
    """Local checkpoints are no DVC dependency, so `train` depends on these digests of them."""
    paths = [Path(train["weights"]).expanduser()] if train["weights"] else []
    folders = [own.parent for own in paths if (project.root / own).with_name(OPEN_CLIP).exists()]
    folders += [Path(own).expanduser() for own in [train["options"].get("text_model")] if own]
    paths += [own / name for own in folders for name in _TEXT_FILES]
    digests = (
        digest_sources(project.root, list(map(str, paths)), Cache(project.cache / "weights"))
        if paths
        else []
    )
    return json_bytes({"format": PIN_FORMAT, "sha256": digests})


def training_rows(project: Project, store: Store, config: Json) -> pd.DataFrame:
    cases = cases_with_sides(project, store)
    rows = cases[cases.side.isin(["train", "validation"])]
    if not any(rows.source) and config["train"]["model"] not in MODELS:
        raise InputError("params.yaml: data.image: training needs images. Say where they are.")
    if config["columns"]:
        raise InputError(
            f"params.yaml: a `{store.kind.name}` model would ignore {quoted(config['columns'])}. "
            "Remove that from data.inputs or data.text to train."
        )
    record_sides(project, sides_in_use(cases))  # a split with an accepted leak is not yet on record
    return rows


def make_job(
    project: Project,
    store: Store,
    rows: pd.DataFrame,
    config: Json,
    recipe: Recipe,
    parent: Path,
    spent: float,
) -> Job:
    """Its folder in `parent` is named after all that it depends on, so only it can resume there.

    `spent` seconds of the budget are gone already. Fetching weights does not count.
    """
    part = pretrained_part(store, recipe.model)
    if weights := _starting_weights(project, recipe, part):
        _require_pinned(project, config["train"], recipe, str(part), weights)
    replay = None if recipe.replay is None else _replay(project, store, recipe.replay)
    pin = weights_pin(project, vars(recipe)).decode()
    inputs = [config, vars(recipe), pin, store.data_version, rows.side.tolist(), store.bands]
    inputs += [sha256_file(store.folder / RECORDS)] if store.has_records else []
    folder = parent / sha256_json([*inputs, vars(store.recipe), store.kind.record()])[:16]
    folder.mkdir(parents=True, exist_ok=True)
    if (name := store.kind.text_part(recipe.options)) and (recipe.pretrained or recipe.weights):
        from vitrail.networks.text_starts import text_start

        given = weights if recipe.weights else None
        vouch = partial(require_as_first_seen, project, "give their folder as text_model")
        write_bytes(folder / TEXT_START, text_start(name, project.root, recipe.model, given, vouch))
    timed = recipe.max_minutes and not replay
    return Job(
        store=str(store.folder),
        folder=str(folder),
        recipe=recipe,
        weights=str(weights) if weights else None,
        ct_window=config["ct_window"],
        bag_column=config["bag"],
        origin={"problem": config["problem"], "code_version": config["code"]},
        deadline=time.time() + 60 * (recipe.max_minutes or 0) - spent if timed else None,
        replay=replay,
    )


def pretrained_part(store: Store, model: str) -> str | None:
    used = store.cases.source[(store.cases.problem == "") & (store.cases.source != "")]
    shapes = store.arrays["shape"][used[:1]]
    return store.kind.pretrained_part(model, volumes=any(len(shape) == 4 for shape in shapes))


def forget_other_jobs(job: Job) -> None:
    for folder in set(Path(job.folder).parent.iterdir()) - {Path(job.folder)}:
        shutil.rmtree(folder)


def _starting_weights(project: Project, recipe: Recipe, part: str | None) -> Path | None:
    from vitrail.networks.backbone import fetch_weights

    if recipe.weights is None:
        return fetch_weights(part) if part and recipe.pretrained else None
    if part is None:
        raise InputError(
            f"params.yaml: train.weights: {recipe.model} has no pretrained part on this data. "
            "Remove the key."
        )
    if not (path := project.root / Path(recipe.weights).expanduser()).is_file():
        raise InputError(f"params.yaml: train.weights: expected a file at {path}, found none.")
    if recipe.privacy:
        _require_no_own_model(project, path)
    return path


def _require_no_own_model(project: Project, path: Path) -> None:
    ledger = read_ledger(project)
    with suppress(SafetensorError), safe_open(path, "np") as file:
        if (file.metadata() or {}).get("bundle") in set(map(ledger.identity, ledger.models)):
            raise InputError(
                "params.yaml: train.weights: this project trained them, so they hold its patients "
                "beyond what train.privacy covers. Start from public weights."
            )


def _require_pinned(project: Project, train: Json, recipe: Recipe, part: str, path: Path) -> None:
    from vitrail.networks.backbone import describe

    # The other arms of a comparison start from other weights.
    wanted = (
        recipe.sha256
        if (recipe.model, recipe.weights) == (train["model"], train["weights"])
        else None
    )
    advice = "give theirs as train.sha256"
    if recipe.weights is None:
        require_as_first_seen(project, advice, str(describe(part).hf_hub_id), WEIGHTS, path, wanted)
    else:
        require_digest(path, wanted, advice)


def _replay(project: Project, store: Store, version: int) -> Json:
    ledger = read_ledger(project)
    version = ledger.resolve(str(version))
    if ledger.models[version]["data_version"] != store.data_version:
        raise InputError(
            f"params.yaml: train.replay: version {version} was trained on other data. Restore "
            "that data, or remove the key."
        )
    return read_record(published(project, ledger.identity(version)) / REPLAY, FORMAT)


@contextmanager
def recording(mlflow: "Tracker", experiment: str, run: str) -> Iterator[Events]:
    """The last fit's events go to `run`, and each other's to a run nested in it."""
    runs = {FINAL: run}
    with ExitStack() as nested:

        def record(event: Json) -> None:
            if (name := event["run"]) not in runs:
                runs[name] = nested.enter_context(mlflow.run(experiment, {}, run, name))
            mlflow.log(runs[name], **{key: event[key] for key in event.keys() - {"run"}})

        yield record
