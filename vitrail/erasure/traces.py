"""Recognise one person in a step's output, wherever a copy of it lies."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from vitrail.project.key import Key
from vitrail.records.packing import RECORDS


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
    sources: set[str] = field(default_factory=set)
    pixels: set[str] = field(default_factory=set)
    records: set[str] = field(default_factory=set)  # another patient may have an equal one
    cases: set[str] = field(default_factory=set)  # in another version, one may be someone else's
    sides: set[str] = field(default_factory=set)  # the keys under which their side is recorded
    data_versions: set[str] = field(default_factory=set)
    namesakes: set[str] = field(default_factory=set)  # other patients, with like ids or images

    def learn(self, outputs: Iterable[Output]) -> None:
        """From every store. Twice, since their file may be under another id in an earlier one."""
        stores = {
            own.files[name]: (own, name)
            for own in outputs
            if own.named("store.json")
            for name in own.named("cases.parquet")
        }
        shared: set[str] = set()
        for _ in range(2):
            for output, name in stores.values():
                cases = output.table(name)
                keyed = self.key.pseudonyms("source", cases.source).isin(self.keyed_sources)
                own = (cases.patient == self.patient) | keyed
                if own.any():
                    self._add(
                        cases, cases[own], output.read(output.files[output.named("store.json")[0]])
                    )
                shared |= self.sides & {*cases.pixels[~own], *cases.namesakes[~own]}
        self.sides = {self.patient, *self.sides - shared}

    def _add(self, cases: pd.DataFrame, own: pd.DataFrame, store: bytes) -> None:
        self.sources |= {*own.source, *own.reference} - {""}
        self.keyed_sources |= {self.key.pseudonym("source", source) for source in self.sources}
        self.pixels |= set(own.pixels)
        self.records |= set(own.record) - {""}
        self.cases |= set(own.case)
        self.sides |= {*own.pixels, *own.namesakes[own.patient == self.patient]}
        self.data_versions |= {json.loads(store)["data_version"]} if store else set()
        alike = cases.namesakes.isin(own.namesakes) | cases.copies.isin(own.copies)
        self.namesakes |= set(cases.patient[alike]) - {self.patient, ""}

    def rows(self, table: pd.DataFrame) -> pd.Series:
        """Which are theirs, by `patient`, `partner` or `source`."""
        named = table.reset_index() if table.index.name == "source" else table
        found = (
            named.filter(["patient", "partner", "source"])
            .isin({self.patient, *self.sources})
            .any(axis=1)
        )
        return found.set_axis(table.index)

    def files_in(self, output: Output) -> set[str]:
        """The names of those that may hold anything of theirs."""
        found: set[str] = set()
        for name in output.files:
            folder, slash, file = name.rpartition("/")
            if file == "rows.parquet":  # it has the real ids
                rows = output.table(name)
                if self.rows(
                    rows.assign(patient=self.key.pseudonyms("patient", rows.patient))
                ).any():
                    found |= {name, "cells.parquet", "inventory.json", RECORDS}
            elif file in ("cases.parquet", "arrays.parquet", "features.parquet", "results.parquet"):
                if (own := self.rows(table := output.table(name))).any():
                    shards = table.shard[own] if file == "arrays.parquet" else []
                    found |= {name, *(f"{folder}{slash}shards/{shard}.bin" for shard in shards)}
                    found.add(f"{folder}{slash}{RECORDS}")
            elif name in ("split.parquet", "pairs.parquet"):  # of a step, which can make it again
                marks = output.table(name).filter(["case", "first", "second"])
                found |= {name} if marks.isin(self.cases | self.pixels).any(axis=None) else set()
            elif file in ("result.json", "pictures.json"):
                content = output.read(output.files[name])
                if any(
                    mark.encode() in content
                    for mark in self.data_versions | self.sources | self.records
                ):
                    found |= {name, "report.html", "quarantine.csv"}
        return found & set(output.files)
