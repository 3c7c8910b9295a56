"""A truth that takes several columns. In one cell, they are joined by tabs."""

from collections.abc import Sequence

import pandas as pd

from vitrail.errors import InputError
from vitrail.text import BLANKS, fold

NUMBER = r"[+-]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"  # or a decimal comma


def as_one_cell(columns: Sequence[pd.Series]) -> pd.Series:
    first, *rest = (own.str.replace("\t", " ") for own in columns)
    return first.str.cat(rest, sep="\t") if rest else columns[0]


def as_targets(columns: Sequence[pd.Series]) -> pd.Series:
    """Likewise, and empty where all of them are."""
    return (cells := as_one_cell(columns)).mask(cells.str.strip() == "", "")


def listed(target: str) -> str:
    return ", ".join(own or "unknown" for own in target.split("\t"))


def cells_of(cells: pd.Series, names: Sequence[str], missing: Sequence[str] = ()) -> pd.DataFrame:
    """The inverse, with "" for all that means a blank."""
    blanks = BLANKS | set(map(fold, missing))
    rows = [(own.split("\t") + [""] * len(names))[: len(names)] for own in cells.tolist()]
    table = pd.DataFrame(rows, cells.index, list(names), dtype=str)
    return table.mask(
        table.isin([own for own in pd.unique(table.stack()) if fold(own) in blanks]), ""
    )


def numbers_of(cells: pd.Series, column: str) -> pd.Series:
    unclear = cells.str.fullmatch(THOUSANDS) | ~(cells.str.fullmatch(NUMBER) | (cells == ""))
    if unclear.any():
        raise InputError(
            f"Row {unclear.idxmax()}, column `{column}`: expected a number, with no separator of "
            f"thousands, found `{cells[unclear.idxmax()]}`. Correct it, or list it in data.missing."
        )
    return cells.str.replace(",", ".").mask(cells == "").astype(float)
