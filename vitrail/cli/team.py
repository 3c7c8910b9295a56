"""`deploy`, `up`, `push`, `pull`, `backup`, `restore`, `rekey` and `gc`."""

import logging
import signal
import time
from argparse import Namespace
from contextlib import suppress

from vitrail.cli.reply import Reply
from vitrail.errors import InputError
from vitrail.problem.pipelines import Pipeline, load_pipelines
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.project.setup import require_ready
from vitrail.team import sharing
from vitrail.team.services import has_prefect, services, use_running
from vitrail.team.turns import turn
from vitrail.text import counted, some

log = logging.getLogger(__name__)


def deploy(args: Namespace) -> Reply:
    from vitrail.steps.pipelines import check_overrides
    from vitrail.team.checkouts import keep_config

    require_ready(project := Project.at("."))
    settings = load_pipelines(project.pipelines)
    for name, pipeline in settings.pipelines.items():
        check_overrides(project, name, pipeline)
    if not has_prefect(project):
        raise InputError("Expected a Prefect server. Start `vitrail up`, or set PREFECT_API_URL.")
    use_running(project)
    from vitrail.flows.deployments import deploy as apply

    keep_config(project)
    result = apply(project, settings)
    starts = [*map(_start, settings.pipelines.values()), f"every {settings.poll_minutes:g} minutes"]
    lines = [
        f"Deployed {name}: {own}" for name, own in zip(result["deployments"], starts, strict=False)
    ]
    lines += [f"Removed {name}" for name in result["removed"]]
    return Reply(result, [*lines, f"They need workers in: {', '.join(result['pools'])}."])


def _start(pipeline: Pipeline) -> str:
    schedule = [f"at `{pipeline.schedule}`, {pipeline.timezone}"] if pipeline.schedule else []
    return "; ".join([*schedule, *(f"on {event}" for event in pipeline.triggers)]) or "by hand"


def up(args: Namespace) -> Reply:
    require_ready(project := Project.at("."))
    pools = args.pool or sorted(
        {p.work_pool for p in load_pipelines(project.pipelines).pipelines.values()}
    )
    # A shell's `&` ignores this one. The services would inherit that, and they stop by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # or a closed terminal would orphan them
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        services(project, pools, (args.prefect_port, args.mlflow_port)) as (addresses, running),
    ):
        log.info("Prefect  %(prefect)s\nMLflow   %(mlflow)s", addresses)
        log.info("Workers  %s\nNext: `vitrail deploy`. Ctrl-C stops all.", ", ".join(pools))
        while True:
            time.sleep(1)
            for service in running:
                service.require_alive()
    return Reply({}, ["Stopped."])


def push(args: Namespace) -> Reply:
    with turn(project := Project.at("."), pulling=False):
        note_access(project, "push")
        count = sharing.push(project)
    return Reply({"files": count}, [f"Pushed {counted(count, 'file')}."])


def pull(args: Namespace) -> Reply:
    with turn(project := Project.at("."), pulling=False):
        result = sharing.pull(project)
        note_access(project, "pull")
    lines = [f"Pulled. Champion: {result['champion'] or 'none'}."]
    if result["lost"]:
        lines.append(
            f"No sound copy is left of {some(result['lost'], 10)}. `vitrail run` makes them again."
        )
    return Reply(result, lines)


def backup(args: Namespace) -> Reply:
    from vitrail.team.backups import back_up

    with turn(project := Project.at(".")):
        note_access(project, "back up")
        result = back_up(project, args.out, not args.without_key)
    key = (
        "It has the project's key."
        if result["key"]
        else "It lacks the project's key. Keep that in a secret store, or the backup is useless."
    )
    lines = [
        f"Wrote {result['out']} ({result['bytes'] / 2**20:,.0f} MiB). It holds patient data, "
        f"{'encrypted' if result['encrypted'] else 'unencrypted'}. {key}",
        "Not in it are source data, approvers' keys, the register of withdrawals, and an MLflow "
        "server's records.",
    ]
    return Reply(result, lines)


def restore(args: Namespace) -> Reply:
    from vitrail.steps.settling import restore as restore_project

    result = restore_project(args.backup, args.folder, args.keys)
    lines = [f"Restored {result['project']}. Champion: {result['champion'] or 'none'}."]
    if result["withdrawals"]:
        lines.append(f"Carried out {counted(result['withdrawals'], 'later withdrawal')}.")
    return Reply(
        result, [*lines, "Next: `vitrail verify` there, once its source data is in place."]
    )


def rekey(args: Namespace) -> Reply:
    from vitrail.team.rekeying import rekey as renew

    with turn(project := Project.at("."), pulling=False):
        note_access(project, "rekey")
        result = renew(project)
    lines = [
        f"Encrypted {counted(result['files'], 'file')} with the first key in {result['keys']}."
    ]
    lines += [
        "That key is new. Give the file to the other machines, and keep a copy apart."
    ] * result["new_key"]
    return Reply(result, lines)


def gc(args: Namespace) -> Reply:
    from vitrail.team.collecting import collect

    with turn(project := Project.at(".")):
        result = collect(project, max(0, args.keep), args.confirm)
    versions = f"version {some(result['versions'], 20)}" if result["versions"] else "no version"
    lines = [
        f"{'Removed' if args.confirm else 'Would remove'} {versions}, "
        f"{result['bytes'] / 2**20:,.0f} MiB "
        f"here, and {counted(result['remote_files'], 'file')} of the remote."
    ]
    return Reply(result, lines + ["Add --confirm to do it."] * (not args.confirm))
