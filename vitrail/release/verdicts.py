"""Decide one claim, and say why in words that a clinician can read."""

import math

from vitrail.gates.answers import Claim, Gate, Verdict
from vitrail.stats.bootstrap import TAIL, bounds
from vitrail.stats.estimates import least_patients
from vitrail.stats.scored import LOWER_IS_BETTER
from vitrail.text import counted, group_name, metric_name, some


def decide(claim: Claim, comparisons: int, min_patients: int) -> Gate:
    estimate = claim.estimate
    among = f" in {group_name(estimate.group)}" * bool(
        estimate.group and claim.name not in ("stress", "lead", "robustness")
    )

    def answer(verdict: Verdict, message: str, more: int | None = None) -> Gate:
        if (
            least_patients(estimate.role) > 1
            and estimate.group
            and estimate.classes
            and estimate.left_out
        ):
            message += f" Too few patients to include {some(list(estimate.left_out), 10)}."
        return Gate(claim.name, verdict, message, estimate.name, estimate.group or None, more)

    if estimate.value is None or estimate.low is None or estimate.high is None:
        return answer("insufficient", *_unmeasurable(claim, among))
    # Turned so that higher is better. Passing needs every claim to hold, so it needs no
    # correction. Failing needs only one.
    sign = -1 if estimate.name in LOWER_IS_BETTER else 1
    bound, value = -claim.limit if claim.against else sign * claim.limit, sign * estimate.value
    worst = min(sign * estimate.low, sign * estimate.high)
    best = max(
        sign * end for end in bounds(estimate.value, estimate.replicates, TAIL / comparisons)
    )
    found, (cleared, crossed, open_) = _found(claim), _conclusions(claim, sign)
    if best < bound:
        return answer("fail", f"{found} {crossed}")
    if (lacking := min_patients - estimate.patients) > 0:
        patients = counted(estimate.patients, "test patient")
        return answer(
            "insufficient",
            f"{found} That rests on {patients}; {lacking:,} more are needed{among}.",
            lacking,
        )
    if worst >= bound:
        return answer("pass", f"{found} {cleared}")
    if max(sign * estimate.low, sign * estimate.high) < bound:
        open_ = f"That is past the limit, but among {comparisons} comparisons it may be chance."
    # An interval narrows with the square root of the number of patients.
    reach = value - worst if value >= bound else best - value
    if (factor := (reach / max(abs(value - bound), 1e-9)) ** 2) > 100:
        outlook = "It is so near the limit that even 100 times the patients may not settle it."
        return answer("insufficient", f"{found} {open_} {outlook}")
    more = int(float(f"{max(10, math.ceil(estimate.patients * (factor - 1))):.2g}"))
    outlook = (
        f"About {more:,} more test patients{among}"
        f"{', and as many in proportion outside it,' * (estimate.role == 'gap')} would show a "
        f"{'pass' if value >= bound else 'fail'} if the estimate holds."
    )
    return answer("insufficient", f"{found} {open_} {outlook}", more)


def _unmeasurable(claim: Claim, among: str) -> tuple[str, int | None]:
    estimate, least = claim.estimate, least_patients(claim.estimate.role)
    opening = f"{claim.where}, {metric_name(estimate.name)} cannot be measured"
    if estimate.classes:
        return f"{opening}: some scores are not numbers.", None
    nearest = max(estimate.left_out, key=estimate.left_out.__getitem__)
    more = least - estimate.left_out[nearest]
    where = " in the other groups" if claim.rest_is_short else among
    return (
        f"{opening}. That takes {counted(least, 'test patient')}{where} with class `{nearest}` and "
        f"{least} without it. Of one of the two, at least {more} more are needed.",
        more,
    )


def _found(claim: Claim) -> str:
    estimate = claim.estimate
    numbers = [estimate.value or 0, estimate.low or 0, estimate.high or 0]
    value, low, high = (
        f"{abs(n):.3f} {'lower' if n < 0 else 'higher'}" if claim.against else f"{n:z.3f}"
        for n in numbers
    )
    than = f" than {claim.against}" * bool(claim.against)
    subject = f"{claim.where}, {metric_name(estimate.name)}"
    return f"{subject} is {value}{than} (95% interval {low} to {high})."


def _conclusions(claim: Claim, sign: int) -> tuple[str, str, str]:
    """For a pass, a fail, and neither."""
    if claim.against:
        loss = f"Being worse by more than {claim.limit:g}"
        return (
            f"{loss} is ruled out.",
            f"That is worse by more than the {claim.limit:g} allowed.",
            f"{loss} is not ruled out.",
        )
    inside, beyond = ("above", "below") if sign > 0 else ("below", "above")
    limit = f"the limit of {claim.limit:g}"
    return (
        f"That is {inside} {limit}.",
        f"That is {beyond} {limit}.",
        f"It may be {beyond} {limit}.",
    )
