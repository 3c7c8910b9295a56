"""What a run keeps as it goes, so that it can be killed and go on."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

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
            return unpacked((self.folder / f"{name}.safetensors").read_bytes())
        except (OSError, SafetensorError, KeyError, ValueError):  # none, or damaged: begin anew
            return None

    def write(self, name: str, state: Any) -> None:
        started = time.monotonic()
        for file, value in ((name, state), ("clock", self.spent + started - self._opened)):
            if self.writes:
                write_bytes(self.folder / f"{file}.safetensors", packed(value))
        now = time.monotonic()
        self._next = now + max(_EVERY_SECONDS, (now - started) / _MOST_OVERHEAD)


def packed(value: Any) -> bytes:
    """JSON's types and tensors, as a safetensors file."""
    tensors: dict[str, Tensor] = {}
    tree = bytearray(json.dumps(_as_json(value, tensors)).encode())
    return save(tensors | {"tree": torch.frombuffer(tree, dtype=torch.uint8)})


def unpacked(content: bytes) -> Any:
    tensors = load(content)
    return _restored(json.loads(tensors["tree"].numpy().tobytes()), tensors)


def _as_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Tensors go into `tensors`. An optimiser's keys are numbers, so a mapping becomes pairs."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _as_json(own, tensors)] for key, own in value.items()]}
    if isinstance(value, list | tuple):
        return [_as_json(own, tensors) for own in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _restored(tree: Any, tensors: dict[str, Tensor]) -> Any:
    match tree:
        case {"tensor": name}:
            return tensors[name]
        case {"pairs": pairs}:
            return {key: _restored(own, tensors) for key, own in pairs}
        case list():
            return [_restored(own, tensors) for own in tree]
    return tree
