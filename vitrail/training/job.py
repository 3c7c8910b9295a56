"""A training job as plain data, so that it can be handed to other processes and machines."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from vitrail.files import Json, read_record, write_bytes, write_record
from vitrail.training.recipe import Recipe

FORMAT = 1
FINAL = "training"  # the name of the fit whose weights are kept
TEXT_START = "text-encoder.safetensors"  # in a job's folder, if it starts from one
RECORD, REPLAY = "training.json", "replay.json"

# Something for the tracker: `run` names a nested one, with `params`, or `metrics` at a `step`.
Events = Callable[[Json], None]


@dataclass(frozen=True)
class Job:
    store: str
    folder: str  # for checkpoints and the results
    recipe: Recipe
    weights: str | None  # to start from
    ct_window: list[float]
    bag_column: str | None
    origin: Json
    deadline: float | None  # of `time.time`
    replay: Json | None = None  # an earlier run's record

    def save(self, cases: pd.DataFrame) -> None:
        """`cases` are the rows of the training and validation sides."""
        write_bytes(Path(self.folder, "cases.parquet"), cases.to_parquet())
        write_record(Path(self.folder, "job.json"), FORMAT, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> tuple["Job", pd.DataFrame]:
        record = read_record(folder / "job.json", FORMAT)
        record["recipe"] = Recipe(**record["recipe"])
        return cls(**record), pd.read_parquet(folder / "cases.parquet")


def event_line(event: Json) -> str:
    return json.dumps(event) + "\n"
