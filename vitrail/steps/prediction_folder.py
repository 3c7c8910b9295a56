"""The folder that `predict` fills, where a prediction is files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import pandas as pd

from vitrail.data.manifest import Manifest
from vitrail.data.templates import EXTENSION
from vitrail.errors import InputError
from vitrail.files import new_folder, require_folder, sha256_file, write_bytes
from vitrail.project.layout import Project

TABLE = "predictions.csv"
_WRITTEN = ".written.csv"  # each file that `predict` left, with its digest


def _listing(folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if not path.is_dir() and path.name != _WRITTEN)
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in sorted(files)}


def check_folder(project: Project, source: Path, manifest: Manifest, out: Path) -> None:
    """It is replaced whole, so it must hold nothing but an earlier run's files, unedited."""
    place = out.resolve()
    inputs = [source, *(manifest.root / name for name in manifest.images)]
    if project.manages(out) or any(
        isinstance(own, Path)
        and (own.resolve().is_relative_to(place) or place.is_relative_to(own.resolve()))
        for own in inputs
    ):
        raise InputError(
            f"--out {out}: that lies among the input or the project's own files. Pick another "
            "folder."
        )
    require_folder(out)
    if out.exists() and any(out.iterdir()):
        written = {}
        with suppress(OSError, ValueError, KeyError):
            written = pd.read_csv(out / _WRITTEN, index_col="file", dtype=str)["sha256"].to_dict()
        if not written or not _listing(out).items() <= written.items():
            raise InputError(
                f"--out {out}: has files that `predict` did not write, or that were edited. Pick "
                "a new folder."
            )


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    with new_folder(out.resolve()) as scratch:
        yield scratch
        listing = pd.Series(_listing(scratch), name="sha256").rename_axis("file")
        write_bytes(scratch / _WRITTEN, listing.to_csv().encode())


def stems_of(cases: Mapping[object, list[str]], root: Path) -> dict[object, str]:
    """Each case's path in the folder, as its input's below the folder that all share."""
    paths = {
        row: [PurePosixPath(os.path.normpath(f"/{root.name or '_'}/{name}")) for name in own]
        for row, own in cases.items()
    }
    shared = PurePosixPath(os.path.commonpath([own[0].parent for own in paths.values()]))

    def stem(own: list[PurePosixPath], bare: bool) -> str:
        names = (EXTENSION.sub("", path.name) or path.name if bare else path.name for path in own)
        return str(own[0].parent.relative_to(shared) / "_to_".join(names))

    stems = pd.Series({row: stem(own, True) for row, own in paths.items()}, dtype=str)
    # `a.jpg` beside `a.png` keeps its extension, and a row that is listed again gets a number.
    alike = stems.str.casefold().duplicated(keep=False)
    stems[alike] = [stem(paths[row], False) for row in stems.index[alike]]
    repeat = stems.groupby(stems.str.casefold()).cumcount()
    return dict(stems.mask(repeat > 0, stems + " (" + (repeat + 1).astype(str) + ")"))
