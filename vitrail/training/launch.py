"""Do a job in this process, or hand it to torchrun and follow it."""

import json
import logging
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from vitrail.errors import InputError, VitrailError
from vitrail.networks.device import best_device
from vitrail.training.job import Events, Job, event_line
from vitrail.training.team import Team, joined
from vitrail.training.trainer import train_bundle

log = logging.getLogger(__name__)

_EVENTS = "events.jsonl"


def launch(job: Job, rows: pd.DataFrame, events: Events) -> None:
    if job.recipe.torchrun:
        _under_torchrun(job, rows, events)
    else:
        train_bundle(job, rows, Team(best_device()), events)


def take_part(folder: Path) -> None:
    """As one of the processes that do the job saved in `folder`."""
    job, rows = Job.load(folder)
    with joined() as team, (folder / _EVENTS).open("a", buffering=1) as events:
        logging.basicConfig(format="%(message)s", level="INFO" if team.leads else "ERROR")
        train_bundle(job, rows, team, lambda event: events.writelines(event_line(event)))


@contextmanager
def followed(folder: Path, events: Events) -> Iterator[Callable[[], None]]:
    """Yields a call that passes on what those processes have reported since the last."""
    with (folder / _EVENTS).open("w+") as lines:
        text = ""

        def catch_up() -> None:
            nonlocal text
            *whole, text = (text + lines.read()).split("\n")
            for line in whole:
                events(json.loads(line))

        yield catch_up
        catch_up()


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
    with followed(folder, events) as catch_up:
        process = subprocess.Popen([*command, str(folder)], stdout=2)
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                catch_up()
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
