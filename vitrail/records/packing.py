"""Histories as one Parquet file: a row for each, with a list for each field of its events."""

import io
import json
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from vitrail.files import check_format
from vitrail.records.history import EVENT, Codebook, RecordRecipe, Records, joined

FORMAT = 1
RECORDS = "records.parquet"
_FIELDS = EVENT.names or ()


def pack(records: Records) -> bytes:
    events = joined(records.histories.values())[0]
    ends = np.cumsum([0, *(len(own.events) for own in records.histories.values())])
    lists = {
        k: pa.LargeListArray.from_arrays(ends, np.ascontiguousarray(events[k])) for k in _FIELDS
    }
    about = {"format": FORMAT, "recipe": asdict(records.recipe), "names": records.book.names}
    table = pa.table(
        {"record": pa.array(records.histories, pa.string()), **lists},
        metadata={
            "vitrail": json.dumps(about | {"parents": dict(sorted(records.book.parents.items()))})
        },
    )
    pyarrow.parquet.write_table(table, file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def unpack(content: bytes) -> Records:
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content), thrift_string_size_limit=1 << 30)
    about, table = json.loads(file.schema_arrow.metadata[b"vitrail"]), file.read()
    check_format(RECORDS, about["format"], FORMAT)
    lists = {name: table[name].combine_chunks() for name in _FIELDS}
    events = np.empty(len(lists["code"].values), EVENT)
    for name, own in lists.items():
        events[name] = own.values
    sizes = zip(table["record"].to_pylist(), lists["code"].value_lengths().to_pylist(), strict=True)
    book = Codebook(about["names"], about["parents"])
    return Records.of(RecordRecipe(**about["recipe"]), events, dict(sizes), book)
