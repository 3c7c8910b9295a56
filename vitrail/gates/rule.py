"""What a gate must say. Config, judging, monitoring and the ledger are written against this."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from vitrail.files import Json
from vitrail.gates.answers import Answer, Gate, NotJudged
from vitrail.kinds.base import Kind
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.estimates import Estimate, Role
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.ordering import in_reading_order

FIRM = f"Over the classes with at least {MIN_CLASS_PATIENTS} test patients"


@dataclass(frozen=True)
class Rule(ABC):
    """A gate whose setting is one upper limit. A subclass's docstring describes the setting."""

    name: ClassVar[str]  # its key under `gates`
    takes: ClassVar[Any]  # the setting's type, for pydantic
    off: ClassVar[Any] = None  # the setting under which it is not asked
    of_quality: ClassVar[bool] = False  # it says how good a model must be, as some gate has to
    in_use: ClassVar[bool] = False  # late labels are held to it too

    evaluation: Evaluation
    policy: Json

    @abstractmethod
    def answers(self) -> Iterator[Answer]:
        """What could not be tested is insufficient or not judged, and never left out."""

    @classmethod
    def check(cls, setting: Any, kind: type[Kind] | None) -> None:
        """Raise ValueError for a setting that cannot be meant."""
        return

    @classmethod
    def loosened(cls, new: Any, old: Any) -> Iterator[str]:
        """How `new` is more lenient than `old`, which is not off."""
        if not new or new > old:
            yield f"gates.{cls.name} of {old:g} was raised or removed"

    @property
    def setting(self) -> Any:
        return self.policy[self.name]

    @property
    def is_tripwire(self) -> bool:
        """It is only the kind's default, so it can fail, and need not pass."""
        return self.name in self.policy["tripwires"]

    def overall(self, role: Role, metric: str) -> Estimate:
        return next(e for e in self.evaluation.select(role, metric) if not e.group)

    def groups(self, role: Role, metric: str) -> list[Estimate]:
        found = [e for e in self.evaluation.select(role, metric) if len(e.group) == 1]
        return in_reading_order(found, lambda estimate: estimate.group)

    def not_run(self, name: str = "", remedy: str = "") -> Answer:
        name, message = name or self.name, f"It was not run. {remedy}".strip()
        if not self.evaluation.has_model:
            return NotJudged(name, "That takes the model itself, and a table has only its answers.")
        return NotJudged(name, message) if self.is_tripwire else Gate(name, "insufficient", message)


class PerMetric(Rule):
    """A gate whose setting has a limit for each of some metrics. A kind may give it a default."""

    off: ClassVar[Json] = {}
    is_floor: ClassVar[bool] = False  # a higher limit is the stricter one

    @classmethod
    def loosened(cls, new: Json, old: Json) -> Iterator[str]:
        for metric, limit in old.items():
            if metric not in new:
                yield f"gates.{cls.name}.{metric} was removed"
            elif new[metric] < limit if cls.is_floor else new[metric] > limit:
                yield f"gates.{cls.name}.{metric} went from {limit:g} to {new[metric]:g}"


def thin_classes(estimate: Estimate) -> list[str]:
    """A few lucky patients of these classes must not carry an average, so it is judged twice."""
    return [name for name, count in estimate.classes.items() if count < MIN_CLASS_PATIENTS]
