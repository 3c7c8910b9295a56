"""An evaluation as it is kept and shared, and the verdict that follows from it."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vitrail.data.groups import RARE
from vitrail.files import Json
from vitrail.gates.answers import Gate
from vitrail.project.key import Key
from vitrail.project.layout import Project
from vitrail.project.records import Records, keep_bytes, keep_json
from vitrail.release.gates import judge
from vitrail.release.waivers import group_pseudonym
from vitrail.stats.estimates import UNKNOWN
from vitrail.stats.evaluation import Evaluation


def shareable(evaluation: Evaluation, key: Key) -> Evaluation:
    """Groups of very few patients go by pseudonyms, and so small an intersection is left out."""
    levels = [own for own in evaluation.select("level") if len(own.group) == 1]
    rare = {pair for own in levels if own.patients < RARE for pair in own.group.items()}

    def name(column: str, value: str) -> str:
        hidden = (column, value) in rare and value != UNKNOWN
        return f"rare {str(group_pseudonym(key, {column: value}))[:8]}" if hidden else value

    estimates = [
        replace(own, group={column: name(column, value) for column, value in own.group.items()})
        for own in evaluation.estimates
        if len(own.group) < 2 or own.patients >= RARE
    ]
    details = dict(evaluation.details)
    if found := details.get("backdoors"):  # a file's hash would prove that it was trained on
        details["backdoors"] = found | {"trials": [own | {"case": ""} for own in found["trials"]]}
    if found := details.get("privacy"):
        cost = [own for own in found["cost"] if rare.isdisjoint(own["group"].items())]
        details["privacy"] = found | {"cost": cost}
    return replace(evaluation, estimates=estimates, details=details)


def keep_aggregates(project: Project, evaluation: Evaluation, key: Key) -> Json:
    record, replicates = shareable(evaluation, key).parts()
    np.save(content := io.BytesIO(), replicates)
    return {
        "estimates": keep_json(project, record),
        "replicates": keep_bytes(project, content.getvalue()),
    }


def load_aggregates(records: Records, entry: Json) -> Evaluation:
    """Those of a `scored` or a `judged` entry."""
    digests, own = entry["aggregates"], f"of version {entry['version']}"
    record = records.json(digests["estimates"], f"The record of the metrics {own}")
    content = records.content(digests["replicates"], f"The record of the replicates {own}")
    return Evaluation.of_parts(record, np.load(io.BytesIO(content)))


def judge_again(evaluation: Evaluation, judged: Json) -> Json:
    """The audit's own verdict is no function of these figures, and is taken from the entry."""
    about = {"pass": "No blocking finding of the data audit is open."}
    audit = [
        Gate(
            "audit",
            own["verdict"],
            about.get(own["verdict"], "The audit had not cleared the data."),
        )
        for own in judged["gates"]
        if own["name"] == "audit"
    ]
    return judge(evaluation, judged["policy"], audit)


def disagreements(evaluation: Evaluation, judged: Json, about: str) -> Iterator[str]:
    """Between a judgement, or the ledger's entry for one, and what these figures give."""
    again = judge_again(evaluation, judged)

    def gates(own: Json) -> Counter[tuple[str, ...]]:
        return Counter((gate["name"], gate["metric"], gate["verdict"]) for gate in own["gates"])

    if (verdict := again["verdict"]) != judged["verdict"]:
        yield f"{about} has the verdict {judged['verdict']}, but its results give {verdict}."
    elif differing := (gates(again) - gates(judged)) + (gates(judged) - gates(again)):
        name = next(iter(differing))[0]
        yield f"{about} has another verdict at the gate `{name}` than its results give."
    if again["metrics"] != judged["metrics"]:
        yield f"{about} has other metrics than its results."
