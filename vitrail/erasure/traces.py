"""Recognise one person in a step's output, wherever a copy of it lies."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from vitrail.project.key import Key

_NAMING = ("patient", "case", "source", "first", "second")


@dataclass(frozen=True)
class Output:
    place: str
    files: Mapping[str, str]  # by name, what `read` takes
    read: Callable[[str], bytes]

    def named(self, name: str) -> list[str]:
        return [own for own in self.files if f"/{own}".endswith(f"/{name}")]

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.read(self.files[name])))


@dataclass
class Traces:
    """The pseudonyms and digests that stand for a person."""

    key: Key
    patient: str
    keyed_sources: set[str] = field(default_factory=set)  # as the ledger has them
    names: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    data_versions: set[str] = field(default_factory=set)
    namesakes: set[str] = field(default_factory=set)  # other patients, with like ids or images

    def learn(self, outputs: Iterable[Output]) -> None:
        """From every store. Twice, since their file may be under another id in an earlier one."""
        stores = {
            own.files[name]: (own, name)
            for own in outputs
            if own.named("arrays.parquet") and own.named("store.json")
            for name in own.named("cases.parquet")
        }
        self.names.add(self.patient)
        for _ in range(2):
            for output, name in stores.values():
                cases = output.table(name)
                keyed = self.key.pseudonyms("source", cases.source).isin(self.keyed_sources)
                own = cases[(cases.patient == self.patient) | keyed]
                if len(own):
                    self._add(cases, own, output.read(output.files[output.named("store.json")[0]]))

    def _add(self, cases: pd.DataFrame, own: pd.DataFrame, store: bytes) -> None:
        self.sources |= set(own.source) - {""}
        self.keyed_sources |= {self.key.pseudonym("source", source) for source in self.sources}
        # Pixels that someone else's file has too stay, under that file.
        pixels = set(own.pixels) - set(cases.pixels.drop(own.index))
        self.names |= (set(own.case) | self.sources | pixels) - {""}
        self.data_versions.add(json.loads(store)["data_version"])
        alike = cases.namesakes.isin(own.namesakes) | cases.copies.isin(own.copies)
        self.namesakes |= set(cases.patient[alike]) - {self.patient, ""}

    def rows(self, table: pd.DataFrame) -> pd.Series:
        """Which are theirs."""
        named = table.reset_index() if table.index.name == "source" else table
        found = named[named.columns.intersection(_NAMING)].isin(self.names).any(axis=1)
        return found.set_axis(table.index)

    def files_in(self, output: Output) -> set[str]:
        """The names of those that hold anything of theirs."""
        found: set[str] = set()
        for name in output.files:
            folder, _, file = name.rpartition("/")
            beside = (f"{folder}/" if folder else "").__add__
            if file == "rows.parquet" and "inventory.json" in output.files:  # it has the real ids
                rows = output.table(name)
                if self.rows(
                    rows.assign(patient=self.key.pseudonyms("patient", rows.patient))
                ).any():
                    found |= {name, "cells.parquet", "inventory.json"}
            elif file.endswith(".parquet") and file in _TABLES:
                if (own := self.rows(table := output.table(name))).any():
                    shards = table.shard[own] if file == "arrays.parquet" else []
                    found |= {name, *(beside(f"shards/{shard}.bin") for shard in shards)}
            elif file in ("result.json", "pictures.json"):
                content, marks = output.read(output.files[name]), self.data_versions | self.sources
                if any(mark.encode() in content for mark in marks):
                    found |= (
                        {name, "report.html", "quarantine.csv"} if file == "result.json" else {name}
                    )
        return found & set(output.files)


_TABLES = tuple(
    f"{n}.parquet" for n in ("cases", "arrays", "pairs", "split", "features", "results")
)
