"""The blocks of params.yaml on how a model is tested, and what it must reach."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    create_model,
    model_validator,
)

from vitrail.gates import GATES
from vitrail.gates.rule import PerMetric, Rule
from vitrail.kinds import KINDS
from vitrail.problem.defences import Attack
from vitrail.problem.documents import Section, choose
from vitrail.problem.values import Text, one_of, public_key
from vitrail.stats.scored import RANGES


def _known_metric(name: str, info: ValidationInfo) -> str:
    kinds = [info.context] if info.context else KINDS.values()
    return choose(name, list(dict.fromkeys(metric for kind in kinds for metric in kind.metrics)))


def _within_range(limits: dict[str, float]) -> dict[str, float]:
    for metric, limit in limits.items():
        if limit > (most := RANGES.get(metric, (0, 1))[1]):
            raise ValueError(f"expected a limit of at most {most} for `{metric}`, found {limit:g}.")
    return limits


Limits = Annotated[
    dict[Annotated[str, AfterValidator(_known_metric)], Annotated[float, Field(ge=0)]],
    AfterValidator(_within_range),
]


class _Judging(Section):
    min_patients: int = Field(default=30, ge=1)
    """Test patients that a group needs to be judged, and that the test set needs to pass."""
    approval: Annotated[str, one_of("automatic", "required", "independent")] = "automatic"
    """With `required`, a pass waits for `vitrail approve`. With `independent`, not by the
    trainer."""
    approvers: dict[Text, Annotated[str, AfterValidator(public_key)]] = {}
    """The names that may approve, each with its [public key](evidence.md#signatures)."""

    @model_validator(mode="after")
    def _approvers_are_asked(self) -> Self:
        if self.approvers and self.approval == "automatic":
            raise ValueError("`approvers` would never be asked. Set `approval: required`.")
        return self


def _setting(rule: type[Rule]) -> tuple[Any, Any]:
    def checked(value: Any, info: ValidationInfo) -> Any:
        rule.check(value, info.context)
        return value

    per_metric = issubclass(rule, PerMetric)
    type_: Any = Annotated[Limits if per_metric else rule.takes, AfterValidator(checked)]
    default = None if per_metric else rule.off
    return type_ | None if default is None else type_, Field(default, description=rule.__doc__)


_ABOUT_GATES = """What a model must reach. [Gates and promotion](release.md) says how it is judged.

The limits are by [metric](evaluation.md#metrics), and `{}` turns a set of them off. The defaults
here are a classifier's. Each [dense kind](kinds.md), [prognosis](prognosis.md) and
[report](drafts.md#metrics-and-gates) has its own."""
_SETTINGS: dict[str, Any] = {rule.name: _setting(rule) for rule in GATES}


Gates: Any = create_model(
    "Gates",
    __base__=_Judging,
    __doc__=_ABOUT_GATES,
    **_SETTINGS,
)


class Evaluation(Section):
    """What a model is [tested](evaluation.md) on, besides its test set."""

    external: dict[Text, Text] = {}
    """[External test sets](evaluation.md#external-test-sets): a manifest or folder for each
    name."""
    stress_cases: int = Field(default=500, ge=0)
    """The most test cases for the stress tests, which score each five times."""
    explained_cases: int = Field(default=24, ge=0, le=1000)
    """The most test cases on which explanations are checked. Long bags get fewer."""
    attack: Attack | None = None
    """The strength of [attacks](defences.md#attacks). Setting it runs them without a gate."""
