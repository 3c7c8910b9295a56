"""An answer with the study that it is about, in the words that every message uses."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from vitrail.data.decode.headers import text
from vitrail.files import Json

NO_DECISION = "No decision"


@dataclass(frozen=True)
class Result:
    answer: Json
    problem: str  # its name
    time: datetime
    sources: Sequence[Any]  # pydicom data sets

    def field(self, keyword: str) -> str:
        return text(self.sources[0], keyword)

    def uid(self, role: str) -> str:
        """The same for the same prediction, so that a message sent twice is one result."""
        return f"2.25.{uuid.uuid5(uuid.UUID(self.answer['id']), role).int}"

    @property
    def decided(self) -> bool:
        return not (self.answer["abstain"] or self.answer["unfamiliar"])

    @property
    def decision(self) -> str:
        found = self.answer["prediction"].replace("|", ", ") or "No finding"
        return found if self.decided else NO_DECISION

    @property
    def scores(self) -> dict[str, float]:
        """Of an unfamiliar image there are none, since they would mean nothing."""
        return {} if self.answer["unfamiliar"] else self.answer["scores"]

    @property
    def conclusion(self) -> str:
        answer, why = self.answer, ""
        if answer["unfamiliar"]:
            why = ": the image is unlike those that the model was built on"
        elif answer["abstain"]:
            possible = ", ".join(answer["possible"]) or "no finding"
            why = f": the model abstains. Not ruled out: {possible}"
        synthetic = " It was trained on synthetic data." * answer["synthetic"]
        return (
            f"{self.decision}{why}. From version {answer['model']} of the model {self.problem}, "
            f"and not checked by a person.{synthetic}"
        )
