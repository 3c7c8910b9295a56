"""Images from outside the project: one file, a folder, or a manifest."""

import logging
import os
from pathlib import Path

import pandas as pd

from vitrail.data import decode, tables
from vitrail.data.manifest import Manifest, read_manifest, source_paths
from vitrail.errors import InputError
from vitrail.problem.config import Data
from vitrail.text import counted, some

log = logging.getLogger(__name__)


def is_manifest(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() in tables.SUFFIXES


def open_manifest(path: Path, data: Data, project_root: Path) -> Manifest:
    """Images are looked for beside the manifest, and failing that where the project's own lie."""
    roots = list(dict.fromkeys([path.parent, source_paths(data, project_root)[1]]))
    manifest = read_manifest(path, data, roots)
    if manifest.root != path.parent:
        log.info("No image lies beside %s. Using those in %s.", path, manifest.root)
    return manifest


def open_files(path: Path) -> Manifest:
    """A manifest without columns, for one file or for every image under a folder."""
    if not path.exists():
        raise InputError(f"{path}: expected an image, a folder or a manifest, found nothing there.")
    root, names = (path, _images_under(path)) if path.is_dir() else (path.parent, [path.name])
    return Manifest(pd.DataFrame(index=range(len(names))), pd.Series(names, dtype=str), root)


def _images_under(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}).")

    images: list[str] = []
    others: list[str] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            (images if _is_image(path) else others).append(path.relative_to(folder).as_posix())
    if not images:
        raise InputError(f"{folder}: expected PNG, JPEG, TIFF or DICOM files, found none.")
    if others:
        log.info("Passed over %s of other types: %s.", counted(len(others), "file"), some(others))
    return sorted(images)


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in decode.SUFFIXES:
        return True
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    with path.open("rb") as file:  # DICOM files often have no extension
        return decode.is_dicom(file.read(132))
