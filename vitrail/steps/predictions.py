"""Evaluate and judge a table of predictions. No step runs, and the ledger is left alone."""

from dataclasses import dataclass
from pathlib import Path

from vitrail.data.predictions import Predictions, paired, read_predictions
from vitrail.errors import InputError
from vitrail.files import Json, sha256_file
from vitrail.gates.answers import NotJudged
from vitrail.kinds.base import Goals
from vitrail.problem.config import Config, load_table_config
from vitrail.project.key import has_key
from vitrail.project.layout import Project
from vitrail.release.assessment import Tested
from vitrail.release.gates import judge
from vitrail.reports import write_report
from vitrail.reports.model import card_context, card_page
from vitrail.stats.evaluation import Evaluation
from vitrail.text import counted


@dataclass(frozen=True)
class TableReview:
    config: Config
    evaluation: Evaluation

    def judgement(self) -> Json:
        count = self.evaluation.details["unlabelled"]
        unlabelled = NotJudged("labels", f"{counted(count, 'row')} without a label.")
        return judge(self.evaluation, self.config.policy, [unlabelled] * bool(count))

    def write_card(self, path: Path, judgement: Json | None) -> None:
        context = card_context(self.evaluation, judgement, self.config.problem.model_dump())
        write_report(path, "model", card_page(context, self.config.datasheet.model_dump()))


def review_table(
    project: Project, path: Path, champion: Path | None = None, threshold: float | None = None
) -> TableReview:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold: expected a probability from 0 to 1, found {threshold:g}.")
    config = load_table_config(project.params)
    data, kind = config.data, config.kind
    own, rival = read_predictions(path, data, kind, threshold), None
    if champion:
        results = paired(own, read_predictions(champion, data, kind, threshold, grouped=False))
        rival = own.kind.scored(results, own.rows.target)
    tested = Tested(own.kind, own.results, own.rows.target, own.rows.unit)
    details = tested.goals_within_reach(Goals(**config.problem.goals))
    attributes, others = own.groups[data.attributes], own.groups.drop(columns=data.attributes)
    estimates, more = tested.assess(attributes, others, rival)
    details |= more | {"unlabelled": own.unlabelled, "reading": _reading(own, tested, threshold)}
    digest, opponent = sha256_file(path), sha256_file(champion) if champion else None
    return TableReview(
        config, Evaluation(digest, opponent, None, digest, False, estimates, details, False)
    )


def _reading(table: Predictions, tested: Tested, threshold: float | None) -> str:
    """What the figures take for granted."""
    if "draft" in table.results:
        return "Findings were extracted from the reports in `label` and in `prediction`."
    classes = tested.scored.classes
    about = f"The positive class is `{classes[0]}`. " * (len(classes) == 1)
    if threshold is None and table.has_decisions:
        return f"{about}Decisions are those in the column `prediction`."
    if len(classes) > 1 and not table.kind.no_label:
        return "Each case is decided as its likeliest class."
    return f"{about}A score counts as positive from {0.5 if threshold is None else threshold:g}."


def report_path(project: Project, asked: Path | None) -> Path | None:
    """Outside a project, no file is written unasked."""
    if asked is None:
        return project.reports / "predictions.html" if has_key(project) else None
    project.require_free(asked, ".html", "--report")
    return asked
