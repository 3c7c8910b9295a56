"""`patient` and `withdraw`."""

from argparse import Namespace
from collections.abc import Iterator

from vitrail.cli.decider import decider
from vitrail.cli.reply import Reply
from vitrail.errors import InputError
from vitrail.evidence.telling import when
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.release.withdrawn import register
from vitrail.steps import withdraw as steps
from vitrail.text import counted, quoted, some

_OUT_OF_REACH = (
    "Out of vitrail's reach are your source data, backups, files written by `predict` or "
    "`--report`, and what a model has learnt."
)


def patient(args: Namespace) -> Reply:
    found = steps.find(Project.at("."), args.id)
    return Reply(found, list(_use_lines(found)))


def _use_lines(found: Json) -> Iterator[str]:
    if own := found["withdrawn"]:
        yield f"Withdrawn by {own['by']}: {own['reason']}"
    for data in found["data_versions"]:
        models = (
            f"of version {some(data['models'], 20)}" if data["models"] else "which no model used"
        )
        yield f"Data version {data['data_version'][:12]}, {models}"
        for case in data["cases"] or []:
            groups = "".join(f", {column} {value}" for column, value in case["groups"].items())
            side = case["side"] or f"left out ({case['left_out']})"
            yield f"  {case['source'][:12]}: {side}, label {case['label'] or 'none'}{groups}"
    for own in found["models"]:
        sides = " and ".join(own["sides"])
        yield f"Version {own['version']}{', the champion' * own['champion']}: {sides}"
    for own in found["predictions"]:
        yield f"Prediction {own['id']}, {when(own['time'])}, version {own['model']}, {own['role']}"
    if not (found["data_versions"] or found["predictions"]):
        yield "No data version or logged prediction has that id. It must match in every character."
    if found["leads"] and found["data_versions"]:
        yield (
            f"This site has trained and tested for {quoted(found['leads'])}, whose models may have "
            "learnt from this patient. After a withdrawal, ask them to train again."
        )
    if found["namesakes"]:
        yield (
            f"{counted(found['namesakes'], 'other patient')} may be the same person, by a like id "
            "or a copied image. `vitrail audit` names them."
        )


def withdraw(args: Namespace) -> Reply:
    project = Project.at(".")
    if args.resume == (args.id is not None):
        raise InputError("Expected a patient's ID, or --resume. Give one.")
    if args.resume:
        count = steps.resume(project)
        return Reply({"resumed": count}, [f"Carried out {counted(count, 'withdrawal')}."])
    if args.confirm:
        found = steps.withdraw(project, args.id, decider(args), args.unseen)
    else:
        found = steps.find(project, args.id, everywhere=True)
    verb = "Removed from" if args.confirm else "Would remove from"
    lines = [
        *_use_lines(found),
        *(f"{verb} {o['place']}: {counted(o['count'], o['unit'])}" for o in found["held"]),
    ]
    if not args.confirm:
        lines.append(
            "Nothing was changed. This cannot be undone: add --confirm --by NAME --reason TEXT."
        )
    else:
        lines += [f"To retrain: version {some(found['retrain'], 20)}. Run `vitrail run`."] * bool(
            found["retrain"]
        )
        lines.append(
            f"It is also entered in {register(project)}. Never restore that from a backup."
        )
    return Reply(found | {"done": args.confirm}, [*lines, _OUT_OF_REACH])
