"""Times and values as people write them, once `ungrouped`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vitrail.data.numerals import BadCell, matching
from vitrail.kinds.columns import NUMBER
from vitrail.stats.scored import Flags, Floats
from vitrail.text import BLANKS

HOUR, DAY = 3600, 86_400  # times are in seconds
HOURS, LOCAL, ZONED, DATES = "hours", "times without a zone", "times with a zone", "dates"
_NUMBER = f"^{NUMBER}$"
_ELAPSED = r"^(?P<h>\d{1,5}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)$"
_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
# Each brings a spelling nearer to ISO 8601.
_RESPELLINGS = (
    (r"^([A-Za-z]{3,9}) (\d\d?),? (\d{4})\b", r"\2 \1 \3"),
    *(
        (rf"(?i)^(\d\d?)[ -]?{month}[ -]?(\d{{4}})\b", rf"\2-{number:02}-\1")
        for number, month in enumerate(_MONTHS, start=1)
    ),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", r"\3-\2-\1"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)\b", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2"),
    (r"^(\d{4}-\d\d-\d\d):", r"\1 "),  # as SAS joins a time to a date
    (r"([ T])(\d):", r"\10\2:"),
    (r"(\.\d{6})\d+", r"\1"),
    (r" ?UTC$", "Z"),
)


@dataclass(frozen=True)
class Times:
    seconds: Floats  # NaN for a blank
    clocks: frozenset[str]


def _blank(cells: Any) -> Flags:
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array([*BLANKS, "nat", "none"])))


def _floats(cells: Any) -> Floats:
    return np.asarray(pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()))


def numbers_in(cells: Any) -> Floats:
    """NaN for what is no number."""
    values, numeric = np.full(len(cells), np.nan), matching(cells, _NUMBER)
    values[numeric] = _floats(cells.filter(numeric))
    return values


def times_in(cells: Any) -> Times:
    """Of dates, numbers of hours, or hours and minutes such as `47:30`."""
    seconds, left, clocks = np.full(len(cells), np.nan), ~_blank(cells), set[str]()

    def take(clock: str, pattern: str, parse: Any) -> None:
        if left.any() and (own := left & matching(cells, pattern)).any():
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


def mistaken_for_hours(seconds: Floats, clocks: frozenset[str]) -> str:
    """What these times seem to be, if they were read as hours and are none."""
    hours = seconds[np.isfinite(seconds)] / HOUR
    if clocks != {HOURS} or len(hours) <= 20:
        return ""
    if np.isin(hours, range(1900, 2101)).all():
        return "years"
    # From 1970 to 2064. As hours, it would be three years before anything happened to anyone.
    return "dates as a spreadsheet counts them" * bool(((hours > 25_568) & (hours < 60_000)).all())


def is_whole_day(seconds: Floats) -> Flags:
    """Of dates. A time of exactly midnight is taken for one whose hour is not known."""
    with np.errstate(invalid="ignore"):
        return np.asarray(seconds % DAY == 0)
