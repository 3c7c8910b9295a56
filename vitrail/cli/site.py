"""`site`."""

from argparse import Namespace
from contextlib import suppress

from vitrail.cli.reply import Reply
from vitrail.project.key import public_key
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready


def site(args: Namespace) -> Reply:
    make_ready(project := Project.at("."))
    if args.key:
        return Reply({"key": public_key(project)}, [public_key(project)])
    from vitrail.steps.runner import update
    from vitrail.steps.site import take_part

    with suppress(KeyboardInterrupt):
        take_part(project, lambda: update(project, "audit"))
    return Reply({}, ["Stopped."])
