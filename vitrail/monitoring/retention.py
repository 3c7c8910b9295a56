"""Remove what has been kept for as long as params.yaml allows."""

import logging
import time
from contextlib import suppress

from vitrail.monitoring.log import DAY, PredictionLog
from vitrail.problem.config import Config
from vitrail.project.layout import Project
from vitrail.text import counted

log = logging.getLogger(__name__)


def expire(project: Project, config: Config, predictions: PredictionLog) -> None:
    predictions.expire(config.monitor.keep_days)
    oldest, unfinished = time.time() - config.hospital.keep_days * DAY, 0
    for path in project.hospital.glob("*/*"):
        with suppress(FileNotFoundError):  # a server has just moved it on
            if path.stat().st_mtime < oldest:
                path.unlink()
                unfinished += path.parent.name not in ("answered", "refused")
    if unfinished:
        log.error(
            "Removed %s that waited longer than hospital.keep_days for an answer or a delivery. "
            "Have the PACS send those studies again.",
            counted(unfinished, "file"),
        )
