"""Tasks with side effects, which are therefore no DVC stages."""

from pathlib import Path

from vitrail.errors import InputError
from vitrail.project.layout import Project
from vitrail.project.snapshots import take_snapshot
from vitrail.steps import release, use
from vitrail.tasks.guard import guarded, vitrail_task


@vitrail_task
def snapshot(project: str | Path) -> str:
    """Keep the lock, config and suites in the project database. Returns their digest."""
    return guarded("snapshot", project, take_snapshot)


@vitrail_task
def promote(project: str | Path) -> release.Outcome:
    """Record the verdict in the ledger, and promote the candidate if its gates allow."""
    return guarded("promote", project, release.promote)


@vitrail_task
def predict(
    project: str | Path, source: str | Path, out: str | Path, model: str = "@champion"
) -> int:
    """Write predictions, and return how many. Fails afterwards if a file was unreadable."""

    def work(opened: Project) -> int:
        result = use.predict(opened, Path(source), Path(out), model)
        if result["unreadable"]:
            raise InputError("\n".join(["No prediction was made for:", *result["unreadable"]]))
        return int(result["predictions"])

    return guarded("predict", project, work)
