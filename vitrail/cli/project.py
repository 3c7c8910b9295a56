"""`init` and `status`."""

import shlex
from argparse import Namespace

from vitrail.cli.reply import Reply
from vitrail.project.layout import Project
from vitrail.project.setup import create_project
from vitrail.release.ledger import read_ledger


def init(args: Namespace) -> Reply:
    project, added = create_project(args.folder)
    lines = [f"Project ready in {project.root}. Added: {', '.join(added) or 'nothing'}."]
    if "params.yaml" in added:
        lines.append("Edit params.yaml to point at your data. Left alone, it uses synthetic data.")
    lines.append("Back up .vitrail/: it holds the pseudonym key and the ledger, and is not in git.")
    where = "" if str(args.folder) == "." else f" -C {shlex.quote(str(args.folder))}"
    lines.append(f"Next: vitrail{where} run")
    return Reply({"project": str(project.root), "added": added}, lines)


def status(args: Namespace) -> Reply:
    from vitrail.steps.staleness import staleness

    project = Project.at(".")
    reasons = {name: reason for name, reason in staleness(project).items() if reason}
    ledger = read_ledger(project)
    verdict = ledger.judgements.get(ledger.candidate or 0, {}).get("verdict")
    models = [ledger.models[v] for v in (ledger.candidate, ledger.champion) if v]
    data = {
        "stale": list(reasons),
        "reasons": reasons,
        "candidate": ledger.candidate,
        "verdict": verdict,
        "champion": ledger.champion,
        "alerts": ledger.alerts,
        "synthetic": any(model["synthetic"] for model in models),
    }
    lines = [f"Stale: {name} ({reason})" for name, reason in reasons.items()]
    lines = lines or ["Every step is up to date."]
    if ledger.candidate:
        lines.append(f"Candidate: version {ledger.candidate} ({verdict or 'not judged yet'})")
    lines.append(f"Champion: {f'version {ledger.champion}' if ledger.champion else 'none'}")
    lines += [f"Alert {alert['id']}: {alert['message']}" for alert in ledger.alerts]
    return Reply(data, lines)
