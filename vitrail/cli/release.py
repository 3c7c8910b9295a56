"""`evaluate`, `gate`, `approve` and `rollback`."""

import logging
from argparse import Namespace

from vitrail.cli.reply import Reply
from vitrail.errors import CheckFailed
from vitrail.files import Json
from vitrail.models.bundle import identity_of
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.release import promotion
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import is_mirrored, trained_bundle
from vitrail.reports import REPORT
from vitrail.reports.model import by_group
from vitrail.steps.release import load_evaluation, load_judgement, record_judgement, version_of
from vitrail.steps.runner import update
from vitrail.steps.staleness import staleness
from vitrail.text import aligned, interval, metric_name

log = logging.getLogger(__name__)


def evaluate(args: Namespace) -> Reply:
    project = Project.at(".")
    update(project, "evaluate")
    evaluation = load_evaluation(project)
    version = version_of(read_ledger(project), evaluation.candidate)
    data = {
        "candidate": version,
        "metrics": [estimate.summary() for estimate in evaluation.select("level")],
        "by_class": [estimate.summary() for estimate in evaluation.select("class")],
        "data_version": evaluation.data_version,
        "synthetic": evaluation.synthetic,
    }
    names = [estimate.name for estimate in evaluation.headline()][:3]
    table = [["", "patients", *map(metric_name, names)]]
    for group, estimates in by_group(evaluation).items():
        chosen = [estimates[name] for name in names]
        table.append(
            [group, str(chosen[0].patients), *(interval(e.value, e.low, e.high) for e in chosen)]
        )
    return Reply(data, [f"Version {version} on the test set, with 95% intervals:", *aligned(table)])


def verdict_summary(project: Project, every_gate: bool) -> tuple[Json, list[str]]:
    """The current judgement, and lines with the verdict, why, and the headline metrics."""
    judgement = load_judgement(project)
    data = {
        key: judgement[key] for key in ("verdict", "gates", "not_judged", "metrics", "synthetic")
    }
    data["report"] = str(project.artifact("gate") / REPORT)
    gates, not_judged = judgement["gates"], judgement["not_judged"]
    passed = sum(gate["verdict"] == "pass" for gate in gates)
    lines = [f"Verdict: {judgement['verdict']} ({passed} of {len(gates)} gates passed)"]
    lines += [
        f"  {gate['verdict']}, {gate['name']}: {gate['message']}"
        for gate in gates
        if every_gate or gate["verdict"] != "pass"
    ]
    lines += [f"  not judged, {item['name']}: {item['message']}" for item in not_judged]
    lines.append(f"On {judgement['metrics'][0]['patients']:,} test patients, with 95% intervals:")
    lines += [
        f"  {metric_name(m['name']):<18} {interval(m['value'], m['low'], m['high'])}"
        for m in judgement["metrics"]
    ]
    return data, lines


def gate(args: Namespace) -> Reply:
    project = Project.at(".")
    update(project, "gate")
    version = record_judgement(project)
    data, lines = verdict_summary(project, every_gate=True)
    data |= {"candidate": version, "champion": read_ledger(project).champion}
    exit_code = 0 if data["verdict"] == "pass" else CheckFailed.exit_code
    return Reply(data, [*lines, f"Report: {data['report']}"], exit_code)


def approve(args: Namespace) -> Reply:
    project = Project.at(".")
    ledger = read_ledger(project)
    version = ledger.resolve(str(args.version))
    # The verdict is brought up to date if that takes no training: approval is for this model.
    if ledger.identity(version) == identity_of(trained_bundle(project)):
        update(project, "audit")
        if staleness(project, "train")["train"]:
            log.warning("Data or settings have changed. Going by the recorded verdict.")
        else:
            update(project, "gate")
            record_judgement(project)
    promotion.approve(project, version, load_config(project.params).policy, args.by, args.reason)
    return _champion(project)


def rollback(args: Namespace) -> Reply:
    project = Project.at(".")
    promotion.roll_back(project, args.by, args.reason)
    return _champion(project)


def _champion(project: Project) -> Reply:
    ledger = read_ledger(project)
    waiver = bool(ledger.promotions and ledger.promotions[-1]["waiver"])
    line = f"Champion: version {ledger.champion}" if ledger.champion else "Champion: none"
    line += ", under a waiver of insufficient evidence." if waiver else "."
    return Reply(
        {"champion": ledger.champion, "waiver": waiver, "mirrored": is_mirrored(project, ledger)},
        [line],
    )
