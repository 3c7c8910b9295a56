"""Run the server. It runs no stage, and never waits for one."""

import gc
import logging
from contextlib import suppress
from dataclasses import replace

from vitrail.errors import InputError
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.serving.listener import Listener

log = logging.getLogger(__name__)


def serve(project: Project, listener: Listener, challenger: str | None, share: float) -> None:
    config = load_config(project.params)
    if not read_ledger(project).champion:
        raise InputError("No model is champion, so there is none to serve. See `vitrail status`.")
    listener = replace(listener, signed_tokens=bool(config.serve.access))
    with listener.bind() as bound, suppress(KeyboardInterrupt):
        note_access(project, "serve")
        from vitrail.serving.api import create_app
        from vitrail.serving.guard import Guard
        from vitrail.serving.lineup import Challenge
        from vitrail.serving.service import Service

        with Service(
            project, config, Challenge(challenger, share) if challenger else None
        ) as service:
            if config.hospital.receives:
                from vitrail.hospital.gateway import Gateway

                Gateway(project, service).start(service)
            guard = Guard(project, config, listener.token())
            guard.start(service)
            app = create_app(service, guard)
            gc.freeze()  # or each full collection walks all of torch, while callers wait
            log.info("Serving at %s", listener.url(bound))
            listener.run(app, bound)
