"""A project as one site of a federation: leading the others, or answering the lead."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import pandas as pd

from vitrail.errors import InputError
from vitrail.files import Json, scratch_in
from vitrail.problem.config import load_config
from vitrail.problem.federation import Federation
from vitrail.project.access import note_access
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import record
from vitrail.stats.estimates import Estimate
from vitrail.stats.scored import Scored
from vitrail.steps.checks import accepted_blocks
from vitrail.steps.define import step_config
from vitrail.steps.jobs import training_rows
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.team.turns import turn
from vitrail.training.job import Events, Job

if TYPE_CHECKING:
    from vitrail.federation.grid import Grid
    from vitrail.federation.member import Member

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5
_MOST_REFUSALS = 3


def _standing(project: Project, leads: bool) -> tuple[Federation, str]:
    """With this site's name."""
    federation, public = load_config(project.params).federation, load_key(project).signer.public
    if federation is None:
        raise InputError(
            "params.yaml: expected a `federation` block, found none. Copy the lead's into it."
        )
    if (name := next((n for n, key in federation.sites.items() if key == public), None)) is None:
        raise InputError(
            "params.yaml: federation.sites: expected this project's key among them, found only "
            f"others. At every site, add a name with: {public}"
        )
    if leads and name != federation.lead:
        raise InputError(
            f"params.yaml: federation.lead: `{federation.lead}` trains and evaluates, and this is "
            f"`{name}`. Run `vitrail site` here."
        )
    if name == federation.lead and not leads:
        raise InputError(f"params.yaml: federation.lead: this is `{name}`, so use `vitrail run`.")
    return federation, name


@contextmanager
def _member(project: Project, name: str) -> Iterator["Member"]:
    from vitrail.federation.member import Member

    store, config = open_store(project), step_config(project, "train")
    training_rows(project, store, config)  # which checks them, and records their sides
    accepted = accepted_blocks(project, store.data_version) or []
    with scratch_in(project.artifact("scratch")) as folder:
        cases = cases_with_sides(project, store)
        yield Member(name, store, cases, config, load_key(project), folder, len(accepted))


@contextmanager
def _leading(project: Project) -> Iterator[tuple["Grid", "Member"]]:
    """All sites, and the lead's own part as one of them."""
    from vitrail.federation.grid import Grid
    from vitrail.federation.links import listening

    federation, name = _standing(project, leads=True)
    with _member(project, name) as own, listening(federation, own.key.signer) as hub:
        yield Grid(federation, hub, own), own


def train_across(project: Project, job: Job, rows: pd.DataFrame, events: Events) -> None:
    from vitrail.federation.leading import LeadSession
    from vitrail.training.trainer import make_bundle

    with _leading(project) as (grid, own):
        own.events = events
        make_bundle(LeadSession(job, rows, events, grid, own))


def evaluate_across(
    project: Project, bundles: list[Path], scored: list[Scored]
) -> tuple[list[Estimate], Json]:
    """Of the candidate and any opponent. Also says which sites tested it, and which did not."""
    from vitrail.federation.testing import estimate_across

    with _leading(project) as (grid, own):
        own.testify(scored)
        estimates, tested = estimate_across(grid, bundles, scored, own.store.attributes)
    absent = [name for name in grid.nodes if name not in tested]
    return estimates, {"tested": tested, "absent": absent}


def take_part(project: Project, prepare: Callable[[], None]) -> NoReturn:
    """Answer whenever the lead listens, each time on the data as it is then."""
    from vitrail.federation.links import call, is_listening

    prepare()
    federation, name = _standing(project, leads=False)
    log.info("`%s` is ready, and waits for `%s` at %s.", name, federation.lead, federation.address)
    refusals = 0
    while refusals < _MOST_REFUSALS:
        time.sleep(_PAUSE_SECONDS)
        if not is_listening(federation.address):
            refusals = 0
            continue
        with turn(project):  # so that a withdrawal comes before this work or after it
            prepare()
            federation, name = _standing(project, leads=False)
            with _member(project, name) as own:
                own.noted = _noting(project, federation.lead, own.store.data_version)
                refusals = 0 if call(federation, own.key.signer, own.answer) else refusals + 1
    raise InputError(
        f"params.yaml: federation: what listens at {federation.address} is not the lead, "
        "or does not know this site's key. Give every site the same block."
    )


def _noting(project: Project, lead: str, data_version: str) -> Callable[[str], None]:
    def note(work: str) -> None:
        log.info("Asked by `%s` to %s.", lead, work)
        entry: Json = {"work": work, "lead": lead, "data_version": data_version}
        note_access(project, f"{work} for the federation", **entry)
        record(project, entry | {"event": "contributed"})

    return note
