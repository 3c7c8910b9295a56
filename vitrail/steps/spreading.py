"""Decoding, training and scoring on the Ray cluster of params.yaml, if it names one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from vitrail.backends.ray import Cluster, cluster
from vitrail.data.manifest import Manifest
from vitrail.models.bundle import Bundle
from vitrail.problem.config import load_config
from vitrail.progress import progress
from vitrail.project.code import code_version
from vitrail.project.layout import Project
from vitrail.training.job import Events, Job

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor
    from vitrail.serving.batch import ScoredBatch, Scores

_FILES_A_TASK, _CASES_A_TASK = 64, 1024


def ray_address(project: Project) -> str | None:
    return load_config(project.params).cluster.ray


def _fault(code: str, paths: list[Path]) -> str:
    if code_version() != code:
        return f"has vitrail {code_version()}, and this is {code}. Install the same on all"
    unseen = [str(path) for path in paths if not path.exists()]
    return f"cannot see {unseen[0]}. Mount it at that path on every node" if unseen else ""


@contextmanager
def joined(address: str, paths: list[Path]) -> Iterator[Cluster]:
    """A node that cannot see the files would call them all unreadable."""
    with cluster(address) as own:
        own.require(partial(_fault, code_version(), paths))
        yield own


def file_mapper(project: Project, root: Path) -> Callable[..., Iterator[Any]] | None:
    """In place of `map_files`."""
    if not (address := ray_address(project)):
        return None

    def spread(label: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if not items:
            return
        with joined(address, [root]) as own, progress(label, len(items)) as bar:
            for results in own.map(
                lambda part: [work(item) for item in part], items, _FILES_A_TASK
            ):
                bar.update(len(results))
                yield from results

    return spread


def train_on(address: str, job: Job, rows: pd.DataFrame, events: Events) -> None:
    from vitrail.training.launch import followed, take_part

    job.save(rows)
    paths = [Path(own) for own in (job.folder, job.store, job.weights) if own]
    with joined(address, paths) as own, followed(Path(job.folder), events) as catch_up:
        own.together(partial(take_part, Path(job.folder)), catch_up)


_loaded: dict[str, "Predictor"] = {}  # in a Ray worker, which serves many tasks


def _score_part(
    identity: str, files: dict[str, bytes], root: Path, cases: Sequence[Any]
) -> "Scores":
    from vitrail.models.predictor import load_predictor
    from vitrail.serving.batch import score_cases

    if identity not in _loaded:
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            _loaded[identity] = load_predictor(Path(folder), identity)
    return score_cases(
        _loaded[identity], root, dict(cases), mapper=lambda _, work, own: map(work, own)
    )


def score_on(address: str, folder: Path, bundle: Bundle, manifest: Manifest) -> "ScoredBatch":
    from vitrail.serving.batch import ScoredBatch, cases_in

    files, root = {path.name: path.read_bytes() for path in folder.iterdir()}, manifest.root
    root = root.absolute() if isinstance(root, Path) else root
    cases, work = cases_in(manifest, bundle), partial(_score_part, folder.name, files, root)
    with joined(address, [root]) as own:
        parts = list(own.map(work, list(cases.items()), _CASES_A_TASK, gpu=own.count("GPU") > 0))
    return ScoredBatch.of(parts, manifest.root, cases)
