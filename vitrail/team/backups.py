"""A project as one tar file, whatever servers it uses."""

import os
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vitrail.backends.dvc_objects import stores
from vitrail.backends.mlflow_files import copy_database, database_path
from vitrail.backends.sealing import SIGNATURE, Keys, keys_of
from vitrail.errors import InputError
from vitrail.evidence.archive import Archive
from vitrail.files import (
    Json,
    new_folder,
    read_record,
    replacing,
    require_folder,
    scratch_in,
    write_record,
)
from vitrail.models.bundle import Bundle
from vitrail.monitoring.log import PredictionLog
from vitrail.project import database, key
from vitrail.project.chain import ACCESSES, LEDGER
from vitrail.project.layout import Project
from vitrail.project.setup import config_files
from vitrail.project.shelf import published
from vitrail.release.ledger import read_ledger
from vitrail.team.cache import needed, sound

FORMAT = 1
_ABOUT = "backup.json"
_STATE = (
    "overrides.json",
    "opponent.json",
    "weights.json",
    "external.json",
    "erased.json",
    "synced",
    "mlflow",
)


def back_up(project: Project, out: Path, with_key: bool) -> Json:
    """Each model's files are checked on the way, so that no backup is of a damaged project."""
    keys = keys_of(project.root)
    project.require_free(out, ".age" if keys else ".tar", "--out")
    with scratch_in(project.artifact("scratch")) as scratch:
        copy = Project(scratch)
        copy.state.mkdir()
        for chain in (LEDGER, ACCESSES):  # before the rows, which a server may add to
            if head := chain.head(project):
                write_record(chain.head_path(copy), FORMAT, head._asdict())
        database.copy_to_file(project, copy)
        with PredictionLog(project) as log:
            log.copy_to_file(copy.prediction_log)
        if database_path(project.state).exists():
            copy_database(project.state, copy.state)
        has_key = with_key and (project.state / "key").exists()
        write_record(scratch / _ABOUT, FORMAT, {"key": has_key})
        files = {path.relative_to(scratch): path for path in scratch.rglob("*") if path.is_file()}
        own = [*_evidence(project), *config_files(project), project.root / "dvc.lock"]
        own += [project.state / name for name in (*_STATE, *["key"] * has_key)]
        files |= {path.relative_to(project.root): path for path in own if path.exists()}
        with stores(project.root) as dvc:
            for oid, place in needed(dvc).items():
                if sound(dvc, oid, place) is not None:
                    files[Path(".dvc/cache/files/md5", oid[:2], oid[2:])] = dvc.cached_path(oid)
        _write(plain := scratch / "plain.tar" if keys else out, files)
        if keys:
            with plain.open("rb") as source, replacing(out, 0o600) as target:
                keys.seal_file(source, target)
    return {"out": str(out), "bytes": out.stat().st_size, "key": has_key, "encrypted": bool(keys)}


def _evidence(project: Project) -> list[Path]:
    ledger, archive = read_ledger(project), Archive(project)
    bundles = [published(project, ledger.identity(version)) for version in ledger.kept]
    for folder in bundles:
        Bundle.load(folder, folder.name)
    archive.require({path.name: path.name for path in archive.needed(ledger)})
    return [*bundles, *archive.needed(ledger)]


def _write(out: Path, files: dict[Path, Path]) -> None:
    with replacing(out, 0o600) as file, tarfile.open(fileobj=file, mode="w") as tar:
        # Its record comes last, so that a backup that is cut off lacks it.
        for name, path in sorted(files.items(), key=lambda own: own[0].name == _ABOUT):
            tar.add(path.resolve(), name.as_posix())


@contextmanager
def _opened(backup: Path, keys: Path | None, scratch: Path) -> Iterator[BinaryIO]:
    """Nothing is unpacked until all of it has proved authentic."""
    with backup.open("rb") as file:
        sealed = file.peek(len(SIGNATURE)).startswith(SIGNATURE)
        if not (sealed or keys or backup.suffix.lower() == ".age"):
            yield file
            return
    with tempfile.TemporaryFile(dir=scratch) as plain:
        Keys.read(keys).open_file(backup, plain)
        plain.seek(0)
        yield plain


def unpack(backup: Path, folder: Path, keys: Path | None = None) -> Project:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder}: expected a new or empty folder to restore into. Choose another."
        )
    require_folder(folder)
    faulty = InputError(
        f"{backup}: expected a whole tar file made by `vitrail backup`, found none. Check the path."
    )
    if not backup.is_file():
        raise faulty
    with new_folder(folder.resolve()) as scratch:
        try:
            with _opened(backup, keys, scratch) as file, tarfile.open(fileobj=file) as tar:
                tar.extractall(scratch, filter="data")
        except tarfile.TarError:
            raise faulty from None
        if not (scratch / _ABOUT).exists():
            raise faulty
        if not read_record(scratch / _ABOUT, FORMAT)["key"] and not os.environ.get(key.VARIABLE):
            raise InputError(
                f"{backup} was made without the project's key. Put that in {key.VARIABLE}."
            )
        (scratch / _ABOUT).unlink()
    return Project(folder.resolve())
