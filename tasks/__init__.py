"""One Prefect task for each step, to use in any flow. Each takes the project's folder.

A stage's task does its work only if DVC finds it stale, and refuses to run on stale inputs.
"""

from vitrail.tasks.guard import TaskFailed
from vitrail.tasks.operations import announce, fetch, monitor, roll_back
from vitrail.tasks.release import predict, promote, snapshot
from vitrail.tasks.stages import audit, define, evaluate, gate, ingest, scan, split, train, validate

__all__ = [
    "TaskFailed",
    "announce",
    "audit",
    "define",
    "evaluate",
    "fetch",
    "gate",
    "ingest",
    "monitor",
    "predict",
    "promote",
    "roll_back",
    "scan",
    "snapshot",
    "split",
    "train",
    "validate",
]
