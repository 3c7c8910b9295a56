"""How well a model does in use: estimated at first, and measured once labels arrive."""

import math
from collections.abc import Iterator

from vitrail.files import Json, sha256_json
from vitrail.gates import GATES
from vitrail.gates.answers import Claim
from vitrail.kinds.base import Kind
from vitrail.monitoring.traffic import Traffic
from vitrail.release.gates import judge
from vitrail.stats.bootstrap import TAIL
from vitrail.stats.estimates import Engine, Estimate
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.scored import LOWER_IS_BETTER
from vitrail.text import fold, metric_name

ON_LABELS = ("performance", "fairness")  # the kinds of alert that are not about drift
_NOT_IN_USE: Json = {rule.name: rule.off for rule in GATES if not rule.in_use}


def _figure(estimate: Estimate) -> Json:
    keys = ("name", "group", "value", "low", "high", "patients", "cases")
    return {key: getattr(estimate, key) for key in keys}


def measured(kind: Kind, labelled: Traffic) -> Json:
    """The headline metric, with its interval."""
    engine = Engine(kind.scored(labelled.results, labelled.targets), labelled.patients)
    return _figure(next(engine.overall(["level"])))


def review(kind: Kind, labelled: Traffic, judged: Json, salt: str, false_alarm_rate: float) -> Json:
    """Hold labelled cases to the gates of the ledger's entry `judged`. A fail is an alert."""
    policy = judged["policy"] | _NOT_IN_USE
    engine = Engine(kind.scored(labelled.results, labelled.targets), labelled.patients)
    estimates = list(engine.overall(["level", "firm level"]))
    for column, values in labelled.groups(list(policy["attributes"])).items():
        estimates += engine.by_group(column, values, ["level", "firm level", "gap"])
    evaluation = Evaluation("", None, None, "", False, estimates)
    declines = list(_declines(evaluation, judged))
    judgement = judge(evaluation, policy, declines, math.ceil(TAIL / false_alarm_rate))
    failed = [gate for gate in judgement["gates"] if gate["verdict"] == "fail"]
    alerts = {own["id"]: own for own in (_alert(gate, evaluation, salt) for gate in failed)}
    return {
        "cases": len(labelled.rows),
        "metrics": [_figure(own) for own in evaluation.select("level") if not own.group],
        "gaps": [
            _figure(own) for own in evaluation.select("gap") if own.name in policy["fairness"]
        ],
        "gates": judgement["gates"],
        "not_judged": [own for own in judgement["not_judged"] if own["name"] != "decisions"],
        "alerts": list(alerts.values()),
    }


def _declines(evaluation: Evaluation, judged: Json) -> Iterator[Claim]:
    """A model may fall far from its test result and still clear the floor."""
    margins, tested = judged["policy"]["non_inferiority"], {m["name"]: m for m in judged["metrics"]}
    for own in evaluation.headline():
        end, sign = ("high", 1) if own.name in LOWER_IS_BETTER else ("low", -1)
        if own.name in margins and not own.left_out and tested[own.name][end] is not None:
            limit = round(tested[own.name][end] + sign * margins[own.name], 3)
            yield Claim("decline", own, limit, "Against its test result, less the margin")


def _alert(gate: Json, evaluation: Evaluation, salt: str) -> Json:
    group, kind = gate["group"] or {}, ON_LABELS[bool(gate["group"])]
    identity = [salt, gate["name"], gate["metric"], [(k, fold(v)) for k, v in group.items()]]
    found = evaluation.select("gap" if gate["name"] == "fairness" else "level", gate["metric"])
    value = next(own.value for own in found if own.group == group) or 0
    where = "".join(f" in one group of {column}" for column in group)
    return {
        "id": f"{kind}-{sha256_json(identity)[:10]}",
        "kind": kind,
        "feature": gate["metric"],
        "group": group,
        "size": abs(value)
        if gate["name"] == "fairness" or gate["metric"] in LOWER_IS_BETTER
        else 1 - value,
        "message": gate["message"],
        "summary": f"In use, {metric_name(gate['metric'])} fails `{gate['name']}`{where}.",
    }


def compare(champion: Kind, own: Traffic, challenger: Kind, theirs: Traffic) -> Json:
    """Two models on the same cases, in the same order."""
    first, second = own.results, theirs.results
    found: Json = {
        "cases": len(first),
        "answered": sum(row["role"] == "canary" for row in theirs.rows),
        "abstains": [float(results.abstain.mean()) for results in (first, second)],
        "agreement": None,
        "change": None,
    }
    if not challenger.comparable(champion):
        return found
    found["agreement"] = float((first.prediction.map(fold) == second.prediction.map(fold)).mean())
    if (known := own.targets.fillna("") != "").any():
        targets = own.targets[known]
        engine = Engine(challenger.scored(second[known], targets), own.patients[known])
        rival = challenger.scored(first[known], targets)
        found["change"] = _figure(next(engine.overall(["change"], rival)))
    return found
