"""The stages of dvc.yaml, as tasks."""

from pathlib import Path

from vitrail.steps.runner import StepReport, run_step
from vitrail.tasks.guard import guarded, vitrail_task


def _stage(name: str, project: str | Path) -> StepReport:
    return guarded(name, project, lambda opened: run_step(opened, name))


@vitrail_task
def define(project: str | Path) -> StepReport:
    """Check params.yaml, and resolve it for each step."""
    return _stage("define", project)


@vitrail_task
def scan(project: str | Path) -> StepReport:
    """Resolve the manifest's rows to file digests. Always runs."""
    return _stage("scan", project)


@vitrail_task
def ingest(project: str | Path) -> StepReport:
    """Decode new and changed files into the store."""
    return _stage("ingest", project)


@vitrail_task
def validate(project: str | Path) -> StepReport:
    """Run the suites in expectations/, and fail if one does."""
    return _stage("validate", project)


@vitrail_task
def split(project: str | Path) -> StepReport:
    """Give each new patient a side."""
    return _stage("split", project)


@vitrail_task
def audit(project: str | Path) -> StepReport:
    """Audit the data, and fail on a blocking finding."""
    return _stage("audit", project)


@vitrail_task
def train(project: str | Path) -> StepReport:
    """Train a candidate, and register it."""
    return _stage("train", project)


@vitrail_task
def evaluate(project: str | Path) -> StepReport:
    """Score the candidate and its opponent on the test set."""
    return _stage("evaluate", project)


@vitrail_task
def gate(project: str | Path) -> StepReport:
    """Judge the candidate. A verdict is a result, not a failure, and nothing is promoted."""
    return _stage("gate", project)
