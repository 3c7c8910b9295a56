"""`compare`."""

from argparse import Namespace

from vitrail.cli.reply import Reply
from vitrail.errors import InputError
from vitrail.project.layout import Project
from vitrail.steps import compare as comparing
from vitrail.steps.runner import update
from vitrail.text import aligned, counted, metric_name, with_interval


def compare(args: Namespace) -> Reply:
    if args.minutes is not None and not 0 < args.minutes < 1e6:
        raise InputError(f"--minutes: expected a number above 0, found {args.minutes}.")
    project = Project.at(".")
    update(project, "audit")
    result = comparing.compare(project, args.study, args.cnn, args.model, args.minutes)
    first = result["arms"][0]
    table = [["", metric_name(first["name"]), "worst group", *first["attacks"]]]
    for arm in result["arms"]:
        worst = f"{arm['worst_value']:.3f} ({arm['worst_group']})" if arm["worst_group"] else ""
        attacks = [f"{value:.3f}" for value in arm["attacks"].values()]
        table.append([arm["arm"], with_interval(arm), worst, *attacks])
    heading = f"On {counted(first['patients'], 'validation patient')}, with 95% intervals:"
    note = ["The last three columns are balanced accuracy."] * bool(first["attacks"])
    return Reply(result, [heading, *aligned(table), *note, f"Report: {result['report']}"])
