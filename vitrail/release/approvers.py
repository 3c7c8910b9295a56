"""Who may approve, and the signatures that show who did."""

from collections.abc import Iterator

from vitrail.files import Json
from vitrail.project.chain import canonical
from vitrail.project.signing import is_signed
from vitrail.release.ledger import ENDORSEMENT, Ledger
from vitrail.text import fold, some


def is_endorsed(entry: Json) -> bool:
    """Whether the entry, at its place in the ledger, is signed by the key that it names."""
    signed = {name: value for name, value in entry.items() if name != "endorsement"}
    return is_signed(entry["key"], ENDORSEMENT, canonical(signed).encode(), entry["endorsement"])


def objections(ledger: Ledger, entry: Json, today: Json | None = None) -> Iterator[str]:
    """To an approval or a waiver as the ledger's next entry. `today` is params.yaml's policy.

    The rules of the last promotion still bind, or anyone could write themselves into the next.
    """
    version, by, key = entry["version"], entry["by"], entry.get("key")
    policies = [own for own in (ledger.judgements[version]["policy"], today, ledger.binding) if own]
    for approvers in filter(None, (policy["approvers"] for policy in policies)):
        own = {fold(name): public for name, public in approvers.items()}.get(fold(by))
        if own is None:
            yield f"`{by}` is not among the approvers ({some(list(approvers), 10)})"
        elif key != own:
            yield f"it is not signed with the key of `{by}`, which --key gives"
    if any(policy["approval"] == "independent" for policy in policies):
        proven = any(policy["approvers"] for policy in policies)
        trainer = ledger.models[version]["trainer"]
        if fold(trainer) in {fold(by), fold(by if proven else entry["user"])}:
            yield f"`{trainer}` trained version {version}, and another person must approve it"
