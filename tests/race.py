"""Promotions at once, and killed at each line: `python race.py at_once|killed PROJECT`.

Run as a program, so that its many processes can be forked from one that has no threads.
"""

import json
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.models.bundle import identity_of
from vitrail.project.layout import Project
from vitrail.release import promotion
from vitrail.release.ledger import Decider, read_ledger, record
from vitrail.release.registry import mirror, publish, tracker

WATCHED = ("promotion.py", "ledger.py", "chain.py", "registry.py", "database.py", "tracking.py")


def add_rival(project):
    """The champion under another hash, registered, and judged against it."""
    ledger, client = read_ledger(project), tracker(project).client
    version, first = len(ledger.models) + 1, ledger.models[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(project.bundle(first["bundle"]), Path(scratch, "bundle"))
        with (folder / "bundle.json").open("a") as file:
            file.write(" " * version)
        identity, name = identity_of(folder), first["mlflow"]["name"]
        entry = client.create_model_version(
            name, scratch, first["mlflow"]["run"], tags={"bundle": identity}
        )
        place = first["mlflow"] | {"version": str(entry.version)}
        publish(project, folder, identity, {"mlflow": place, "synthetic": True})
    judged = {k: v for k, v in ledger.judgements[1].items() if k not in ("previous", "time")}
    record(project, judged | {"version": version, "opponent": 1})
    return version


def fork(project, version, before=lambda: None):
    policy = read_ledger(project).judgements[1]["policy"]
    if child := os.fork():
        return child
    status = 1
    try:
        before()
        promotion.approve(project, version, policy, Decider("tester", "a test"))
        status = 0
    except CheckFailed:
        status = 3
    finally:
        os._exit(status)


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def alias(project):
    with closing(sqlite3.connect(project.state / "mlflow.db")) as connection:
        ((version,),) = connection.execute("SELECT version FROM registered_model_aliases")
    return version


def state(project):
    """Reading the ledger checks its chain."""
    in_force = [e["version"] for e in read_ledger(project).promotions]
    return {"in_force": in_force, "alias": alias(project)}


def release_connections(project):
    """A forked process must not share SQLite's."""
    tracker(project).client._get_registry_client().store.engine.dispose()


def at_once(project):
    versions, (wait, go) = [add_rival(project) for _ in range(20)], os.pipe()
    release_connections(project)
    children = {version: fork(project, version, lambda: os.read(wait, 1)) for version in versions}
    os.write(go, bytes(20))
    return {"statuses": {v: status_of(child) for v, child in children.items()}, **state(project)}


def kill_at(count):
    """On reaching the `count`th line that is new, or new since the ledger was written to."""
    seen, written = set(), [False]

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(tuple(f"/{name}" for name in WATCHED)):
            return None
        if "vitrail" not in frame.f_globals["__name__"] or frame.f_code.co_name in (
            "apply",
            "check",
            "_broken_links",
            "__init__",
        ):
            return None
        written[0] |= frame.f_code.co_name == "add" and "row" in frame.f_locals
        seen.add((frame.f_code, frame.f_lineno, written[0]))
        if len(seen) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def killed(project):
    version, outcomes = add_rival(project), []
    while not outcomes or outcomes[-1]["status"] == -signal.SIGKILL:
        release_connections(project)
        status = status_of(fork(project, version, lambda: kill_at(len(outcomes) + 1)))
        left = state(project)
        mirror(project)
        outcomes.append({"status": status, **left, "repaired": alias(project)})
        if left["in_force"] != [1]:
            promotion.roll_back(project, Decider("tester", "to start again"))
    return outcomes


if __name__ == "__main__":
    print(json.dumps({"at_once": at_once, "killed": killed}[sys.argv[1]](Project.at(sys.argv[2]))))
