"""SHA-256 of many source files, quickly, through a cache of what `stat` says about them."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from vitrail.data.parallel import map_files
from vitrail.files import sha256_file, write_bytes

# A file this young could change again within one tick of a coarse file-system clock.
_SETTLED_NS = 2_000_000_000


def digest_files(root: Path, paths: Sequence[str], cache: Path) -> list[str]:
    """Each file's digest, or "" where it cannot be read."""
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):  # a lost or damaged cache only costs time
        known = dict(pd.read_parquet(cache).to_numpy().tolist())
    settled_before = time.time_ns() - _SETTLED_NS
    digests: dict[str, str] = {}
    stamps: dict[str, str] = {}
    unknown = []
    for path in dict.fromkeys(paths):
        full = os.path.join(root, path)  # noqa: PTH118 (pathlib would double the time of a scan)
        try:
            info = os.stat(full)  # noqa: PTH116
        except (OSError, ValueError):
            continue
        if not stat.S_ISREG(info.st_mode):
            continue
        # ctime gives away an edit that restored the size and mtime.
        stamp = f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}:{full}"
        if info.st_ctime_ns < settled_before:
            stamps[path] = stamp
        if stamp in known:
            digests[path] = known[stamp]
        else:
            unknown.append(path)
    hashed = map_files("hashing", lambda path: _digest(root / path), unknown)
    digests.update(zip(unknown, hashed, strict=True))
    current = {stamp: digests[path] for path, stamp in stamps.items() if digests[path]}
    if current != known and cache.parent.is_dir():  # a new folder would not be hidden from git
        with suppress(OSError):  # `status` also works on a project that it may only read
            table = pd.DataFrame(current.items(), columns=["stamp", "sha256"])
            write_bytes(cache, table.to_parquet())
    return [digests.get(path, "") for path in paths]


def _digest(path: Path) -> str:
    try:
        return sha256_file(path)
    except OSError:
        return ""
