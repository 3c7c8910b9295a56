"""What the ledger adds to a model's card."""

from vitrail.files import Json
from vitrail.project.key import Key
from vitrail.release.ledger import Ledger
from vitrail.release.waivers import group_pseudonym, loosenings
from vitrail.text import group_name

CONCERNS = ("version", "replaces", "restores")  # the versions that a change of champion names


def standing_of(
    ledger: Ledger, key: Key, version: int, judgement: Json, evidence: str, details: Json
) -> Json:
    groups = [gate["group"] for gate in judgement["gates"] if gate["group"]]
    names = {group_pseudonym(key, group): group_name(group) for group in groups}
    answered = any(entry.get("evidence") == evidence for entry in ledger.changes)
    return {
        "champion": ledger.champion == version,
        "retrain": version in ledger.to_retrain,
        "changes": [entry for entry in ledger.changes if version in map(entry.get, CONCERNS)],
        "waivers": [w | {"name": names[g]} for g, w in ledger.waivers.items() if g in names],
        "loosened": [] if answered else loosenings(ledger, judgement["policy"]),
        "test_uses": ledger.test_uses(details["test_set"]),
        "external_uses": {
            k: ledger.test_uses(v["digest"])["this_set"] for k, v in details["external"].items()
        },
    }
