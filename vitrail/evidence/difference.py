"""What changed between two models."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from vitrail.data.split import SIDES
from vitrail.evidence.archive import SPLIT, STORE, Archive
from vitrail.evidence.lineage import chain_of
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.release.ledger import Ledger
from vitrail.text import fold


def cases_of(archive: Archive, listing: dict[str, str]) -> pd.DataFrame:
    """Of one version, with their sides."""
    names = (f"{STORE}/cases.parquet", f"{SPLIT}/split.parquet")
    archive.require({name: listing[name] for name in names})
    cases, sides = (pd.read_parquet(archive.path(listing[name])) for name in names)
    return cases.merge(sides, on="case")


def compare_cases(
    before: pd.DataFrame, after: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Those removed, those added, and for the rest which of their columns differ.

    A case is the same if it has the same patient and file, or else the same name, or the same file.
    """
    pairs = []
    for key in (
        ["patient", "source", "case"],
        ["patient", "source"],
        ["case"],
        ["source"],
        ["record", "patient"],
    ):
        old, new = (
            own[own[key[-1]] != ""].drop_duplicates(key)[key].reset_index()
            for own in (before, after)
        )
        found = old.merge(new, on=key)
        pairs.append((before.loc[found.index_x], after.loc[found.index_y].set_axis(found.index_x)))
        before, after = before.drop(found.index_x), after.drop(found.index_y)
    old, new = (pd.concat(side) for side in zip(*pairs, strict=True))
    groups = [name for name in old.columns.intersection(new.columns) if name.startswith("group:")]
    names = {"source": "image", "patient": "patient", "target": "label", "record": "record"}
    names |= {name: name.removeprefix("group:") for name in groups}

    def differs(name: str) -> pd.Series:
        changed = old[name] != new[name]
        changed[changed] = old[name][changed].map(fold) != new[name][changed].map(fold)
        return changed

    return before, after, pd.DataFrame({shown: differs(name) for name, shown in names.items()})


def _changes(before: Any, after: Any, path: str = "") -> Iterator[Json]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in dict.fromkeys([*before, *after]):
            yield from _changes(before.get(key), after.get(key), f"{path}.{key}" if path else key)
    elif before != after:
        yield {"key": path, "before": before, "after": after}


def difference(project: Project, ledger: Ledger, versions: tuple[int, int]) -> Json:
    records, archive = Records.of(project), Archive(project)
    first, second = chains = [chain_of(ledger, records, version) for version in versions]
    before, after = (cases_of(archive, archive.trained_on(ledger, v)) for v in versions)
    removed, added, changed = compare_cases(before, after)
    old, new = set(before.patient) - {""}, set(after.patient) - {""}
    judged = [
        own["judgement"] or {"policy": {}, "metrics": [], "verdict": None, "test_set": None}
        for own in chains
    ]
    metrics = [{metric["name"]: metric for metric in own["metrics"]} for own in judged]
    files = [records.json(own["code"]["files"]) for own in chains]

    def between(part: str, *keys: str) -> list[Json]:
        old, new = ({key: own[part][key] for key in keys} for own in chains)
        return list(_changes(old, new))

    return {
        "versions": versions,
        "data": {
            "versions": [first["data"]["version"], second["data"]["version"]],
            "cases": {
                "added": len(added),
                "removed": len(removed),
                "corrected": int(changed.any(axis=1).sum()),
            },
            "corrected": {name: int(count) for name, count in changed.sum().items() if count},
            "patients": {"added": len(new - old), "removed": len(old - new)},
            "withdrawn": max(len(own["withdrawals"]) for own in chains),
            "sides": {side: [own["data"]["cases"][side] for own in chains] for side in SIDES},
        },
        "config": [
            *_changes(first["settings"], second["settings"]),
            *(_changes(judged[0]["policy"], judged[1]["policy"], "gates") if all(metrics) else []),
            *between("data", "suites"),
            *between("training", "weights"),
        ],
        "plan": between("training", "plan", "steps", "device"),
        "code": {
            "files": [own["key"] for own in _changes(files[0], files[1])],
            "changes": between("code", "version", "python", "system", "packages"),
        },
        "results": {
            "verdicts": [own["verdict"] for own in judged],
            "same_test_set": judged[0]["test_set"] == judged[1]["test_set"],
            "metrics": [
                {"name": name, "before": own, "after": metrics[1][name]}
                for name, own in metrics[0].items()
                if name in metrics[1]
            ],
        },
        "synthetic": first["synthetic"] or second["synthetic"],
    }
