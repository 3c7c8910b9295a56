"""Times and values as people write them. A cell's meaning never depends on its neighbours'."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vitrail.kinds.columns import NUMBER, THOUSANDS
from vitrail.stats.scored import Flags, Floats
from vitrail.text import BLANKS

HOUR, DAY = 3600, 86_400  # times are in seconds
HOURS, LOCAL, ZONED, DATES = "hours", "times without a zone", "times with a zone", "dates"
_NUMBER, _THOUSANDS = f"^{NUMBER}$", f"^{THOUSANDS}$"
_ELAPSED = r"^(?P<h>\d{1,5}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)$"
# Each brings a spelling nearer to ISO 8601.
_RESPELLINGS = (
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", r"\3-\2-\1"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)\b", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"),
    (r"([ T])(\d):", r"\10\2:"),
    (r"(\.\d{6})\d+", r"\1"),
    (r" ?UTC$", "Z"),
)


class BadCell(Exception):
    def __init__(self, place: int, expected: str, fix: str) -> None:
        self.place, self.expected, self.fix = place, expected, fix


@dataclass(frozen=True)
class Times:
    seconds: Floats  # NaN for a blank
    clocks: frozenset[str]


def _matching(cells: Any, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def _blank(cells: Any) -> Flags:
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array([*BLANKS, "nat", "none"])))


def _floats(cells: Any) -> Floats:
    return np.asarray(pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()))


def numbers_in(cells: Any, decimal_comma: bool = False) -> Floats:
    """NaN for what is no number."""
    values, numeric = np.full(len(cells), np.nan), _matching(cells, _NUMBER)
    if not decimal_comma and (unclear := _matching(cells, _THOUSANDS)).any():
        fix = "Write it without a comma, or with a decimal point."
        raise BadCell(int(unclear.argmax()), "a number whose comma can mean only one thing", fix)
    values[numeric] = _floats(cells.filter(numeric))
    return values


def times_in(cells: Any) -> Times:
    """Of dates, numbers of hours, or hours and minutes such as `47:30`."""
    seconds, left, clocks = np.full(len(cells), np.nan), ~_blank(cells), set[str]()

    def take(clock: str, pattern: str, parse: Any) -> None:
        if left.any() and (own := left & _matching(cells, pattern)).any():
            try:
                seconds[own] = parse(cells.filter(own))
            except pa.ArrowInvalid:
                raise _bad_time(_first_failure(cells, own, parse)) from None
            left[own] = False
            clocks.add(clock)

    # Eight digits are far more likely a date than two thousand years of hours.
    take(DATES, r"^[12]\d{3}[01]\d[0-3]\d$", _compact_date)
    take(HOURS, _NUMBER, lambda own: (_floats(own) * HOUR).round(3))
    take(HOURS, _ELAPSED, _elapsed)
    for again in (False, True):
        if left.any():
            cells = _respelt(cells) if again else cells
            take(DATES, r"^\d{4}-\d\d-\d\d( 00:00:00)?$", _instants)
            take(LOCAL, f"{_ISO}$", _instants)
            take(ZONED, _ISO + _ZONE, lambda own: _instants(own, "UTC"))
    if left.any():
        raise _bad_time(int(left.argmax()))
    return Times(seconds, frozenset(clocks))


def _bad_time(place: int) -> BadCell:
    return BadCell(
        place,
        "a date such as 2020-01-31 14:05, or a number of hours",
        "Write dates with the year first, so that the day cannot be taken for the month.",
    )


def _first_failure(cells: Any, among: Flags, parse: Any) -> int:
    places: NDArray[Any] = np.flatnonzero(among)
    while len(places) > 1:
        first, places = np.array_split(places, 2)
        try:
            parse(cells.take(first))
        except pa.ArrowInvalid:
            places = first
    return int(places[0])


def _instants(cells: Any, zone: str | None = None) -> Floats:
    return np.asarray(
        pc.cast(pc.cast(cells, pa.timestamp("us", zone)), pa.int64()).to_numpy() / 1e6
    )


def _compact_date(cells: Any) -> Floats:
    return _instants(pc.replace_substring_regex(cells, r"(....)(..)(..)", r"\1-\2-\3"))


def _elapsed(cells: Any) -> Floats:
    parts = (pc.utf8_lpad(own, 1, "0") for own in pc.extract_regex(cells, _ELAPSED).flatten())
    return np.asarray(np.dot([HOUR, 60, 1], list(map(_floats, parts))))


def _respelt(cells: Any) -> Any:
    for pattern, replacement in _RESPELLINGS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def clash(clocks: frozenset[str]) -> str:
    """Why times of these sorts cannot be compared, if they cannot."""
    dated = clocks - {HOURS}
    if (HOURS in clocks and dated) or {LOCAL, ZONED} <= clocks:
        return f"expected times of one sort, found {' and '.join(sorted(clocks))}"
    return ""


def is_whole_day(seconds: Floats) -> Flags:
    """Of dates. A time of exactly midnight is taken for one whose hour is not known."""
    with np.errstate(invalid="ignore"):
        return np.asarray(seconds % DAY == 0)
