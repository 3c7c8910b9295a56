"""`monitor`."""

from argparse import Namespace
from collections.abc import Iterator

from vitrail.cli.reply import Reply
from vitrail.cli.verdict import alert_lines
from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json
from vitrail.monitoring.drift import MIN_PATIENTS
from vitrail.project.layout import Project
from vitrail.steps.monitor import check_batch, pass_on_alerts, watch_traffic
from vitrail.text import counted, metric_name, some, with_interval


def monitor(args: Namespace) -> Reply:
    project = Project.at(".")
    if args.input and args.labels:
        raise InputError(
            "--labels are for served predictions, and --input is a batch. Give one. For a labelled "
            "batch, use `vitrail gate --predictions`."
        )
    if args.input:
        return batch_summary(check_batch(project, args.input))
    result = watch_traffic(project, args.labels)
    lines = [*_traffic_lines(result), f"Dashboard: {result['report']}"]
    result["webhook_error"] = pass_on_alerts(project)
    return _reply(result, lines, are_open=True)


def _reply(result: Json, lines: list[str], are_open: bool) -> Reply:
    alerts = alert_lines(result["alerts"], are_open)
    return Reply(result, [*alerts, *lines], CheckFailed.exit_code if alerts else 0)


def _estimate(metric: str, value: float | None) -> list[str]:
    about = "It assumes that the scores are still calibrated, and drift can break that."
    return (
        [f"Estimated {metric_name(metric)}, without labels: {value:.3f}. {about}"] if value else []
    )


def batch_summary(result: Json) -> Reply:
    alerts = result["alerts"]
    lines = [
        f"{counted(len(alerts), 'drift alert') if alerts else 'No drift found'} in "
        f"{counted(result['cases'], 'image')}, against version {result['champion']}.",
        *_estimate(result["metric"], result["estimate"]),
    ]
    if result["not_compared"]:
        lines.append(f"Not compared, for lack of the column: {', '.join(result['not_compared'])}.")
    if result["unreadable"]:
        lines.append(f"Left out as unreadable: {some(result['unreadable'], 3)}.")
    return _reply(result, lines, are_open=False)


def _traffic_lines(result: Json) -> Iterator[str]:
    version, metric = result["champion"], result["metric"]
    if window := result["window"]:
        yield (
            f"Version {version} has {counted(len(result['alerts']), 'open alert')} after "
            f"{counted(result['windows'], 'window')}. The last had "
            f"{counted(window['cases'], 'case')}."
        )
        yield from _estimate(metric, window["estimate"])
    if result["waiting"] or not window:
        yield (
            f"Not looked at yet: {counted(result['waiting'], 'case')} of version {version}. A look "
            f"takes {MIN_PATIENTS} patients."
        )
    if labels := result["labels"]:
        rows = counted(labels["rows"], "row")
        yield f"Labels: {labels['matched']:,} of {rows} name a logged prediction."
    if review := result["performance"]:
        own = review["metrics"][0]
        verdicts = [gate["verdict"] for gate in review["gates"]]
        counts = ", ".join(f"{verdicts.count(v)} {v}" for v in ("pass", "insufficient", "fail"))
        yield (
            f"Measured {metric_name(metric)} on {counted(review['cases'], 'labelled case')}: "
            f"{with_interval(own)}. Gates: {counts}."
        )
    for own in result["challengers"]:
        line = f"Version {own['version']} scored {counted(own['cases'], 'case')} too"
        if own["agreement"] is not None:
            line += f", and agrees on {own['agreement']:.1%}"
        if change := own["change"]:
            figure = with_interval(change)
            line += f". Its {metric_name(change['name'])} less the champion's is {figure}"
        yield f"{line}."
