"""An answer with the study that it is about, in the words that every message uses."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from vitrail.data.decode.headers import text
from vitrail.files import Json, sha256_json
from vitrail.text import counted

NO_DECISION = "No decision"
_PLACE = {
    "SeriesNumber": "series",
    "InstanceNumber": "number",
    "BodyPartExamined": "of",
    "Laterality": "side",
    "ImageLaterality": "side",
    "ViewPosition": "view",
}


def code_of(meaning: str) -> str:
    """Classes are the user's own, and may be longer than a code."""
    return sha256_json(meaning)[:16]


@dataclass(frozen=True)
class Result:
    answer: Json
    problem: str  # its name
    time: datetime
    sources: Sequence[Any]  # pydicom data sets
    replaces: "Result | None" = None  # made on fewer slices, or for another patient
    withdrawn: bool = False

    def field(self, keyword: str) -> str:
        return text(self.sources[0], keyword)

    def uid(self, role: str) -> str:
        """The same for the same prediction, so that a message sent twice is one result."""
        return f"2.25.{uuid.uuid5(uuid.UUID(self.answer['id']), role).int}"

    @property
    def decided(self) -> bool:
        return not (self.answer["abstain"] or self.answer["unfamiliar"])

    @property
    def findings(self) -> list[str]:
        found: str = self.answer["prediction"] or "No finding"
        return found.split("|") if self.decided else [NO_DECISION]

    @property
    def decision(self) -> str:
        return ", ".join(self.findings)

    @property
    def images(self) -> dict[str, str]:
        """The UIDs that tell it from the study's other results."""
        found = {
            k: {text(own, k) for own in self.sources}
            for k in ("SeriesInstanceUID", "SOPInstanceUID")
        }
        return {keyword: own.pop() for keyword, own in found.items() if len(own) == 1}

    @property
    def place(self) -> str:
        """The same, for a reader."""
        alike = {
            k: self.field(k) for k in _PLACE if len({text(own, k) for own in self.sources}) == 1
        }
        named = [f"{_PLACE[keyword]} {value}" for keyword, value in alike.items() if value]
        return ", ".join([counted(len(self.sources), "image"), *named])

    @property
    def scores(self) -> dict[str, tuple[float, str]]:
        """By title, with their units. An unfamiliar image has none: they would mean nothing."""
        units, scores = (
            self.answer.get("units"),
            {} if self.answer["unfamiliar"] else self.answer["scores"],
        )
        if units:
            return {
                name.replace("_", " of ", 1): (own, units[name]) for name, own in scores.items()
            }
        return {f"Probability of {name}": (own, "1") for name, own in scores.items()}

    @property
    def draft(self) -> str:
        return "" if self.withdrawn else str(self.answer.get("draft", ""))

    @property
    def conclusion(self) -> str:
        answer, why = self.answer, ""
        if answer["unfamiliar"]:
            why = ": the image is unlike those that the model was built on"
        elif answer.get("flags"):
            why = ": its draft was flagged"
        elif answer["abstain"]:
            possible = ", ".join(answer["possible"]) or "no finding"
            why = f": the model abstains. Not ruled out: {possible}"
        if self.withdrawn:
            return "Withdrawn: more images came, or the patient was corrected."
        notes = " It was trained on synthetic data." * answer["synthetic"]
        notes += " The measurement was simulated." * answer.get("simulated", False)
        notes += " This replaces an earlier result." * bool(self.replaces)
        return f"{self.draft} ".lstrip() + (
            f"{self.decision}{why}. About {self.place}. From version {answer['model']} of the "
            f"model {self.problem}, and not checked by a person.{notes}"
        )
