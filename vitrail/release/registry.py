"""Publish trained bundles, pin their opponent, and mirror the ledger in MLflow."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.backends.mlflow_alias import aliased
from vitrail.errors import InputError, VitrailError
from vitrail.files import Json, json_bytes, new_folder
from vitrail.models.bundle import identity_of
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.ledger import Ledger, append, read_ledger, record

if TYPE_CHECKING:
    from vitrail.backends.tracking import Tracker

PIN_FORMAT = 1
_MOST_ATTEMPTS = 10


def tracker(project: Project) -> "Tracker":
    from vitrail.backends.tracking import Tracker

    return Tracker(project.state)


def trained_bundle(project: Project) -> Path:
    return project.artifact("train") / "bundle"


def publish(project: Project, folder: Path, identity: str, details: Json) -> None:
    """Copy a bundle to where readers find it, and make it the candidate."""
    if not project.bundle(identity).exists():
        with new_folder(project.bundle(identity)) as scratch:
            shutil.copytree(folder, scratch, dirs_exist_ok=True)

    def decide(ledger: Ledger) -> Json:
        version = ledger.version_of(identity) or len(ledger.models) + 1
        return {"event": "trained", "version": version, "bundle": identity, **details}

    append(project, decide)


def opponent_pin(project: Project) -> bytes:
    """Names the model that the trained one must not be worse than. `evaluate` depends on it."""
    ledger = read_ledger(project)
    opponent = ledger.opponent_of(ledger.version_of(identity_of(trained_bundle(project))))
    return json_bytes({"format": PIN_FORMAT, "bundle": opponent and ledger.identity(opponent)})


def version_of(ledger: Ledger, identity: str) -> int:
    if (version := ledger.version_of(identity)) is None:
        raise InputError(
            f"Bundle {identity[:12]} in artifacts/train is not in this project's ledger. Restore "
            "the .vitrail/ that it was trained with, or delete artifacts/train to train anew."
        )
    return version


def _registered(ledger: Ledger) -> set[str]:
    return {entry["mlflow"]["name"] for entry in ledger.models.values()}


def is_mirrored(project: Project, ledger: Ledger) -> bool:
    place = ledger.models[ledger.champion]["mlflow"] if ledger.champion else None
    expected = {place["name"]: place["version"]} if place else {}
    return aliased(project.state, _registered(ledger)) == expected


def mirror(project: Project) -> None:
    """Point MLflow's alias at the ledger's champion. The ledger leads; MLflow only follows."""
    for _ in range(_MOST_ATTEMPTS):  # the champion may change meanwhile
        if is_mirrored(project, ledger := read_ledger(project)):
            return
        mlflow, place = tracker(project), None
        if ledger.champion:
            place = ledger.models[ledger.champion]["mlflow"]
            mlflow.require_model(place, ledger.identity(ledger.champion))
        mlflow.set_champion(place, _registered(ledger))
    raise VitrailError("MLflow's alias `champion` does not stay as it is set. Check who moves it.")


def register_anew(project: Project) -> list[int]:
    """Enter the candidate and all champions in an MLflow store that lacks them."""
    ledger, moved = read_ledger(project), []
    for version in sorted(
        filter(None, {ledger.candidate, *(e["version"] for e in ledger.changes)})
    ):
        mlflow, identity = tracker(project), ledger.identity(version)
        if not mlflow.has_model(place := ledger.models[version]["mlflow"], identity):
            folder = published(project, identity)
            with mlflow.run(place["name"], {"trained_in": place["run"]}) as run:
                place = mlflow.register(run, place["name"], folder, identity)
            record(project, {"event": "registered", "version": version, "mlflow": place})
            moved.append(version)
    if moved:
        mirror(project)
    return moved
