"""When a model may be promoted on less than a clean pass."""

import json
from datetime import UTC, date, datetime

from vitrail.files import Json
from vitrail.project.key import Key
from vitrail.release.ledger import Ledger
from vitrail.release.policy import looser
from vitrail.text import column_key, fold


def today() -> date:
    return datetime.now(UTC).date()


def group_pseudonym(key: Key, group: dict[str, str] | None) -> str | None:
    """A group's name is a cell value, and the ledger holds none."""
    if not group:
        return None
    name = json.dumps([[column_key(column), fold(value)] for column, value in group.items()])
    return key.pseudonym("group", name)


def loosenings(ledger: Ledger, policy: Json) -> list[str]:
    """How `policy` is more lenient than any under which test results have been seen.

    Patients never leave the test side, so a new model does not start afresh. A promotion does,
    since someone then answered for its gates.
    """
    return list(dict.fromkeys(change for old in ledger.policies for change in looser(policy, old)))


def standing_for(ledger: Ledger, judged: Json, day: date | None = None) -> list[Json] | None:
    """The waivers in force that cover every gate that did not pass, or None if they do not."""
    needed = {}
    for gate in judged["gates"]:
        if gate["verdict"] != "pass":
            waiver = ledger.waivers.get(gate["group"])
            if (
                gate["verdict"] == "fail"
                or not waiver
                or date.fromisoformat(waiver["until"]) < (day or today())
            ):
                return None
            needed[gate["group"]] = waiver
    return list(needed.values())
