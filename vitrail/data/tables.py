"""Read a table as people save it. Every cell comes back as text, and no case goes missing."""

import csv
import gzip
import io
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePath
from statistics import mode
from typing import Any

import pandas as pd
import pyarrow.parquet
from charset_normalizer import from_bytes

from vitrail.errors import InputError, VitrailError
from vitrail.text import column_key, did_you_mean, some

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 30  # once unpacked
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
HEADER_WITHIN_ROWS = 50
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", *_WORKBOOKS)
_INVISIBLE = re.compile("[\0\u200b\ufeff]")  # padding, and the BOMs of joined files
_SUMMARY = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|average|mean|summe|gesamt):?")
_MOST_EXACT = 1e15  # a spreadsheet keeps 15 digits


class Incomplete(InputError):
    """A table lacks rows or columns. `faults` has a message for each column, or for None."""

    def __init__(self, faults: dict[str | None, str]) -> None:
        super().__init__("\n".join(faults.values()))
        self.faults = faults


def find_column(table: pd.DataFrame, name: str | None) -> str | None:
    if name is None:
        return None
    matches = [str(column) for column in table.columns if column_key(column) == column_key(name)]
    if matches.count(name) == 1:
        return name
    if len(matches) > 1:
        raise InputError(
            f"{table.attrs.get('source', 'The manifest')}: expected one column `{name}`, found "
            f"{len(matches)} ({some(matches)}). Rename all but one."
        )
    return matches[0] if matches else None


def no_such_column(table: pd.DataFrame, name: str, key: str) -> str:
    columns = list(table.columns)
    return (
        f"{table.attrs['source']}: expected a column `{name}`, as {key} in params.yaml says, "
        f"found {some(columns, 12)}.{did_you_mean(name, columns)}"
    )


def read_table(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """The table under the header that has most of `wanted`, indexed by spreadsheet row number."""
    if not path.is_file():
        found = "a folder. Name its table" if path.is_dir() else "no such file. Check the path"
        raise InputError(f"{path}: expected a manifest, found {found}.")
    suffix = path.suffix.lower()
    with _reading(path), path.open("rb") as file:
        content = (gzip.GzipFile(fileobj=file) if suffix == ".gz" else file).read(MAX_BYTES + 1)
    return parse_table(path, content, wanted)


def parse_table(name: object, content: bytes, wanted: Sequence[str]) -> pd.DataFrame:
    """As `read_table`, of a file's content. `attrs` has its `source` and usual `decimal` mark."""
    keys = set(map(column_key, wanted))
    with _reading(name):
        rows, delimiter = _read_rows(name, content, keys)
    table = _under_header(name, rows, keys)
    table.attrs |= {"source": str(name), "decimal": usual_decimal(delimiter)}
    return table


def usual_decimal(delimiter: str) -> str:
    """Spreadsheets divide cells by `;` where the comma is taken."""
    return "," if delimiter == ";" else "."


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except VitrailError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(
            f"{name}: expected a CSV, TSV, Excel or Parquet table, but reading it failed "
            f"({error}). Export it again."
        ) from error


def _hits(row: Iterable[str], wanted: set[str]) -> int:
    return len(wanted & {column_key(cell) for cell in row})


def _best_hits(rows: Iterable[Sequence[str]], wanted: set[str]) -> tuple[int, int]:
    top = islice(rows, HEADER_WITHIN_ROWS)
    return max(((_hits(row, wanted), len(row)) for row in top), default=(0, 0))


def _read_rows(path: object, content: bytes, wanted: set[str]) -> tuple[list[list[str]], str]:
    suffix = PurePath(str(path)).suffix.lower()
    _check_size(path, size=len(content))
    if suffix == ".parquet" or content.startswith(b"PAR1"):
        about = pyarrow.parquet.read_metadata(io.BytesIO(content))
        size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        _check_size(path, size, about.num_rows, about.num_rows * about.num_columns)
        table = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
        table = table.reset_index(drop=table.index.names == [None])
        return [list(map(str, table.columns)), *_as_text(table, float)], ""
    if suffix in _WORKBOOKS or content.startswith(_WORKBOOK_SIGNATURES):
        if zipfile.is_zipfile(packed := io.BytesIO(content)):
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(packed).infolist()))
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
        texts = {name: _as_text(sheet, (int, float)) for name, sheet in sheets.items()}
        return _choose_sheet(path, texts, wanted), ""
    lines, cells = (max(map(content.count, marks)) for marks in (b"\n\r", b",;\t|"))
    _check_size(path, rows=lines - 1, cells=cells)
    return _parse_delimited(path, _INVISIBLE.sub("", text_of(path, content, "CSV")), wanted)


def decoded(content: bytes) -> str | None:
    found = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    return None if found is None else str(found)


def text_of(name: object, content: bytes, form: str) -> str:
    if (text := decoded(content)) is None:
        raise InputError(f"{name}: expected text, found other bytes. Save it as {form} in UTF-8.")
    return text


