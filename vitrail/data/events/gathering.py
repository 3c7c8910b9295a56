"""Gather the events of any layout, a batch at a time, into columns of numbers."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vitrail.data.events.cells import (
    DATES,
    HOURS,
    LOCAL,
    ZONED,
    Times,
    clash,
    is_whole_day,
    mistaken_for_hours,
    numbers_in,
    times_in,
)
from vitrail.data.groups import is_a_date
from vitrail.data.numerals import BadCell, ungrouped
from vitrail.errors import InputError
from vitrail.text import BLANKS, fold, tidy

MAX_EVENTS, MAX_CODES, MAX_CODE_LENGTH = 100_000_000, 2_000_000, 200
ALWAYS = -np.inf  # the time of what holds throughout, such as a patient's sex
_LONGEST_WORD = 32
_NAMED = ("patient", "case", "visit", "code")


@dataclass(frozen=True)
class Events:
    """Each of `patient`, `case`, `visit` and `code` is a place in its `names`, where 0 is blank."""

    columns: Mapping[str, NDArray[Any]]  # those, `time` in seconds or NaN, and `value`
    names: Mapping[str, list[str]]
    clocks: frozenset[str]
    parents: Mapping[str, str]
    strangers: set[str]  # the ids of other patients
    nameless: int  # events that name no patient or no code
    worded: set[str]  # codes with a value such as `<0.5` or `2 mg`
    start: str | None = None  # the manifest's column that hours count from, in this layout


def as_text(cells: Any) -> Any:
    """A whole number is stored as 7.0 once its column has a blank. It must stay the id `7`."""
    return pc.utf8_trim_whitespace(pc.cast(cells, pa.string()).fill_null(""))


def is_nearly_a_number(code: str) -> bool:
    """Whether the value at its end is one such as `<0.5`, `95%` or `2 mg`."""
    return re.search(r"/[<>≤≥=~\u2212 -]*\d[^/]*$", code) is not None


def _distinct(cells: Any) -> tuple[NDArray[Any], Any]:
    """Each cell's place among the distinct ones, and those as text."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return np.asarray(encoded.indices), as_text(encoded.dictionary)


