"""Free the space of models that were never in use, and of outputs that are no longer current."""

from collections import Counter
from pathlib import Path

from vitrail.backends.dvc import holding
from vitrail.backends.dvc_objects import stores
from vitrail.evidence.archive import Archive
from vitrail.files import Json, remove
from vitrail.project.layout import Project
from vitrail.project.outputs import own_objects
from vitrail.project.shelf import shelf_in, writable
from vitrail.release.ledger import Ledger, append, read_ledger
from vitrail.team.cache import needed


def _unused(ledger: Ledger, newest: int) -> list[int]:
    """Never champion, canary or shadow, and not among the `newest`."""
    used = {entry["version"] for entry in ledger.changes} | {ledger.candidate}
    used |= {entry["challenger"] for entry in ledger.events("deployed")}
    return [
        version for version in sorted(ledger.kept, reverse=True)[newest:] if version not in used
    ]


def collect(project: Project, newest: int, confirm: bool) -> Json:
    """The ledger's entries and records stay, so lineage still answers for every version."""

    def entry(ledger: Ledger) -> Json | None:
        versions = _unused(ledger, newest)
        return {"event": "collected", "versions": versions} if versions else None

    with holding(project.root), stores(project.root) as own:
        shelves = [writable(shelf_in(r, project), project) for r in filter(None, [own.remote])]
        before, current = read_ledger(project), needed(own)
        if confirm:
            append(project, entry)  # first, so that none of them can be promoted meanwhile
        ledger = read_ledger(project)
        if not confirm and (planned := entry(ledger)):
            ledger.apply(planned)
        kept = Archive(project).needed(ledger) | {
            project.bundle(ledger.identity(v)) for v in ledger.kept
        }
        spare = [
            p
            for name in ("archive", "bundles")
            for p in (project.state / name).glob("[!.]*")
            if p not in kept
        ]
        spare += [own.cached_path(o) for o in own_objects(own.cache, project) if o not in current]
        freed = _size(spare)
        remote_files = [
            (shelf, name)
            for shelf in shelves
            for name in shelf.names()
            if "/" in name and project.state.joinpath(*name.split("/")[:2]) not in kept
        ]
        if confirm:
            for path in spare:
                remove(path)
            for shelf, name in remote_files:
                shelf.remove(name)
    versions = sorted(before.kept - ledger.kept)
    return {
        "versions": versions,
        "bytes": freed,
        "remote_files": len(remote_files),
        "done": confirm,
    }


def _size(paths: list[Path]) -> int:
    """A file with a link that stays frees nothing."""
    found = [own.stat() for path in paths for own in (path.iterdir() if path.is_dir() else [path])]
    links = Counter(own.st_ino for own in found)
    return sum({o.st_ino: o.st_size for o in found if links[o.st_ino] == o.st_nlink}.values())
