"""Keep a dense model's training examples: on the device, in memory or on disk, as they fit."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from vitrail.kinds.dense_model import Example
from vitrail.training.cases import RESIDENT_SHARE
from vitrail.training.team import Team


def load_examples(
    made: Iterable[dict[str, NDArray[Any]]], team: Team, scratch: Path
) -> list[Example]:
    on_host = RESIDENT_SHARE * psutil.virtual_memory().available / team.on_this_machine
    on_device = (
        RESIDENT_SHARE * torch.cuda.mem_get_info(team.device)[0]
        if team.device.type == "cuda"
        else -1
    )
    examples, spilt, size = list[Example](), [], 0
    with tempfile.TemporaryFile(dir=scratch) as file:  # nameless, so it goes with the process
        for arrays in made:
            examples.append(example := {})
            for name, array in arrays.items():
                size += array.nbytes
                if size <= max(on_device, 0) + on_host or not array.size:
                    example[name] = torch.tensor(
                        array, device=team.device if size <= on_device else "cpu"
                    )
                else:
                    spilt.append((example, name, array.shape, array.dtype, file.tell()))
                    example[name] = torch.empty(0)
                    file.write(array.tobytes() + bytes(-array.nbytes % 8))
        if spilt:
            file.flush()
            content = np.memmap(file, mode="r+")
            for example, name, shape, dtype, offset in spilt:
                example[name] = torch.from_numpy(np.ndarray(shape, dtype, content, offset))
    return examples
