"""`run`, and the `step` that dvc.yaml calls."""

import logging
import os
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, cast

from vitrail.cli.reply import Reply, failure
from vitrail.cli.standing import standing_summary
from vitrail.cli.verdict import alert_lines
from vitrail.errors import CheckFailed, InputError, Unavailable, VitrailError
from vitrail.problem.pipelines import LAST_STEP, Pipeline, load_pipeline
from vitrail.project.layout import Project
from vitrail.project.setup import require_ready
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.release.waivers import standing_for
from vitrail.release.withdrawn import require_finished
from vitrail.steps import runner
from vitrail.steps.checks import current_audit
from vitrail.steps.pipelines import check_overrides, use_overrides
from vitrail.steps.release import Outcome, settled_outcome
from vitrail.steps.staleness import staleness
from vitrail.team.services import temporary_prefect, use_running
from vitrail.team.sharing import hand_on
from vitrail.team.turns import turn
from vitrail.text import counted

log = logging.getLogger(__name__)

_SLOW_IMPORTS = (
    ("gate", "vitrail.backends.tracking"),
    ("validate", "vitrail.backends.expectations"),
    ("evaluate", "torch"),
    ("train", "vitrail.training.launch"),
)


def step(args: Namespace) -> Reply:
    if args.name not in runner.WORK:
        raise InputError(
            f"Expected one of the steps {', '.join(runner.WORK)}, found `{args.name}`."
        )
    project = Project.at(".")
    runner.open_for_work(project)
    runner.do_work(project, args.name)
    return Reply({"step": args.name}, [])


def run(args: Namespace) -> Reply:
    return run_pipeline(Project.at("."), args.pipeline)


def run_pipeline(project: Project, name: str) -> Reply:
    require_ready(project)
    check_overrides(project, name, pipeline := load_pipeline(project.pipelines, name))
    with runner.journal() as steps:
        try:
            reply = _follow(project, name, pipeline)
        except Exception as error:
            reply = failure(error)
    ledger = Ledger()
    with suppress(VitrailError):  # the run has told of that
        ledger = read_ledger(project)
    data = {
        "stages": [asdict(report) for report in steps],
        "verdict": None,
        "candidate": ledger.candidate,
        "champion": ledger.champion,
        "promoted": False,
    }
    return Reply(data | reply.data, reply.lines, reply.exit_code)


def _follow(project: Project, name: str, pipeline: Pipeline) -> Reply:
    if pipeline.flow != "monitor":
        with turn(project):
            require_finished(project, read_ledger(project))
            use_overrides(project, pipeline)
            return _summary(project, pipeline.until, _reach(project, name, pipeline))
    watched = _run_flow(project, name)
    lines = alert_lines(watched.alerts, not (watched.rolled_back or watched.retrained)) or [
        "No alert."
    ]
    data = {"alerts": watched.alerts, "rolled_back": watched.rolled_back}
    if watched.rolled_back:
        lines.append(f"Rolled back to version {read_ledger(project).champion}.")
    if watched.retrained:
        retrained = _summary(project, "release", watched.retrained)
        data, lines = retrained.data | data, lines + retrained.lines
    return Reply(data, lines, CheckFailed.exit_code if watched.alerts else 0)


def _reach(project: Project, name: str, pipeline: Pipeline) -> Outcome | None:
    # Starting Prefect takes seconds, so first see whether there is anything for it to do.
    started, until = time.monotonic(), pipeline.until
    stale: dict[str, str | None] = {}
    with suppress(Unavailable):  # the flow knows how often to try
        if pipeline.flow == "roadmap" and not any(
            (stale := staleness(project, LAST_STEP[until])).values()
        ):
            hand_on(project)
            outcome = settled_outcome(project) if until == "release" else None
            if outcome or until != "release":
                for step in stale:
                    scanned = step == "scan"
                    runner.report(
                        step, "ran" if scanned else "cached", scanned * (time.monotonic() - started)
                    )
                return outcome
    needed = [module for step, module in _SLOW_IMPORTS if stale.get(step)]
    return cast(Outcome | None, _run_flow(project, name, needed))


def _run_flow(project: Project, name: str, needed: Sequence[str] = ()) -> Any:
    use_running(project)
    # vitrail reports progress and errors itself. Prefect's own records are not affected.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if "PREFECT_API_URL" in os.environ:
        log.info("Handing over to Prefect.")
    else:
        log.info("Starting Prefect.")
        temporary_prefect(project)
    from vitrail.flows.local import run_here
    from vitrail.tasks import TaskFailed

    def own_server() -> str:
        server, api = temporary_prefect(project)
        server.wait_for(f"{api}/health", needed)
        return api

    try:
        return run_here(str(project.root), name, own_server)
    except TaskFailed as failed:
        raise failed.original or failed from None
    except TimeoutError:
        raise VitrailError(
            f"`{name}` was stopped at its timeout_minutes. Finished steps are kept."
        ) from None


def _summary(project: Project, until: str, outcome: Outcome | None) -> Reply:
    if until == "define":
        return Reply({}, ["params.yaml is valid."])
    audit = current_audit(project)
    severities = Counter(f["severity"] for f in audit["findings"] if not f["accepted"])
    about_data = (
        f"Data: {audit['used']:,} of {counted(audit['cases'], 'case')} in use, "
        f"{counted(severities['warn'], 'warning')}: {audit['report']}"
    )
    ledger = read_ledger(project)
    if outcome is None:
        lines = [about_data]
        if until == "train":
            lines.append(f"Version {ledger.candidate} is trained. See `vitrail evaluate`.")
        return Reply({"report": audit["report"], "synthetic": audit["synthetic"]}, lines)
    data, lines = standing_summary(project, outcome.candidate, every_gate=False)
    lines += [_consequence(outcome, ledger), about_data, f"Report: {data['report']}"]
    return Reply(data | asdict(outcome), lines, 0 if outcome.accepted else CheckFailed.exit_code)


def _consequence(outcome: Outcome, ledger: Ledger) -> str:
    version = outcome.candidate
    key = " --key FILE" * bool(ledger.judgements[version]["policy"].get("approvers"))
    approve = f"`vitrail approve {version} --by NAME --reason TEXT{key}`"
    if outcome.promoted:
        how = f" {ledger.promotions[-1]['reason']}" * (outcome.verdict != "pass")
        return f"Version {version} is promoted to champion.{how}"
    if version == outcome.champion:
        if outcome.verdict == "pass":
            return f"Version {version} is champion already."
        if outcome.accepted:
            return f"Version {version} is champion under a waiver by {ledger.promotions[-1]['by']}."
        return f"Version {version} is champion, but does not pass today. See `vitrail rollback`."
    stays = (
        f"Version {outcome.champion} stays champion."
        if outcome.champion
        else "No model is champion."
    )
    if outcome.verdict == "fail":
        return f"Version {version} is not promoted. {stays}"
    if version in ledger.rolled_back:
        return f"Version {version} was rolled back. {stays} To promote it again: {approve}"
    if (
        outcome.verdict == "insufficient"
        and standing_for(ledger, ledger.judgements[version]) is None
    ):
        return f"Version {version} is not promoted. {stays} To waive this: {approve}"
    if version != ledger.candidate:
        return f"Version {version} was superseded, so it needs approval: {approve}"
    return f"Version {version} awaits approval: {approve}"
