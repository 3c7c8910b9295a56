"""Who has withdrawn. The ledger says so, and a register outside the project outlives a restore."""

import os
from collections.abc import Iterator
from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.files import Json, read_record, sync_folder, write_record
from vitrail.project.key import has_key, project_id
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger
from vitrail.text import counted

FORMAT = 1
VARIABLE = "VITRAIL_WITHDRAWALS"


def register(project: Project) -> Path:
    from platformdirs import user_state_path

    folder = os.environ.get(VARIABLE, "").strip()
    return (Path(folder) if folder else user_state_path("vitrail") / "withdrawals") / project_id(
        project
    )


def enter(project: Project, withdrawal: Json) -> None:
    write_record(register(project) / f"{withdrawal['patient']}.json", FORMAT, withdrawal)
    sync_folder(register(project))


def withdrawals(project: Project, ledger: Ledger) -> dict[str, Json]:
    """By the patient's pseudonym."""
    paths: Iterator[Path] = register(project).glob("*.json") if has_key(project) else iter(())
    return {path.stem: read_record(path, FORMAT) for path in paths} | ledger.withdrawals


def unfinished(project: Project, ledger: Ledger) -> list[Json]:
    done = ledger.erased & erased_here(project)
    return [own for name, own in withdrawals(project, ledger).items() if name not in done]


def require_finished(project: Project, ledger: Ledger) -> None:
    if left := unfinished(project, ledger):
        raise CheckFailed(
            f"This project may still hold data of {counted(len(left), 'patient')} who withdrew: a "
            "withdrawal was interrupted, or an older copy was restored. Run `vitrail withdraw "
            "--resume`."
        )


def erased_here(project: Project) -> set[str]:
    """The ledger may be shared with other copies of the project, so each keeps its own list."""
    path = project.state / "erased.json"
    return set(read_record(path, FORMAT)["patients"]) if path.exists() else set()


def mark_erased_here(project: Project, patients: set[str]) -> None:
    record = {"patients": sorted(erased_here(project) | patients)}
    write_record(project.state / "erased.json", FORMAT, record)
