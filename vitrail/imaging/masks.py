"""A label map, and the text that it is stored as."""

import base64
import json
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.imaging.grid import Grid


def bounds_of(values: NDArray[Any]) -> tuple[slice, ...]:
    """The smallest box with all that is not zero."""
    axes = range(values.ndim)
    used = (np.flatnonzero(values.any(axis=tuple(a for a in axes if a != n))) for n in axes)
    return tuple(slice(int(own[0]), int(own[-1]) + 1) if len(own) else slice(0, 0) for own in used)


def counts_of(values: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Of each number. In parts, since counting takes eight bytes a voxel."""
    parts = np.array_split(values, 1 + values.size // 2**22)
    return np.asarray(sum(np.bincount(own.ravel(), minlength=256) for own in parts))


@dataclass(frozen=True)
class Mask:
    values: NDArray[np.uint8]  # 0 is the background, and n is `names[n - 1]`
    names: tuple[str, ...]
    grid: Grid
    # By name, its number in files. A colour is the negative of 0xRRGGBB.
    codes: dict[str, int] = field(default_factory=dict)

    def renamed(self, new_names: dict[str, str], order: tuple[str, ...] | None = None) -> "Mask":
        """A name that is not in `order`, by default all new ones, becomes background."""
        new = [new_names.get(name, "") for name in self.names]
        order = tuple(sorted(set(new) - {""})) if order is None else order
        table = np.array([0, *(order.index(n) + 1 if n in order else 0 for n in new)], np.uint8)
        codes = {
            n: self.codes[old] for old, n in zip(self.names, new, strict=True) if old in self.codes
        }
        return Mask(
            table[self.values], order, self.grid, {n: codes[n] for n in order if n in codes}
        )

    def boxes(self) -> list[tuple[slice, ...] | None]:
        """For each name, the smallest box around it."""
        from scipy.ndimage import find_objects

        return list(find_objects(self.values, len(self.names)))

    def text(self) -> str:
        """JSON, with the box around its structures deflated. `classes` are those that it has."""
        part = np.ascontiguousarray(self.values[box := bounds_of(self.values)])
        sizes = counts_of(part)[1 : len(self.names) + 1].tolist()
        record = {
            "classes": [name for name, size in zip(self.names, sizes, strict=True) if size],
            "names": self.names,
            "codes": self.codes,
            "share": round(sum(sizes) / self.values.size, 6),
            "grid": asdict(self.grid),
            "box": [(own.start, own.stop) for own in box],
            "values": base64.b64encode(zlib.compress(part.tobytes())).decode(),
        }
        return json.dumps(record, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> "Mask":
        record = json.loads(text)
        values = np.zeros((grid := Grid.restore(record["grid"])).shape, np.uint8)
        part = values[tuple(slice(*own) for own in record["box"])]
        content = zlib.decompress(base64.b64decode(record["values"]))
        part[...] = np.frombuffer(content, np.uint8).reshape(part.shape)
        return cls(values, tuple(record["names"]), grid, record["codes"])
