"""Check a ledger and its records with nothing but a public key. A project and a pack share this."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

from vitrail.errors import VitrailError
from vitrail.evidence.aggregates import disagreements, load_aggregates
from vitrail.files import Json
from vitrail.project.chain import Chain, Row
from vitrail.project.records import Records
from vitrail.release.approvers import is_endorsed, objections
from vitrail.release.ledger import Ledger
from vitrail.release.promotion import is_due


@dataclass
class Report:
    problems: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def checking(self, what: str) -> Iterator[list[str]]:
        """A check that cannot run is a problem, and the others still run."""
        found: list[str] = []
        try:
            yield found
        except VitrailError as error:
            found.append(str(error))
        except Exception as error:  # a damaged file makes its reader raise nearly anything
            found.append(f"Could not check {what}: something is damaged ({type(error).__name__}).")
        self.problems += [own for own in dict.fromkeys(found) if own not in self.problems]
        self.checked += [what] * (not found)

    def result(self) -> Json:
        return {"ok": not self.problems, **vars(self)}


def check_chain(
    report: Report, chain: Chain, rows: Sequence[Row], public: str, heads: dict[str, Row]
) -> list[Json] | None:
    """The entries, if they can be trusted. `heads` are rows that were once the last, by place."""
    entries = None
    with report.checking(f"{chain.title.lower()}'s {len(rows):,} signed entries") as found:
        entries, faults = chain.check(rows, public, rows)
        if rows and not any(chain.is_sealed(row, public) for row in rows):
            faults = [f"{chain.title} is not signed by this key."]
        found += faults
        for place, head in heads.items():
            if not chain.is_sealed(head, public):
                found.append(f"{place}: its head is not signed by this key.")
            elif head not in rows:
                found.append(
                    f"{chain.title} was cut off or rewritten: it lacks entry {head.number}, which "
                    f"{place} holds."
                )
    return None if found else entries


def check_decisions(report: Report, entries: Sequence[Json]) -> Ledger:
    """Whoever holds the project's key could sign a promotion that the rules forbid."""
    ledger = Ledger()
    with report.checking("the grounds and the signers of every decision") as found:
        for entry in entries:
            found += [f"Ledger entry {entry['number']}: {own}." for own in _faults(ledger, entry)]
            ledger.apply(entry)
    return ledger


def _faults(ledger: Ledger, entry: Json) -> Iterator[str]:
    if "key" in entry and not is_endorsed(entry):
        yield f"the signature of {entry['by']} is false"
    if entry["event"] == "waived":
        yield from objections(ledger, entry)
    if entry["event"] not in ("promoted", "approved"):
        return
    version = entry["version"]
    judged = ledger.judgements.get(version)
    if not judged or judged["evidence"] != entry["evidence"]:
        yield f"version {version} was promoted on no recorded judgement"
    elif judged["verdict"] == "fail":
        yield f"version {version} was promoted although it failed its gates"
    elif not entry.get("automatic"):
        yield from objections(ledger, entry)
    elif not is_due(ledger, version, date.fromisoformat(entry["time"][:10])):
        yield f"version {version} was promoted without the approval that it needed"


def check_verdicts(
    report: Report, ledger: Ledger, records: Records, versions: Collection[int]
) -> None:
    for version in sorted(versions):
        with report.checking(f"version {version}'s provenance") as found:
            about = f"The provenance of version {version}"
            code = records.json(ledger.models[version]["provenance"], about)["code"]
            for part in ("files", "packages"):
                records.json(code[part], about)
        if judged := ledger.grounds_of(version):
            with report.checking(f"version {version}'s verdict, from its aggregates") as found:
                evaluation = load_aggregates(records, judged)
                found += disagreements(evaluation, judged, f"Version {version}")
                if evaluation.candidate != ledger.identity(version):
                    found.append(f"Version {version} was judged on another model's results.")


def versions_at_stake(ledger: Ledger, version: int) -> set[int]:
    """It, and every model that has been champion or canary."""
    canaries = (entry["challenger"] for entry in ledger.events("deployed") if entry["share"])
    return {version, *canaries, *(entry["version"] for entry in ledger.changes)}


def records_of(ledger: Ledger, records: Records, version: int) -> list[str]:
    """The digests of all that `check_verdicts` reads."""
    code = records.json(digest := ledger.models[version]["provenance"])["code"]
    judged = ledger.grounds_of(version)
    return [
        digest,
        code["files"],
        code["packages"],
        *(judged["aggregates"].values() if judged else []),
    ]
