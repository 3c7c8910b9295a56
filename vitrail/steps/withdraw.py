"""Say where one person's data is, and remove it."""

from collections.abc import Iterator
from contextlib import contextmanager

from vitrail.backends.dvc import holding
from vitrail.backends.dvc_objects import KEY_CHECK, stores
from vitrail.erasure.places import Places
from vitrail.erasure.traces import Traces
from vitrail.erasure.uses import uses_of
from vitrail.errors import InputError, VitrailError
from vitrail.files import Json
from vitrail.monitoring.log import PredictionLog
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.outputs import own_objects
from vitrail.project.setup import make_ready, require_ready
from vitrail.release import withdrawn
from vitrail.release.ledger import Decider, read_ledger, record
from vitrail.steps.card import drop_pictures, refresh_cards
from vitrail.team.turns import turn
from vitrail.text import fold


@contextmanager
def _searched(project: Project, patient: str, remotes: bool) -> Iterator[tuple[Places, Traces]]:
    config, ledger = load_config(project.params), read_ledger(project)
    known = withdrawn.withdrawals(project, ledger).get(patient, {"sources": []})
    traces = Traces(load_key(project), patient, set(known["sources"]))
    with PredictionLog(project) as log, stores(project.root) as own:
        places = Places(project, config, log, [own.cache, *(own.remotes if remotes else [])])
        for plain, sealed in own.both_ways() if remotes else []:
            if sealed.has(KEY_CHECK) and own_objects(plain, project):
                raise InputError(f"{sealed.title} has unencrypted copies too. Run `vitrail rekey`.")
        places.learn(traces)
        yield places, traces


def _pseudonym(project: Project, id_: str) -> str:
    if not id_.strip():
        raise InputError("Expected a patient's id as the manifest or the PACS has it, found none.")
    require_ready(project)
    return load_key(project).pseudonym("patient", id_.strip())


def find(project: Project, id_: str, everywhere: bool = False) -> Json:
    """With `everywhere`, also what a withdrawal would remove."""
    patient = _pseudonym(project, id_)
    note_access(project, "look up a patient", patient=patient)
    with _searched(project, patient, remotes=everywhere) as (places, traces):
        entry = withdrawn.withdrawals(project, places.ledger).get(patient)
        result = uses_of(places, traces) | {
            "patient": patient,
            "leads": sorted({e["lead"] for e in places.ledger.events("contributed")}),
            "withdrawn": entry and {k: entry[k] for k in ("by", "reason")},
        }
        return result | ({"held": _held(places, traces)} if everywhere else {})


def _held(places: Places, traces: Traces) -> list[Json]:
    holdings = places.holdings(traces)
    return [
        {"place": own.place, "count": own.count, "unit": own.unit} for own in holdings if own.count
    ]


def withdraw(project: Project, id_: str, who: Decider, unseen: bool) -> Json:
    if fold(id_) in fold(f"{who.by} {who.reason}") and len(id_.strip()) > 3:
        raise InputError(
            "--reason goes into the ledger for good, and has the patient's id. Reword it."
        )
    found = find(project, id_, everywhere=True)
    if not (found["held"] or found["withdrawn"] or unseen):
        raise InputError(
            "Nothing is held under that id, so it may be mistyped. Ids must match in every "
            "character. To keep it out of later deliveries all the same, add --unseen."
        )
    _carry_out(project, found["patient"], who)
    return found | {"retrain": sorted(read_ledger(project).withdrawals[found["patient"]]["learnt"])}


def resume(project: Project) -> int:
    """Carry out the withdrawals that this copy of the project lacks. Returns how many."""
    make_ready(project)
    left = withdrawn.unfinished(project, read_ledger(project))
    for own in left:
        _carry_out(project, own["patient"], Decider(own["by"], own["reason"]))
    return len(left)


def _carry_out(project: Project, patient: str, who: Decider) -> None:
    note_access(project, "withdraw a patient", patient=patient)
    with (
        turn(project),
        holding(project.root),
        _searched(project, patient, remotes=True) as (places, traces),
    ):
        models, earlier = (
            uses_of(places, traces)["models"],
            places.ledger.withdrawals.get(patient, {}),
        )
        entry: Json = {"patient": patient, "sources": sorted(traces.keyed_sources)}
        withdrawn.enter(project, entry | {"by": who.by, "reason": who.reason})
        for name, sides in (("learnt", {"train", "validation"}), ("tested", {"test"})):
            own = {model["version"] for model in models if sides & set(model["sides"])}
            entry[name] = sorted({*own, *earlier.get(name, [])})
        who.record(project, entry | {"event": "withdrawn"})
        drop_pictures(project, lambda source: source in traces.sources | traces.records)
        holdings = places.holdings(traces)
        for own_holding in holdings:
            own_holding.erase()
    with _searched(project, patient, remotes=True) as (places, _):
        if left := _held(places, traces):
            raise VitrailError(
                f"Some of this patient's data is still in {left[0]['place']}. Stop what writes "
                "there, and run `vitrail withdraw --resume`."
            )
    removed = {own.place: own.count for own in holdings if own.count}
    withdrawn.mark_erased_here(project, {patient})
    record(project, {"event": "erased", "patient": patient, "removed": removed})
    for version in entry["learnt"]:
        refresh_cards(project, version)
