"""What many sources hold, quickly, through a cache of what `stat` says about them."""

import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vitrail.data.buckets import BucketPath
from vitrail.data.decode import Unreadable, read_header, source_files
from vitrail.data.parallel import map_files
from vitrail.files import sha256_file, sha256_json, write_bytes

# A file this young could change again within one tick of a coarse file-system clock.
_SETTLED_NS = 2_000_000_000


@dataclass(frozen=True)
class Cache:
    folder: Path
    writable: bool = True


def source_digest(file_digests: Iterable[str]) -> str:
    """A series has one digest, whatever its files are called."""
    first, *more = digests = sorted(file_digests)
    return sha256_json(digests) if more else first


def digest_sources(
    root: Path, paths: Sequence[str], cache: Cache, name: str = "digests"
) -> list[str]:
    """Each file's or series folder's SHA-256, or "" where it cannot be read."""

    def digest(path: Path) -> str:
        return source_digest(map(sha256_file, source_files(path)))

    return _remembered(root, paths, cache, name, digest)


def read_headers(
    root: Path, paths: Sequence[str], keywords: Sequence[str], cache: Cache
) -> pd.DataFrame:
    """One column for each DICOM keyword, blank where a source has no such field or no header."""

    def fields(path: Path) -> str:
        return json.dumps(read_header(path, keywords))

    found = _remembered(root, paths, cache, "headers", fields, ",".join(keywords))
    blank = dict.fromkeys(keywords, "")
    return pd.DataFrame([json.loads(text) if text else blank for text in found], dtype=str)


def _remembered(
    root: Path,
    paths: Sequence[str],
    cache: Cache,
    name: str,
    read: Callable[[Path], str],
    question: str = "",
) -> list[str]:
    def attempt(path: str) -> str:
        try:
            return read(root / path)
        except (OSError, Unreadable):
            return ""

    file = cache.folder / f"{name}.json"
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):  # a lost or damaged cache only costs time
        known = json.loads(file.read_bytes())
    settled_before = time.time_ns() - _SETTLED_NS
    answers: dict[str, str] = {}
    stamps: dict[str, str] = {}
    unknown = []
    for path in filter(None, dict.fromkeys(paths)):
        try:
            if isinstance(root, BucketPath):
                stamp, changed = (
                    sha256_json(
                        [path, *(vars(own.stat())["etag"] for own in source_files(root / path))]
                    ),
                    0,
                )
            else:
                stamp, changed = _stamp(os.path.join(root, path))  # noqa: PTH118 (twice as fast)
        except (OSError, ValueError, Unreadable):
            continue
        stamp += question
        if changed < settled_before:
            stamps[path] = stamp
        if stamp in known:
            answers[path] = known[stamp]
        else:
            unknown.append(path)
    answers.update(zip(unknown, map_files(name, attempt, unknown), strict=True))
    current = {stamp: answers[path] for path, stamp in stamps.items() if answers[path]}
    # Before the data area exists, nothing would hide the cache from git.
    if current != known and cache.writable and cache.folder.parent.is_dir():
        with suppress(OSError):  # `status` also works on a project that it may only read
            write_bytes(file, json.dumps(current).encode())
    return [answers.get(path, "") for path in paths]


def _stamp(path: str) -> tuple[str, int]:
    """Text that changes with any change to a source, and the time of the last one."""
    info = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(info.st_mode):
        members = [_stamp(str(member)) for member in source_files(Path(path))]
        return sha256_json(members), max(changed for _, changed in members)
    if not stat.S_ISREG(info.st_mode):
        raise Unreadable("not a regular file")
    # ctime gives away an edit that restored the size and mtime.
    marks = f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"
    return f"{marks}:{path}", info.st_ctime_ns
