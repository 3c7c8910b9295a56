"""SIGKILL in each step in turn, and then a whole run: `python kills.py PROJECT`.

Run as a program, so that its processes can be forked from one that has no threads.
"""

import json
import logging
import os
import signal
import sys
from pathlib import Path

import great_expectations  # noqa: F401

import vitrail.backends.tracking
import vitrail.training.trainer
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.steps import runner


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def attempt(project, fatal):
    """It dies with its outputs written and not yet recorded, or in the midst of training."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps({"fatal": fatal}), flush=True)
    if fatal == "train":
        vitrail.training.trainer.save_file = die
    elif fatal:
        work = runner.WORK[fatal]
        runner.WORK[fatal] = lambda own: die(work(own))
    runner.update(project, "gate")
    return os._exit(0)


if __name__ == "__main__":
    logging.getLogger("vitrail").addHandler(logging.StreamHandler(sys.stdout))
    logging.getLogger("vitrail").setLevel("INFO")
    project = Project(Path(sys.argv[1]))
    for step in (*runner.WORK, None):
        print(
            f"status {attempt(project, step)}, champion {read_ledger(project).champion}", flush=True
        )
