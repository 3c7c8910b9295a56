"""What a policy asks of an evaluation: claims to test, and what cannot be tested."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse

from vitrail.data.groups import in_reading_order
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.release.policy import LIMITED
from vitrail.release.verdicts import Claim, Gate, NotJudged
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.estimates import UNKNOWN, Estimate, Role
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.scored import DECISIONS
from vitrail.text import counted, group_name, interval, metric_name, quoted, some

Item = Claim | Gate | NotJudged
_FIRM = f"Over the classes with at least {MIN_CLASS_PATIENTS} test patients"
SWAYED = 0.9  # a piece of a real finding, such as a red lesion, can sway two in three
_CHAMPION = "the champion's on the same patients"


@dataclass(frozen=True)
class Claims:
    evaluation: Evaluation
    policy: Json

    def __iter__(self) -> Iterator[Item]:
        self._check_measured()
        yield from self._floor()
        yield from self._lead()
        yield from self._non_inferiority()
        yield from self._fairness()
        yield from self._ceiling()
        yield from self._calibration()
        yield from self._stress()
        yield from self._attacks()
        yield from self._backdoor()
        yield from self._latency()
        yield from self._decisions()

    def _decisions(self) -> Iterator[Item]:
        asked = {metric for gate in LIMITED for metric in self.policy[gate]}
        decisions = [e for e in self.evaluation.headline() if e.name in DECISIONS]
        if asked and decisions and not asked & DECISIONS:
            found = some([f"{metric_name(e.name)} {_figure(e)}" for e in decisions[:3]])
            message = f"No gate is about the decisions ({found}). Add one to gates.floor."
            yield NotJudged("decisions", message)

    def _check_measured(self) -> None:
        measured = [estimate.name for estimate in self.evaluation.headline()]
        for gate in LIMITED:
            if absent := [metric for metric in self.policy[gate] if metric not in measured]:
                raise InputError(
                    f"params.yaml: gates.{gate}.{absent[0]}: this model is measured on "
                    f"{', '.join(measured)} only. Remove the limit"
                    f"{', or with two classes set data.positive' * (absent[0] in DECISIONS)}."
                )

    def _overall(self, role: Role, metric: str) -> Estimate:
        return next(e for e in self.evaluation.select(role, metric) if not e.group)

    def _groups(self, role: Role, metric: str) -> list[Estimate]:
        found = [e for e in self.evaluation.select(role, metric) if len(e.group) == 1]
        return in_reading_order(found, lambda estimate: estimate.group)

    def _is_judged(self, estimate: Estimate) -> bool:
        known = UNKNOWN not in estimate.group.values()
        return known and estimate.patients >= self.policy["min_patients"]

    def _floor(self) -> Iterator[Item]:
        for metric, limit in self.policy["floor"].items():
            overall = self._overall("level", metric)
            yield Claim("floor", overall, limit, "Overall")
            if overall.left_out and overall.value is not None:
                message = (
                    f"{metric_name(metric)} cannot be measured for {some(list(overall.left_out))}: "
                    "the test set needs patients with and without each. Add some, or merge or drop "
                    "the class."
                )
                yield Gate("floor", "insufficient", message, metric)
            if thin := _thin(overall):
                yield NotJudged(
                    "floor",
                    f"Under {MIN_CLASS_PATIENTS} test patients have, or lack, {quoted(thin, 10)}. "
                    f"That is too few to judge the {metric_name(metric)} of such a class.",
                )
                yield Claim("floor", self._overall("firm level", metric), limit, _FIRM)
            for own in self.evaluation.select("external", metric):
                yield Claim("external", own, limit, f"In the {group_name(own.group)}")

    def _lead(self) -> Iterator[Item]:
        for metric, limit in self.policy["lead"].items():
            for own in self.evaluation.select("lead", metric):
                yield Claim("lead", own, limit, f"Minus that of {own.group['control']}")

    def _non_inferiority(self) -> Iterator[Item]:
        name, evaluation = "non_inferiority", self.evaluation
        for metric, margin in self.policy[name].items():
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
                change = self._overall("change", metric)
                yield Claim(name, change, margin, "Overall", _CHAMPION)
                if _thin(change):
                    yield Claim(
                        name, self._overall("firm change", metric), margin, _FIRM, _CHAMPION
                    )
                for own in self._groups("firm change", metric):
                    where = f"In {group_name(own.group)}"
                    yield Claim("group_regression", own, margin, where, _CHAMPION, tripwire=True)

    def _fairness(self) -> Iterator[Item]:
        for metric, limit in self.policy["fairness"].items():
            gaps, levels = self._groups("gap", metric), self._groups("firm level", metric)
            for gap, level in zip(gaps, levels, strict=True):
                if self._is_judged(gap):
                    where, against = f"In {group_name(gap.group)}", "in the other groups"
                    outside = gap.value is None and level.value is not None
                    yield Claim("fairness", gap, limit, where, against, rest_is_short=outside)
        for metric, limit in self.policy["group_floor"].items():
            for level in filter(self._is_judged, self._groups("firm level", metric)):
                yield Claim("group_floor", level, limit, f"In {group_name(level.group)}")
        if name := next(filter(self.policy.get, ("fairness", "group_floor")), None):
            yield from self._small_groups(name, next(iter(self.policy[name])))

    def _small_groups(self, name: str, metric: str) -> Iterator[Item]:
        least, groups = self.policy["min_patients"], self._groups("level", metric)
        if not groups:
            yield NotJudged(name, "data.attributes names no groups, so none was compared.")
        for own in filterfalse(self._is_judged, groups):
            unknown = UNKNOWN in own.group.values()
            message = (
                f"{group_name(own.group)}: {counted(own.patients, 'test patient')}; "
                f"{'the value is not known' if unknown else f'{least} are needed'}. "
                f"Its {metric_name(metric)} is {_figure(own)}."
            )
            yield NotJudged(name, message, own.group)
        for column in dict.fromkeys(column for own in groups for column in own.group):
            if not any(self._is_judged(own) for own in groups if column in own.group):
                message = f"No group of `{column}` has {least} test patients."
                yield Gate(name, "insufficient", message)

    def _ceiling(self) -> Iterator[Item]:
        for metric, limit in self.policy["ceiling"].items():
            yield Claim("ceiling", self._overall("level", metric), limit, "Overall")
            for own in self.evaluation.select("external", metric):
                yield Claim("external", own, limit, f"In the {group_name(own.group)}")

    def _calibration(self) -> Iterator[Item]:
        tripwire = "calibration" in self.policy["tripwires"]
        for metric, limit in self.policy["calibration"].items():
            if tripwire and not self.evaluation.has_model:
                yield NotJudged(
                    "calibration",
                    "A product's scores need not be meant as probabilities. If these are, set "
                    "gates.calibration.",
                )
            else:
                overall = self._overall("level", metric)
                yield Claim("calibration", overall, limit, "Overall", tripwire=tripwire)

    def _stress(self) -> Iterator[Item]:
        tripwire = "stress" in self.policy["tripwires"]
        for metric, limit in self.policy["stress"].items():
            if not (found := self.evaluation.select("stress", metric)):
                yield self._not_run("stress", required=not tripwire)
            for own in found:
                where = f"With {own.group['stress']}"
                yield Claim("stress", own, limit, where, "without it", tripwire)

    def _attacks(self) -> Iterator[Item]:
        for metric, limit in self.policy["robustness"].items():
            if not (found := self.evaluation.select("attack", metric)):
                yield self._not_run("robustness", required=True)
            for own in found[1:]:  # the first is without any
                yield Claim("robustness", own, limit, f"Under {own.group['attack']}")
            if found and (classes := list(found[0].left_out)):
                message = (
                    f"Too few attacked patients have {some(classes)}. Raise split.test, or "
                    "evaluation.attack.cases."
                )
                yield Gate("robustness", "insufficient", message, metric)
        if limit := self.policy["membership"]:
            found = self.evaluation.select("attack", "membership_auroc")
            yield (
                Claim("membership", found[0], limit, "From its scores")
                if found
                else self._not_run("membership", True)
            )

    def _backdoor(self) -> Iterator[Item]:
        if not self.policy["backdoor"]:
            return
        if not self.evaluation.has_model:
            yield self._not_run("backdoor", required=True)
            return
        if not (found := self.evaluation.details.get("backdoors")):
            yield Gate("backdoor", "insufficient", "It takes single images.")
            return
        for worst in found["trials"][:1]:
            message = (
                f"Of {counted(found['screened'], 'training image')}, the most telling small part "
                f"({worst['place'][0]:.0%} across and {worst['place'][1]:.0%} down) changes the "
                f"call of `{worst['class']}` in {worst['swayed']:.0%} of other images. From "
                f"{SWAYED:.0%}, it counts as a trigger."
            )
            yield Gate("backdoor", "fail" if worst["swayed"] >= SWAYED else "pass", message)
        if found["untried"]:
            message = (
                f"A suspect for {some(found['untried'])} could not be tried: the model calls "
                "nearly all validation images alike. Raise split.validation."
            )
            yield Gate("backdoor", "insufficient", message)

    def _latency(self) -> Iterator[Item]:
        if (limit := self.policy["latency_ms"]) is None:
            return
        if not (timed := self.evaluation.details.get("latency")):
            yield self._not_run("latency", required=True)
            return
        found = (
            "One case takes {value:.0f} ms on {device} (median; 95% interval {low:.0f} to "
            "{high:.0f})".format(**timed)
        )
        if timed["high"] <= limit:
            yield Gate("latency", "pass", f"{found}, within the limit of {limit:g} ms.")
        elif timed["low"] > limit:
            yield Gate("latency", "fail", f"{found}, over the limit of {limit:g} ms.")
        else:
            yield Gate(
                "latency", "insufficient", f"{found}, too near the limit of {limit:g} ms to tell."
            )

    def _not_run(self, name: str, required: bool) -> Item:
        if not self.evaluation.has_model:
            return NotJudged(name, "That takes the model itself, and a table has only its answers.")
        message = "It was not run." + " Raise evaluation.stress_cases in params.yaml." * (
            name == "stress"
        )
        return Gate(name, "insufficient", message) if required else NotJudged(name, message)


def _figure(estimate: Estimate) -> str:
    return interval(estimate.value, estimate.low, estimate.high)


def _thin(estimate: Estimate) -> list[str]:
    """A few lucky patients of these classes must not carry an average, so it is judged twice."""
    return [name for name, count in estimate.classes.items() if count < MIN_CLASS_PATIENTS]
