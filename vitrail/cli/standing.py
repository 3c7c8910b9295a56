"""`approve` and `rollback`, and where a judged model stands."""

import logging
from argparse import Namespace
from datetime import date

from vitrail.cli.decider import decider
from vitrail.cli.reply import Reply
from vitrail.cli.verdict import champion_line, verdict_summary
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.models.bundle import identity_of
from vitrail.problem.config import load_config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release import promotion
from vitrail.release.ledger import Decider, Ledger, read_ledger
from vitrail.release.registry import is_mirrored, trained_bundle
from vitrail.release.waivers import group_pseudonym, loosenings, today
from vitrail.steps.card import card_path, kept_card, refresh_cards
from vitrail.steps.release import load_judgement, record_judgement
from vitrail.steps.runner import update
from vitrail.steps.staleness import staleness
from vitrail.text import counted, quoted

log = logging.getLogger(__name__)


def standing_summary(project: Project, version: int, every_gate: bool) -> tuple[Json, list[str]]:
    """Of the current judgement, which the ledger has."""
    judgement, ledger = load_judgement(project), read_ledger(project)
    data, lines = verdict_summary(judgement, every_gate)
    refresh_cards(project, version)
    uses = ledger.test_uses(judgement["test_set"])
    loosened = loosenings(ledger, judgement["policy"])
    lines.append(
        f"This test set has scored {counted(uses['this_set'], 'model')}"
        + (
            f", and {uses['in_all']} with its other versions."
            if uses["in_all"] > uses["this_set"]
            else "."
        )
    )
    if loosened:
        lines.append(f"The gates were loosened after results were seen: {'; '.join(loosened)}.")
    data |= {"candidate": version, "champion": ledger.champion, "test_uses": uses}
    return data | {"loosened": loosened, "report": str(card_path(project, version))}, lines


def approve(args: Namespace) -> Reply:
    project = Project.at(".")
    ledger, until = read_ledger(project), _last_day(args)
    version = ledger.resolve(str(args.version))
    who = decider(args)
    if until < today():
        return _end_waivers(project, ledger, version, until, args, who)
    # The verdict is brought up to date if that takes no training: approval is for this model.
    update(project, "audit")
    if ledger.identity(version) == identity_of(trained_bundle(project)):
        if staleness(project, "train")["train"]:
            log.warning("Data or settings have changed. Going by the recorded verdict.")
        else:
            update(project, "gate", first="train")
            record_judgement(project)
    groups = [_open_group(project, read_ledger(project), version, text) for text in args.group]
    promotion.approve(project, version, load_config(project.params).policy, who)
    for group in groups:
        promotion.waive(project, version, group, until, who)
    reply = _champion(project, version)
    reply.lines.extend(f"The waiver stands for {text} until {until}." for text in args.group)
    return reply


def _last_day(args: Namespace) -> date:
    if bool(args.group) != bool(args.until):
        raise InputError("A standing waiver needs both --group and --until. Give both, or neither.")
    try:
        return date.fromisoformat(args.until.strip()) if args.until else today()
    except ValueError:
        raise InputError(f"--until: expected a day as YYYY-MM-DD, found `{args.until}`.") from None


def _pseudonym(project: Project, text: str) -> str:
    column, _, value = text.partition("=")
    return str(group_pseudonym(load_key(project), {column: value}))


def _end_waivers(
    project: Project, ledger: Ledger, version: int, day: date, args: Namespace, who: Decider
) -> Reply:
    groups = [_pseudonym(project, text) for text in args.group]
    if version != ledger.champion or not set(groups) <= set(ledger.waivers):
        raise InputError(
            f"--until: expected a day from {today()} on, found {day}. A past day only ends a "
            "standing waiver: name the champion's version, and a group that has one."
        )
    for group in groups:
        promotion.waive(project, version, group, day, who)
    reply = _champion(project, version)
    reply.lines.extend(f"The waiver for {text} has ended." for text in args.group)
    return reply


def _open_group(project: Project, ledger: Ledger, version: int, text: str) -> str:
    """The pseudonym of `COLUMN=VALUE`, for which the evidence must be insufficient."""
    pseudonym = _pseudonym(project, text)
    gates = ledger.judgements.get(version, {}).get("gates", [])
    if not any(g["group"] == pseudonym and g["verdict"] == "insufficient" for g in gates):
        named = (kept_card(project, version) or {"judgement": {"gates": []}})["judgement"]["gates"]
        groups = [g["group"] for g in named if g["verdict"] == "insufficient" and g["group"]]
        choices = dict.fromkeys(f"{c}={v}" for group in groups for c, v in group.items())
        raise InputError(
            f"--group: expected a group for which the evidence on version {version} is "
            f"insufficient ({quoted(choices, 10) or 'there is none'}), found `{text}`."
        )
    return pseudonym


def rollback(args: Namespace) -> Reply:
    project = Project.at(".")
    promotion.roll_back(project, decider(args), version := read_ledger(project).champion)
    reply = _champion(project)
    reply.lines.insert(0, f"Version {version} is rolled back.")
    if not reply.data["champion"]:
        reply.lines.append("It had no predecessor, so a server now answers 503.")
    return reply


def _champion(project: Project, version: int | None = None) -> Reply:
    refresh_cards(project, version)
    ledger = read_ledger(project)
    waiver = bool(ledger.promotions and ledger.promotions[-1]["waived"])
    data = {"champion": ledger.champion, "waiver": waiver, "mirrored": is_mirrored(project, ledger)}
    return Reply(data, [champion_line(ledger)])
