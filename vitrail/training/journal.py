"""What a run keeps as it goes, so that it can be killed and go on."""

import io
import time
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from vitrail.files import write_bytes

_EVERY_SECONDS, _MOST_OVERHEAD = 15, 0.02


class Journal:
    """A folder belongs to one job, so whatever is in it may be used."""

    def __init__(self, folder: Path, writes: bool) -> None:
        self.folder, self.writes = folder, writes
        self.spent: float = self.read("clock") or 0.0  # seconds of work that earlier runs left
        self._opened = time.monotonic()
        self._next = self._opened + _EVERY_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def read(self, name: str) -> Any:
        try:
            return torch.load(self.folder / f"{name}.pt", "cpu", weights_only=True)
        except (OSError, RuntimeError, UnpicklingError):  # none, or a damaged one: begin anew
            return None

    def write(self, name: str, state: Any) -> None:
        started = time.monotonic()
        for file, value in ((name, state), ("clock", self.spent + started - self._opened)):
            if self.writes:
                torch.save(value, content := io.BytesIO())
                write_bytes(self.folder / f"{file}.pt", content.getvalue())
        now = time.monotonic()
        self._next = now + max(_EVERY_SECONDS, (now - started) / _MOST_OVERHEAD)
