"""The ledger: who decided what, and so which model is champion. Append-only and signed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.project import database
from vitrail.project.access import current_user
from vitrail.project.chain import LEDGER, canonical, next_entry
from vitrail.project.key import has_key
from vitrail.project.layout import Project
from vitrail.project.signing import Signer

ENDORSEMENT = "application/vnd.vitrail.decision+json"


@dataclass
class Ledger:
    """What the entries add up to. Models are keyed by version number."""

    entries: list[Json] = field(default_factory=list)
    head: str = ""
    models: dict[int, Json] = field(default_factory=dict)  # each `trained` entry
    kept: set[int] = field(default_factory=set)  # those whose files `gc` has not removed
    binding: Json | None = None  # the policy of the last promotion, even if it was rolled back
    judgements: dict[int, Json] = field(default_factory=dict)  # each latest `judged` entry
    promotions: list[Json] = field(default_factory=list)  # those in force, the champion's last
    changes: list[Json] = field(default_factory=list)  # every promotion, approval and rollback
    uses: set[tuple[str, int]] = field(default_factory=set)  # of a test set, by a version
    policies: list[Json] = field(default_factory=list)  # the last promotion's gates, and all since
    waivers: dict[str, Json] = field(default_factory=dict)  # standing ones, by group pseudonym
    need_approval: set[int] = field(default_factory=set)
    rolled_back: set[int] = field(default_factory=set)
    candidate: int | None = None
    raised: dict[str, Json] = field(default_factory=dict)  # alerts not accepted since, by id
    accepted: dict[str, Json] = field(default_factory=dict)  # findings and alerts, by id
    withdrawals: dict[str, Json] = field(default_factory=dict)  # by the patient's pseudonym
    erased: set[str] = field(default_factory=set)  # those of them that have been carried out
    repacked: dict[str, str] = field(default_factory=dict)  # what became of archived listings
    _earlier: list[list[Json]] = field(default_factory=list)  # `policies` before each promotion

    def apply(self, entry: Json) -> None:
        self.entries.append(entry)
        version: Any = entry.get("version")
        match entry["event"]:
            case "trained":
                if version not in self.kept:
                    self.models[version] = entry
                self.kept.add(version)
                self.candidate = version
            case "registered":
                self.models[version] = self.models[version] | {"mlflow": entry["mlflow"]}
            case "collected":
                self.kept -= set(entry["versions"])
            case "evaluated":
                self.uses |= {(used, version) for used in (entry["test_set"], *entry["external"])}
                self._seen_under(entry["policy"], version)
            case "judged":
                self.judgements[version] = entry
                self._seen_under(entry["policy"], version)
            case "promoted":
                self.promotions.append(entry)
                self._earlier.append([])
                self._answered_for(entry)
            case "approved":  # the champion again, on new evidence
                self.promotions[-1] = self.promotions[-1] | entry
                self._answered_for(entry)
            case "waived":
                self.waivers[entry["group"]] = entry
            case "rolled_back":  # which also undoes what its approval allowed
                self.changes.append(entry)
                self.promotions.pop()
                self.rolled_back.add(version)
                self.policies = self._earlier.pop() + self.policies
                self.waivers = {g: w for g, w in self.waivers.items() if w["version"] != version}
            case "alert":
                self.raised[entry["id"]] = entry
            case "accepted":
                self.accepted[entry["id"]] = entry
                self.raised.pop(entry["id"], None)
            case "withdrawn":
                self.withdrawals[entry["patient"]] = entry
                self.erased.discard(entry["patient"])
            case "repacked":
                self.repacked |= entry["listings"]
            case "erased":
                self.erased.add(entry["patient"])

    def _seen_under(self, policy: Json, version: int) -> None:
        self.policies.append(policy)
        if policy["approval"] != "automatic":
            self.need_approval.add(version)

    def _answered_for(self, entry: Json) -> None:
        self.changes.append(entry)
        self._earlier[-1] += self.policies
        self.binding = self.judgements[entry["version"]]["policy"]
        self.policies = [self.binding]

    @property
    def champion(self) -> int | None:
        return self.promotions[-1]["version"] if self.promotions else None

    @property
    def alerts(self) -> list[Json]:
        """The open ones against the champion."""
        own = [entry for entry in self.raised.values() if entry["version"] == self.champion]
        return [{key: entry[key] for key in ("id", "kind", "size", "message")} for entry in own]

    @property
    def fresh_alerts(self) -> list[Json]:
        """Those about cases that it scored since it last became champion."""
        start = next((e["time"] for e in self.changes[::-1] if e["event"] != "approved"), "")
        return [alert for alert in self.alerts if self.raised[alert["id"]]["until"] >= start]

    @property
    def to_retrain(self) -> set[int]:
        """The versions that learnt from a patient who has withdrawn."""
        return {version for own in self.withdrawals.values() for version in own["learnt"]}

    def listing_now(self, digest: str) -> str:
        while digest in self.repacked:
            digest = self.repacked[digest]
        return digest

    def events(self, name: str, version: int | None = None) -> list[Json]:
        own = (entry for entry in self.entries if entry["event"] == name)
        return [entry for entry in own if version in (None, entry.get("version"))]

    def grounds_of(self, version: int) -> Json | None:
        """The judgement on which it was last promoted or approved, or else its last."""
        answered = [
            e["evidence"] for e in self.changes if e["version"] == version and "evidence" in e
        ]
        own = [e for e in self.events("judged", version) if [e["evidence"]] == answered[-1:]]
        return own[-1] if own else self.judgements.get(version)

    def test_uses(self, test_set: str) -> Json:
        """How many models were scored on it, and on it or its earlier and later versions."""
        own = sum(used == test_set for used, _ in self.uses)
        return {"this_set": own, "in_all": len({version for _, version in self.uses})}

    def require_kept(self, version: int) -> int:
        if version not in self.kept:
            raise InputError(
                f"Version {version} was never in use, and `vitrail gc` removed its files."
            )
        return version

    def identity(self, version: int) -> str:
        return str(self.models[version]["bundle"])

    def version_of(self, identity: str | None) -> int | None:
        return next((v for v, entry in self.models.items() if entry["bundle"] == identity), None)

    def opponent_of(self, version: int | None) -> int | None:
        """The champion or, for the champion itself, its predecessor."""
        if version is not None and version == self.champion:
            replaced: int | None = self.promotions[-1]["replaces"]
            return replaced
        return self.champion

    def choose(self, model: str | None) -> int:
        """By default the champion or, if there is none, the candidate."""
        return self.resolve(model or ("@champion" if self.champion else "@candidate"))

    def resolve(self, model: str) -> int:
        """`@champion`, `@candidate` or a number, as a version."""
        known = {str(version): version for version in self.models}
        if version := {"@champion": self.champion, "@candidate": self.candidate, **known}.get(
            model
        ):
            return version
        if not self.models:
            raise InputError("No model has been trained yet. Run `vitrail run`.")
        if model == "@champion":
            raise InputError(
                f"No model is champion. See why with `vitrail gate`, or name version "
                f"{self.candidate} with `--model @candidate`."
            )
        raise InputError(
            f"Expected @champion, @candidate or a version from 1 to {len(known)}, found `{model}`."
        )

    @classmethod
    def of(cls, entries: Sequence[Json], head: str = "") -> "Ledger":
        ledger = cls(head=head)
        for entry in entries:
            ledger.apply(entry)
        return ledger


def read_ledger(project: Project) -> Ledger:
    if not has_key(project) and not database.has_local_database(project):
        return Ledger()
    entries, last = LEDGER.read(project)
    return Ledger.of(entries, last.digest if last else "")


def ledger_head(project: Project) -> str:
    """The last entry's digest, without reading or checking the rest."""
    return last.digest if (last := LEDGER.last(project)) else ""


