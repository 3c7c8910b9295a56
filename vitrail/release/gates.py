"""Judge an evaluation. Each gate answers pass, fail or insufficient."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from vitrail.data.groups import reading_order
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS, TAIL, bounds
from vitrail.stats.evaluation import UNKNOWN, Estimate, Evaluation, least_patients
from vitrail.text import counted, group_name, interval, metric_name, some

Verdict = Literal["pass", "fail", "insufficient"]

_FIRM = f"over the classes with at least {MIN_CLASS_PATIENTS} test patients"


@dataclass(frozen=True)
class Gate:
    name: str
    verdict: Verdict
    message: str
    metric: str | None = None
    group: dict[str, str] | None = None


@dataclass(frozen=True)
class NotJudged:
    name: str
    message: str
    group: dict[str, str] | None = None


@dataclass(frozen=True)
class _Comparison:
    """The claim that an estimate is at least `bound`."""

    name: str
    estimate: Estimate
    bound: float
    subject: str


def judge(evaluation: Evaluation, policy: Json) -> Json:
    """The verdict, with each gate and all that was not judged."""
    _check_measured(evaluation, policy)
    items = [
        *_floor(evaluation, policy),
        *_non_inferiority(evaluation, policy),
        *_fairness(evaluation, policy),
    ]
    comparisons = sum(isinstance(item, _Comparison) for item in items)
    gates = [
        item if isinstance(item, Gate) else _decide(item, comparisons, policy["min_patients"])
        for item in items
        if not isinstance(item, NotJudged)
    ] or [Gate("gates", "insufficient", "No gate applies. Set gates.floor in params.yaml.")]
    verdicts = {gate.verdict for gate in gates}
    return {
        "verdict": next(v for v in ("fail", "insufficient", "pass") if v in verdicts),
        "gates": [asdict(gate) for gate in gates],
        "not_judged": [asdict(item) for item in items if isinstance(item, NotJudged)],
    }


def _check_measured(evaluation: Evaluation, policy: Json) -> None:
    measured = [estimate.name for estimate in evaluation.headline()]
    for gate in ("floor", "non_inferiority", "fairness"):
        if absent := [metric for metric in policy[gate] if metric not in measured]:
            raise InputError(
                f"params.yaml: gates.{gate}.{absent[0]}: this model is measured on "
                f"{', '.join(measured)} only. With two classes, set data.positive."
            )


def _floor(evaluation: Evaluation, policy: Json) -> Iterator[_Comparison | Gate | NotJudged]:
    for metric, limit in policy["floor"].items():
        overall = next(e for e in evaluation.headline() if e.name == metric)
        yield _Comparison("floor", overall, limit, f"Overall {metric_name(metric)}")
        if overall.left_out and overall.value is not None:
            message = (
                f"{metric_name(metric)} cannot be measured for {some(overall.left_out)}: the test "
                "set needs patients with and without each. Add some, or merge or drop the class."
            )
            yield Gate("floor", "insufficient", message, metric)
        if thin := _thin(overall):
            yield NotJudged(
                "floor",
                f"{some(thin, 10)}: fewer than {MIN_CLASS_PATIENTS} test patients each, too few "
                f"to judge their {metric_name(metric)}.",
            )
            firm = evaluation.select("firm level", metric)[0]
            yield _Comparison("floor", firm, limit, f"{metric_name(metric)} {_FIRM}")


def _thin(estimate: Estimate) -> list[str]:
    """A few lucky patients of these classes must not carry an average, so it is judged twice."""
    return [name for name, count in estimate.classes.items() if count < MIN_CLASS_PATIENTS]


def _non_inferiority(
    evaluation: Evaluation, policy: Json
) -> Iterator[_Comparison | Gate | NotJudged]:
    name = "non_inferiority"
    for metric, margin in policy[name].items():
        if evaluation.opponent is None:
            yield NotJudged(
                name, f"There is no earlier champion to compare {metric_name(metric)} with."
            )
        elif evaluation.not_comparable:
            message = (
                f"The champion cannot be scored on this test set: {evaluation.not_comparable}."
            )
            yield Gate(name, "insufficient", message, metric)
        else:
            subject = f"{metric_name(metric)} minus the champion's, on the same patients,"
            change = evaluation.select("change", metric)[0]
            yield _Comparison(name, change, -margin, subject)
            if _thin(change):
                firm = evaluation.select("firm change", metric)[0]
                yield _Comparison(name, firm, -margin, f"{subject} {_FIRM},")


def _fairness(evaluation: Evaluation, policy: Json) -> Iterator[_Comparison | Gate | NotJudged]:
    for metric, limit in policy["fairness"].items():
        by_column: dict[str, dict[str, Estimate]] = {}
        for gap in evaluation.select("gap", metric):
            ((column, value),) = gap.group.items()
            by_column.setdefault(column, {})[value] = gap
        if not by_column:
            yield NotJudged("fairness", "data.attributes names no groups, so none was compared.")
        for column, gaps in by_column.items():
            judged = False
            for value in sorted(gaps, key=reading_order):
                gap, least = gaps[value], policy["min_patients"]
                if value == UNKNOWN or gap.patients < least:
                    why = "the value is not known" if value == UNKNOWN else f"{least} are needed"
                    patients = counted(gap.patients, "test patient")
                    message = f"{group_name(gap.group)}: {patients}; {why}."
                    yield NotJudged("fairness", message, gap.group)
                else:
                    judged = True
                    subject = f"{metric_name(metric)} for {group_name(gap.group)} minus the rest"
                    yield _Comparison("fairness", gap, -limit, subject)
            if not judged:
                message = f"No group of `{column}` has {policy['min_patients']} test patients."
                yield Gate("fairness", "insufficient", message, metric)


def _decide(claim: _Comparison, comparisons: int, min_patients: int) -> Gate:
    estimate, bound = claim.estimate, claim.bound

    def answer(verdict: Verdict, message: str) -> Gate:
        if estimate.role == "gap" and estimate.left_out and estimate.classes:
            message += f" Too few patients to compare {some(estimate.left_out, 10)}."
        return Gate(claim.name, verdict, message, estimate.name, estimate.group or None)

    if estimate.value is None or estimate.low is None or estimate.high is None:
        least = least_patients(estimate.role)
        return answer(
            "insufficient",
            f"{claim.subject} cannot be measured: no class has {counted(least, 'test patient')} "
            f"with it and without it{', in this group and in the rest' if estimate.group else ''}.",
        )
    found = f"{claim.subject} is {interval(estimate.value, estimate.low, estimate.high)}"
    # Passing needs every claim to hold, so it needs no correction. Failing needs only one.
    _, corrected_high = bounds(estimate.value, estimate.replicates, TAIL / comparisons)
    if corrected_high < bound:
        return answer("fail", f"{found}, below the limit of {bound:g}.")
    if estimate.patients < min_patients:
        patients = counted(estimate.patients, "test patient")
        return answer("insufficient", f"{found}, on {patients}; {min_patients} are needed.")
    if estimate.low >= bound:
        return answer("pass", f"{found}, clear of the limit of {bound:g}.")
    above = estimate.value >= bound
    reach = estimate.value - estimate.low if above else corrected_high - estimate.value
    # An interval narrows with the square root of the number of patients.
    factor = (reach / max(abs(estimate.value - bound), 1e-9)) ** 2
    if factor > 100:
        outlook = "It is so near the limit that more patients are unlikely to settle it."
    else:
        more = max(10, math.ceil(estimate.patients * (factor - 1)))
        outlook = (
            f"About {int(float(f'{more:.2g}')):,} more test patients"
            f"{' in this group, and as many in proportion outside it,' if estimate.group else ''} "
            f"would show a {'pass' if above else 'fail'} if the estimate holds."
        )
    return answer("insufficient", f"{found}, which leaves the limit of {bound:g} open. {outlook}")
