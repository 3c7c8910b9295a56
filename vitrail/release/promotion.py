"""The decisions that change the champion."""

import logging
from collections.abc import Callable, Collection
from datetime import date

from vitrail.errors import CheckFailed, InputError, VitrailError
from vitrail.files import Json
from vitrail.models.bundle import Bundle
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.approvers import objections
from vitrail.release.ledger import Decider, Ledger, append, read_ledger
from vitrail.release.registry import mirror, tracker
from vitrail.release.waivers import loosenings, standing_for
from vitrail.text import counted, some

log = logging.getLogger(__name__)


AUTOMATIC = "vitrail"  # who decides when nobody does


def is_due(ledger: Ledger, version: int, day: date | None = None) -> bool:
    """Whether `version` becomes champion without anyone's approval."""
    judged = ledger.judgements[version]
    return (
        standing_for(ledger, judged, day) is not None
        and not loosenings(ledger, judged["policy"])
        and version not in ledger.need_approval
        and version == ledger.candidate  # an older one can come back through `dvc checkout`
        and version != ledger.champion
        and version not in ledger.rolled_back | ledger.to_retrain
    )


def promote_if_due(project: Project, version: int) -> bool:
    def decide(ledger: Ledger) -> Json | None:
        if not is_due(ledger, version):
            return None
        standing = standing_for(ledger, ledger.judgements[version]) or []
        reason = " ".join(
            f"A waiver by {own['by']} stands for one group until {own['until']}: {own['reason']}"
            for own in standing
        )
        entry = _promotion(
            project, ledger, version, Decider(AUTOMATIC, reason or "All gates passed.")
        )
        return entry | {"automatic": True}

    return _change_champion(project, decide)


def approve(project: Project, version: int, policy: Json, who: Decider) -> None:
    """Promote a model that passed, or waive insufficient evidence. `policy` is today's gates."""

    def decide(ledger: Ledger) -> Json | None:
        judged = ledger.judgements.get(version)
        if judged is None:
            raise CheckFailed(f"Version {version} has not been judged. Run `vitrail gate`.")
        if judged["verdict"] == "fail":
            raise CheckFailed(f"Version {version} failed its gates, and a fail cannot be approved.")
        if judged["policy"] | {key: policy[key] for key in ("approval", "approvers")} != policy:
            raise CheckFailed(
                f"Version {version} was judged under other gates than params.yaml has now. "
                "Restore those gates, or run `vitrail run` and approve its candidate."
            )
        _require_authority(ledger, who.fields | {"version": version}, policy)
        if version != ledger.champion:
            return _promotion(project, ledger, version, who)
        grounds = _grounds(ledger, version, who)
        is_new = grounds["waived"] and grounds["evidence"] != ledger.promotions[-1]["evidence"]
        return grounds | {"event": "approved"} if is_new else None

    _change_champion(project, decide, who)


def _require_authority(ledger: Ledger, entry: Json, policy: Json | None = None) -> None:
    if objection := next(objections(ledger, entry, policy), None):
        raise CheckFailed(f"This decision is refused: {objection}.")


def waive(project: Project, version: int, group: str, until: date, who: Decider) -> None:
    """Until that day, insufficient evidence about the group with this pseudonym stops no model."""
    entry = {"event": "waived", "version": version, "group": group, "until": until.isoformat()}
    _require_authority(read_ledger(project), entry | who.fields)
    who.record(project, entry)


def roll_back(project: Project, who: Decider, only: int | None = None) -> None:
    """Restore the previous champion, or leave none if there was none. `only` names today's."""
    if (seen := only or read_ledger(project).champion) is None:
        raise InputError("No model is champion, so there is nothing to roll back.")

    def decide(ledger: Ledger) -> Json:
        if ledger.champion != seen:
            raise CheckFailed("The champion changed just now. See `vitrail status`, then retry.")
        entry = {"event": "rolled_back", "version": seen, "restores": ledger.opponent_of(seen)}
        return entry | who.fields

    _change_champion(project, decide, who)
    # Checked last: a damaged predecessor is no reason to keep a bad champion in service.
    if champion := (ledger := read_ledger(project)).champion:
        try:
            Bundle.load(published(project, ledger.identity(champion)), ledger.identity(champion))
        except VitrailError as error:
            log.warning("Version %s is champion, but cannot predict. %s", champion, error)


def roll_back_on_alerts(project: Project, ids: Collection[str]) -> bool:
    """Alerts from an earlier term do not count, or one rollback would set off the next."""
    ledger = read_ledger(project)
    grounds = [alert["id"] for alert in ledger.fresh_alerts if alert["id"] in ids]
    if grounds and ledger.opponent_of(ledger.champion) is None:
        log.warning("Not rolled back, since that would leave no champion. Decide by hand.")
    elif grounds:
        reason = f"As pipelines.yaml says, on the alert {some(grounds)}."
        roll_back(project, Decider(AUTOMATIC, reason), only=ledger.champion)
        return True
    return False


def _change_champion(
    project: Project, decide: Callable[[Ledger], Json | None], who: Decider | None = None
) -> bool:
    changed = append(project, decide, who.signer if who else None)
    try:
        mirror(project)
    except Exception as error:
        if not changed:
            raise
        # The decision stands. Reporting a failure would invite a retry, and a second rollback.
        log.warning(
            "The ledger has the change, but MLflow's alias does not (%s). `vitrail run` will set "
            "it, and fails until it can.",
            type(error).__name__,
        )
    return changed


def _promotion(project: Project, ledger: Ledger, version: int, who: Decider) -> Json:
    judged, identity = ledger.judgements[version], ledger.identity(ledger.require_kept(version))
    if judged["opponent"] != ledger.champion:
        raise CheckFailed(
            f"Version {version} was judged when the champion was {judged['opponent'] or 'none'}, "
            f"and now it is {ledger.champion or 'none'}. Run `vitrail run` to judge the candidate "
            "against today's champion, or `vitrail rollback` to restore the one before it."
        )
    if version in ledger.to_retrain:
        raise CheckFailed(
            f"Version {version} learnt from a patient who has withdrawn. Train another with "
            "`vitrail run`."
        )
    # All that could go wrong afterwards is tried first, so that an error promotes nothing.
    Bundle.load(published(project, identity), identity)
    tracker(project).require_model(ledger.models[version]["mlflow"], identity)
    entry = {"event": "promoted", "replaces": ledger.champion}
    return entry | _grounds(ledger, version, who)


def _grounds(ledger: Ledger, version: int, who: Decider) -> Json:
    judged = ledger.judgements[version]
    waived = [f"{own}, after results were seen" for own in loosenings(ledger, judged["policy"])]
    if open_ := sum(gate["verdict"] != "pass" for gate in judged["gates"]):
        waived.insert(0, f"insufficient evidence at {counted(open_, 'gate')}")
    grounds = {"version": version, "evidence": judged["evidence"], "waived": waived}
    return grounds | who.fields