def _check_size(path: object, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    limits = {"bytes": (size, MAX_BYTES), "rows": (rows, MAX_ROWS), "cells": (cells, MAX_CELLS)}
    for unit, (found, limit) in limits.items():
        if found > limit:
            raise InputError(
                f"{path}: larger than the limit of {limit:,} {unit}. Drop the rows and columns "
                "that are not in use."
            )


def _as_text(table: pd.DataFrame, rounded: type | tuple[type, ...]) -> list[list[str]]:
    """Numbers of the `rounded` types were stored in floating point."""

    def text(cell: Any) -> str:
        number: Any = cell
        if isinstance(cell, rounded) and abs(number) >= _MOST_EXACT:
            return f"{cell:.14e}"  # written out, it would pass for an id with all its digits
        # A whole number is stored as 7.0 once its column has a blank. It must stay the id `7`.
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return [list(map(text, row)) for row in cells]


def _choose_sheet(
    path: object, sheets: dict[str, list[list[str]]], wanted: set[str]
) -> list[list[str]]:
    hits = {name: _best_hits(rows, wanted)[0] for name, rows in sheets.items()}
    best = [name for name in sheets if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(
            f"{path}: expected one sheet with the manifest's columns, found {some(best)}. "
            "Save the right one as a file of its own."
        )
    return sheets[best[0]]


def _parse_delimited(path: object, text: str, wanted: set[str]) -> tuple[list[list[str]], str]:
    def parse(source: str, delimiter: str, strict: bool) -> Iterable[list[str]]:
        stream = io.StringIO(source, newline="")
        return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)

    delimiter = max(",;\t|", key=lambda d: _best_hits(parse(text[:100_000], d, False), wanted))
    # `="007"` is how an export keeps a spreadsheet from dropping the zeros.
    text = re.sub(r'="(?<![^\n\r,;\t|]=")([\w.-]+)"|"=""([\w.-]+)"""', r"\1\2", text)
    rows: list[list[str]] = []
    try:
        # Strict, or an unclosed quote would swallow the rows after it. Padding is harmless.
        for row in parse(re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text), delimiter, True):
            rows.append(row)
    except csv.Error as error:
        raise InputError(
            f"{path}: row {len(rows) + 1}: expected each quote to be closed at the end of its "
            f"cell ({error}). Mend the quotes in that row."
        ) from None
    return rows, delimiter


def _end_of_cases(path: object, rows: list[list[str]], start: int, width: int) -> int:
    """Below them may be rows of a word such as `Total`, with only numbers and blanks beside it."""
    end = len(rows)
    while end > start:
        if cells := [cell.strip() for cell in rows[end - 1] if cell.strip()]:
            word, *rest = cells
            if (
                not _SUMMARY.fullmatch(word)
                or len(cells) >= width
                or any(map(str.isalpha, "".join(rest)))
                or any(word in row for row in rows[start : end - 1])  # so it is a category
            ):
                break
            log.warning("%s: passed over row %s, `%s`.", path, end, word)
        end -= 1
    return end


def _under_header(path: object, rows: list[list[str]], wanted: set[str]) -> pd.DataFrame:
    def filled(row: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in row)

    top = rows[:HEADER_WITHIN_ROWS]
    fullest, usual = max(map(filled, top), default=0), mode([len(r) for r in top if r] or [0])

    def likeness(place: int) -> tuple[int, bool, int]:
        # Unlike a title, a header is as wide as the table. An index column may lack a name.
        row = top[place]
        named = filled(row) >= max(2, min(fullest - 1, 0.8 * fullest))
        return _hits(row, wanted), named and (len(row) >= usual or filled(row) == fullest), -place

    at = max(range(len(top)), key=likeness, default=0)
    header = [name.strip() for name in rows[at]] if rows else []
    # A cell too many or too few shifts the others. Only unnamed cells at the end may vary.
    least = max((place + 1 for place, name in enumerate(header) if name), default=0)
    most = max(len(header), mode([len(row) for row in rows[at:] if any(row)] or [0]))
    body, end = {}, _end_of_cases(path, rows, at + 1, least)
    for number, row in enumerate(rows[at + 1 : end], start=at + 2):
        cells = list(map(str.strip, row))
        if any(cells[len(header) :]) or (any(cells) and not least <= len(cells) <= most):
            raise InputError(
                f"{path}: row {number}: expected {len(header)} cells as in the header (row "
                f"{at + 1}), found {len(cells)}. Quote cells that hold the separator, keep a "
                "separator for each empty cell, and remove totals and notes."
            )
        if any(cells) and cells != header:  # joined exports repeat the header
            body[number] = tuple(cells + [""] * len(header))[: len(header)]
    if not body:
        raise Incomplete({None: f"{path}: expected a header and a row per case, found no rows."})
    table = pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str)
    return table.loc[:, table.columns != ""]
