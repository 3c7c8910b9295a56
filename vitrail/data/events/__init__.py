"""The one way from an export's files to events, for training and prediction alike."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from vitrail.data.buckets import BucketPath
from vitrail.data.decode import looks_like_image
from vitrail.data.events import fhir, mimic, physionet
from vitrail.data.events.gathering import Events, Gathering
from vitrail.data.events.table import add_table, batches_of, has_event_columns
from vitrail.errors import InputError
from vitrail.records.history import RecordRecipe

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".ndjson", ".json", ".xlsx", ".tar")
_HEAD_BYTES, _STAY_BYTES = 512, 16 << 20
MAX_UNPACKED_UPLOAD = 1 << 28


@dataclass(frozen=True)
class EventFile:
    name: str
    open: Callable[[], Any]

    @classmethod
    def at(cls, path: Path) -> "EventFile":
        return cls(str(path), partial(path.open, "rb"))

    @classmethod
    def of(cls, name: str, content: bytes) -> "EventFile":
        """An upload. Compressed, it could be of any size, so it is unpacked within a limit."""
        with cls(name, partial(io.BytesIO, content)).unpacked() as file:
            content = file.read(MAX_UNPACKED_UPLOAD + 1)
        if len(content) > MAX_UNPACKED_UPLOAD:
            raise InputError(f"{name}: over {MAX_UNPACKED_UPLOAD:,} bytes unpacked. Send less.")
        return cls(name, partial(io.BytesIO, content))

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        try:
            with self.open() as file:
                packed = file.read(2) == b"\x1f\x8b"
                file.seek(0)
                yield gzip.GzipFile(fileobj=file) if packed else file
        except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
            raise InputError(
                f"{self.name}: expected events, but reading it failed ({error}). Copy it again."
            ) from None


def stem_of(path: Path | str) -> str:
    return Path(str(path)).name.partition(".")[0].lower()


def event_files(path: Path) -> list[Path]:
    """The file itself, or those of a folder that hold events."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(
            f"params.yaml: data.events: expected a file or folder at {path}, found none."
        )
    below = (
        [path / name for name in path.below()] if isinstance(path, BucketPath) else path.rglob("*")
    )
    names = {own: own.relative_to(path).as_posix().lower() for own in sorted(below)}
    files = [
        own
        for own, name in names.items()
        if name.removesuffix(".gz").endswith((*_SUFFIXES, ".tgz")) and "/." not in f"/{name}"
    ]
    if mimic.is_export(set(map(stem_of, files))):
        files = [own for own in files if stem_of(own) in mimic.TABLES]
    elif meds := [own for own in files if names[own].startswith("data/")]:
        files = meds + [own for own in files if names[own] == "metadata/codes.parquet"]
    elif bulk := [own for own in files if ".ndjson" in names[own]]:
        files = [own for own in bulk if stem_of(own) != "log"]
    else:  # the challenge's outcomes lie beside its stays
        files = [own for own in files if not stem_of(own).startswith("outcomes-")]
    if not files:
        raise InputError(
            f"params.yaml: data.events: expected tables or NDJSON in {path}, found none."
        )
    return files


def holds_events(path: Path) -> bool:
    """As opposed to a manifest or an image."""
    if not path.is_file():
        return path.is_dir()
    with EventFile.at(path).unpacked() as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if physionet.is_stay(head) or fhir.is_fhir(head) or _is_archive(head):
            return True
        return not looks_like_image(head) and has_event_columns(str(path), file)


def _is_archive(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def read_events(
    files: Sequence[EventFile],
    recipe: RecordRecipe,
    patients: Collection[str] | None,
    whose: str = "",
) -> Events:
    """Of `patients`, or of all. A table that names none is `whose`."""
    into = Gathering(recipe.missing, patients)
    by_stem = {stem_of(own.name): (own.name, own.unpacked) for own in files}
    if mimic.is_export(by_stem):
        mimic.add_mimic(into, by_stem)
        return into.finish(mimic.START)

    def stays() -> Iterator[tuple[str, bytes]]:
        """Other files are read on the way."""
        for own in files:
            with own.unpacked() as file:
                head = file.read(_HEAD_BYTES)
                file.seek(0)
                if physionet.is_stay(head):
                    yield own.name, file.read(_STAY_BYTES)
                elif _is_archive(head):
                    yield from _members(own.name, file)
                elif fhir.is_fhir(head):
                    fhir.add_fhir(into, own.name, file)
                elif own.name.endswith("metadata/codes.parquet"):
                    into.parents |= _parents(own.name, file)
                else:
                    add_table(into, own.name, file, recipe.patient, recipe.case, whose)

    physionet.add_stays(into, stays())
    return into.finish()


def _members(name: str, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            if stem_of(member.name).isdigit() and (
                own := member.isfile() and archive.extractfile(member)
            ):
                yield f"{name}: {member.name}", own.read(_STAY_BYTES)


def _parents(name: str, file: BinaryIO) -> dict[str, str]:
    """From the metadata of MEDS. Of a code's several parents, the first is taken."""
    return {
        row["code"]: row["parent_codes"][0]
        for batch in batches_of(name, file, ["code"])
        for row in batch.table.to_pylist()
        if row.get("parent_codes") and row.get("code")
    }
