"""A project's config in its database, so that a worker can start with an empty disk."""

import json
from pathlib import Path

from vitrail.errors import InputError
from vitrail.files import write_if_changed
from vitrail.problem.suites import suite_files
from vitrail.project import database
from vitrail.project.key import has_key, project_id
from vitrail.project.layout import Project
from vitrail.project.servers import VARIABLE, Postgres
from vitrail.project.setup import config_files

_DEPLOYED = "deployed config"


def keep_config(project: Project) -> None:
    files = {
        path.relative_to(project.root).as_posix(): path.read_bytes().hex()
        for path in config_files(project)
    }
    with database.transaction(project) as connection:
        database.write_setting(connection, _DEPLOYED, json.dumps(files))


def checkout(folder: str, id_: str) -> Project:
    """The project's own folder if this machine has it, and otherwise one of the worker's."""
    own = Project(Path(folder).resolve())
    if not id_ or (has_key(own) and project_id(own) == id_):
        return Project.at(folder)
    from platformdirs import user_cache_path

    project = Project(user_cache_path("vitrail") / "projects" / id_)
    if not isinstance(server := database.server_of(project, id_=id_), Postgres):
        raise InputError(
            f"This worker has no folder of the project. Give it one, or set {VARIABLE}."
        )
    with database.connected(server) as connection:
        files = json.loads(database.read_setting(connection, _DEPLOYED) or "{}")
    project.root.mkdir(0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_if_changed(project.root / name, bytes.fromhex(content))
    for path in set(suite_files(project.suites)) - {project.root / name for name in files}:
        path.unlink()
    return Project.at(project.root)
