"""Answer an auditor's question: about a version, a prediction or a date."""

import re
from datetime import UTC, datetime

from vitrail.errors import InputError
from vitrail.evidence.lineage import chain_of, live_on
from vitrail.evidence.telling import when
from vitrail.files import Json
from vitrail.monitoring.log import PredictionLog
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.release.ledger import read_ledger
from vitrail.text import some


def trace(project: Project, asked: str | None) -> tuple[Json, list[Json]]:
    """What was found out about the question, and the chain of each model that it leads to."""
    ledger, asked = read_ledger(project), asked and asked.strip()
    found: Json = {"answer": ""}
    if not asked or re.fullmatch(r"@\w*|\d{1,7}", asked) or not ledger.models:
        versions = [ledger.choose(asked)]
    elif re.fullmatch(r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}", asked):
        found = _prediction(project, asked.lower())
        versions = [found["prediction"]["model"]]
    else:
        versions = live_on(ledger, asked)
        live = f"version {some(versions, 100)}" if versions else "no model"
        found = {"live": versions, "answer": f"Live on {asked}: {live}."}
    return found, [chain_of(ledger, Records.of(project), version) for version in versions]


def _prediction(project: Project, id_: str) -> Json:
    with PredictionLog(project) as log:
        row = log.answered(id_)
    if row is None:
        raise InputError(
            f"Expected the id of a logged prediction, found `{id_}`. It may be older than "
            "monitor.keep_days, or withdrawn. Ask for its date instead."
        )
    time = datetime.fromtimestamp(row["time"], UTC).isoformat(timespec="seconds")
    answer = f"Prediction {id_} was made {when(time)} by version {row['model']}, as {row['role']}."
    return {
        "prediction": {"id": id_, "time": time, "model": row["model"], "role": row["role"]},
        "answer": answer,
    }
