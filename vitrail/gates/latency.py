"""The gate on how long an answer takes."""

from collections.abc import Iterator

from pydantic import PositiveFloat

from vitrail.gates.answers import Answer, Gate
from vitrail.gates.rule import Rule


class Latency(Rule):
    """The most milliseconds that one case may take, on the machine that evaluates."""

    name, takes = "latency_ms", PositiveFloat

    def answers(self) -> Iterator[Answer]:
        if not (timed := self.evaluation.details.get("latency")):
            yield self.not_run("latency")
            return
        found = (
            "One case takes {value:.0f} ms on {device} (median; 95% interval {low:.0f} to "
            "{high:.0f})".format(**timed)
        )
        limit = f"the limit of {self.setting:g} ms"
        if timed["high"] <= self.setting:
            yield Gate("latency", "pass", f"{found}, within {limit}.")
        elif timed["low"] > self.setting:
            yield Gate("latency", "fail", f"{found}, over {limit}.")
        else:
            yield Gate("latency", "insufficient", f"{found}, too near {limit} to tell.")
