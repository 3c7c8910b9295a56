"""What a gate gives: a verdict, a claim for the intervals to decide, or why there is neither."""

from dataclasses import dataclass
from typing import Literal

from vitrail.stats.estimates import Estimate

Verdict = Literal["pass", "fail", "insufficient"]


@dataclass(frozen=True)
class Gate:
    name: str
    verdict: Verdict
    message: str
    metric: str | None = None
    group: dict[str, str] | None = None
    more_patients: int | None = None  # about how many would settle an insufficient one


@dataclass(frozen=True)
class NotJudged:
    name: str
    message: str
    group: dict[str, str] | None = None


@dataclass(frozen=True)
class Claim:
    """That a level is no worse than `limit` or, `against` something, worse by no more than it."""

    name: str
    estimate: Estimate
    limit: float
    where: str
    against: str = ""
    tripwire: bool = False  # it can fail, and need not pass
    rest_is_short: bool = False  # it is outside the group that patients are lacking


Answer = Claim | Gate | NotJudged
