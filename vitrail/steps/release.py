"""Stage 4: judge the candidate, record the judgement, and promote."""

from collections.abc import Iterator
from dataclasses import dataclass

from vitrail.backends.dvc import holding_current
from vitrail.errors import CheckFailed
from vitrail.evidence.archive import files_in
from vitrail.files import Json, read_record, sha256_file, sha256_json, write_record
from vitrail.gates.answers import Gate, NotJudged
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.snapshots import take_snapshot
from vitrail.release.gates import judge
from vitrail.release.ledger import Ledger, read_ledger, record
from vitrail.release.promotion import is_due, promote_if_due
from vitrail.release.registry import is_mirrored, tracker, version_of
from vitrail.release.waivers import group_pseudonym, standing_for
from vitrail.stats.evaluation import Evaluation
from vitrail.steps.card import card_path, keep_card, refresh_cards
from vitrail.steps.checks import accepted_blocks
from vitrail.steps.define import step_config
from vitrail.team.turns import turn
from vitrail.text import counted

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """How a release ended. It holds no patient data, so a flow may return it."""

    verdict: str
    candidate: int
    champion: int | None
    promoted: bool
    accepted: bool  # it passed, or someone has answered for what it lacks

    @classmethod
    def of(cls, ledger: Ledger, version: int, promoted: bool) -> "Outcome":
        judged = ledger.judgements[version]
        waived = (
            version == ledger.champion and ledger.promotions[-1]["evidence"] == judged["evidence"]
        )
        accepted = waived or standing_for(ledger, judged) is not None
        return cls(judged["verdict"], version, ledger.champion, promoted, accepted)


def load_evaluation(project: Project) -> Evaluation:
    return Evaluation.load(project.artifact("evaluate"))


def load_judgement(project: Project) -> Json:
    return read_record(project.artifact("gate") / "judgement.json", FORMAT)


def gate(project: Project) -> None:
    policy, evaluation = step_config(project, "gate")["policy"], load_evaluation(project)
    judgement = judge(evaluation, policy, list(_about_the_data(project, evaluation)))
    judgement["test_set"] = evaluation.details["test_set"]
    write_record(project.artifact("gate") / "judgement.json", FORMAT, judgement)


def _about_the_data(project: Project, evaluation: Evaluation) -> Iterator[Gate | NotJudged]:
    """A blocking finding stops a run long before this, unless someone runs the step alone."""
    accepted = accepted_blocks(project, evaluation.data_version)
    if accepted is None:
        yield Gate("audit", "fail", "The audit has not cleared this data. See `vitrail audit`.")
    else:
        yield Gate("audit", "pass", "No blocking finding of the data audit is open.")
    for id_ in accepted or []:
        message = f"The blocking finding {id_} was accepted, so these figures may be too good."
        yield NotJudged("audit", message)
    yield from (NotJudged("remark", text) for text in evaluation.details["remarks"])
    for name, own in evaluation.details["external"].items():
        for reason, count in own["left_out"].items():
            yield NotJudged("external", f"{counted(count, 'case')} of {name}: {reason}.")


def is_recorded(ledger: Ledger, judgement: Json) -> bool:
    judged = ledger.judgements.get(version_of(ledger, judgement["candidate"]), {})
    return judged.get("evidence") == sha256_json(judgement)


def record_judgement(project: Project) -> int:
    """Enter the current verdict in the ledger, once. Returns the version that it is about."""
    with turn(project), holding_current(project.root, "gate"):
        judgement, ledger = load_judgement(project), read_ledger(project)
        identity = judgement["candidate"]
        version = version_of(ledger, identity)
        keep_card(project, version, judgement)
        if is_recorded(ledger, judgement):
            return version
        scored = _scored(project, ledger, version)
        _track(project, ledger, version, judgement)
        # Group names are cell values, so the ledger gets pseudonyms for them.
        secret = load_key(project)
        gates = [
            {key: own[key] for key in ("name", "metric", "verdict")}
            | {"group": group_pseudonym(secret, own["group"])}
            for own in judgement["gates"]
        ]
        entry = {
            key: judgement[key]
            for key in ("verdict", "policy", "data_version", "test_set", "metrics")
        } | {
            "event": "judged",
            "version": version,
            "opponent": ledger.version_of(judgement["opponent"]),
            "gates": gates,
            "not_judged": len(judgement["not_judged"]),
            "evidence": sha256_json(judgement),
            "aggregates": scored["aggregates"],
            "archive": scored["archive"],
            "snapshot": take_snapshot(project),
        }
        record(project, entry)
        return version


def _scored(project: Project, ledger: Ledger, version: int) -> Json:
    """The entry that `evaluate` made for the results at hand. `dvc commit` can bless any others."""
    folder = project.artifact("evaluate")
    files = {name: sha256_file(path) for name, path in files_in(folder).items()}
    for entry in reversed(ledger.events("scored", version)):
        if entry["files"] == files:
            return entry
    raise CheckFailed(
        f"{folder}: these results are not in the ledger. Delete the folder, and run again."
    )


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
    refresh_cards(project, version)
    return Outcome.of(read_ledger(project), version, promoted)


def settled_outcome(project: Project) -> Outcome | None:
    """Given up-to-date stages: the outcome if `promote` has nothing left to do, else None."""
    judgement, ledger = load_judgement(project), read_ledger(project)
    version = version_of(ledger, judgement["candidate"])
    if (
        is_recorded(ledger, judgement)
        and not is_due(ledger, version)
        and is_mirrored(project, ledger)
        and card_path(project, version).exists()
    ):
        return Outcome.of(ledger, version, promoted=False)
    return None
