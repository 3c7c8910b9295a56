"""Model cards. They show the ledger's decisions too, so they lie outside the gate's stage."""

import logging
from collections.abc import Callable
from pathlib import Path

from vitrail.errors import VitrailError
from vitrail.files import Json, read_record, sha256_file, sha256_json, write_record
from vitrail.problem.config import load_config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.release.standing import CONCERNS, standing_of
from vitrail.reports import write_report
from vitrail.reports.model import card_context, card_page
from vitrail.stats.evaluation import Evaluation
from vitrail.steps.define import step_config
from vitrail.steps.prepare import open_store

log = logging.getLogger(__name__)

FORMAT = 1
PICTURES = "pictures.json"


def card_path(project: Project, version: int) -> Path:
    return project.reports / f"model-card-{version}.html"


def _kept(project: Project, version: object) -> Path:
    return project.reports / "cards" / f"{version}.json"


def kept_card(project: Project, version: int) -> Json | None:
    path = _kept(project, version)
    return read_record(path, FORMAT) if path.exists() else None


def keep_card(project: Project, version: int, judgement: Json) -> None:
    """Keep what the card shows, since the next run replaces the stages' outputs."""
    folder, problem = project.artifact("evaluate"), step_config(project, "gate")["problem"]
    basis = sha256_json([judgement, problem, sha256_file(folder / "evaluation.json")])
    if (kept_card(project, version) or {}).get("basis") == basis:
        return
    context = card_context(Evaluation.load(folder), judgement, problem)
    context |= read_record(folder / PICTURES, FORMAT) | {"version": version, "basis": basis}
    write_record(_kept(project, version), FORMAT, context)
    # An image that has left the data must leave the older cards too.
    store = open_store(project)
    present = {*store.arrays.index, *store.cases.record}
    drop_pictures(project, lambda source: source not in present)


def drop_pictures(project: Project, is_gone: Callable[[str], bool]) -> None:
    for path in _kept(project, "").parent.glob("*.json"):
        context = read_record(path, FORMAT)
        pictures = [p for p in context["pictures"] if not any(map(is_gone, p["sources"]))]
        if len(pictures) < len(context["pictures"]):
            write_record(path, FORMAT, context | {"pictures": pictures})
            _render(project, read_ledger(project), context["version"])


def refresh_cards(project: Project, version: int | None = None) -> None:
    """Of `version`, and of those that the last change of champion was about."""
    ledger = read_ledger(project)
    last = ledger.changes[-1] if ledger.changes else {}
    try:
        for own in filter(None, {version, *map(last.get, CONCERNS)}):
            _render(project, ledger, own)
    except (OSError, VitrailError) as error:  # a decision stands, and must not look like a failure
        log.warning("A model card could not be brought up to date. %s", error)


def _render(project: Project, ledger: Ledger, version: int) -> None:
    if (context := kept_card(project, version)) is None:
        return
    judgement, key = context["judgement"], load_key(project)
    standing = standing_of(
        ledger, key, version, judgement, sha256_json(judgement), context["details"]
    )
    datasheet = load_config(project.params).datasheet.model_dump()
    write_report(card_path(project, version), "model", card_page(context, datasheet, standing))
