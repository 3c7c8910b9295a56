"""Find the image files under a folder."""

import os
from pathlib import Path

from vitrail.data.buckets import BucketPath
from vitrail.data.decode import is_image
from vitrail.data.tables import MAX_ROWS
from vitrail.errors import InputError


def list_files(folder: Path) -> tuple[list[str], list[str]]:
    """The images and the other files, sorted, as paths from `folder`. None is hidden."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}).")

    images: list[str] = []
    others: list[str] = []
    if isinstance(folder, BucketPath):
        for name in folder.below():
            if not any(part.startswith((".", "__MACOSX")) for part in name.split("/")):
                (images if is_image(folder / name) else others).append(name)
        return images, others
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in names:
            if not name.startswith("."):
                (images if is_image(here / name) else others).append(prefix + name)
        if len(images) + len(others) > MAX_ROWS:
            raise InputError(f"{folder}: over the limit of {MAX_ROWS:,} files. Pick a part of it.")
    return sorted(images), sorted(others)
