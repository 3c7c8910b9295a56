"""Received instances, as files named by pseudonyms: `STUDY-SERIES-INSTANCE-PATIENT.dcm`."""

import io
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitrail.data.decode import Unreadable, header_of
from vitrail.data.decode.headers import parse
from vitrail.data.encode.dicom_seg import MANUFACTURER
from vitrail.files import sha256_json, sync_folder, write_bytes
from vitrail.problem.deployment import Hospital
from vitrail.project.key import Key
from vitrail.text import fold

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_FOLDERS = ("waiting", "answered", "refused")
STUDY, SERIES, INSTANCE = 1, 2, 3  # how many parts of a file's name make a case


@dataclass(frozen=True)
class Received:
    """One case."""

    unanswered: list[Path]
    files: list[Path]  # with those of an earlier answer that still count
    earlier: list[Path]  # what that answer was about


def id_of(files: list[Path]) -> str:
    """Of a prediction. It is the same whenever the same instances are sent."""
    return str(uuid.UUID(sha256_json(sorted(path.name for path in files))[:32], version=4))


def is_wanted(content: bytes, only: dict[str, list[str]]) -> bool:
    """An image that matches `only`. A PACS may forward vitrail's own heat maps, which are none."""
    header = header_of([content], ["Rows", "Manufacturer", *only])
    if not header.get("Rows") or header["Manufacturer"] == MANUFACTURER:
        return False
    return all(
        set(map(fold, header[keyword].split("\\"))) & set(map(fold, values))
        for keyword, values in only.items()
    )


def dataset_of(content: bytes) -> Any:
    return parse(io.BytesIO(content))


class Inbox:
    def __init__(self, folder: Path, key: Key, settings: Hospital) -> None:
        self.key, self.settings = key, settings
        self.waiting, self.answered, self.refused = (folder / name for name in _FOLDERS)
        for path in (folder, self.waiting, self.answered, self.refused):
            path.mkdir(0o700, exist_ok=True)
            sync_folder(path.parent)

    def _name(self, ids: list[str]) -> str:
        roles = ("study", "series", "instance", "patient")
        return "-".join(map(self.key.pseudonym, roles, ids)) + ".dcm"

    def has(self, ids: list[str]) -> bool:
        """Given an instance's three UIDs and its patient's id. A refused one may come again."""
        return any((folder / self._name(ids)).exists() for folder in (self.waiting, self.answered))

    def store(self, content: bytes) -> str:
        """It is on disk when this returns `received`. Otherwise it is `resent` or `passed over`."""
        ids = list(header_of([content], [*UIDS, "PatientID"]).values())
        if not is_wanted(content, self.settings.only):
            return "passed over"
        if not all(ids[: len(UIDS)]):
            raise Unreadable("lacks a study, series or instance UID")
        if not (known := (self.answered / self._name(ids)).exists()):
            write_bytes(self.waiting / self._name(ids), content, 0o600)
        sync_folder(self.waiting)
        return "resent" if known else "received"

    def cases(self, level: int) -> Iterator[Received]:
        """Oldest first. A series or a study is taken as whole once no more of it has come."""
        groups: dict[str, list[Path]] = {}
        arrived = {path: path.stat().st_mtime for path in self.waiting.glob("*.dcm")}
        for path in sorted(arrived, key=arrived.__getitem__):
            groups.setdefault(_prefix(path, level), []).append(path)
        settled = time.time() - self.settings.settle_seconds
        for prefix, waiting in groups.items():
            if level == INSTANCE or arrived[waiting[-1]] <= settled:
                answered, refused = (
                    sorted(own.glob(f"{prefix}-*")) for own in (self.answered, self.refused)
                )
                # Of two copies of an instance the later counts, as with a corrected patient.
                latest = {_prefix(path, INSTANCE): path for path in answered + refused + waiting}
                yield Received(waiting + refused, [latest[own] for own in sorted(latest)], answered)

    def close(self, case: Received, answered: bool) -> None:
        for path in case.unanswered:
            if path in case.files:
                path.replace((self.answered if answered else self.refused) / path.name)
        kept = {path.name for path in case.files}
        for path in case.unanswered + case.earlier * answered:
            if path.name not in kept or (path.parent == self.refused and answered):
                path.unlink(missing_ok=True)


def _prefix(path: Path, parts: int) -> str:
    return "-".join(path.stem.split("-")[:parts])
