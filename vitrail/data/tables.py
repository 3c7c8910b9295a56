"""Read a table as people save it. Every cell comes back as text, and no row goes missing."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePath
from statistics import mode

import pandas as pd
import pyarrow.parquet
from charset_normalizer import from_bytes

from vitrail.errors import InputError, VitrailError
from vitrail.text import column_key, did_you_mean, some

MAX_BYTES = 1 << 30  # once unpacked
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
HEADER_WITHIN_ROWS = 50
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", *_WORKBOOKS)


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
        raise InputError(f"{path}: expected a manifest, found no such file. Check the path.")
    suffix = path.suffix.lower()
    with _reading(path), path.open("rb") as file:
        content = (gzip.GzipFile(fileobj=file) if suffix == ".gz" else file).read(MAX_BYTES + 1)
    return parse_table(path, content, wanted)


def parse_table(name: object, content: bytes, wanted: Sequence[str]) -> pd.DataFrame:
    """As `read_table`, of a file's content. Its `attrs` have the `source` and any `delimiter`."""
    keys = set(map(column_key, wanted))
    with _reading(name):
        rows, delimiter = _read_rows(name, content, keys)
    table = _under_header(name, rows, keys)
    table.attrs |= {"source": str(name), "delimiter": delimiter}
    return table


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
        return [list(map(str, table.columns)), *_as_text(table)], ""
    if suffix in _WORKBOOKS or content.startswith(_WORKBOOK_SIGNATURES):
        if zipfile.is_zipfile(packed := io.BytesIO(content)):
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(packed).infolist()))
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
        return _choose_sheet(path, {name: _as_text(s) for name, s in sheets.items()}, wanted), ""
    lines, cells = (max(map(content.count, marks)) for marks in (b"\n\r", b",;\t|"))
    _check_size(path, rows=lines - 1, cells=cells)
    return _parse_delimited(path, text_of(path, content, "CSV"), wanted)


def text_of(name: object, content: bytes, form: str) -> str:
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise InputError(f"{name}: expected text, found other bytes. Save it as {form} in UTF-8.")
    return str(decoded)


def _check_size(path: object, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    limits = {"bytes": (size, MAX_BYTES), "rows": (rows, MAX_ROWS), "cells": (cells, MAX_CELLS)}
    for unit, (found, limit) in limits.items():
        if found > limit:
            raise InputError(
                f"{path}: larger than the limit of {limit:,} {unit}. Drop the rows and columns "
                "that are not in use."
            )


def _as_text(table: pd.DataFrame) -> list[list[str]]:
    # A whole number is stored as 7.0 once its column has a blank. It must stay the id `7`.
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return [
        [str(int(c)) if isinstance(c, float) and c.is_integer() else str(c) for c in row]
        for row in cells
    ]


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
    body = {}
    for number, row in enumerate(rows[at + 1 :], start=at + 2):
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
