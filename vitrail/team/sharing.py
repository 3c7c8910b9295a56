"""Push and pull a project. In team mode, with Postgres and a default remote, runs do both."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from vitrail.backends.dvc import holding
from vitrail.backends.dvc_objects import Folder, ObjectStore, Stores, stores
from vitrail.errors import CheckFailed, InputError
from vitrail.evidence.archive import Archive
from vitrail.files import Json, holds, remove, sha256_json, write_bytes
from vitrail.models.bundle import Bundle
from vitrail.problem.config import load_config
from vitrail.project import database
from vitrail.project.chain import ACCESSES, LEDGER
from vitrail.project.key import load_key
from vitrail.project.layout import OWNER, Project
from vitrail.project.outputs import own_objects
from vitrail.project.servers import VARIABLE
from vitrail.project.shelf import published, shelf_in, writable
from vitrail.release import withdrawn
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.team.cache import push_outputs, restore_outputs, side_by_side

log = logging.getLogger(__name__)

_PUSHED = "pushed lock"
# What says which outputs are current. The pins are made again by each scan.
_LOCK = (
    "dvc.lock",
    *(f".vitrail/{n}.json" for n in ("overrides", "opponent", "weights", "external")),
)
_SCAN_CACHE = ("digests.json", "headers.json")  # or an empty worker would read every source


def in_team_mode(project: Project) -> bool:
    if not os.environ.get(VARIABLE, "").strip():
        return False
    with stores(project.root) as own:
        return own.remote is not None


def _remote(own: Stores) -> ObjectStore:
    if own.remote is None:
        raise InputError(
            "Expected a default remote in .dvc/config, found none. Add one, as with "
            "`dvc remote add --default store s3://BUCKET/PATH`. It will hold patient data."
        )
    return own.remote


def _own_lock(project: Project) -> dict[str, str]:
    return {name: path.read_text() for name in _LOCK if (path := project.root / name).exists()}


def _pushed_lock(project: Project) -> dict[str, str]:
    with database.transaction(project) as connection:
        return dict(json.loads(database.read_setting(connection, _PUSHED) or "{}"))


def _marker(project: Project) -> Path:
    """Has the digest of the pushed lock that this folder last agreed with."""
    return project.state / "synced"


def push(project: Project) -> int:
    """Returns how many files were sent. The lock goes last, so it never names what is not there."""
    ledger, lock = read_ledger(project), _own_lock(project)
    withdrawn.require_finished(project, ledger)
    with stores(project.root) as own:
        shelf = writable(shelf_in(remote := _remote(own), project), project)
        count = push_outputs(own, remote) + push_shelf(project, ledger, shelf)
    if holds(_marker(project), sha256_json(pushed := _pushed_lock(project)).encode()) or not pushed:
        with database.transaction(project) as connection:
            database.write_setting(connection, _PUSHED, json.dumps(lock))
        write_bytes(_marker(project), sha256_json(lock).encode())
    elif lock != pushed:
        log.warning("Another machine has pushed later results, and those stay current. Pull them.")
    return count


def push_shelf(project: Project, ledger: Ledger, shelf: Folder) -> int:
    there, count = set(shelf.names()), 0
    for identity in map(ledger.identity, ledger.kept):
        if (
            f"bundles/{identity}/bundle.json" not in there
            and (folder := project.bundle(identity)).exists()
        ):
            Bundle.load(folder, identity)
            for path in sorted(folder.iterdir(), key=lambda own: own.name == "bundle.json"):
                shelf.write(f"bundles/{identity}/{path.name}", path.read_bytes())
                count += 1

    def send(path: Path) -> bool:
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != path.name:
            raise CheckFailed(
                f"{path} is corrupt, and was not pushed. Run `vitrail doctor --mend`."
            )
        shelf.write(f"archive/{path.name}", content)
        return True

    if unsent := {p for p in project.archive.glob("[!.]*") if f"archive/{p.name}" not in there}:
        # An old copy may have files that a withdrawal or `gc` has removed since.
        count += side_by_side(send, unsent & Archive(project).needed(ledger))
    small = [chain.head_path(project) for chain in (LEDGER, ACCESSES)]
    for path in (*small, *(project.cache / name for name in _SCAN_CACHE)):
        with suppress(FileNotFoundError):
            shelf.write(path.name, path.read_bytes())
    return count


def pull(project: Project) -> Json:
    """The current outputs, the champion and the candidate. Older versions come when asked for."""
    with holding(project.root), stores(project.root) as own:
        shelf = shelf_in(_remote(own), project)
        places = [chain.head_path(project) for chain in (LEDGER, ACCESSES)]
        _forget_withdrawn(project, own)
        for path in (*places, *(project.cache / name for name in _SCAN_CACHE)):
            if not path.exists() and (content := shelf.read(path.name)):
                write_bytes(path, content)
        # If nobody has pushed since, what differs here is work that has yet to be pushed.
        if (pushed := _pushed_lock(project)) and not (_is_current(project, pushed)):
            for name in set(_LOCK) & set(pushed):
                write_bytes(project.root / name, pushed[name].encode())
    with holding(project.root), stores(project.root) as own:
        lost = restore_outputs(own)
    if pushed:
        write_bytes(_marker(project), sha256_json(pushed).encode())
    ledger = read_ledger(project)
    for identity in map(ledger.identity, filter(None, {ledger.champion, ledger.candidate})):
        published(project, identity)
    return {"champion": ledger.champion, "candidate": ledger.candidate, "lost": lost}


def _is_current(project: Project, pushed: dict[str, str]) -> bool:
    return (
        holds(_marker(project), sha256_json(pushed).encode())
        and (project.root / "dvc.lock").exists()
    )


def _forget_withdrawn(project: Project, own: Stores) -> None:
    """Another machine has cleaned the remote, so this disk's copies of all data can just go."""
    ledger = read_ledger(project)
    if not (patients := ledger.erased - withdrawn.erased_here(project)):
        return
    from vitrail.erasure.places import Places
    from vitrail.erasure.traces import Traces
    from vitrail.monitoring.log import PredictionLog

    with PredictionLog(project) as served:
        places = Places(project, load_config(project.params), served, [])
        for patient in patients:
            sources = set(ledger.withdrawals[patient]["sources"])
            places.forget_here(Traces(load_key(project), patient, sources))
    for oid in own_objects(own.cache, project):
        own.cache.remove(oid)
    for path in project.artifact("").glob("*"):
        if path.suffix == ".partial" or project.manages(path) or (path / OWNER).exists():
            remove(path)
    for path in set(project.archive.glob("*")) - Archive(project).needed(ledger):
        path.unlink()
    _marker(project).unlink(missing_ok=True)
    withdrawn.mark_erased_here(project, ledger.erased)


def catch_up(project: Project) -> None:
    """Before a run in team mode."""
    if in_team_mode(project):
        stale = read_ledger(project).erased - withdrawn.erased_here(project)
        if stale or ((pushed := _pushed_lock(project)) and not _is_current(project, pushed)):
            log.info("Pulling what other machines have made.")
            pull(project)


def hand_on(project: Project) -> None:
    """After a step in team mode, and so before anything is promoted on its results."""
    if in_team_mode(project) and _own_lock(project) != _pushed_lock(project):
        push(project)
