"""Keep each model's data and config, whatever becomes of the workspace, of git or of DVC's cache.

Files are named by their SHA-256, so versions share them. A *listing* says which make up a version.
"""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.files import sha256_file
from vitrail.project.layout import Project
from vitrail.project.records import Records, keep_json
from vitrail.project.shelf import archived
from vitrail.release.ledger import Ledger

STORE, SPLIT, RESULTS = "ingest", "split", "results.parquet"
REFERENCE = "features.parquet"  # for drift
JOB, STARTING_WEIGHTS = "train.json", "starting-weights"


def files_in(folder: Path, prefix: str = "") -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return {(prefix / path.relative_to(folder)).as_posix(): path for path in found}


def _put(source: Path, target: Path, link: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        same_disk = source.stat().st_dev == target.parent.stat().st_dev
        (os.link if link and same_disk else shutil.copyfile)(source.resolve(), scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@dataclass(frozen=True)
class Archive:
    project: Project

    def path(self, digest: str) -> Path:
        """One that another machine made is fetched first."""
        return archived(self.project, digest)

    def needed(self, ledger: Ledger) -> set[Path]:
        listings = self.listings(ledger).values()
        return {self.project.archive / digest for own in listings for digest in own.values()}

    def keep(self, files: Mapping[str, Path], frozen: Mapping[Path, Path] = {}) -> str:
        """Returns the listing's digest. A `frozen` copy never changes, so it is linked to."""
        listing = {}
        for name, path in files.items():
            listing[name] = path.stem if path.parent.name == "shards" else sha256_file(path)
            if not (target := self.project.archive / listing[name]).exists():
                copy = frozen.get(path, path)
                linked = path in frozen and copy.exists() and sha256_file(copy) == target.name
                _put(copy if linked else path, target, linked)
        return keep_json(self.project, listing)

    def listing(self, ledger: Ledger, digest: str) -> dict[str, str]:
        """As it is after any withdrawals."""
        return Records.of(self.project).json(ledger.listing_now(digest), "An archive's listing")

    def trained_on(self, ledger: Ledger, version: int) -> dict[str, str]:
        """The listing of that version's data, config and starting weights."""
        return self.listing(ledger, ledger.models[ledger.require_kept(version)]["archive"])

    def faults(self, listing: Mapping[str, str]) -> Iterator[str]:
        for name, digest in listing.items():
            if not (path := self.path(digest)).is_file():
                yield f"{path}, the archived {name}, is missing."
            elif sha256_file(path) != digest:
                yield f"{path}, the archived {name}, was changed."

    def require(self, listing: Mapping[str, str]) -> None:
        if fault := next(self.faults(listing), None):
            raise CheckFailed(f"{fault} Restore it from a backup.")

    def restore(self, listing: Mapping[str, str], folder: Path) -> None:
        """The files may be links into the archive: replace them, and never write in them."""
        self.require(listing)
        for name, digest in listing.items():
            _put(self.path(digest), folder / name, link=True)

    def listings(self, ledger: Ledger) -> dict[str, dict[str, str]]:
        """All that the ledger names, by their present digests."""
        kept = (
            e
            for e in ledger.entries
            if "archive" in e and e["number"] >= ledger.models[e["version"]]["number"]
        )
        digests = {ledger.listing_now(e["archive"]) for e in kept if e["version"] in ledger.kept}
        return {digest: self.listing(ledger, digest) for digest in sorted(digests)}