class Gathering:
    def __init__(self, missing: Sequence[str], patients: Collection[str] | None) -> None:
        """Only the events of `patients` are kept, if any are given."""
        self.blanks, self.patients = BLANKS | set(map(fold, missing)), patients
        self.parts: list[dict[str, NDArray[Any]]] = []
        self.places: dict[str, dict[str, int]] = {name: {"": 0} for name in _NAMED}
        self.clocks, self.parents = frozenset[str](), dict[str, str]()
        self.count, self.nameless, self.strangers, self.worded = 0, 0, set[str](), set[str]()

    def add(
        self,
        table: Mapping[str, Any],
        where: Callable[[int], str],
        timeless: float = np.nan,
        decimal: str = ".",
    ) -> None:
        """`table` has `patient`, `time` and `code`, and may have `value`, `visit` and `case`.

        `where` names a row. A blank time, outside any visit, becomes `timeless`.
        """
        columns = {name: _distinct(table[name]) for name in _NAMED if name in table}
        places, ids = columns["patient"]
        kept = np.array([self.patients is None or id_ in self.patients for id_ in ids.to_pylist()])
        self.strangers.update(ids.filter(~kept.astype(bool)).to_pylist())
        self.nameless += int(np.asarray(pc.equal(ids, ""))[places].sum())
        if not len(rows := np.flatnonzero(kept.astype(bool)[places])):
            return
        if self.count + len(rows) > MAX_EVENTS:
            raise InputError(f"{where(0)}: over the limit of {MAX_EVENTS:,} events. Drop codes.")

        def parsed(name: str, parse: Callable[[Any], Any]) -> Any:
            try:
                return parse(table[name].take(rows))
            except BadCell as bad:
                row = int(rows[bad.place])
                raise bad.at(where(row), name, table[name][row]) from None

        times: Times = parsed("time", lambda cells: _times(cells, decimal))
        self.clocks |= times.clocks
        if why := clash(self.clocks):
            raise InputError(f"{where(int(rows[0]))} or later: {why}. Write them all alike.")
        part: dict[str, Any] = {}
        for name, (places, texts) in columns.items():
            part[name] = self._numbered(name, places[rows], texts.to_pylist())
        blank = np.isnan(times.seconds) & (part.get("visit", 0) == 0)
        part["time"] = np.where(blank, timeless, times.seconds)
        part["value"], known = np.full(len(rows), np.nan, np.float32), part["code"] > 0
        self.nameless += int((~known).sum())
        if "value" in table:
            known &= parsed("value", lambda cells: self._values(cells, part, decimal))
        self.count += int(known.sum())
        self.parts.append({name: own[known] for name, own in part.items()})

    def _numbered(self, name: str, places: NDArray[Any], texts: list[str]) -> NDArray[np.int32]:
        known, numbers = self.places[name], np.zeros(len(texts), np.int32)
        for place in np.flatnonzero(np.bincount(places, minlength=len(texts))).tolist():
            text = _code(texts[place]) if name == "code" else texts[place]
            numbers[place] = known.setdefault(text, len(known))
        if name == "code" and len(known) > MAX_CODES:
            raise InputError(
                f"data.events: over the limit of {MAX_CODES:,} codes. Leave free text out of "
                "`code` and `value`."
            )
        return np.asarray(numbers[places])

    def _values(self, cells: Any, part: dict[str, NDArray[Any]], decimal: str) -> Any:
        """Text becomes part of the code. Returns which events are not marked as missing."""
        places, texts = _distinct(cells)
        listed = pc.is_in(texts, pa.array(sorted(self.blanks - BLANKS), texts.type))
        given = pc.if_else(listed, "", texts)
        numbers = _by_distinct(places, lambda: numbers_in(ungrouped(given, decimal)))
        marked = [
            float(own) for own in self.blanks if own.lstrip("-").replace(".", "", 1).isdigit()
        ]
        absent, words = np.isin(numbers, marked) | (np.abs(numbers) > 1e30) | np.asarray(listed), {}
        for place in np.flatnonzero(np.isnan(numbers)).tolist():
            if (word := fold(texts[place].as_py())) not in self.blanks:
                # A date or a note could identify someone.
                words[place] = "given" if len(word) > _LONGEST_WORD or is_a_date(word) else word
            absent[place] |= bool(word) and word not in BLANKS and word in self.blanks
        part["value"] = np.where(absent, np.nan, numbers).astype(np.float32)[places]
        if (worded := np.isin(places, list(words)) & (part["code"] > 0)).any():
            pairs, distinct = pd.factorize(
                part["code"][worded] * np.int64(len(texts)) + places[worded]
            )
            codes = list(self.places["code"])
            names = [f"{codes[n // len(texts)]}/{words[n % len(texts)]}" for n in distinct.tolist()]
            self.worded |= {own.rpartition("/")[0] for own in names if is_nearly_a_number(own)}
            part["code"][worded] = self._numbered("code", pairs, names)
        return ~absent[places]

    def finish(self, start: str | None = None) -> Events:
        types = dict.fromkeys(_NAMED, "i4") | {"time": "f8", "value": "f4"}
        sizes = [len(part["code"]) for part in self.parts]
        columns = {
            name: np.concatenate(
                [np.zeros(0, type_)]
                + [
                    own.pop(name, np.zeros(n, type_))
                    for own, n in zip(self.parts, sizes, strict=True)
                ]
            )
            for name, type_ in types.items()
        }
        if other := mistaken_for_hours(columns["time"], self.clocks):
            raise InputError(
                f"data.events: `time` seems to hold {other}, which would be taken for hours. Write "
                "dates, such as 2020-01-31."
            )
        names = {name: list(own) for name, own in self.places.items()}
        return Events(
            columns,
            names,
            self.clocks,
            self.parents,
            self.strangers,
            self.nameless,
            self.worded,
            start,
        )


def _code(text: str) -> str:
    # Not `tidy`, which would make the diagnosis 250.00 into 250.
    return tidy(f"{text}|")[:-1].strip()[:MAX_CODE_LENGTH]


def _by_distinct(places: NDArray[Any], parse: Callable[[], Any]) -> Any:
    try:
        return parse()
    except BadCell as bad:
        raise BadCell(int((places == bad.place).argmax()), bad.expected, bad.fix) from None


def _times(cells: Any, decimal: str = ".") -> Times:
    if pa.types.is_timestamp(cells.type):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
        seconds = np.asarray(pc.cast(pc.cast(cells, pa.int64()), pa.float64(), safe=False)) / ticks
        whole = (is_whole_day(seconds) | np.isnan(seconds)).all()
        return Times(seconds, frozenset([DATES if whole else ZONED if cells.type.tz else LOCAL]))
    if pa.types.is_duration(cells.type):
        seconds = _times(pc.cast(pc.cast(cells, pa.int64()), pa.timestamp(cells.type.unit))).seconds
        return Times(seconds, frozenset([HOURS]))
    places, texts = _distinct(cells)
    times = _by_distinct(places, lambda: times_in(ungrouped(texts, decimal)))
    return Times(times.seconds[places], times.clocks)
