"""Train a version again from its archive, and compare. Nothing is registered."""

import logging
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from vitrail.data.bags import one_row_each
from vitrail.data.split import load_split
from vitrail.data.store import Store
from vitrail.errors import InputError
from vitrail.evidence.archive import JOB, SPLIT, STARTING_WEIGHTS, STORE, Archive
from vitrail.evidence.lineage import chain_of
from vitrail.evidence.provenance import installed_packages
from vitrail.files import Json, read_record, scratch_in
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.project.access import note_access
from vitrail.project.code import code_version
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.project.setup import make_ready
from vitrail.project.shelf import published
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import require_finished
from vitrail.stats.estimates import Engine
from vitrail.text import counted, some
from vitrail.training.job import REPLAY, TEXT_START, Job
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

_NUMERIC = ("torch", "timm", "monai", "numpy", "pandas", "pillow", "scipy", "optuna", "lightgbm")


def reproduce(project: Project, model: str, keep: bool) -> Json:
    ledger, archive = read_ledger(project), Archive(project)
    require_finished(project, ledger)
    version = ledger.require_kept(ledger.resolve(model))
    chain, original = (
        chain_of(ledger, Records.of(project), version),
        published(project, ledger.identity(version)),
    )
    if "federation" in Bundle.load(original, ledger.identity(version)).origin:
        raise InputError(
            f"Version {version} learnt from other sites too, whose data is not here, so it cannot "
            "be reproduced. `vitrail verify` checks its record."
        )
    make_ready(project)  # the data area must be hidden from git
    note_access(project, "reproduce", version=version)
    with scratch_in(project.artifact("scratch"), keep) as folder:
        archive.restore(archive.trained_on(ledger, version), folder)
        store = Store(folder / STORE)
        cases = load_split(store.cases, folder / SPLIT)
        _train(folder, cases[cases.side.isin(["train", "validation"])], chain["training"])
        again = folder / "job" / "bundle"
        result = _weights(original, again) | _scores(
            store, cases[cases.side == "test"], original, again
        )
    return result | {
        "version": version,
        "withdrawn": len(chain["withdrawals"]),
        "obstacles": list(_obstacles(chain)),
        "folder": str(folder) if keep else None,
        "synthetic": chain["synthetic"],
    }


def _train(folder: Path, rows: pd.DataFrame, training: Json) -> None:
    import torch

    from vitrail.training.launch import launch

    config, weights = read_record(folder / JOB, 1), next(folder.glob(f"{STARTING_WEIGHTS}*"), None)
    (folder / "job").mkdir()
    for path in folder.glob(TEXT_START):
        path.rename(folder / "job" / TEXT_START)
    team = f"--nproc-per-node {training['processes']}"  # here, wherever they ran
    job = Job(
        store=str(folder / STORE),
        folder=str(folder / "job"),
        recipe=Recipe(
            **config["train"] | {"torchrun": team if training["processes"] > 1 else None}
        ),
        weights=str(weights) if weights else None,
        ct_window=config["ct_window"],
        bag_column=config["bag"],
        origin={"problem": config["problem"], "code_version": code_version()},
        deadline=None,
        replay=read_record(folder / REPLAY, 1),
    )
    before = torch.get_num_threads()
    torch.set_num_threads(
        training["threads"]
    )  # sums are rounded differently when shared out otherwise
    try:
        launch(job, rows, lambda event: None)
    finally:
        torch.set_num_threads(before)


def _weights(*bundles: Path) -> Json:
    from safetensors.torch import load_file

    first, second = (load_file(folder / WEIGHTS) for folder in bundles)
    gaps = [
        (first[name].double() - second[name].double()).abs().max().item()
        for name in first
        if first[name].numel()
        and first[name].is_floating_point()
        and first[name].shape == second[name].shape
    ]
    identical = all(own.equal(second[name]) for name, own in first.items())
    return {"identical": identical, "weight_difference": max(gaps)}


def _scores(store: Store, test: pd.DataFrame, *bundles: Path) -> Json:
    from vitrail.models.predictor import load_predictor

    test, results, metrics = store.kind.compose(one_row_each(test)), [], []
    for folder in bundles:
        predictor = load_predictor(folder)
        results.append(predictor.score(store.inputs_of(test), test.target))
        scored = predictor.bundle.kind.scored(results[-1], test.target)
        headline = next(Engine(scored, test.unit).overall(["level"]))
        metrics.append({key: getattr(headline, key) for key in ("name", "value", "low", "high")})
    first, second = (own.select_dtypes("number") for own in results)
    return {
        "test_cases": len(test),
        "score_difference": float((first - second).abs().max(axis=None)),
        "predictions_changed": int((results[0].prediction != results[1].prediction).sum()),
        "original": metrics[0],
        "repeated": metrics[1],
    }


def _obstacles(chain: Json) -> Iterator[str]:
    """To an exact repeat."""
    import torch

    if count := len(chain["withdrawals"]):
        yield f"An exact repeat is no longer possible: {counted(count, 'patient')} withdrew."
    if chain["code"]["version"] != code_version():
        yield f"It was trained by vitrail {chain['code']['version']}, and this is {code_version()}."
    then, now = chain["code"]["packages"], installed_packages()
    if other := [
        f"{name} {then.get(name)}" for name in _NUMERIC if then.get(name) != now.get(name)
    ]:
        yield f"It was trained with other packages: {some(other, 10)}."
    if "privacy" in (chain["training"]["plan"]["model"] or {}):
        yield "Its privacy noise was never recorded."
    if chain["training"]["processes"] > 1:
        yield "It was trained by several processes, which may have had other cores than these."
    if chain["training"]["device"] != "CPU" or torch.cuda.is_available():
        yield "A GPU does not repeat its sums exactly."
