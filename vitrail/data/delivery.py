"""Data from outside the project: one file, a folder, or a manifest."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from vitrail.data import open_i, tables
from vitrail.data.buckets import is_within
from vitrail.data.decode import Unreadable, read_header
from vitrail.data.listing import list_files
from vitrail.data.manifest import (
    Manifest,
    locate_images,
    no_images,
    present,
    read_folder,
    read_rows,
    source_paths,
    with_events,
)
from vitrail.data.tables import find_column
from vitrail.data.templates import PathTemplate
from vitrail.errors import InputError
from vitrail.problem.config import Data
from vitrail.text import counted, quoted, some

log = logging.getLogger(__name__)


def is_manifest(path: Path) -> bool:
    name = path.name.lower()
    if open_i.is_collection(path):
        return True
    return not path.is_dir() and name.endswith(tables.SUFFIXES) and not name.endswith(".nii.gz")


def open_manifest(path: Path, data: Data, project_root: Path) -> Manifest:
    """Images are looked for beside the manifest, and failing that where the project's own lie."""
    if data.image is None and not (data.events or data.inputs):
        raise InputError(f"{path}: params.yaml has no data.image to find its images by. Add it.")
    table, roots = read_rows(path, data), _roots(path, data, project_root)
    names = PathTemplate(data.image).names if data.image else []
    if (data.events or data.inputs) and not any(
        any(table.get(find_column(table, k), [])) for k in names
    ):
        return _with_own_events(locate_images(table, None, path.parent), path, data, project_root)
    for root in roots:
        if any(present(manifest := locate_images(table, data.image, root))):
            return _with_own_events(_announced(manifest, path), path, data, project_root)
    raise no_images(manifest, data, roots)


def open_pairs(path: Path, roles: Sequence[str]) -> Manifest:
    """A table with a column of paths for each role."""
    if not is_manifest(path):
        raise InputError(
            f"{path}: expected a table with the columns {quoted(roles)}. Give one or, to "
            "`predict`, add --fixed FILE."
        )
    table = tables.read_table(path, roles)
    manifest = Manifest(table, pd.Series("", table.index, str), path.parent)
    manifest.require(dict.fromkeys(roles, "a pair"))
    return locate_images(table, roles[0], path.parent)


def open_delivery(path: Path, data: Data, project_root: Path) -> Manifest:
    """An export laid out like the project's own. Its table may have come without the images."""
    if data.manifest is None:
        return read_folder(path, data.image)
    table = read_rows(path, data)
    for root in _roots(path, data, project_root):
        manifest = locate_images(table, data.image, root)
        # A new table may well list a few images that the project has already.
        found = sum(present(manifest))
        if found > (0 if is_within(root, path.parent) else len(table) / 10):
            return _with_own_events(_announced(manifest, path), path, data, project_root)
    if data.image:
        log.warning(
            "Found %s of its %s. Checking the table alone.", found, counted(len(table), "image")
        )
    return _with_own_events(locate_images(table, None, path.parent), path, data, project_root)


def _with_own_events(manifest: Manifest, path: Path, data: Data, project_root: Path) -> Manifest:
    """Those beside the table, under the name that the project's have, or else the project's."""
    manifest = with_events(manifest, data, [*_roots(path, data, project_root), project_root])
    if manifest.events and (beside := path.parent / manifest.events.name).exists():
        return replace(manifest, events=beside)
    if manifest.events and not is_within(manifest.events, path.parent):
        log.info("No events lie beside %s. Using %s.", path, manifest.events)
    return manifest


def _roots(path: Path, data: Data, project_root: Path) -> list[Path]:
    own_manifest, own = source_paths(data, project_root)
    roots = [path.parent, own]
    if is_within(own, own_manifest.parent):  # as with `root: export/images`
        roots.insert(0, path.parent / own.relative_to(own_manifest.parent))
    return list(dict.fromkeys(roots))


def _announced(manifest: Manifest, path: Path) -> Manifest:
    if not is_within(manifest.root, path.parent):
        log.info("No image lies beside %s. Using those in %s.", path, manifest.root)
    return manifest


def open_files(path: Path, series: bool) -> Manifest:
    """A manifest without columns, for one file or for every image under a folder.

    With `series`, the DICOM slices in a folder are one image.
    """
    if not path.exists():
        raise InputError(f"{path}: expected an image, a folder or a manifest, found nothing there.")
    root, (names, others) = (
        (path, list_files(path)) if path.is_dir() else (path.parent, ([path.name], []))
    )
    if not names:
        raise InputError(f"{path}: expected image files, found none.")
    if others:
        log.info("Passed over %s of other types: %s.", counted(len(others), "file"), some(others))
    if series and path.is_dir():
        folders = [name.rpartition("/")[0] or "." for name in names]
        sliced = {folder: _holds_slices(root / folder) for folder in set(folders)}
        pairs = zip(names, folders, strict=True)
        names = list(dict.fromkeys(folder if sliced[folder] else name for name, folder in pairs))
    return Manifest(pd.DataFrame(index=range(len(names))), pd.Series(names, dtype=str), root)


def _holds_slices(folder: Path) -> bool:
    try:
        return read_header(folder, ["NumberOfFrames"])["NumberOfFrames"] in ("", "1")
    except Unreadable:
        return False
