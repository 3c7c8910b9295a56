"""Turn attribute cells into groups: one spelling per category, bands for numbers."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from vitrail.data.names import is_age, is_date
from vitrail.data.tables import find_column
from vitrail.kinds.columns import THOUSANDS
from vitrail.problem.config import Data
from vitrail.stats.estimates import UNKNOWN
from vitrail.text import BLANKS, fold, number_in, usual_spellings

AGE_EDGES = [18.0, 40.0, 60.0, 80.0]
MAX_AGE = 120
RARE = 5  # a value that fewer patients have may identify them, or be a name in the wrong cell
UNNAMED = "rare values"
# Up to this many distinct numbers are codes, not measurements. Sites have more codes than people.
_ATTRIBUTE_CODES, _ACQUISITION_CODES = 10, 50

Bands = dict[str, list[float] | None]

_AGE = re.compile(r"(\d+(?:[.,]\d+)?) ?(y|yrs?|years?|m|months?|w|weeks?|d|days?)?")
# De-identified exports cap ages, as in `90+`. A lower one, such as `65+`, is a band and no age.
_CAPPED_AGE = re.compile(r"[>≥]=? ?([89]\d)|([89]\d) ?\+")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"^(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?(?:$|[ T])|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?(?:$| )"
    rf"|\d\d?\.\d\d?\.(?:19|20)\d\d|{_MONTH}\.? \d\d?,? \d{{4}}|\d\d?[ -]{_MONTH}[ -]\d\d)"
)
_YEAR = r"(?<!\d)((?:19|20)\d\d)"
_PER_YEAR = {"y": 1, "m": 12, "w": 52.18, "d": 365.25}


def blank(cells: pd.Series, missing: Sequence[str]) -> pd.Series:
    blanks = BLANKS | set(map(fold, missing))
    short = cells[cells.str.len() <= max(map(len, blanks)) + 3]  # folding a column of ids is slow
    return cells.isin([cell for cell in short.unique().tolist() if fold(cell) in blanks])


def numbers(column: str, cells: pd.Series) -> pd.Series:
    """Each cell as a number, NaN where it is none. Ages such as `060Y` or `6M` become years."""

    def age(cell: str) -> float:
        if capped := _CAPPED_AGE.fullmatch(cell):
            return float(capped[1] or capped[2])
        match = _AGE.fullmatch(cell)
        return number_in(match[1]) / _PER_YEAR[(match[2] or "y")[0]] if match else number_in(cell)

    parse = age if is_age(column) else number_in
    clear = cells[~cells.str.fullmatch(THOUSANDS)].unique()
    return cells.map({cell: parse(fold(cell)) for cell in clear}).astype(float)


def holds_dates(column: str, known: pd.Series) -> bool:
    """Eight digits could be any code, so they are a date only under a date's name."""
    pattern = _DATE + (r"|^(?:19|20)\d{6}" if is_date(column) else "")
    return bool(known.drop_duplicates()[:1000].str.contains(pattern, case=False).mean() > 0.3)


def is_a_date(cell: str) -> bool:
    return re.search(_DATE, cell, re.IGNORECASE) is not None


def plan_bands(
    column: str, cells: pd.Series, missing: Sequence[str], most_codes: int
) -> list[float] | None:
    """Band edges for a numeric column; None for categories, which may be a few numeric codes."""
    known = cells[~blank(cells, missing)]
    values = numbers(column, known)
    if not values.notna().mean() > 0.5 or holds_dates(column, known):
        return None
    if is_age(column):
        return AGE_EDGES
    if values.nunique() <= most_codes:
        return None
    return sorted({float(f"{edge:.3g}") for edge in np.nanquantile(values, [0.25, 0.5, 0.75])})


def to_groups(
    column: str, cells: pd.Series, missing: Sequence[str], edges: Sequence[float] | None
) -> pd.Series:
    """Each row's group. Blanks, and in a banded column anything implausible, are `unknown`."""
    if edges is None and holds_dates(column, cells[~blank(cells, missing)]):
        named = cells.str.extract(_YEAR)[0]  # a day could identify someone
    elif edges is None:
        named = cells.map(usual_spellings(cells.tolist()))
    else:
        values = numbers(column, cells)
        if is_age(column):
            values = values.where(values.between(0, MAX_AGE))
        names = band_names(edges)
        named = values.map({v: names[bisect_right(edges, v)] for v in values.dropna().unique()})
    return named.astype(object).mask(blank(cells, missing)).fillna(UNKNOWN).astype(str)


def group_cells(cells: pd.DataFrame, data: Data) -> tuple[pd.DataFrame, Bands]:
    """The groups in each attribute and acquisition column that `cells` has, and their bands."""
    groups, bands = pd.DataFrame(index=cells.index), {}
    for column in data.group_columns:
        if (found := find_column(cells, column)) is not None:
            codes = _ATTRIBUTE_CODES if column in data.attributes else _ACQUISITION_CODES
            own = cells[found]
            bands[column] = data.bands.get(column) or plan_bands(column, own, data.missing, codes)
            groups[column] = to_groups(column, own, data.missing, bands[column])
    return groups, bands


def band_names(edges: Sequence[float]) -> list[str]:
    """A band holds its lower edge: `40-<60` is from 40 up to, but without, 60."""
    inner = [f"{low:g}-<{high:g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:g}", *inner, f"{edges[-1]:g}+"]


def without_rare_names(groups: pd.Series, patients: pd.Series) -> pd.Series:
    """For what leaves the hospital."""
    return groups.where(patients.groupby(groups).transform("nunique") >= RARE, UNNAMED)
