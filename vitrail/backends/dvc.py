"""Run and inspect the stages of dvc.yaml in this process. DVC's API is internal: keep it here."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.config import Config
from dvc.dvcfile import FileMixin, Lockfile, ProjectFile
from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo, lock_repo
from dvc.repo.graph import build_graph
from dvc.stage.serialize import to_single_stage_lockfile

from vitrail.errors import InputError, Unavailable, VitrailError
from vitrail.files import holds

logging.getLogger("dvc").setLevel(logging.WARNING)  # it announces each write of dvc.lock

_last_read: dict[str, tuple[bytes, Any]] = {}  # by file name, its content and what that says
_open: ContextVar[dict[Path, Any]] = ContextVar("repositories")


@dataclass(frozen=True)
class Stage:
    name: str
    upstream: list[str]
    inputs: list[Path]
    change: str | None  # why DVC would run it, `always_changed` aside


@contextmanager
def kept_open() -> Iterator[None]:
    """In this block, all calls about one project share a repository and its graph of stages."""
    token = _open.set(_open.get({}))
    try:
        yield
    finally:
        _open.reset(token)


@contextmanager
def repository(root: Path) -> Iterator[Any]:
    # The default site cache is shared by the whole machine. Nothing here needs git.
    config = {"core": {"site_cache_dir": str(root / ".dvc" / "tmp" / "site"), "no_scm": True}}
    try:
        if root not in (repos := _open.get({})):
            repos[root] = Repo(str(root), config=config)
        with repos[root] as repo:  # its end closes files, which the next use opens again
            yield repo
    except LockError:
        raise Unavailable(f"{root} is busy: another run is at work. Try again after it.") from None
    except DvcException as error:
        raise InputError(
            f"{root}: DVC says: {error}. Correct that file. `vitrail init` restores a missing "
            "dvc.yaml or expectations/, and a run remakes a deleted dvc.lock."
        ) from error


def set_git_use(root: Path, under_git: bool) -> None:
    """Unless told, DVC's own commands refuse to work outside git or where it ignores them."""
    config = Config(str(root / ".dvc"))
    if config["core"].get("no_scm", False) == under_git:
        with config.edit("local") as local:
            local["core"]["no_scm"] = not under_git


def _read(file: FileMixin) -> Any:
    """A run asks for dvc.yaml and dvc.lock dozens of times, and DVC's parser is slow."""
    if not (path := Path(file.path)).is_file():
        return file.load()
    content = path.read_bytes()
    if (last := _last_read.get(path.name)) and last[0] == content:
        return deepcopy(last[1])
    data = file.load()
    if holds(path, content):  # or a run has written to it meanwhile
        _last_read[path.name] = content, deepcopy(data)
    return data


def _lock_of(repo: Any) -> Any:
    return _read(Lockfile(repo, str(Path(repo.root_dir, "dvc.lock"))))


def _stages(repo: Any) -> list[Any]:
    # From the one file: a search for others would walk any source images in the project.
    file = ProjectFile(repo, str(Path(repo.root_dir, "dvc.yaml")))
    file.contents, file.lockfile_contents = _read(file), _lock_of(repo)
    return list(file.stages.values())


def _graph(repo: Any) -> Any:
    paths = (Path(repo.root_dir, name) for name in ("dvc.yaml", "dvc.lock", "params.yaml"))
    basis = [path.is_file() and path.read_bytes() for path in paths]
    if getattr(repo, "graph_basis", None) != basis:
        repo.kept_graph, repo.graph_basis = build_graph(_stages(repo)), basis
    return repo.kept_graph


def _stages_up_to(repo: Any, last: str) -> list[tuple[Any, list[str]]]:
    """`last` and all that it needs, in running order, each with its direct upstream stages."""
    graph = _graph(repo)
    ordered: dict[Any, list[str]] = {}

    def visit(stage: Any) -> None:
        for upstream in graph[stage]:
            if upstream not in ordered:
                visit(upstream)
        ordered[stage] = [upstream.name for upstream in graph[stage]]

    for stage in graph:
        if stage.name == last:
            visit(stage)
            return list(ordered.items())
    raise InputError(
        f"dvc.yaml: expected a stage `{last}`. Delete the file and run `vitrail init`."
    )


def _change(stage: Any) -> str | None:
    if not any(out.hash_info for out in stage.outs):
        return "not run yet"
    if stage.changed_stage():
        return "its command changed"
    try:
        for entry in [*stage.deps, *stage.outs]:
            for state in entry.status().values():
                return f"{entry.def_path} is {state}"
    except FileNotFoundError:
        return "a run is rewriting its files"
    return None


def inspect_stages(root: Path, last: str) -> list[Stage]:
    """Takes no lock, so it answers during a run."""
    with repository(root) as repo:
        return [
            Stage(stage.name, upstream, [Path(dep.fs_path) for dep in stage.deps], _change(stage))
            for stage, upstream in _stages_up_to(repo, last)
        ]


@contextmanager
def _locked(root: Path, name: str) -> Iterator[Any]:
    with repository(root) as repo, lock_repo(repo), repo.scm_context(quiet=True):
        *earlier, (stage, _) = _stages_up_to(repo, name)
        for upstream, _ in earlier:
            _require_current(upstream, f"`{name}`")
        yield stage


def _require_current(stage: Any, wanted_by: str) -> None:
    if change := _change(stage):
        raise InputError(
            f"{wanted_by} needs `{stage.name}`, which is out of date ({change}). "
            "Run that step first, or `vitrail run`."
        )


@contextmanager
def holding_current(root: Path, name: str) -> Iterator[None]:
    """Keep other runs away from the outputs of `name`, which must be up to date."""
    with _locked(root, name) as stage:
        _require_current(stage, "This")
        yield


@contextmanager
def holding(root: Path) -> Iterator[None]:
    """Keep other runs away from the project."""
    with repository(root) as repo, lock_repo(repo):
        yield


def stage_paths(root: Path, name: str) -> tuple[list[str], list[str]]:
    """Its inputs and its outputs, as dvc.yaml has them."""
    with repository(root) as repo:
        stage = _stages_up_to(repo, name)[-1][0]
        return [dep.def_path for dep in stage.deps], [out.def_path for out in stage.outs]


def outputs(repo: Any) -> list[Any]:
    return [out for stage in _stages(repo) for out in stage.outs if out.use_cache]


def run_stage(root: Path, name: str, work: Callable[[], None]) -> bool:
    """Do `work` as the stage `name` unless it is up to date, as `dvc repro` would. True if run."""
    with _locked(root, name) as stage:
        if not stage.changed():
            return False
        try:
            stage.save_deps()
            stage.remove_outs()
            work()
        finally:
            stage.repo.graph_basis = None  # the stage no longer is what dvc.lock says
        if changed := [dep.def_path for dep in stage.deps if dep.workspace_status()]:
            raise VitrailError(f"{changed[0]} changed while `{name}` was running. Run again.")
        stage.save(run_cache=False)
        stage.commit(relink=False)
        if _lock_of(stage.repo).get("stages", {}).get(name) != to_single_stage_lockfile(stage):
            stage.dump(update_pipeline=False)
        return True
