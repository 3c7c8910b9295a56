"""Received instances, as files named by pseudonyms: `STUDY-SERIES-INSTANCE.dcm`."""

import io
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitrail.data.decode import Unreadable, header_of
from vitrail.data.decode.headers import parse
from vitrail.files import sha256_json, sync_folder, write_bytes
from vitrail.problem.deployment import Hospital
from vitrail.project.key import Key
from vitrail.text import fold

MANUFACTURER = "vitrail"
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
STUDY, SERIES, INSTANCE = 1, 2, 3  # how many parts of a file's name make a case


@dataclass(frozen=True)
class Received:
    """One case."""

    id: str  # the same whenever the same instances are sent
    waiting: list[Path]
    files: list[Path]  # with those that came before an earlier answer

    def contents(self) -> list[bytes]:
        return [path.read_bytes() for path in self.files]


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
        self.waiting, self.answered = folder / "waiting", folder / "answered"
        for path in (folder, self.waiting, self.answered):
            path.mkdir(0o700, exist_ok=True)
            sync_folder(path.parent)

    def _name(self, uids: list[str]) -> str:
        roles = ("study", "series", "instance")
        return "-".join(map(self.key.pseudonym, roles, uids)) + ".dcm"

    def has(self, uids: list[str]) -> bool:
        name = self._name(uids)
        return (self.waiting / name).exists() or (self.answered / name).exists()

    def store(self, content: bytes) -> str:
        """It is on disk when this returns `received`. Otherwise it is `resent` or `passed over`."""
        uids = list(header_of([content], UIDS).values())
        if not is_wanted(content, self.settings.only):
            return "passed over"
        if not all(uids):
            raise Unreadable("lacks a study, series or instance UID")
        if not (known := self.has(uids)):
            write_bytes(self.waiting / self._name(uids), content, 0o600)
        sync_folder(self.waiting)
        return "resent" if known else "received"

    def cases(self, level: int) -> Iterator[Received]:
        """Oldest first. A series or a study is taken as whole once no more of it has come."""
        groups: dict[str, list[Path]] = {}
        arrived = {path: path.stat().st_mtime for path in self.waiting.glob("*.dcm")}
        for path in sorted(arrived, key=arrived.__getitem__):
            groups.setdefault("-".join(path.stem.split("-")[:level]), []).append(path)
        settled = time.time() - self.settings.settle_seconds
        for prefix, waiting in groups.items():
            if level == INSTANCE or arrived[waiting[-1]] <= settled:
                earlier = [] if level == INSTANCE else list(self.answered.glob(f"{prefix}-*"))
                files = sorted({path.name: path for path in earlier + waiting}.values())
                digest = sha256_json(sorted(path.name for path in files))
                yield Received(str(uuid.UUID(digest[:32], version=4)), waiting, files)

    def close(self, case: Received) -> None:
        for path in case.waiting:
            path.replace(self.answered / path.name)
