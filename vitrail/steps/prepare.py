"""Stage 2, as far as it makes data: scan, ingest and split."""

import json
import logging

import pandas as pd

from vitrail.data.consent import require_consent
from vitrail.data.digests import Cache
from vitrail.data.inventory import Inventory, KeptOut, take_inventory
from vitrail.data.manifest import own_manifest, source_paths
from vitrail.data.split import (
    load_split,
    require_every_side,
    save_split,
    sides_to_record,
    split_cases,
)
from vitrail.data.store import Store
from vitrail.files import sha256_json, write_bytes
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data, Split
from vitrail.project import database
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.sides import record_sides, recorded_sides
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import withdrawals
from vitrail.steps.define import step_config
from vitrail.steps.spreading import file_mapper

log = logging.getLogger(__name__)

_CONSENT = "consent columns"
SYNTHETIC_MANIFEST = "synthetic/manifest.csv"  # as the starter params.yaml has it


def data_settings(project: Project, step: str) -> tuple[Data, type[Kind]]:
    config = step_config(project, step)
    data = Data.model_validate(config["data"])
    return data, data.kind_for(config["kind"])


def open_store(project: Project) -> Store:
    return Store(project.artifact("ingest"))


def cases_with_sides(project: Project, store: Store) -> pd.DataFrame:
    return load_split(store.cases, project.artifact("split"))


def awaits_synthetic_cohort(project: Project, data: Data) -> bool:
    folder = (project.root / SYNTHETIC_MANIFEST).parent
    return data.manifest == SYNTHETIC_MANIFEST and not folder.exists()


def own_inventory(project: Project, data: Data, kind: type[Kind], keep: bool = True) -> Inventory:
    manifest, cache = own_manifest(data, project.root), Cache(project.cache, keep)
    return take_inventory(manifest, data, kind, cache, kept_out(project))


def kept_out(project: Project) -> KeptOut:
    gone = withdrawals(project, read_ledger(project))
    names = {*gone, *(source for own in gone.values() for source in own["sources"])}
    if not names:
        return lambda _, values: pd.Series(False, values.index)
    key = load_key(project)
    return lambda role, values: key.pseudonyms(role, values).isin(names)


def scan(project: Project) -> None:
    data, kind = data_settings(project, "scan")
    if awaits_synthetic_cohort(project, data):
        from vitrail.data.phantom import write_cohort

        log.info("Generating the synthetic cohort that params.yaml points at.")
        write_cohort((project.root / SYNTHETIC_MANIFEST).parent)
    inventory = own_inventory(project, data, kind)
    with database.transaction(project) as connection:
        before = json.loads(database.read_setting(connection, _CONSENT) or "[]")
        require_consent(before, inventory.consent, data.consent)
        if before != inventory.consent:
            database.write_setting(connection, _CONSENT, json.dumps(inventory.consent))
    for name, content in inventory.files().items():
        write_bytes(project.artifact("scan") / name, content)


def ingest(project: Project) -> None:
    from vitrail.data.ingest import ingest as fill_store

    data, kind = data_settings(project, "ingest")
    inventory, root = Inventory.load(project.artifact("scan")), source_paths(data, project.root)[1]
    pseudonyms = load_key(project).pseudonyms
    fill_store(
        inventory,
        data,
        kind,
        root,
        pseudonyms,
        project.artifact("ingest"),
        file_mapper(project, root),
    )


def split(project: Project) -> None:
    config, store = step_config(project, "split"), open_store(project)
    # A model binds the sides for good. Before one exists, a change of plan starts afresh.
    supplied = store.cases.supplied_side.tolist() if any(store.cases.supplied_side) else None
    basis = sha256_json([config["split"], config["basis"], supplied])
    ledger = read_ledger(project)
    recorded = recorded_sides(project, basis, bool(ledger.models or ledger.events("contributed")))
    table = split_cases(store.cases, store.kind, Split.model_validate(config["split"]), recorded)
    require_every_side(table)
    record_sides(project, sides_to_record(store.cases.merge(table, on="case")))
    save_split(table, project.artifact("split"))
