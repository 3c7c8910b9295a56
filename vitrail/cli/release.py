"""`evaluate` and `gate`."""

from argparse import Namespace
from pathlib import Path

from vitrail.cli.reply import Reply
from vitrail.cli.verdict import verdict_summary
from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.ordering import in_reading_order
from vitrail.text import aligned, counted, group_name, metric_name, with_interval

_SHOWN_METRICS = 3


def evaluate(args: Namespace) -> Reply:
    if _is_about_a_table(args):
        evaluation, _, data = _review_table(args, judged=False)
        title = str(args.predictions)
    else:
        from vitrail.release.ledger import read_ledger
        from vitrail.release.registry import version_of
        from vitrail.steps.release import load_evaluation
        from vitrail.steps.runner import update

        update(project := Project.at("."), "evaluate")
        evaluation, ledger = load_evaluation(project), read_ledger(project)
        version = version_of(ledger, evaluation.candidate)
        data = {"candidate": version, "test_uses": ledger.test_uses(evaluation.details["test_set"])}
        title = f"Version {version} on the test set"
    roles = {"metrics": "level", "by_class": "class", "gaps": "gap", "changes": "change"}
    roles |= {"stress": "stress", "external": "external", "leads": "lead", "attacks": "attack"}
    details = {k: v for k, v in evaluation.details.items() if k not in ("external", "about")}
    data |= details | {"data_version": evaluation.data_version, "synthetic": evaluation.synthetic}
    data |= {
        k: [e.summary() for e in evaluation.estimates if e.role == r] for k, r in roles.items()
    }
    lines = [f"{title}, with 95% intervals:", *_table(data), *_findings(data)]
    lines += [f"Report: {data['report']}"] if data.get("report") else []
    return Reply(data, lines)


def _table(data: Json) -> list[str]:
    levels = in_reading_order(data["metrics"], lambda e: e["group"])
    rows = [e for e in levels if len(e["group"]) < 2] + data["external"]
    names = list(dict.fromkeys(e["name"] for e in rows))[:_SHOWN_METRICS]
    table = {"": ["", "patients", *map(metric_name, names)]}
    for e in rows:
        if e["name"] in names:
            row = table.setdefault(name := group_name(e["group"]), [name, f"{e['patients']:,}"])
            row.append(with_interval(e))
    return aligned(list(table.values()))


def _findings(data: Json) -> list[str]:
    lines = [
        f"Operating point for {point['class']}, from {point['threshold']:.3g}: sensitivity "
        f"{with_interval(point['sensitivity'])}, specificity {with_interval(point['specificity'])}."
        for point in data.get("operating_points", [])
    ]
    lines += [
        f"Weak slice, {group_name(own['group'])}: {metric_name(own['name'])} minus the rest is "
        f"{with_interval(own)}."
        for own in data["slices"]
        if own["confirmed"]
    ]
    lines += [
        f"With {own['name']}, {metric_name(level['name'])} is {with_interval(level)}."
        for own in data["controls"]
        for level in own["levels"][:1]
    ]
    lines += [
        f"{own['title']}, {name}: {metric_name(levels[0]['name'])} is {with_interval(levels[0])}."
        for own in data.get("further", [])
        for name, levels in own["rows"].items()
    ]
    lines += filter(None, [data.get("reading"), *data["remarks"]])
    if data.get("unlabelled"):
        lines.append(f"Left out: {counted(data['unlabelled'], 'row')} without a label.")
    return lines


def gate(args: Namespace) -> Reply:
    if _is_about_a_table(args):
        evaluation, judgement, more = _review_table(args, judged=True)
        data, lines = verdict_summary(judgement, every_gate=True)
        data |= more
        lines.append(evaluation.details["reading"])
    else:
        from vitrail.cli.standing import standing_summary
        from vitrail.steps.release import record_judgement
        from vitrail.steps.runner import update

        update(project := Project.at("."), "gate")
        data, lines = standing_summary(project, record_judgement(project), every_gate=True)
    lines += [f"Report: {data['report']}"] if data["report"] else []
    return Reply(data, lines, 0 if data["verdict"] == "pass" else CheckFailed.exit_code)


def _is_about_a_table(args: Namespace) -> bool:
    for option in ("champion", "threshold", "report"):
        if args.predictions is None and getattr(args, option) is not None:
            raise InputError(f"--{option} is about a table of predictions. Add --predictions FILE.")
    return args.predictions is not None


def _review_table(args: Namespace, judged: bool) -> tuple[Evaluation, Json, Json]:
    from vitrail.steps.predictions import report_path, review_table

    project = Project(Path.cwd())
    path = report_path(project, args.report)
    review = review_table(project, args.predictions, args.champion, args.threshold)
    judgement = review.judgement() if judged else {}
    if path:
        review.write_card(path, judgement or None)
    data = {"candidate": None, "champion": None, "report": path and str(path)}
    return review.evaluation, judgement, data
