"""Do a job in this process, or hand it to torchrun and follow it."""

import json
import logging
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from vitrail.errors import InputError, VitrailError
from vitrail.models.device import best_device
from vitrail.training.job import Events, Job
from vitrail.training.team import Team
from vitrail.training.trainer import train_bundle

log = logging.getLogger(__name__)


def launch(job: Job, rows: pd.DataFrame, events: Events) -> None:
    if job.recipe.torchrun:
        _under_torchrun(job, rows, events)
    else:
        train_bundle(job, rows, Team(best_device()), events)


def _under_torchrun(job: Job, rows: pd.DataFrame, events: Events) -> None:
    folder, options = Path(job.folder), shlex.split(str(job.recipe.torchrun))
    job.save(rows)
    (folder / "error.txt").unlink(missing_ok=True)
    if any(option.startswith("--nnodes") for option in options):
        others = shlex.join(["torchrun", *options, "-m", "vitrail.training", str(folder)])
        log.info("  On each other node, with this folder shared, run: %s", others)
    else:
        options.insert(0, "--standalone")
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "vitrail.training"]
    with (folder / "events.jsonl").open("w+") as lines:
        process, text = subprocess.Popen([*command, str(folder)], stdout=2), ""
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                *whole, text = (text + lines.read()).split("\n")
                for line in whole:
                    events(json.loads(line))
                if process.returncode is not None:
                    break
        finally:
            process.terminate()
            process.wait()
    if (folder / "error.txt").exists():
        raise InputError((folder / "error.txt").read_text())
    if process.returncode:
        raise VitrailError(
            f"torchrun ended with status {process.returncode}; its output is above. Check "
            "train.torchrun. A new run goes on from the last checkpoint."
        )
