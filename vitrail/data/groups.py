"""Turn attribute cells into groups: one spelling per category, bands for numbers."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from vitrail.stats.evaluation import UNKNOWN
from vitrail.text import BLANKS, fold, usual_spellings

AGE_EDGES = [18.0, 40.0, 60.0, 80.0]
MAX_AGE = 120

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?")
_AGE = re.compile(r"(\d+(?:[.,]\d+)?) ?(y|yrs?|years?|m|months?|w|weeks?|d|days?)?")
# De-identified exports cap ages, as in `90+`. A lower one, such as `65+`, is a band and no age.
_CAPPED_AGE = re.compile(r"[>≥]=? ?([89]\d)|([89]\d) ?\+")
_PER_YEAR = {"y": 1, "m": 12, "w": 52.18, "d": 365.25}


def is_age(column: str) -> bool:
    """Whether a column's name says that it is an age in years."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    return "age" in words and not words & {
        "days",
        "weeks",
        "months",
        "gestational",
        "group",
        "band",
    }


def blank(cells: pd.Series, missing: Sequence[str]) -> pd.Series:
    blanks = BLANKS | set(map(fold, missing))
    return cells.isin([cell for cell in cells.unique() if fold(cell) in blanks])


def numbers(column: str, cells: pd.Series) -> pd.Series:
    """Each cell as a number, NaN where it is none. Ages such as `060Y` or `6M` become years."""

    def age(cell: str) -> float:
        if capped := _CAPPED_AGE.fullmatch(cell):
            return float(capped[1] or capped[2])
        match = _AGE.fullmatch(cell)
        return _number(match[1]) / _PER_YEAR[(match[2] or "y")[0]] if match else _number(cell)

    parse = age if is_age(column) else _number
    return cells.map({cell: parse(fold(cell)) for cell in cells.unique()}).astype(float)


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan


def plan_bands(
    column: str, cells: pd.Series, missing: Sequence[str], most_codes: int
) -> list[float] | None:
    """Band edges for a numeric column; None for categories, which may be a few numeric codes."""
    values = numbers(column, cells[~blank(cells, missing)])
    if not values.notna().mean() > 0.5:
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
    if edges is None:
        named = cells.map(usual_spellings(cells.tolist()))
    else:
        values = numbers(column, cells)
        if is_age(column):
            values = values.where(values.between(0, MAX_AGE))
        names = band_names(edges)
        named = values.map({v: names[bisect_right(edges, v)] for v in values.dropna().unique()})
    return named.astype(object).mask(blank(cells, missing)).fillna(UNKNOWN).astype(str)


def band_names(edges: Sequence[float]) -> list[str]:
    """A band holds its lower edge: `40-<60` is from 40 up to, but without, 60."""
    inner = [f"{low:g}-<{high:g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:g}", *inner, f"{edges[-1]:g}+"]


def reading_order(group: str) -> tuple[bool, bool, float, str]:
    """Sort key: bands ascending, categories by name, `unknown` last."""
    start = _NUMBER.match(group)
    return group == UNKNOWN, not group.startswith("<"), _number(start[0]) if start else 0, group
