"""Move the steps' outputs between workspace, cache and remote. Nothing damaged is passed on."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from vitrail.backends.dvc_objects import ObjectStore, Stores, md5_of

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_AT_ONCE = 4  # each may hold a shard in memory


def side_by_side(work: Callable[[Item], object], items: Iterable[Item]) -> int:
    """Returns for how many `work` was true."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return sum(map(bool, pool.map(work, items)))


def objects_of(stores: Stores, folder: Path, oid: str) -> dict[str, Path | None]:
    """Each with where it lies in the workspace. The output's own comes last, as DVC expects."""
    if not oid.endswith(".dir"):
        return {oid: folder}
    sound(stores, oid, None)
    return {own: folder / name for name, own in stores.cache.listing(oid).items()} | {oid: None}


def sound(stores: Stores, oid: str, in_workspace: Path | None) -> bytes | None:
    """An object of the cache. If it is damaged or missing there, any sound copy takes its place."""
    if (content := stores.cache.read(oid)) is not None:
        return content
    path = stores.cached_path(oid)
    content = next(_copies(stores, oid, in_workspace), None)
    if path.exists():
        outcome = "It is mended." if content is not None else "Its step will run again."
        log.warning("The object %s in DVC's cache was corrupt. %s", oid[:12], outcome)
        if content is None:
            path.unlink()
        else:  # in place, since the archive may have a link to it
            path.chmod(0o644)
            path.write_bytes(content)
    elif content is not None:
        stores.cache.write(oid, content)
    if content is not None:
        path.chmod(0o444)
    return content


def _copies(stores: Stores, oid: str, in_workspace: Path | None) -> Iterator[bytes]:
    if in_workspace and in_workspace.is_file() and md5_of(own := in_workspace.read_bytes()) == oid:
        yield own
    if (remote := stores.remote) and (content := remote.read(oid)) is not None:
        yield content


def push_outputs(stores: Stores, remote: ObjectStore) -> int:
    there, count = remote.oids(), 0

    def push(item: tuple[str, Path | None]) -> bool:
        if (content := None if item[0] in there else sound(stores, *item)) is not None:
            remote.write(item[0], content)
        return content is not None

    for folder, oid in stores.locked().items():
        *files, last = objects_of(stores, folder, oid).items()
        count += side_by_side(push, files) + push(last)
    return count


def restore_outputs(stores: Stores) -> list[str]:
    """Make the workspace what dvc.lock says. Returns the outputs for which no sound copy exists."""
    lost = []
    for folder, oid in stores.locked().items():
        objects = objects_of(stores, folder, oid)
        found = side_by_side(lambda item: sound(stores, *item) is not None, objects.items())
        if found == len(objects):
            stores.check_out(folder)
            continue
        lost.append(folder.name)
        # Or `push` would take a corrupt object there for a sound one.
        for own in objects if (remote := stores.remote) else []:
            if remote and not stores.cached_path(own).exists():
                remote.remove(own)
    return lost


def needed(stores: Stores) -> dict[str, Path | None]:
    """All the objects of dvc.lock."""
    found: dict[str, Path | None] = {}
    for folder, oid in stores.locked().items():
        found |= objects_of(stores, folder, oid)
    return found
