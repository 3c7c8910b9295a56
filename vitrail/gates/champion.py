"""The gate that sets a model against its opponent."""

from collections.abc import Iterator

from vitrail.gates.answers import Answer, Claim, Gate, NotJudged
from vitrail.gates.rule import FIRM, PerMetric, thin_classes
from vitrail.text import group_name, metric_name

_CHAMPION = "the champion's on the same patients"


class NonInferiority(PerMetric):
    """By metric, the largest tolerated loss against the champion."""

    name, of_quality = "non_inferiority", True

    def answers(self) -> Iterator[Answer]:
        name, evaluation = self.name, self.evaluation
        for metric, margin in self.setting.items():
            if evaluation.opponent is None:
                message = f"There is no earlier champion to compare {metric_name(metric)} with."
                yield NotJudged(name, message)
            elif why := evaluation.not_comparable:
                message = f"The champion cannot be scored on this test set: {why}."
                yield Gate(name, "insufficient", message, metric)
            elif not evaluation.select("change", metric):
                message = f"The champion has no {metric_name(metric)} to compare with."
                yield Gate(name, "insufficient", message, metric)
            else:
                change = self.overall("change", metric)
                yield Claim(name, change, margin, "Overall", _CHAMPION)
                if thin_classes(change):
                    yield Claim(name, self.overall("firm change", metric), margin, FIRM, _CHAMPION)
                for own in self.groups("firm change", metric):
                    where = f"In {group_name(own.group)}"
                    yield Claim("group_regression", own, margin, where, _CHAMPION, tripwire=True)
