"""Gates on what degraded images and an adversary can do to a model."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from vitrail.gates.answers import Answer, Claim, Gate
from vitrail.gates.levels import OnLevel
from vitrail.gates.rule import PerMetric, Rule
from vitrail.text import MEMBERSHIP, counted, some

SWAYED = 0.9  # a piece of a real finding, such as a red lesion, can sway two in three


class Stress(PerMetric):
    """By metric, the largest tolerated loss under any one stress test."""

    name = "stress"

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            if not (found := self.evaluation.select("stress", metric)):
                yield self.not_run(remedy="Raise evaluation.stress_cases in params.yaml.")
            for own in found:
                where = f"With {own.group['stress']}"
                yield Claim(self.name, own, limit, where, "without it", self.is_tripwire)


class Robustness(OnLevel):
    """By metric, the least that must be left under each [attack](defences.md#attacks)."""

    name, is_floor = "robustness", True

    def answers(self) -> Iterator[Answer]:
        for metric, limit in self.setting.items():
            if not (found := self.evaluation.select("attack", metric)):
                yield self.not_run()
            for own in found[1:]:  # the first is without any
                yield Claim(self.name, own, limit, f"Under {own.group['attack']}")
            if found and (classes := list(found[0].left_out)):
                message = (
                    f"Too few attacked patients have {some(classes)}. Raise split.test, or "
                    "evaluation.attack.cases."
                )
                yield Gate(self.name, "insufficient", message, metric)


class Membership(Rule):
    """The highest AUROC at which an attacker may [tell who was trained on](defences.md#membership).
    Chance is 0.5."""

    name, takes = "membership", Annotated[float, Field(gt=0.5, lt=1)]

    def answers(self) -> Iterator[Answer]:
        if found := self.evaluation.select("attack", MEMBERSHIP):
            yield Claim(self.name, found[0], self.setting, "From its scores")
        else:
            yield self.not_run()


class Backdoor(Rule):
    """Whether to look for a [trigger](defences.md#triggers): a small part of a training image that
    changes the call of others."""

    name, takes, off = "backdoor", bool, False

    @classmethod
    def loosened(cls, new: bool, old: bool) -> Iterator[str]:
        if not new:
            yield f"gates.{cls.name} was turned off"

    def answers(self) -> Iterator[Answer]:
        if not self.evaluation.has_model:
            yield self.not_run()
            return
        if not (found := self.evaluation.details.get("backdoors")):
            yield Gate(self.name, "insufficient", "It takes single images.")
            return
        for worst in found["trials"][:1]:
            message = (
                f"Of {counted(found['screened'], 'training image')}, the most telling small part "
                f"({worst['place'][0]:.0%} across and {worst['place'][1]:.0%} down) changes the "
                f"call of `{worst['class']}` in {worst['swayed']:.0%} of other images. From "
                f"{SWAYED:.0%}, it counts as a trigger."
            )
            yield Gate(self.name, "fail" if worst["swayed"] >= SWAYED else "pass", message)
        if found["untried"]:
            message = (
                f"A suspect for {some(found['untried'])} could not be tried: the model calls "
                "nearly all validation images alike. Raise split.validation."
            )
            yield Gate(self.name, "insufficient", message)
