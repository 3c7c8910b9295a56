"""Answer an auditor's question: about a version, a prediction or a date."""

import re
from pathlib import Path

from vitrail.errors import CheckFailed, InputError
from vitrail.evidence.lineage import chain_of, live_on
from vitrail.evidence.telling import when
from vitrail.files import Json
from vitrail.monitoring.log import PredictionLog, iso_time
from vitrail.project.chain import LEDGER
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.text import some

_PREDICTION = re.compile(r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}")


def trace(project: Project, asked: str) -> tuple[Json, list[Json]]:
    """What was found out about the question, and the chain of each model that it leads to."""
    ledger = read_ledger(project)
    if ledger.models and _PREDICTION.fullmatch(asked):
        found = _prediction(project, asked.lower())
        versions = [found["prediction"]["model"]]
    else:
        found, versions = _models(ledger, asked)
    return found, [chain_of(ledger, Records.of(project), version) for version in versions]


def trace_pack(path: Path, key: str | None, asked: str) -> tuple[Json, list[Json]]:
    """As `trace`. A pack that does not verify gives no answer."""
    from vitrail.evidence.pack_check import check_pack, open_pack, records_in, rows_in
    from vitrail.evidence.rules import versions_at_stake
    from vitrail.steps.verify import given_key

    if _PREDICTION.fullmatch(asked):
        raise InputError("A pack has no predictions. Ask for the prediction's date instead.")
    with open_pack(path) as pack:
        if not (checked := check_pack(pack, given_key(key), {}))["ok"]:
            raise CheckFailed("\n  ".join([f"{path} does not verify.", *checked["problems"]]))
        rows = rows_in(pack, "ledger.jsonl")
        ledger = Ledger.of(LEDGER.check(rows, checked["key"], rows)[0])
        found, versions = _models(ledger, asked or str(checked["model"]), checked["made"])
        if not set(versions) <= (held := versions_at_stake(ledger, checked["model"])):
            raise InputError(
                f"Expected a version that the pack has ({some(sorted(held), 20)}), found "
                f"`{asked}`, which was never live. Ask for a pack made with `--model`."
            )
        found["pack"] = {name: checked[name] for name in ("made", "authenticated", "notes")}
        return found, [chain_of(ledger, records_in(pack), version) for version in versions]


def _models(ledger: Ledger, asked: str, made: str | None = None) -> tuple[Json, list[int]]:
    if not asked or re.fullmatch(r"@\w*|\d{1,7}", asked) or not ledger.models:
        return {"answer": ""}, [ledger.choose(asked)]
    versions = live_on(ledger, asked, made)
    live = " and ".join(f"version {own}" for own in versions) or "no model"
    return {"live": versions, "answer": f"Live on {asked}: {live}."}, versions


def _prediction(project: Project, id_: str) -> Json:
    with PredictionLog(project) as log:
        row = log.answered(id_)
    if row is None:
        raise InputError(
            f"Expected the id of a logged prediction, found `{id_}`. It may be older than "
            "monitor.keep_days, or withdrawn. Ask for its date instead."
        )
    time = iso_time(row["time"])
    answer = f"Prediction {id_} was made {when(time)} by version {row['model']}, as {row['role']}."
    return {
        "prediction": {"id": id_, "time": time, "model": row["model"], "role": row["role"]},
        "answer": answer,
    }
