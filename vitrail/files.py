"""Atomic writes, digests, and versioned JSON records."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from vitrail.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Replace `path` in one step, so that a reader sees the old content or the new."""
    scratch = _scratch_beside(path)
    try:
        with os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | bytearray, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def sync_folder(path: Path) -> None:
    """After this, a power cut does not undo what was put in it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_folder(path: Path) -> None:
    """Check that `path` is a folder that can be written to, or can become one."""
    nearest = next(folder for folder in [path, *path.absolute().parents] if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        found = "one that is read-only" if nearest.is_dir() else "a file"
        raise InputError(f"{nearest}: expected a folder to write in, found {found}. Pick another.")


def holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def write_if_changed(path: Path, content: bytes) -> None:
    if not holds(path, content):
        write_bytes(path, content)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block ends well."""
    scratch = _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        shutil.rmtree(path, ignore_errors=True)
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def scratch_in(parent: Path, keep: bool = False) -> Iterator[Path]:
    (folder := parent / uuid.uuid4().hex[:8]).mkdir(parents=True)
    try:
        yield folder
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """A spreadsheet would run some text as a formula, so that gets an apostrophe before it."""
    formula = r"^(?!-\d+$)([=+@\t\r-])"
    safe = {
        name: table[name].str.replace(formula, r"'\1", regex=True)
        for name in table.select_dtypes("str")
    }
    write_bytes(path, table.assign(**safe).to_csv(index=False).encode())


def sha256_file(path: Path | str) -> str:
    with (Path(path) if isinstance(path, str) else path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_json(value: object) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def write_record(path: Path, version: int, record: Json) -> None:
    write_bytes(path, json_bytes({"format": version, **record}))


def read_record(path: Path, version: int) -> Json:
    """Read what `write_record` wrote, refusing a format newer than `version`."""
    try:
        record: Json = json.loads(path.read_bytes())
        found = int(record.pop("format"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: expected a record written by vitrail, but it is missing or damaged "
            f"({type(error).__name__}). Restore it from a backup."
        ) from error
    check_format(path, found, version)
    return record


def check_format(where: object, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{where}: written in format {found} by a newer vitrail; this one reads up to "
            f"format {supported}. Upgrade vitrail. The file was left as it is."
        )


def remove(*paths: Path) -> None:
    """Files or folders, if they exist."""
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
