"""The project's own folder in DVC's default remote, for what is no step's output.

It has the published bundles, the archive and the heads, under their paths from `.vitrail/`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.files import new_folder, write_bytes
from vitrail.project.key import project_id
from vitrail.project.layout import Project

if TYPE_CHECKING:
    from vitrail.backends.dvc_objects import Folder, ObjectStore


def shelf_in(remote: "ObjectStore", project: Project) -> "Folder":
    return remote.folder.under(f"vitrail/{project_id(project)}")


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
    return folder


def archived(project: Project, digest: str) -> Path:
    if not (path := project.archive / digest).exists():
        with _shelf(project) as shelf:
            if shelf and (content := shelf.read(f"archive/{digest}")) is not None:
                write_bytes(path, content)
    return path
