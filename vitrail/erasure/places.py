"""Each place where a project keeps patient data: what it holds of a person, and removing that."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from vitrail.backends.dvc_objects import ObjectStore
from vitrail.data.decode import Unreadable, read_header
from vitrail.erasure.repack import split_of_rest, store_without, table_without
from vitrail.erasure.traces import Output, Traces
from vitrail.evidence.archive import REFERENCE, RESULTS, SPLIT, STORE, Archive, files_in
from vitrail.files import remove, scratch_in, write_bytes
from vitrail.monitoring.log import PredictionLog
from vitrail.problem.config import Config
from vitrail.project.chain import LEDGER
from vitrail.project.key import project_id
from vitrail.project.layout import Project
from vitrail.project.outputs import outputs_in
from vitrail.project.records import Records
from vitrail.project.shelf import is_ahead, shelf_in
from vitrail.project.sides import forget_sides
from vitrail.release.ledger import read_ledger, record
from vitrail.serving.intake import id_headers

log = logging.getLogger(__name__)

_STEPS = ("scan", "validate", "split", "audit", "evaluate")
# Made again when needed, and not worth searching.
_SCRAPS = ("cache", "checkpoints", "scratch", "last-error.txt", "reports/audit.html")


@dataclass(frozen=True)
class Holding:
    place: str
    count: int
    unit: str
    erase: Callable[[], None]


def _folder(folder: Path) -> Output:
    files = {name: str(path) for name, path in files_in(folder).items()}
    return Output(str(folder), files, lambda path: Path(path).read_bytes())


class Places:
    def __init__(
        self, project: Project, config: Config, log: PredictionLog, stores: Sequence[ObjectStore]
    ) -> None:
        self.project, self.config, self.log = project, config, log
        self.archive, self.ledger = Archive(project), read_ledger(project)
        self.archived = {
            digest: Output("the archive", listing, lambda own: self.archive.path(own).read_bytes())
            for digest, listing in self.archive.listings(self.ledger).items()
        }
        self.cached = [(store, _cached(project, store)) for store in stores]
        self.shelves = [shelf_in(store, project) for store in stores[1:]]  # the first is the cache
        self.ahead = [shelf for shelf in self.shelves if is_ahead(shelf, project)]
        self.shelves = [shelf for shelf in self.shelves if shelf not in self.ahead]

    def learn(self, traces: Traces) -> None:
        cached = (output for _, outputs in self.cached for output in outputs.values())
        traces.learn([_folder(self.project.artifact(STORE)), *self.archived.values(), *cached])

    def holdings(self, traces: Traces) -> list[Holding]:
        """In the order of erasure. What identifies their files goes last, so that it can resume."""
        found = [*self._served(traces), *self._cohort(traces), *self._workspace(traces)]
        found += [self._in_dvc(store, outputs, traces) for store, outputs in self.cached]
        return [*found, self._in_archive(traces)]

    def forget_here(self, traces: Traces) -> None:
        """What only this machine has, once another has erased them from what is shared."""
        for holding in (*self._served(traces), *self._cohort(traces)):
            holding.erase()
        remove(*map(self.project.artifact, (*_STEPS, STORE, *_SCRAPS)))  # finished or not
        # Their log rows are gone, so nothing else says whose a result is.
        unsent = self.project.hospital.glob("to-*/*")
        remove(*(own for own in unsent if not self.log.answered(own.name.partition(".")[0])))

    def _served(self, traces: Traces) -> Iterator[Holding]:
        ids = {row["id"] for row in self.log.of_patient(traces.patient, traces.keyed_sources)}
        keyword, folder = id_headers(self.config)["patient"], self.project.hospital

        def is_theirs(path: Path) -> bool:
            with suppress(Unreadable):
                if path.suffix == ".dcm":
                    return (
                        traces.key.pseudonym("patient", read_header(path, [keyword])[keyword])
                        == traces.patient
                    )
            return path.name.partition(".")[0] in ids

        files = list(filter(is_theirs, folder.glob("*/*")))
        yield Holding(
            "received studies and unsent results", len(files), "file", partial(remove, *files)
        )
        yield Holding("the prediction log", len(ids), "prediction", partial(self.log.remove, ids))

    def _cohort(self, traces: Traces) -> Iterator[Holding]:
        cohort = self.config.hospital.cohort
        if cohort and (path := cohort.manifest(self.project.root)).exists():
            table = pd.read_parquet(path)
            own = traces.key.pseudonyms("patient", table.patient) == traces.patient

            def erase() -> None:
                remove(*(path.parent / series for series in table.series[own]))
                write_bytes(path, table[~own].to_parquet(index=False))

            yield Holding("the fetched cohort", int(own.sum()), "row", erase)

    def _workspace(self, traces: Traces) -> Iterator[Holding]:
        artifact = self.project.artifact
        folders = [artifact(step) for step in _STEPS if traces.files_in(_folder(artifact(step)))]
        in_store = bool(traces.files_in(_folder(artifact(STORE))))
        # An interrupted run may have left shards that no index accounts for.
        whole = (artifact(STORE) / "arrays.parquet").exists()
        # A judgement cannot be checked without its results.
        folders += [artifact("gate")] * (artifact("evaluate") in folders)

        def erase() -> None:
            remove(*folders, *map(artifact, _SCRAPS), *[artifact(STORE)] * (not whole))
            forget_sides(self.project, traces.sides)
            if whole and (artifact(STORE) / "store.json").exists():
                store_without(artifact(STORE), traces)

        yield Holding("the workspace", len(folders) + in_store, "output", erase)

    def _in_dvc(self, store: ObjectStore, outputs: dict[str, Output], traces: Traces) -> Holding:
        theirs = {folder: traces.files_in(output) for folder, output in outputs.items()}
        theirs = {folder: names for folder, names in theirs.items() if names}
        # Shards first: once an index is gone, nothing says whose they are.
        files = sorted(
            {(not n.endswith(".bin"), outputs[f].files[n]) for f in theirs for n in theirs[f]}
        )

        def erase() -> None:
            for oid in [*(own for _, own in files), *theirs]:
                store.remove(oid)

        return Holding(store.folder.title, len(theirs), "output", erase)

    def _in_archive(self, traces: Traces) -> Holding:
        theirs = {digest: own for digest, own in self.archived.items() if traces.files_in(own)}

        def erase() -> None:
            if replaced := {digest: self._repacked(own, traces) for digest, own in theirs.items()}:
                # Other machines must find the new files before they hear of them.
                listings = map(Records.of(self.project).json, replaced.values())
                self._shelve({own for listing in listings for own in listing.values()})
                record(self.project, {"event": "repacked", "listings": replaced})
            needed = self.archive.needed(read_ledger(self.project))
            remove(*set(self.project.archive.glob("*")) - needed)
            for shelf in self.ahead:
                log.warning(
                    "%s has a later history of this project, so its archive is left to that copy. "
                    "If no such copy is left, delete vitrail/%s there.",
                    shelf.title,
                    project_id(self.project),
                )
            for shelf in self.shelves:
                if (head := LEDGER.head_path(self.project)).name in (names := shelf.names()):
                    shelf.write(head.name, head.read_bytes())  # older copies must keep off now
                for name in names:
                    spare = name.startswith("archive/") and self.project.state / name not in needed
                    if spare or (name.endswith(".json") and "/" not in name):  # or the scan's cache
                        shelf.remove(name)

        return Holding("the archive of earlier versions", len(theirs), "version", erase)

    def _shelve(self, digests: set[str]) -> None:
        for shelf in self.shelves:
            if there := set(shelf.under("archive").names()):
                for digest in digests - there:
                    shelf.write(f"archive/{digest}", self.archive.path(digest).read_bytes())

    def _repacked(self, output: Output, traces: Traces) -> str:
        with scratch_in(self.project.artifact("scratch")) as folder:
            self.archive.restore(output.files, folder)
            if output.named("store.json"):
                store_without(folder / STORE, traces)
                split_of_rest(folder / SPLIT, folder / STORE)
            for name in (*output.named(RESULTS), *output.named(REFERENCE)):
                table_without(folder / name, traces)
            files = files_in(folder)
            return self.archive.keep(files, {path: path for path in files.values()})


def _cached(project: Project, store: ObjectStore) -> dict[str, Output]:
    """This project's outputs. `dvc gc`, damage or an interruption may have taken some files."""
    found, searched = {}, (".parquet", "result.json", "pictures.json", "store.json")
    for folder, listing in outputs_in(store, project)[0].items():
        lost = {o for name, o in listing.items() if name.endswith(searched) and not store.read(o)}
        files = {name: own for name, own in listing.items() if own not in lost}
        found[folder] = Output(store.folder.title, files, lambda oid: store.read(oid) or b"")
    return found
