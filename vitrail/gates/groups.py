"""Gates on each group of data.attributes."""

from collections.abc import Iterator
from itertools import filterfalse

from vitrail.files import Json
from vitrail.gates.answers import Answer, Claim, Gate, NotJudged
from vitrail.gates.levels import OnLevel
from vitrail.gates.rule import PerMetric
from vitrail.kinds.base import Kind
from vitrail.stats.estimates import UNKNOWN, Estimate
from vitrail.text import counted, group_name, interval, metric_name


class _ByGroup(PerMetric):
    of_quality = in_use = True

    def _is_judged(self, estimate: Estimate) -> bool:
        known = UNKNOWN not in estimate.group.values()
        return known and estimate.patients >= self.policy["min_patients"]

    def _small_groups(self) -> Iterator[Answer]:
        name = next(filter(self.policy.get, (Fairness.name, GroupFloor.name)))
        metric = next(iter(self.policy[name]))
        least, groups = self.policy["min_patients"], self.groups("level", metric)
        if not groups:
            yield NotJudged(name, "data.attributes names no groups, so none was compared.")
        for own in filterfalse(self._is_judged, groups):
            unknown = UNKNOWN in own.group.values()
            message = (
                f"{group_name(own.group)}: {counted(own.patients, 'test patient')}; "
                f"{'the value is not known' if unknown else f'{least} are needed'}. "
                f"Its {metric_name(metric)} is {interval(own.value, own.low, own.high)}."
            )
            yield NotJudged(name, message, own.group)
        for column in dict.fromkeys(column for own in groups for column in own.group):
            if not any(self._is_judged(own) for own in groups if column in own.group):
                message = f"No group of `{column}` has {least} test patients."
                yield Gate(name, "insufficient", message)


class Fairness(_ByGroup):
    """By metric, the largest tolerated shortfall of a group against the other known groups. Not
    `auprc`, `ppv`, `npv` or `brier`, which follow prevalence."""

    name = "fairness"

    @classmethod
    def check(cls, setting: Json, kind: type[Kind] | None) -> None:
        for metric in setting:
            if kind and metric in kind.follows_prevalence:
                fit = next(own for own in kind.metrics if own not in kind.follows_prevalence)
                raise ValueError(
                    f"`{metric}` differs between groups with the disease's prevalence alone, so "
                    f"a fair model would fail. Use `{fit}`."
                )

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            gaps, levels = self.groups("gap", metric), self.groups("firm level", metric)
            for gap, level in zip(gaps, levels, strict=True):
                if self._is_judged(gap):
                    where, against = f"In {group_name(gap.group)}", "in the other groups"
                    outside = gap.value is None and level.value is not None
                    yield Claim(self.name, gap, limit, where, against, rest_is_short=outside)
        if not self.policy[GroupFloor.name]:  # they are listed once, after both gates
            yield from self._small_groups()


class GroupFloor(_ByGroup, OnLevel):
    """By metric, the least that each group must reach."""

    name, is_floor = "group_floor", True

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            for level in filter(self._is_judged, self.groups("firm level", metric)):
                yield Claim(self.name, level, limit, f"In {group_name(level.group)}")
        yield from self._small_groups()
