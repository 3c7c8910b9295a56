"""Judge an evaluation. Each gate answers pass, fail or insufficient."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.gates import GATES
from vitrail.gates.answers import Answer, Claim, Gate, NotJudged
from vitrail.gates.rule import PerMetric
from vitrail.release.sites import about_sites
from vitrail.release.verdicts import decide
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.scored import DECISIONS
from vitrail.text import counted, group_name, interval, metric_name, some

_OF_QUALITY = {rule.name for rule in GATES if rule.of_quality}


def judge(
    evaluation: Evaluation, policy: Json, more: Sequence[Answer] = (), looks: int = 1
) -> Json:
    """The verdict, with each gate and all that was not judged. A fail allows for `looks` tries."""
    measured = {estimate.name for estimate in evaluation.headline()}
    own_form = {
        gate: {metric: limit for metric, limit in policy[gate].items() if metric in measured}
        for gate in policy["if_measured"]
    }
    items = [*_asked(evaluation, policy | own_form), *more]
    claims = [item for item in items if isinstance(item, Claim)]
    answers: list[Gate | NotJudged] = []
    quiet: dict[tuple[str, str], list[tuple[Claim, Gate]]] = {}
    for item in items:
        if not isinstance(item, Claim):
            answers.append(item)
            continue
        gate = decide(item, len(claims) * looks, policy["min_patients"])
        if item.tripwire and gate.verdict != "fail":
            quiet.setdefault((item.name, item.estimate.name), []).append((item, gate))
        else:
            answers.append(gate)
    for (name, metric), own in quiet.items():
        answers += (
            _no_regression(metric, own) if name == "group_regression" else _defaults(name, own)
        )
    gates = [item for item in answers if isinstance(item, Gate)]
    if not any(gate.name in _OF_QUALITY for gate in gates):
        message = "No gate says how good the model must be. Set gates.floor in params.yaml."
        gates.append(Gate("gates", "insufficient", message))
    verdicts = {gate.verdict for gate in gates}
    return {
        "verdict": next(v for v in ("fail", "insufficient", "pass") if v in verdicts),
        "gates": [asdict(gate) for gate in gates],
        "not_judged": [asdict(item) for item in answers if isinstance(item, NotJudged)],
        "policy": policy,
        "candidate": evaluation.candidate,
        "opponent": evaluation.opponent,
        "data_version": evaluation.data_version,
        "synthetic": evaluation.synthetic,
        "metrics": [
            {key: getattr(estimate, key) for key in ("name", "value", "low", "high", "patients")}
            for estimate in evaluation.headline()
        ],
    }


def _asked(evaluation: Evaluation, policy: Json) -> Iterator[Answer]:
    # A policy in the ledger may be older than a gate.
    rules = [rule(evaluation, policy) for rule in GATES if policy.get(rule.name)]
    limited = [(own.name, m) for own in rules if isinstance(own, PerMetric) for m in own.setting]
    measured = [estimate.name for estimate in evaluation.headline()]
    for gate, metric in limited:
        if metric not in measured:
            raise InputError(
                f"params.yaml: gates.{gate}.{metric}: this model is measured on "
                f"{', '.join(measured)} only. Remove the limit"
                f"{', or with two classes set data.positive' * (metric in DECISIONS)}."
            )
    for rule in rules:
        yield from rule.answers()
    if federation := evaluation.details.get("federation"):
        yield from about_sites(federation)
    decisions = [e for e in evaluation.headline() if e.name in DECISIONS]
    if limited and decisions and not any(metric in DECISIONS for _, metric in limited):
        found = [f"{metric_name(e.name)} {interval(e.value, e.low, e.high)}" for e in decisions[:3]]
        message = f"No gate is about the decisions ({some(found)}). Add one to gates.floor."
        yield NotJudged("decisions", message)


def _no_regression(metric: str, own: list[tuple[Claim, Gate]]) -> Iterator[Gate | NotJudged]:
    name, measured = own[0][0].name, [pair for pair in own if pair[0].estimate.value is not None]
    if measured:
        cleared = sum(gate.verdict == "pass" for _, gate in measured)
        message = (
            f"Of {counted(len(measured), 'group')}, none is shown to have lost more than "
            f"{own[0][0].limit:g} of {metric_name(metric)} against the champion. That is ruled out "
            f"for {cleared}."
        )
        yield Gate(name, "pass", message, metric)
    if rest := [group_name(c.estimate.group) for c, _ in own if c.estimate.value is None]:
        yield NotJudged(name, f"Too few patients to compare with the champion: {some(rest, 20)}.")


def _defaults(name: str, own: list[tuple[Claim, Gate]]) -> Iterator[Gate | NotJudged]:
    yield from (gate for _, gate in own if gate.verdict == "pass")
    if open_ := [gate for _, gate in own if gate.verdict != "pass"]:
        others = f" So it is for {len(open_) - 1} more." * (len(open_) > 1)
        yield NotJudged(name, f"{open_[0].message}{others} Set gates.{name} to require a pass.")
