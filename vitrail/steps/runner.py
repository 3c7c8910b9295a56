"""Run steps as DVC stages, and keep a journal of what ran."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from vitrail.backends.dvc import inspect_stages, run_stage
from vitrail.evidence.openlineage import reported
from vitrail.files import remove, write_if_changed
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.key import project_id
from vitrail.project.layout import OWNER, Project
from vitrail.project.setup import require_ready
from vitrail.project.snapshots import take_snapshot
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import opponent_pin
from vitrail.release.withdrawn import require_finished
from vitrail.steps import checks, define, evaluate, prepare, release, train
from vitrail.steps.external import external_pin
from vitrail.steps.jobs import weights_pin
from vitrail.team.sharing import hand_on
from vitrail.team.turns import turn

log = logging.getLogger(__name__)

WORK: dict[str, Callable[[Project], None]] = {
    "define": define.define,
    "scan": prepare.scan,
    "ingest": prepare.ingest,
    "validate": checks.validate,
    "split": prepare.split,
    "audit": checks.audit,
    "train": train.train,
    "evaluate": evaluate.evaluate,
    "gate": release.gate,
}


@dataclass(frozen=True)
class StepReport:
    name: str
    status: Literal["ran", "cached", "failed"]
    seconds: float


_journal: ContextVar[list[StepReport]] = ContextVar("journal")


@contextmanager
def journal() -> Iterator[list[StepReport]]:
    """Collects every step's report, also when a later step raises."""
    reports = _journal.get([])  # one that is open already goes on
    token = _journal.set(reports)
    try:
        yield reports
    finally:
        _journal.reset(token)


def report(name: str, status: Literal["ran", "cached", "failed"], seconds: float) -> StepReport:
    entry = StepReport(name, status, round(seconds, 2))
    _journal.get([]).append(entry)
    log.info("%-9s %s", name, status if status == "cached" else f"{status:<6} {seconds:5.1f} s")
    return entry


def open_for_work(project: Project) -> None:
    require_ready(project)
    require_finished(project, read_ledger(project))


def do_work(project: Project, name: str) -> None:
    """The bare work of a step, as `dvc repro` calls it."""
    if name not in ("define", "gate"):
        note_access(project, f"step {name}")
    with reported(project, name):
        WORK[name](project)
    write_if_changed(project.artifact(name) / OWNER, project_id(project).encode())
    # The opponent follows from the ledger, which DVC cannot see, and from the trained model.
    if name in ("scan", "train"):
        write_if_changed(project.opponent_pin, opponent_pin(project))
    if name == "scan":
        recipe = define.step_config(project, "train")["train"]
        write_if_changed(project.weights_pin, weights_pin(project, recipe))
        write_if_changed(project.external_pin, external_pin(project, load_config(project.params)))


def run_step(project: Project, name: str) -> StepReport:
    """Bring one step up to date. Those before it must be so already."""
    started = time.monotonic()
    try:
        with turn(project):
            require_finished(project, read_ledger(project))
            with _marked(project, name):
                ran = run_stage(project.root, name, lambda: do_work(project, name))
            with turn(project):  # which may have been lost during a long step
                hand_on(project)
    except Exception:
        report(name, "failed", time.monotonic() - started)
        raise
    return report(name, "ran" if ran else "cached", time.monotonic() - started)


@contextmanager
def _marked(project: Project, name: str) -> Iterator[None]:
    """A killed process can say nothing, so the next one speaks for it."""
    if (mark := project.state / "running").exists():
        log.warning(
            "The last run was killed during `%s`. Finished steps are kept.", mark.read_text()
        )
        remove(*project.artifact("").rglob(".*.partial"))
    try:
        mark.write_text(name)
        yield
    finally:
        mark.unlink(missing_ok=True)


def update(project: Project, last: str, first: str = "define") -> None:
    """Bring the steps from `first` to `last` up to date, without Prefect."""
    names = list(WORK)[list(WORK).index(first) :]
    with turn(project):
        note_access(project, f"open the results of {last}")
        if project.overrides.read_bytes().strip() != b"{}":
            log.info("With the overrides of the pipeline that ran last. `vitrail run` ends them.")
        for stage in inspect_stages(project.root, last):
            if stage.name in names:  # stages that a user added are left to `dvc repro`
                run_step(project, stage.name)
        take_snapshot(project)
