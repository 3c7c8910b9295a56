"""Stage 4: judge the candidate, record the judgement, and promote."""

import shutil
from dataclasses import asdict, dataclass

from vitrail.backends.dvc import holding_current
from vitrail.errors import InputError
from vitrail.files import Json, new_folder, read_record, sha256_json, write_record
from vitrail.project.layout import Project
from vitrail.project.snapshots import take_snapshot
from vitrail.release.gates import NotJudged, judge
from vitrail.release.ledger import Ledger, read_ledger, record
from vitrail.release.promotion import is_due, promote_if_due
from vitrail.release.registry import is_mirrored, tracker
from vitrail.reports import REPORT, write_report
from vitrail.reports.model import model_page
from vitrail.stats.evaluation import Evaluation
from vitrail.steps.checks import accepted_blocks
from vitrail.steps.define import step_config

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """How a release ended. It holds no patient data, so a flow may return it."""

    verdict: str
    candidate: int
    champion: int | None
    promoted: bool


def load_evaluation(project: Project) -> Evaluation:
    return Evaluation.load(project.artifact("evaluate"))


def load_judgement(project: Project) -> Json:
    return read_record(project.artifact("gate") / "judgement.json", FORMAT)


def version_of(ledger: Ledger, identity: str) -> int:
    if (version := ledger.version_of(identity)) is None:
        raise InputError(
            f"Bundle {identity[:12]} in artifacts/train is not in this project's ledger. Restore "
            "the .vitrail/ that it was trained with, or delete artifacts/train to train anew."
        )
    return version


def gate(project: Project) -> None:
    config, evaluation = step_config(project, "gate"), load_evaluation(project)
    judgement: Json = judge(evaluation, config["policy"]) | {
        "policy": config["policy"],
        "candidate": evaluation.candidate,
        "opponent": evaluation.opponent,
        "data_version": evaluation.data_version,
        "synthetic": evaluation.synthetic,
        "metrics": [
            {key: getattr(estimate, key) for key in ("name", "value", "low", "high", "patients")}
            for estimate in evaluation.headline()
        ],
    }
    for id_ in accepted_blocks(project):
        message = f"The blocking finding {id_} was accepted, so these figures may be too good."
        judgement["not_judged"].append(asdict(NotJudged("audit", message)))
    folder = project.artifact("gate")
    write_record(folder / "judgement.json", FORMAT, judgement)
    version = version_of(read_ledger(project), evaluation.candidate)
    write_report(
        folder / REPORT, "model", model_page(config["problem"], version, evaluation, judgement)
    )


def is_recorded(ledger: Ledger, judgement: Json) -> bool:
    judged = ledger.judgements.get(version_of(ledger, judgement["candidate"]), {})
    return judged.get("evidence") == sha256_json(judgement)


def record_judgement(project: Project) -> int:
    """Enter the current verdict in the ledger, once. Returns the version that it is about."""
    with holding_current(project.root, "gate"):
        judgement, ledger = load_judgement(project), read_ledger(project)
        identity = judgement["candidate"]
        version = version_of(ledger, identity)
        if is_recorded(ledger, judgement):
            return version
        if not project.reference(identity).exists():
            with new_folder(project.reference(identity)) as folder:
                shutil.copytree(
                    project.artifact("evaluate") / "reference", folder, dirs_exist_ok=True
                )
        _track(project, ledger, version, judgement)
        # Group names are cell values, so the ledger gets each gate's verdict without them.
        entry = {
            key: judgement[key] for key in ("verdict", "policy", "data_version", "metrics")
        } | {
            "event": "judged",
            "version": version,
            "opponent": ledger.version_of(judgement["opponent"]),
            "gates": [{k: g[k] for k in ("name", "metric", "verdict")} for g in judgement["gates"]],
            "not_judged": len(judgement["not_judged"]),
            "evidence": sha256_json(judgement),
            "snapshot": take_snapshot(project),
        }
        record(project, entry)
        return version


def _track(project: Project, ledger: Ledger, version: int, judgement: Json) -> None:
    mlflow, place = tracker(project), ledger.models[version]["mlflow"]
    mlflow.require_model(place, judgement["candidate"])
    metrics = {
        f"test_{metric['name']}{suffix}": metric[key]
        for metric in judgement["metrics"]
        for key, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
    mlflow.log(place["run"], metrics=metrics, tags={"verdict": judgement["verdict"]})


def promote(project: Project) -> Outcome:
    version = record_judgement(project)
    promoted = promote_if_due(project, version)
    ledger = read_ledger(project)
    return Outcome(ledger.judgements[version]["verdict"], version, ledger.champion, promoted)


def settled_outcome(project: Project) -> Outcome | None:
    """Given up-to-date stages: the outcome if `promote` has nothing left to do, else None."""
    judgement, ledger = load_judgement(project), read_ledger(project)
    version = version_of(ledger, judgement["candidate"])
    if (
        is_recorded(ledger, judgement)
        and not is_due(ledger, version)
        and is_mirrored(project, ledger)
    ):
        return Outcome(judgement["verdict"], version, ledger.champion, promoted=False)
    return None
