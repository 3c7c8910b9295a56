"""Write a store, or a table, anew without one person."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from vitrail.data.store import Readings, Store, StoreWriter, data_version
from vitrail.erasure.traces import Traces
from vitrail.files import write_bytes


def table_without(path: Path, traces: Traces) -> None:
    table = pd.read_parquet(path)
    if (own := traces.rows(table)).any():
        write_bytes(path, table[~own].reset_index(drop=True).to_parquet())


def store_without(folder: Path, traces: Traces) -> None:
    store, writer = Store(folder), StoreWriter(folder)
    contents = store.contents()
    arrays, thumbnails, pairs = vars(contents.readings).values()
    kept, cases = ~traces.rows(arrays), contents.cases[~traces.rows(contents.cases)]
    rows = arrays.loc[kept, ["shard", "offset", "shape", "dtype", "coils", "native_shape"]].to_dict(
        "index"
    )
    writer.carry_over(arrays[arrays.shard != ""], rows)
    writer.flush()
    moved = {name: [row[name] for row in rows.values()] for name in ("shard", "offset")}
    whole = pairs[["first", "second"]].isin(set(arrays.pixels[kept])).all(axis=1)
    pairs = pairs[whole].reset_index(drop=True)
    readings = Readings(arrays[kept].assign(**moved), thumbnails[kept.to_numpy()], pairs)
    cases = cases.reset_index(drop=True)
    writer.finish(
        replace(contents, cases=cases, readings=readings, data_version=data_version(cases)),
        store.recipe,
    )


def split_of_rest(folder: Path, store: Path) -> None:
    """A case's name means one person only in its own store."""
    table = pd.read_parquet(path := folder / "split.parquet")
    write_bytes(
        path, table[table.case.isin(Store(store).cases.case)].reset_index(drop=True).to_parquet()
    )
