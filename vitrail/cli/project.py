"""`init` and `status`."""

import shlex
from argparse import Namespace
from itertools import groupby
from operator import itemgetter

from vitrail.cli.reply import Reply
from vitrail.cli.verdict import alert_lines, champion_line
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.project.setup import create_project, require_state, write_params
from vitrail.release.ledger import read_ledger


def init(args: Namespace) -> Reply:
    if args.manifest:
        return _init_from(args)
    project, added = create_project(args.folder)
    from vitrail.steps.settling import settle

    lines = [f"Project ready in {project.root}. Added: {', '.join(added) or 'nothing'}."]
    lines += settle(project)
    if "params.yaml" in added:
        lines.append("Edit params.yaml to point at your data. Left alone, it uses synthetic data.")
    return Reply({"project": str(project.root), "added": added}, lines + _next(args, "run"))


def _next(args: Namespace, command: str) -> list[str]:
    where = "" if str(args.folder) == "." else f" -C {shlex.quote(str(args.folder))}"
    return [
        "Back up .vitrail/: it holds the pseudonym key and the ledger, and is not in git.",
        f"Next: vitrail{where} {command}",
    ]


def _init_from(args: Namespace) -> Reply:
    from vitrail.data.digests import Cache
    from vitrail.data.proposal import propose

    project = Project(args.folder.resolve())
    proposal = propose(args.manifest.expanduser().resolve(), Cache(project.cache, writable=False))
    project, added = create_project(args.folder)
    require_state(project)
    path = write_params(project, proposal.yaml())
    guesses = [
        {"key": f"data.{key}", "value": value, "reason": proposal.reasons[key]}
        for key, value in proposal.data.items()
    ]
    needed = [guess["key"] for guess in guesses if guess["value"] is None]
    lines = [f"Wrote {path}:", "", *path.read_text("utf-8").splitlines(), ""]
    lines += proposal.notes
    if path != project.params:
        lines.append("params.yaml has settings of yours, and is kept. Copy over what you want.")
    if needed:
        lines.append(f"Fill in {' and '.join(map(str, needed))} first.")
    data = {"project": str(project.root), "added": added, "params": str(path), "guesses": guesses}
    return Reply(data | {"needed": needed, "notes": proposal.notes}, lines + _next(args, "audit"))


def status(args: Namespace) -> Reply:
    from vitrail.steps.release import is_recorded, load_judgement
    from vitrail.steps.staleness import staleness

    project = Project.at(".")
    reasons = {name: why for name, why in staleness(project, strict=False).items() if why}
    ledger = read_ledger(project)
    lines = [
        f"Stale: {', '.join(name for name, _ in steps)} ({reason})"
        for reason, steps in groupby(reasons.items(), key=itemgetter(1))
    ]
    lines += ["`vitrail run` brings them up to date."] * bool(reasons)
    verdict = None  # of today's gates on today's data, so none while a step is stale
    if not reasons:
        lines.append("Every step is up to date.")
        judgement = load_judgement(project)
        judged = ledger.version_of(judgement["candidate"])
        verdict = judgement["verdict"] if judged == ledger.candidate else None
        if judged != ledger.candidate:
            lines.append(f"artifacts/train holds version {judged or 'unknown'}, not the newest.")
        elif not is_recorded(ledger, judgement):
            lines.append("The verdict is not in the ledger yet. `vitrail run` acts on it.")
    models = [ledger.models[v] for v in (ledger.candidate, ledger.champion) if v]
    data: Json = {
        "stale": list(reasons),
        "reasons": reasons,
        "candidate": ledger.candidate,
        "verdict": verdict,
        "champion": ledger.champion,
        "alerts": ledger.alerts,
        "retrain": ledger.champion in ledger.to_retrain,
        "synthetic": any(model["synthetic"] for model in models),
    }
    if version := ledger.candidate:
        line = f"Candidate: version {version}{f' ({verdict})' if verdict else ''}"
        if version != ledger.champion and version in ledger.rolled_back:
            line += ", rolled back"
        elif version != ledger.champion and verdict:
            line += ", not promoted. `vitrail run` says why"
        lines.append(f"{line}.")
    lines.append(champion_line(ledger))
    lines += ["It learnt from a patient who has withdrawn. Retrain it."] * data["retrain"]
    return Reply(data, lines + alert_lines(ledger.alerts))
