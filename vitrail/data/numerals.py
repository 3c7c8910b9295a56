"""Undo what a spreadsheet did to numbers, or say which cell it left in doubt."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vitrail.data.names import is_date
from vitrail.errors import InputError
from vitrail.stats.scored import Flags
from vitrail.text import column_key

_OTHER = {".": ",", ",": "."}
_GAP = "[ '\u2019\u00a0\u2009\u202f]"  # between thousands, in France and Switzerland
_MAY_BE_GROUPED = rf"^[+-]?[1-9]\d{{0,2}}(?:[.,]|{_GAP})\d{{3}}"


class BadCell(Exception):
    """A fault of the cell at `place`, for a caller that knows its file and row."""

    def __init__(self, place: int, expected: str, fix: str) -> None:
        self.place, self.expected, self.fix = place, expected, fix

    def at(self, row: str, column: object, cell: object) -> InputError:
        return InputError(
            f"{row}, column `{column}`: expected {self.expected}, found `{cell}`. {self.fix}"
        )

    def among(self, cells: pd.Series, source: str) -> InputError:
        return self.at(
            f"{source}: row {cells.index[self.place]}", cells.name, cells.iloc[self.place]
        )


def matching(cells: Any, pattern: str) -> Flags:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def _written_with(mark: str) -> str:
    """A number that has, or would have, this decimal mark."""
    groups = rf"(?:[{_OTHER[mark]}]\d{{3}})+|(?:{_GAP}\d{{3}})+"
    return rf"^[+-]?(?:\d*[{mark}]\d+|[1-9]\d{{0,2}}(?:{groups})(?:[{mark}]\d+)?)$"


def ungrouped(cells: Any, usual: str, strict: bool = True) -> Any:
    """One column's text, with `1.234,5` and `1,234.5` as `1234.5`. Other cells stay as they are.

    `1.234` and `1,234` could each be two numbers. The `usual` decimal mark of the file's format is
    trusted unless the column mostly has the other. The other mark needs the column to bear it out.
    """
    if not (grouped := matching(cells, _MAY_BE_GROUPED)).any():
        return cells
    decimal = {mark: matching(cells, _written_with(mark)) for mark in _OTHER}
    either = decimal["."] & decimal[","]
    seen = {mark: (own & ~either).sum() for mark, own in decimal.items()}
    for mark, other in _OTHER.items():
        own = either & matching(cells, f"[{mark}]")
        if seen[mark] + (mark == usual) > seen[other]:
            decimal[other] = decimal[other] & ~own
        elif mark != usual and seen[other] and not seen[mark]:
            decimal[mark] = decimal[mark] & ~own
        elif strict and own.any():
            raise BadCell(
                int(own.argmax()),
                f"a number whose `{mark}` can mean only decimals or only thousands",
                f"Save the column with no separator of thousands, and `{usual}` for decimals.",
            )
        else:
            grouped = grouped & ~own
    for mark, other in _OTHER.items():
        bare = pc.replace_substring_regex(cells, f"[{other}]|{_GAP}", "")
        cells = pc.if_else(grouped & decimal[mark], pc.replace_substring(bare, ",", "."), cells)
    return cells


def as_meant(
    table: pd.DataFrame,
    missing: Sequence[str],
    numbers: Iterable[str | None] = (),
    ids: Iterable[str | None] = (),
    verbatim: Iterable[str | None] = (),
) -> pd.DataFrame:
    """With its numbers ungrouped, but for the columns of `ids` and of `verbatim` text.

    A doubtful cell is an error in `numbers` and `ids`, on which results rest.
    """
    read, named, kept = (
        set(map(column_key, filter(None, own))) for own in (numbers, ids, verbatim)
    )
    table = table.copy()
    for place, (name, column) in enumerate(table.items()):
        key, listed = column_key(name), column.isin(missing)
        cells = pa.array(column.mask(listed, ""))
        try:
            if key in named:
                _require_whole_ids(cells)
            if key in read and is_date(name):
                _require_no_day_counts(cells)
            if key not in named | kept:
                plain = ungrouped(cells, table.attrs["decimal"], strict=key in read)
                table.isetitem(place, column.where(listed, pd.array(plain, dtype=column.dtype)))
        except BadCell as bad:
            raise bad.among(column, table.attrs["source"]) from None
    return table


def _require_whole_ids(cells: Any) -> None:
    if (rounded := matching(cells, r"^\d(?:[.,]\d+)?[Ee]\+\d+$")).any():
        raise BadCell(
            int(rounded.argmax()),
            "an id with all its digits",
            "A spreadsheet has rounded it, which makes several ids into one. Export the table "
            "again, with this column as text.",
        )


def _require_no_day_counts(cells: Any) -> None:
    """Excel, SAS and Stata count from different days, so no such number says which date it is."""
    counts = matching(cells, r"^[1-5]\d{4}(?:[.,]\d+)?$")
    if counts.sum() > matching(cells, r"\d").sum() / 2:
        raise BadCell(
            int(counts.argmax()),
            "a date such as 2020-01-31",
            "That is how a spreadsheet counts days. Format the column as dates, and save it again.",
        )
