"""An audit in the light of the gates and the ledger. Neither may make the audit's stage stale."""

from dataclasses import asdict
from pathlib import Path

from vitrail.audit.adequacy import find_open_gates
from vitrail.audit.findings import SEVERITIES
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds import restore_kind
from vitrail.problem.config import load_config
from vitrail.project.code import code_version
from vitrail.project.layout import Project
from vitrail.release.ledger import Decider, read_ledger
from vitrail.reports import write_report
from vitrail.text import did_you_mean


def publish_audit(project: Project, result: Json, folder: Path | None) -> Json:
    """The result as users see it. Its report and datasheet are written to `folder`, if any."""
    config, accepted = load_config(project.params), read_ledger(project).accepted
    result = dict(result)
    workings = result.pop("workings")
    gates = find_open_gates(workings["tested"], restore_kind(workings["kind"]), config.policy)
    open_gates = [asdict(found) for found in gates]
    findings = [
        found | {"accepted": _acceptance(found, accepted.get(found["id"]))}
        for found in [*result["findings"], *open_gates]
    ]
    findings.sort(key=lambda found: (bool(found["accepted"]), SEVERITIES.index(found["severity"])))
    result |= {
        "findings": findings,
        "blocked": any(map(is_blocking, findings)),
        "open_gates": sum(found["severity"] == "warn" for found in open_gates),
        "report": folder and str(folder / "audit.html"),
        "datasheet": folder and str(folder / "datasheet.html"),
    }
    if folder:
        context = result | workings | {"config": config, "code_version": code_version()}
        for page in ("audit", "datasheet"):
            write_report(folder / f"{page}.html", page, context)
    return result


def _acceptance(found: Json, entry: Json | None) -> Json | None:
    """An acceptance lapses when its finding becomes graver, or when a leak takes in other rows."""
    if entry is None or SEVERITIES.index(found["severity"]) < SEVERITIES.index(entry["severity"]):
        return None
    if not set(found["covers"]) <= set(entry["covers"]):
        return None
    return {key: entry[key] for key in ("by", "reason", "time")}


def is_blocking(found: Json) -> bool:
    return found["severity"] == "block" and not found["accepted"]


def accept(project: Project, candidates: list[Json], id_: str, who: Decider) -> Json:
    """Enter one of `candidates`, findings or alerts, in the ledger, less its message."""
    by_id = {candidate["id"]: candidate for candidate in candidates}
    if (chosen := by_id.get(id_.strip().lower())) is None:
        raise InputError(
            f"Expected the id of a finding in `vitrail audit` or of an alert in `vitrail status`, "
            f"found `{id_}`.{did_you_mean(id_, by_id)}"
        )
    kept: Json = {
        key: chosen[key] for key in ("id", "kind", "severity", "size", "covers") if key in chosen
    }
    who.record(project, {"event": "accepted", **kept})
    return chosen
