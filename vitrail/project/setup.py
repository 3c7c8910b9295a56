"""Make a folder into a project. Nothing that is already there is overwritten."""

import secrets
import shutil
import subprocess
from pathlib import Path

import vitrail
from vitrail.backends.dvc import set_git_use
from vitrail.backends.mlflow_files import follow_move
from vitrail.errors import InputError
from vitrail.files import holds, require_folder, write_bytes, write_if_changed
from vitrail.problem.suites import suite_files
from vitrail.project.code import code_stamp
from vitrail.project.database import create_database, has_local_database, require_database
from vitrail.project.key import create_key, has_key, load_key
from vitrail.project.layout import Project

TEMPLATE = Path(vitrail.__file__).parent / "template"
# Under its own name, DVC would take it for a pipeline wherever the package lies in a project.
_STORED_AS = {"dvc.yaml": "stages.yaml"}

# Each folder with patient data or secrets ignores itself, whatever the user's own rules. That
# includes the ignore file, or `git clean` and `git stash -u` would remove it.
_HOUSEKEEPING = {
    "artifacts/.gitignore": "*\n",
    ".vitrail/.gitignore": "*\n!project.json\n",
    ".vitrail/overrides.json": "{}\n",
    ".dvc/cache/.gitignore": "*\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
}


def create_project(folder: Path) -> tuple[Project, list[str]]:
    """Returns the project, and the template files that it lacked."""
    project = Project(folder.resolve())
    require_folder(project.root)
    _refuse_foreign_artifacts(project)
    names = ["params.yaml", "dvc.yaml", "pipelines.yaml"]
    if not suite_files(project.suites):
        names += [f"expectations/{path.name}" for path in suite_files(TEMPLATE / "expectations")]
    lacking = [name for name in names if not (project.root / name).exists()]
    for name in lacking:
        write_bytes(project.root / name, (TEMPLATE / _STORED_AS.get(name, name)).read_bytes())
    _keep_house(project)
    if not has_key(project):
        id_ = secrets.token_hex(8)
        if not has_local_database(project):
            create_database(project, id_)
        create_key(project, id_)
    return project, lacking


def config_files(project: Project) -> list[Path]:
    """All that a git clone has of a project, but for dvc.lock."""
    names = ("params.yaml", "dvc.yaml", "pipelines.yaml", ".dvc/config", ".vitrail/project.json")
    return [*filter(Path.exists, map(project.root.joinpath, names)), *suite_files(project.suites)]


def write_params(project: Project, content: bytes) -> Path:
    """In place of the starter params.yaml, or beside one that has other settings."""
    starter = (TEMPLATE / "params.yaml").read_bytes()
    free = holds(project.params, starter) or holds(project.params, content)
    path = project.params if free else project.root / "params.proposed.yaml"
    write_bytes(path, content)
    return path


def _refuse_foreign_artifacts(project: Project) -> None:
    """Steps delete their output folders, which have names that anyone might use."""
    marker = project.artifact(".gitignore")
    ours = has_key(project) or holds(marker, _HOUSEKEEPING["artifacts/.gitignore"].encode())
    if not ours and any(marker.parent.glob("*")):
        raise InputError(
            f"{marker.parent}: vitrail keeps its outputs in a folder of this name, and would "
            "overwrite what is there. Rename it, or make the project in another folder."
        )


def make_ready(project: Project) -> None:
    """Before any stage runs. A folder with only a params.yaml becomes a project here."""
    if has_key(project):
        _keep_house(project)
    else:
        create_project(project.root)


def require_state(project: Project) -> None:
    """Check for what a git clone lacks: the right key, and the database."""
    load_key(project)
    require_database(project)


def require_ready(project: Project) -> None:
    make_ready(project)
    require_state(project)


def _keep_house(project: Project) -> None:
    """Repeated before each run, since a project may have moved, or joined or left git."""
    for name, text in _HOUSEKEEPING.items():
        if not (project.root / name).exists():
            write_bytes(project.root / name, text.encode())
    set_git_use(project.root, _under_git(project))
    follow_move(project.state)
    write_if_changed(project.code_stamp, code_stamp())


def _under_git(project: Project) -> bool:
    if not shutil.which("git"):
        return False
    command = ["git", "check-ignore", "dvc.yaml", "dvc.lock", ".dvc"]
    # Status 1: in a repository, and none of these is ignored.
    return subprocess.run(command, cwd=project.root, capture_output=True).returncode == 1
