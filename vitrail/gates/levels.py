"""Gates on how good a model is for everyone."""

from collections.abc import Iterator

from vitrail.files import Json
from vitrail.gates.answers import Answer, Claim, Gate, NotJudged
from vitrail.gates.rule import FIRM, PerMetric, thin_classes
from vitrail.kinds.base import Kind
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.scored import CALIBRATION, LOWER_IS_BETTER
from vitrail.text import group_name, metric_name, quoted, some


class OnLevel(PerMetric):
    """Its limit is on a metric itself, so it takes only those that are better the right way."""

    @classmethod
    def check(cls, setting: Json, kind: type[Kind] | None) -> None:
        for metric in setting:
            better, gate = (
                ("lower", "ceiling") if metric in LOWER_IS_BETTER else ("higher", "floor")
            )
            gate = "calibration" if metric in CALIBRATION else gate
            if gate != ("floor" if cls.is_floor else cls.name):
                raise ValueError(f"`{metric}` is better when {better}. Put it under gates.{gate}.")


class _Everywhere(OnLevel):
    of_quality = in_use = True

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            yield Claim(self.name, self.overall("level", metric), limit, "Overall")
            yield from self._rare_classes(metric, limit)
            for own in self.evaluation.select("external", metric):
                yield Claim("external", own, limit, f"In the {group_name(own.group)}")

    def _rare_classes(self, metric: str, limit: float) -> Iterator[Answer]:
        return iter(())


class Floor(_Everywhere):
    """By metric, the least that is useful, on the test set and on each external one."""

    name, is_floor = "floor", True

    def _rare_classes(self, metric: str, limit: float) -> Iterator[Answer]:
        overall = self.overall("level", metric)
        if overall.left_out and overall.value is not None:
            message = (
                f"{metric_name(metric)} cannot be measured for {some(list(overall.left_out))}: "
                "the test set needs patients with and without each. Add some, or merge or drop "
                "the class."
            )
            yield Gate(self.name, "insufficient", message, metric)
        if thin := thin_classes(overall):
            yield NotJudged(
                self.name,
                f"Under {MIN_CLASS_PATIENTS} test patients have, or lack, {quoted(thin, 10)}. "
                f"That is too few to judge the {metric_name(metric)} of such a class.",
            )
            yield Claim(self.name, self.overall("firm level", metric), limit, FIRM)


class Ceiling(_Everywhere):
    """Like `floor`, the most that is allowed of a metric that is better when lower:
    `{hd95: 5}`."""

    name = "ceiling"


class Lead(PerMetric):
    """For `report`, by metric, the least lead over each control that takes no look at the case."""

    name, is_floor = "lead", True

    @classmethod
    def check(cls, setting: Json, kind: type[Kind] | None) -> None:
        if setting and kind and cls.name not in kind.default_gates:
            raise ValueError(f"has no meaning for `{kind.name}`. Remove it.")
        if errors := sorted(LOWER_IS_BETTER & set(setting)):
            raise ValueError(f"`{errors[0]}` is better when lower. Use `f1`.")

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            for own in self.evaluation.select("lead", metric):
                yield Claim(self.name, own, limit, f"Minus that of {own.group['control']}")


class Calibration(OnLevel):
    """The most that is allowed of `calibration_error` or `brier`."""

    name = "calibration"

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            if self.is_tripwire and not self.evaluation.has_model:
                yield NotJudged(
                    self.name,
                    "A product's scores need not be meant as probabilities. If these are, set "
                    "gates.calibration.",
                )
            else:
                overall = self.overall("level", metric)
                yield Claim(self.name, overall, limit, "Overall", tripwire=self.is_tripwire)
