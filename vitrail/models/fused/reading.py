"""The one way from a case's history and images to what each member of a model takes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.files import Json
from vitrail.models.preprocessing import Frames, Preprocessing
from vitrail.records import sequences
from vitrail.records.codes import code_key
from vitrail.records.design import Design
from vitrail.records.history import History, RecordRecipe
from vitrail.records.summaries import Summariser, Summary
from vitrail.records.tokens import SPECIAL, UNKNOWN, Tokeniser

COARSE = 4 * 4 * 3  # numbers that stand for an image where no network sees it
_WATCHED = 32  # codes


@dataclass(frozen=True)
class Record:
    tokens: NDArray[Any]
    summary: Summary
    frames: Sequence[Frames] = ()  # of each image
    taken: Sequence[float] = ()  # and its hours before the prediction time
    coarse: Any = None  # of the latest
    features: Any = None  # of all frames, once they are known


def coarse_of(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    colours = thumbnails["colour"].reshape(-1, 4, 4, 4, 4, 3).mean(axis=(2, 4), dtype=np.float32)
    return np.asarray(colours.reshape(-1, COARSE) / 50 - 2.5)


@dataclass(frozen=True)
class Reader:
    recipe: RecordRecipe
    tokeniser: Tokeniser
    summariser: Summariser
    design: Design
    pictured: bool  # cases may come with images
    preprocessing: Preprocessing | None  # if a network sees them

    def as_json(self) -> Json:
        return {
            "tokeniser": self.tokeniser.as_json(),
            "summariser": asdict(self.summariser),
            "design": asdict(self.design),
            "pictured": self.pictured,
            "frames": self.preprocessing and asdict(self.preprocessing),
        }

    @classmethod
    def of_json(cls, recipe: RecordRecipe, own: Json) -> "Reader":
        parts = (
            Tokeniser(**own["tokeniser"]),
            Summariser(**own["summariser"]),
            Design(**own["design"]),
        )
        return cls(
            recipe, *parts, own["pictured"], own["frames"] and Preprocessing(**own["frames"])
        )

    def records(self, histories: Sequence[History]) -> list[Record]:
        tokens = self.tokeniser(histories)
        return list(map(Record, tokens, self.summariser(tokens)))

    def with_tokens(self, records: Sequence[Record], tokens: Sequence[Any]) -> list[Record]:
        changed = zip(records, tokens, self.summariser(tokens), strict=True)
        return [replace(own, tokens=new, summary=summary) for own, new, summary in changed]

    def sequence(self, record: Record) -> sequences.Sequence:
        return sequences.sequence_of(record.tokens, record.summary, self.tokeniser, self.design)

    @property
    def width(self) -> int:
        return self.summariser.width + COARSE * self.pictured

    def table(self, records: Sequence[Record]) -> NDArray[np.float32]:
        """A row of numbers for each, with NaN for what it lacks."""
        table = self.summariser.table([own.summary for own in records])
        if not self.pictured:
            return table
        blank = np.full(COARSE, np.nan, np.float32)
        return np.hstack([table, [blank if own.coarse is None else own.coarse for own in records]])

    def codes_of(self, column: str) -> list[int]:
        """Those that stand for a column, or for a code with its categories."""
        key, places = code_key(column), self.tokeniser.places
        return [n for name, n in places.items() if name == key or name.startswith(f"{key}/")]

    @cached_property
    def _columns(self) -> list[int]:
        return [n for name in self.recipe.inputs for n in self.codes_of(name)]

    def lacks(self, record: Record) -> list[str]:
        absent = {
            "image": self.pictured and record.coarse is None,
            "events": self.recipe.events and not record.tokens["visit"].any(),
            "table": self._columns and not np.isin(self._columns, record.summary.codes).any(),
        }
        return [name for name, own in absent.items() if own]

    def traits(self, record: Record) -> Json:
        """For drift. A lab that changes its unit moves its code's mean far."""
        tokens, names = record.tokens, self.tokeniser.names
        found: Json = {"lacks": " and ".join(self.lacks(record)) or "nothing"}
        if len(tokens):
            found |= {
                "events": len(tokens),
                "rare codes": float((tokens["code"] == UNKNOWN).mean()),
            }
        own = tokens[(tokens["code"] < len(SPECIAL) + _WATCHED) & ~np.isnan(tokens["z"])]
        counts = np.bincount(own["code"])
        ranks = np.bincount(own["code"], own["z"])
        found |= {
            f"{names[n]}, as a normal score": round(float(ranks[n] / counts[n]), 2)
            for n in np.flatnonzero(counts).tolist()
        }
        return {f"record:{name}": value for name, value in found.items()}
