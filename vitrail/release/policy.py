"""How one set of gates is more lenient than another."""

from collections.abc import Iterator

from vitrail.files import Json
from vitrail.text import fold

FLOORS = ("floor", "group_floor", "lead", "robustness")
_APPROVALS = ("automatic", "required", "independent")
LIMITED = (*FLOORS, "non_inferiority", "fairness", "ceiling", "calibration", "stress")


def looser(new: Json, old: Json) -> Iterator[str]:
    for gate in LIMITED:
        sign = -1 if gate in FLOORS else 1
        for metric, limit in old[gate].items():
            if metric not in new[gate]:
                yield f"gates.{gate}.{metric} was removed"
            elif sign * new[gate][metric] > sign * limit:
                yield f"gates.{gate}.{metric} went from {limit:g} to {new[gate][metric]:g}"
        if old[gate] and gate in new["tripwires"] and gate not in old["tripwires"]:
            yield f"gates.{gate} is no longer required to pass"
    if (limit := old["latency_ms"]) and not 0 < (new["latency_ms"] or 0) <= limit:
        yield f"gates.latency_ms of {limit:g} was raised or removed"
    if (limit := old["membership"]) and not 0 < (new["membership"] or 0) <= limit:
        yield f"gates.membership of {limit:g} was raised or removed"
    if old["backdoor"] and not new["backdoor"]:
        yield "gates.backdoor was turned off"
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
