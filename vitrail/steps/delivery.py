"""Check data as the steps would, but in memory: nothing in the project changes."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from vitrail.audit.duplicates import find_known_copies
from vitrail.data.consent import require_consent
from vitrail.data.decode import decode, read_source
from vitrail.data.delivery import open_delivery
from vitrail.data.digests import Cache
from vitrail.data.ingest import decode_recipe, gather, paths_of
from vitrail.data.inventory import Inventory, take_inventory
from vitrail.data.readings import method_of, take_readings
from vitrail.data.split import split_cases
from vitrail.data.store import known_cases, reusable
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.monitoring.changes import changes_between
from vitrail.problem.config import Config, load_config
from vitrail.project.key import Key, has_key, load_key
from vitrail.project.layout import Project
from vitrail.project.sides import read_sides
from vitrail.release.ledger import read_ledger
from vitrail.steps.checks import Export, audit_result, audited
from vitrail.steps.prepare import kept_out, own_inventory


@dataclass(frozen=True)
class Delivery:
    export: Export
    last: Inventory | None  # the project's own data

    def changes(self) -> Json | None:
        if self.last is None:
            return None
        new, arrays = self.export.inventory, self.export.contents.readings.arrays
        return changes_between(self.last, new, arrays, self.export.data)


def receive(project: Project, path: Path) -> Delivery:
    config = load_config(project.params)
    data, kind = config.data, config.kind
    manifest = open_delivery(path, data, project.root)
    inventory = take_inventory(
        manifest, data, kind, Cache(project.cache, writable=False), kept_out(project)
    )
    last = _last(project, config)
    require_consent(last.consent if last else [], inventory.consent, data.consent)
    store = project.artifact("ingest")

    def fit(targets: pd.Series) -> Kind:
        """A delivery may lack a class, or bring a new one. That is a difference, and no error."""
        earlier = known_cases(store) if kind.annotation else last.rows if last else None
        targets = targets if earlier is None else pd.concat([targets, earlier.target])
        with suppress(InputError):
            return kind.fit(targets[targets != ""], data.target_rules)
        return kind.fit(targets[targets != ""], replace(data.target_rules, positive=None))

    key = load_key(project) if has_key(project) else Key(secrets.token_bytes(32))
    recipe, paths = decode_recipe(data), paths_of(inventory, manifest.root, kind)
    known = reusable(store, method_of(recipe)) if paths else None
    contents = gather(
        inventory,
        data,
        kind,
        manifest.root,
        store,
        key.pseudonyms,
        lambda: take_readings(paths, recipe, known),
        fit,
    )
    export = Export(data, inventory, contents, key, lambda s: decode(read_source(paths[s]), recipe))
    return Delivery(export, last)


def _last(project: Project, config: Config) -> Inventory | None:
    """The data as it was last scanned or, before any scan, as it is now."""
    with suppress(InputError, OSError):
        return Inventory.load(project.artifact("scan"))
    with suppress(InputError):
        return own_inventory(project, config.data, config.kind, keep=False)
    return None


def trial_audit(project: Project, export: Export, last: Inventory | None = None) -> Json:
    """The audit on a split that is not recorded."""
    config, contents = load_config(project.params), export.contents
    recorded = read_sides(project) if read_ledger(project).models else {}
    split = split_cases(contents.cases, contents.kind, config.split, recorded)
    if last:  # a setting that the project's own data bears out is not misspelt
        unmatched = [own for own in export.inventory.unmatched if own in last.unmatched]
        export = replace(export, inventory=replace(export.inventory, unmatched=unmatched))
    data = audited(export, contents.cases.merge(split, on="case"), config.audit)
    return audit_result(export, data, list(find_known_copies(data, last)) if last else [])