def append(
    project: Project, decide: Callable[[Ledger], Json | None], endorser: Signer | None = None
) -> bool:
    """Add the entry that `decide` makes of the current ledger, if any. True if one was added.

    Entry numbers are unique, so of two writers at once the later one decides again on the
    ledger that the first left. That makes every decision a compare-and-set.
    """
    while True:
        entries, last = LEDGER.read(project)
        if (event := decide(Ledger.of(entries))) is None:
            return False
        entry = next_entry(last, event)
        if endorser:
            entry["endorsement"] = endorser.sign(ENDORSEMENT, canonical(entry).encode())
        if LEDGER.add(project, entry):
            return True


def record(project: Project, event: Json) -> None:
    """Add an entry that holds whatever else the ledger says."""
    append(project, lambda _: event)


@dataclass(frozen=True)
class Decider:
    """Who decides and why. With a key of their own, they sign the entry."""

    by: str
    reason: str
    signer: Signer | None = None

    def __post_init__(self) -> None:
        if not self.by.strip() or not self.reason.strip():
            raise InputError("--by and --reason go into the ledger, and neither may be blank.")

    @property
    def fields(self) -> Json:
        key = {"key": self.signer.public} if self.signer else {}
        return {"by": self.by, "reason": self.reason, "user": current_user(), **key}

    def record(self, project: Project, event: Json) -> None:
        append(project, lambda _: event | self.fields, self.signer)
