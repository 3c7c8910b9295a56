"""One case's events, dated back from its prediction time, so that they hold no date."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# `hours` before the prediction time is NaN for what has no time, such as a table's column.
# `visit` counts from 1, and is 0 where the source names none.
EVENT = np.dtype([("code", "i4"), ("hours", "f4"), ("value", "f4"), ("visit", "i4")])
AGE = "age"
HOURS_A_YEAR = 8766
_PERSONAL = 20  # values


@dataclass(frozen=True)
class RecordRecipe:
    """How an export becomes histories. It travels in the store and in the bundle."""

    events: bool = False
    inputs: Sequence[str] = ()
    until: float | str | None = None  # hours from `start`, or a column
    start: str | None = None
    taken: str | None = None  # the column with each image's time
    case: str | None = None
    missing: Sequence[str] = ()
    ignore: Sequence[str] = ()  # codes, with all that lies under them
    patient: str | None = None  # a name that the events' column of ids may have
    by_case: bool = False  # hours count from the first event of the case, and not of the patient

    @property
    def columns(self) -> list[str]:
        """Those that a case must come with."""
        until = self.until if isinstance(self.until, str) else None
        return [*self.inputs, *filter(None, (until, self.start, self.taken))]

    def untimed(self) -> "RecordRecipe":
        """For a case with no event and no series of images, where there is nothing to cut."""
        return replace(self, until=None, start=None, taken=None, by_case=False)

    def shortfall(self, data: "RecordRecipe | None") -> str | None:
        """Why a model of this recipe cannot be scored on histories that follow `data`."""
        if data is None:
            return "it reads a record, and the data has none"
        if (self.until, self.start, self.by_case) != (data.until, data.start, data.by_case):
            return "it has another prediction time (data.until)"
        if self.events > data.events or {*self.inputs} - {*data.inputs}:
            return "it reads events or columns that the data no longer has"
        return "it reads codes that are now ignored" * bool({*data.ignore} - {*self.ignore}) or None


@dataclass(frozen=True, eq=False)
class Codebook:
    """Shared by many histories, whose `code` is a place in `names`."""

    names: Sequence[str]
    parents: Mapping[str, str] = field(default_factory=dict)  # as far as the source states them

    @cached_property
    def marks(self) -> NDArray[np.uint64]:
        """A number for each code that does not depend on the others."""
        digests = (hashlib.sha256(name.encode()).digest()[:8] for name in self.names)
        return np.frombuffer(b"".join(digests), "<u8")


@dataclass(frozen=True)
class History:
    events: NDArray[Any]  # of EVENT: those with no time, and then the rest from the oldest
    book: Codebook
    taken: Sequence[float] = ()  # for each of the case's images, hours before the prediction time

    def digest(self) -> str:
        parts = (self.book.marks[self.events["code"]], *(self.events[k] for k in EVENT.names[1:]))  # type: ignore[index]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    @property
    def timed(self) -> int:
        return int(np.count_nonzero(self.events["hours"] >= 0))

    def fingerprint(self) -> str | None:
        """Of its timed events, if it has so many values that no two patients match by chance."""
        timed = self.events[~np.isnan(self.events["hours"])]
        enough = np.count_nonzero(~np.isnan(timed["value"])) >= _PERSONAL
        return History(timed, self.book).digest() if enough else None


def joined(histories: Iterable[History]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The events of histories that share a codebook, and for each event its history's place."""
    parts = [own.events for own in histories]
    owners = np.repeat(np.arange(len(parts)), [len(own) for own in parts])
    # As bytes, since numpy compares the fields of every two arrays that it joins.
    return np.frombuffer(b"".join(own.tobytes() for own in parts), EVENT), owners


@dataclass(frozen=True)
class Records:
    """The distinct histories of a data set, by digest."""

    recipe: RecordRecipe
    histories: Mapping[str, History]
    book: Codebook

    @cached_property
    def fingerprints(self) -> dict[str, str | None]:
        return {name: own.fingerprint() for name, own in self.histories.items()}

    def only(self, digests: Iterable[str]) -> "Records":
        """In a form that depends on nothing but those histories, and keeps no trace of others."""
        kept = {name: self.histories[name] for name in sorted(set(digests))}
        events = joined(kept.values())[0].copy()
        used = np.flatnonzero(np.bincount(events["code"], minlength=len(self.book.names)))
        places, names = pd.factorize(np.array(self.book.names, object)[used], sort=True)
        renumbered = np.zeros(len(self.book.names), np.int32)
        renumbered[used] = places
        events["code"] = renumbered[events["code"]]
        sizes = {name: len(own.events) for name, own in kept.items()}
        return Records.of(self.recipe, events, sizes, Codebook(list(names), self.book.parents))

    @classmethod
    def of(
        cls, recipe: RecordRecipe, events: NDArray[Any], sizes: Mapping[str, int], book: Codebook
    ) -> "Records":
        parts = np.split(events, np.cumsum(list(sizes.values()), dtype=int)[:-1])
        histories = {name: History(own, book) for name, own in zip(sizes, parts, strict=False)}
        return cls(recipe, histories, book)
