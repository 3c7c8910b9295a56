"""The project's own folder in DVC's default remote, for what is no step's output.

It has the published bundles, the archive and the heads, under their paths from `.vitrail/`.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.errors import CheckFailed, VitrailError
from vitrail.files import new_folder, write_bytes
from vitrail.project.chain import LEDGER
from vitrail.project.key import project_id
from vitrail.project.layout import Project

if TYPE_CHECKING:
    from vitrail.backends.dvc_objects import Folder, ObjectStore


def shelf_in(remote: "ObjectStore", project: Project) -> "Folder":
    return remote.folder.under(f"vitrail/{project_id(project)}")


def is_ahead(shelf: "Folder", project: Project) -> bool:
    """Whether a copy with another ledger has pushed there, as seen from an older backup."""
    head = json.loads(shelf.read(LEDGER.head_path(project).name) or b"{}")
    return bool(head) and head["digest"] not in {row.digest for row in LEDGER.stored(project)[0]}


def writable(shelf: "Folder", project: Project) -> "Folder":
    if is_ahead(shelf, project):
        raise CheckFailed(
            f"{shelf.title} has a history of this project that this copy's ledger lacks, so it is "
            "left as it is. If this copy is to replace that one, give it a new remote."
        )
    return shelf


def _corrupt(shelf: "Folder", name: str) -> CheckFailed:
    return CheckFailed(
        f"{shelf.title} has a corrupt {name}. Delete it there, and run `vitrail push` on a machine "
        "that has it."
    )


@contextmanager
def _shelf(project: Project) -> Iterator["Folder | None"]:
    from vitrail.backends.dvc_objects import stores

    if not (project.root / ".dvc/config").exists():
        yield None
        return
    with stores(project.root) as own:
        yield shelf_in(remote, project) if (remote := own.remote) else None


def published(project: Project, identity: str) -> Path:
    """A bundle's folder. One that another machine trained is fetched first."""
    if not (folder := project.bundle(identity)).exists():
        with _shelf(project) as shelf:
            own = shelf and shelf.under(f"bundles/{identity}")
            if own and "bundle.json" in (names := own.names()):  # it is written last
                with new_folder(folder) as scratch:
                    for name in names:
                        write_bytes(scratch / Path(name).name, own.read(name) or b"")
                    _require_sound(own, scratch, identity)
    return folder


def _require_sound(shelf: "Folder", folder: Path, identity: str) -> None:
    from vitrail.models.bundle import Bundle

    try:
        Bundle.load(folder, identity)
    except VitrailError:
        raise _corrupt(shelf, f"bundles/{identity}") from None


def archived(project: Project, digest: str) -> Path:
    if not (path := project.archive / digest).exists():
        with _shelf(project) as shelf:
            if shelf and (content := shelf.read(f"archive/{digest}")) is not None:
                if hashlib.sha256(content).hexdigest() != digest:
                    raise _corrupt(shelf, f"archive/{digest}")
                write_bytes(path, content)
    return path
