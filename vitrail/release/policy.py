"""How one set of gates is more lenient than another."""

from collections.abc import Iterator

from vitrail.files import Json
from vitrail.gates import GATES
from vitrail.release.sites import fewer_sites
from vitrail.text import fold

_APPROVALS = ("automatic", "required", "independent")


def looser(new: Json, old: Json) -> Iterator[str]:
    for rule in GATES:
        if old.get(rule.name):
            yield from rule.loosened(new.get(rule.name, rule.off), old[rule.name])
            if rule.name in new["tripwires"] and rule.name not in old["tripwires"]:
                yield f"gates.{rule.name} is no longer required to pass"
    for key, value in (old["attack"] if old["robustness"] and new["attack"] else {}).items():
        if new["attack"][key] < value:
            yield f"evaluation.attack.{key} was lowered"
    # Lower, it lets a small test set pass. Higher, it keeps a weak group from being judged.
    if new["min_patients"] != old["min_patients"]:
        yield f"gates.min_patients went from {old['min_patients']} to {new['min_patients']}"
    bands = {fold(column): edges for column, edges in new["attributes"].items()}
    for column, edges in old["attributes"].items():
        if fold(column) not in bands:
            yield f"`{column}` was removed from data.attributes"
        elif bands[fold(column)] != edges:
            yield f"data.bands.{column} changed"
    for key, digest in old["reading"].items():
        if new["reading"][key] != digest:
            yield f"data.{key} changed"
    yield from fewer_sites(new["sites"], old["sites"])
    for name, digest in old["external"].items():
        if new["external"].get(name) != digest:
            yield f"evaluation.external.{name} was removed or replaced"
    if new["stress"] and new["stress_cases"] < old["stress_cases"]:
        yield "evaluation.stress_cases was lowered"
    if _APPROVALS.index(new["approval"]) < _APPROVALS.index(old["approval"]):
        yield f"gates.approval went from {old['approval']} to {new['approval']}"
    listed = new["approvers"].items()
    if old["approvers"] and not (listed and listed <= old["approvers"].items()):
        yield "gates.approvers was removed, or has a new name or key"
