"""Events in a table: CSV, Excel or Parquet, with vitrail's columns or those of MEDS."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from vitrail.data.events.gathering import ALWAYS, Gathering, as_text
from vitrail.data.tables import find_column, parse_table, usual_decimal
from vitrail.errors import InputError
from vitrail.text import column_key, some

# Up to this, a table is read as a manifest is. A larger one is read as it streams by.
SMALL_BYTES = 4 << 20
_BLOCK_BYTES, _BLOCK_ROWS = 16 << 20, 1 << 19
_NAMES = {
    "patient": ("patient", "subject_id", "patient_id"),
    "time": ("time",),
    "code": ("code", "parameter"),
    "value": ("value", "numeric_value"),
    "visit": ("visit", "visit_id", "hadm_id", "encounter_id", "admission_id", "stay_id"),
    "text": ("text_value",),
    "case": ("case",),
    "vocabulary": ("vocabulary",),
}


@dataclass(frozen=True)
class Batch:
    table: Any  # of pyarrow
    rows: Sequence[int]  # their numbers, as a spreadsheet shows them
    decimal: str = "."


def batches_of(name: str, file: BinaryIO, wanted: Sequence[str]) -> Iterator[Batch]:
    """`file` is not compressed. Cells are text, but for Parquet's."""
    head = file.read(SMALL_BYTES + 1)
    file.seek(0)
    first = head.partition(b"\n")[0]
    delimiter = max(",;\t|", key=lambda mark: first.count(mark.encode()))
    try:
        if head.startswith(b"PAR1"):
            yield from _numbered(pyarrow.parquet.ParquetFile(file).iter_batches(_BLOCK_ROWS))
        elif len(head) <= SMALL_BYTES or head.startswith((b"PK", b"\xd0\xcf")):
            table = parse_table(name, file.read(), wanted)
            cells = pa.table([pa.array(own) for _, own in table.items()], names=list(table))
            yield Batch(cells, table.index, table.attrs["decimal"])
        else:
            parse = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
            names = pyarrow.csv.read_csv(
                io.BytesIO(first + b"\n"), parse_options=parse
            ).column_names
            text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES),
                parse,
                text,
            )
            yield from _numbered(reader, usual_decimal(delimiter))
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"{name}: expected Parquet or, at this size, CSV in UTF-8 with the header in row 1 and "
            f"as many cells in every row, but reading it failed ({error}). Export it again."
        ) from None


def _numbered(batches: Any, decimal: str = ".") -> Iterator[Batch]:
    row = 2
    for batch in batches:
        yield Batch(batch, range(row, row + len(batch)), decimal)
        row += len(batch)


def has_event_columns(name: str, file: BinaryIO) -> bool:
    batch = next(batches_of(name, file, ["patient", "time", "code"]), None)
    return are_event_columns(batch.table.schema.names if batch else [])


def are_event_columns(names: Iterable[str]) -> bool:
    found = set(map(column_key, names))
    return "time" in found and not found.isdisjoint(_NAMES["code"])


def add_table(
    into: Gathering, name: str, file: BinaryIO, patient: str | None, case: str | None, whose: str
) -> None:
    """`patient` and `case` are the manifest's columns. A table without either is `whose`."""
    choices = _NAMES | {
        "patient": (*filter(None, [patient]), *_NAMES["patient"]),
        "case": (*filter(None, [case]), "case"),
    }
    for batch in batches_of(name, file, [own for names in choices.values() for own in names]):
        header = pd.DataFrame(columns=batch.table.schema.names)
        header.attrs["source"] = name
        found = {
            role: own
            for role, names in choices.items()
            if (own := next(filter(None, (find_column(header, n) for n in names)), None))
        }
        if absent := [k for k in ("patient", "time", "code")[bool(whose) :] if k not in found]:
            raise InputError(
                f"{name}: expected the columns `patient`, `time` and `code`, found no "
                f"`{absent[0]}` among {some(list(header), 12)}. Add or rename it."
            )
        _add(into, name, batch, found, whose)


def _add(into: Gathering, name: str, batch: Batch, found: dict[str, str], whose: str) -> None:
    table = {role: batch.table[column] for role, column in found.items()}
    table.setdefault("patient", pa.repeat(whose, len(batch.rows)))
    if (systems := table.pop("vocabulary", None)) is not None:
        systems, codes = as_text(systems), as_text(table["code"])
        joined = pc.binary_join_element_wise(systems, codes, "/")
        table["code"] = pc.if_else(
            pc.or_(pc.equal(systems, ""), pc.equal(codes, "")), codes, joined
        )
    if "text" in table and "value" in table:
        numbers = as_text(table["value"])
        table["value"] = pc.if_else(
            pc.is_in(numbers, pa.array(["", "nan"])), as_text(table["text"]), numbers
        )
    # In MEDS alone does a blank time mean "always". Elsewhere it may hide a later event.
    is_meds = found.get("patient") == "subject_id" and found.get("value") == "numeric_value"
    into.add(
        table,
        lambda place: f"{name}: row {batch.rows[place]}",
        ALWAYS if is_meds else np.nan,
        batch.decimal,
    )
