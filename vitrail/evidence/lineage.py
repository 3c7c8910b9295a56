"""The chain behind a model, from the ledger and its records. It opens no patient data."""

from datetime import UTC, date, datetime

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.project.records import Records
from vitrail.release.ledger import Ledger

_ABOUT = ("version", "replaces", "restores", "challenger")
_PLUMBING = ("format", "previous", "endorsement")


def _plain(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if key not in _PLUMBING}


def terms(ledger: Ledger) -> list[Json]:
    """Each stretch for which a version was champion. `until` is None for the present one."""
    found: list[Json] = []
    for entry in ledger.changes:
        if entry["event"] != "approved":
            if found and found[-1]["until"] is None:
                found[-1]["until"] = entry["time"]
            if version := entry["version" if entry["event"] == "promoted" else "restores"]:
                found.append({"version": version, "from": entry["time"], "until": None})
    return found


def live_on(ledger: Ledger, text: str, made: str | None = None) -> list[int]:
    """The champions and canaries of a day in UTC, or of a moment. `made` is a pack's time."""
    try:
        whole_day, moment = len(text) <= len("2000-01-01"), datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"Expected a version, @champion, @candidate, a prediction's id or a date such as "
            f"{date(2027, 3, 3)}, found `{text}`."
        ) from None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    if moment > datetime.now(UTC):
        raise InputError(f"{text} has not come yet. Times are in UTC unless they have an offset.")
    if made and moment > datetime.fromisoformat(made):
        raise InputError(f"The pack was made at {made}, and cannot tell of {text}. Get a new one.")
    start = moment.isoformat(timespec="seconds")
    end = moment.replace(hour=23, minute=59, second=59).isoformat() if whole_day else start
    canaries = [
        {"version": own["challenger"], "from": own["time"], "until": _end_of(ledger, own)}
        for own in ledger.events("deployed")
        if own["share"]
    ]
    live = (t for t in terms(ledger) + canaries if t["from"] <= end and (t["until"] or "~") > start)
    return list(dict.fromkeys(term["version"] for term in live))


def _end_of(ledger: Ledger, canary: Json) -> str | None:
    """Its server's next entry or, since a killed one makes none, the next change of champion."""
    for entry in ledger.entries[canary["number"] :]:
        if entry.get("server") == canary["server"] or entry["event"] in ("promoted", "rolled_back"):
            return str(entry["time"])
    return None


def chain_of(ledger: Ledger, records: Records, version: int) -> Json:
    trained = ledger.models[version]
    made = records.json(trained["provenance"], f"The provenance of version {version}")
    own = [_plain(e) for e in ledger.entries if version in map(e.get, _ABOUT)]
    acceptances = ledger.events("accepted")

    def accepted(item: Json) -> Json:
        """The acceptance that training rested on, or else the first since."""
        found = [entry for entry in acceptances if entry["id"] == item["id"]]
        earlier = [e for e in found if e["number"] < trained["number"] and "number" not in item]
        later = [e for e in found if e["number"] > item.get("number", trained["number"])]
        entry = next(iter(earlier[-1:] + later), None)
        return item | {"accepted": entry and {k: entry[k] for k in ("by", "reason", "time")}}

    def of(*events: str) -> list[Json]:
        return [entry for entry in own if entry["event"] in events]

    grounds, data = ledger.grounds_of(version), made["data"]
    return {
        "version": version,
        "bundle": trained["bundle"],
        "champion": version == ledger.champion,
        "synthetic": trained["synthetic"],
        "problem": made["settings"]["problem"],
        "settings": made["settings"],
        "data": data | {"findings": [accepted(finding) for finding in data["findings"]]},
        "code": made["code"] | {"packages": records.json(made["code"]["packages"])},
        "training": made["training"]
        | {k: trained[k] for k in ("time", "trainer", "flow_run", "mlflow")},
        "federation": trained.get("federation"),
        "judgement": grounds and _plain(grounds),
        "judgements": [{k: e[k] for k in ("time", "verdict", "evidence")} for e in of("judged")],
        "decisions": of("promoted", "approved", "waived", "rolled_back"),
        "terms": [term for term in terms(ledger) if term["version"] == version],
        "deployments": of("deployed"),
        "alerts": [accepted(alert) for alert in of("alert")],
        "withdrawals": [
            {"time": e["time"], "by": e["by"], "learnt": version in e["learnt"]}
            for e in ledger.withdrawals.values()
            if version in e["learnt"] + e["tested"]
        ],
    }
