"""`predict` and `monitor`."""

from argparse import Namespace

from vitrail.cli.reply import Reply
from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.steps import use
from vitrail.text import counted, some


def predict(args: Namespace) -> Reply:
    result = use.predict(Project.at("."), args.input, args.out, args.model, args.explain)
    written = counted(result["predictions"], "prediction")
    lines = [f"Wrote {written} of version {result['model']} to {result['out']}."]
    lines += [f"Heat maps are in {result['explanations']}."] * args.explain
    lines += [f"No prediction for {file}" for file in result["unreadable"]]
    return Reply(result, lines, InputError.exit_code if result["unreadable"] else 0)


def monitor(args: Namespace) -> Reply:
    return drift_summary(use.monitor(Project.at("."), args.input))


def drift_summary(result: Json) -> Reply:
    alerts = result["alerts"]
    lines = [
        f"{counted(len(alerts), 'drift alert') if alerts else 'No drift found'} in "
        f"{counted(result['cases'], 'image')}, against version {result['champion']}.",
        *(f"  {alert['kind']}: {alert['message']}" for alert in alerts),
    ]
    if result["not_compared"]:
        lines.append(f"Not compared, for lack of the column: {', '.join(result['not_compared'])}.")
    if result["unreadable"]:
        lines.append(f"Left out as unreadable: {some(result['unreadable'], 3)}.")
    return Reply(result, lines, CheckFailed.exit_code if alerts else 0)
