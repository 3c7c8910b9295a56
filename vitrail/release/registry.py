"""Publish trained bundles, pin their opponent, and mirror the ledger in MLflow."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.files import Json, json_bytes, new_folder, sha256_json
from vitrail.models.bundle import identity_of
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger, append, read_ledger

if TYPE_CHECKING:
    from vitrail.backends.tracking import Tracker

PIN_FORMAT = 1
_MIRRORED = "mirrored in MLflow"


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


def _mirror_state(ledger: Ledger) -> str:
    return sha256_json(
        [entry for entry in ledger.entries if entry["event"] not in ("alert", "accepted")]
    )


def is_mirrored(project: Project, ledger: Ledger) -> bool:
    with database.transaction(project) as connection:
        return database.read_setting(connection, _MIRRORED) == _mirror_state(ledger)


def mirror(project: Project) -> None:
    """Point MLflow's alias at the ledger's champion. The ledger leads; MLflow only follows."""
    while not is_mirrored(project, ledger := read_ledger(project)):
        mlflow, place = tracker(project), None
        if ledger.champion:
            place = ledger.models[ledger.champion]["mlflow"]
            mlflow.require_model(place, ledger.identity(ledger.champion))
        promoted = {e["version"] for e in ledger.entries if e["event"] == "promoted"}
        mlflow.set_champion(place, {ledger.models[v]["mlflow"]["name"] for v in promoted})
        with database.transaction(project) as connection:
            database.write_setting(connection, _MIRRORED, _mirror_state(ledger))
