"""What a plan needs to know of the training masks. It holds one whole mask at a time."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from vitrail.imaging.image import Image
from vitrail.kinds.dense_model import Case
from vitrail.kinds.segmentation import Segmentation
from vitrail.networks.hybrid import resized
from vitrail.stats.surfaces import dice

_MASKS, _OF_A_CLASS = 24, 3  # that are looked at
_SURVIVES = 0.98  # the Dice of a structure with itself, once it has been shrunk and enlarged
_MARGIN, _MOST_KEPT, _POINTS = 16, 2**23, 10_000  # in pixels: around one, of a class, and of one


@dataclass(frozen=True)
class Structures:
    parts: dict[str, list[tuple[Any, Any]]]  # by class: each cut out, with its image's shape
    centres: dict[str, list[Any]]  # in shares of the image
    hounsfield: list[Any]  # the values in and around them

    @classmethod
    def of(cls, kind: Segmentation, cases: Sequence[Case]) -> "Structures":
        own = cls(defaultdict(list), {name: [] for name in kind.classes}, [])
        seen, taken = Counter[str](), 0
        for case in cases:
            names = json.loads(case.target)["classes"]
            if any(taken < _MASKS or seen[name] < _OF_A_CLASS for name in names):
                own._add(kind, case)
                seen.update(names)
                taken += 1
        return own

    def _add(self, kind: Segmentation, case: Case) -> None:
        mask = kind.mask_of(case.target)
        for value, (name, box) in enumerate(zip(mask.names, mask.boxes(), strict=True), start=1):
            if box is None:
                continue
            box = tuple(slice(max(0, own.start - _MARGIN), own.stop + _MARGIN) for own in box)
            part, shape = mask.values[box] == value, np.array(mask.grid.shape)
            inside = np.flatnonzero(part)
            places = np.stack(
                np.unravel_index(inside[:: 1 + len(inside) // _POINTS], part.shape), 1
            )
            places = (places + [own.start for own in box] + 0.5) / shape
            self.centres[name].append(places.mean(axis=0))
            if sum(own.size for own, _ in self.parts[name]) < _MOST_KEPT:
                self.parts[name].append((part, shape))
            if (image := case.images[0]).units == "hounsfield":
                self.hounsfield.append(_in_and_around(image, places))

    def survive(self, shape: Any) -> bool:
        """Whether every class keeps its outline, in an image that is shrunk to `shape`."""
        return all(
            np.mean([_kept(part, np.minimum(1, shape / whole)) for part, whole in own]) >= _SURVIVES
            for own in self.parts.values()
        )


def _kept(part: Any, scale: Any) -> float:
    small = np.rint(scale * part.shape).clip(min=1).astype(int).tolist()
    shrunk = interpolate(torch.from_numpy(part).float()[None, None], small, mode="area")
    return dice(resized(shrunk, part.shape)[0, 0].numpy() > 0.5, part)


def _in_and_around(image: Image, places: Any) -> Any:
    shape = np.array(image.pixels.shape[:-1])
    inside = (places * shape).astype(int)
    around = (inside + np.random.default_rng(0).integers(-2, 3, inside.shape)).clip(0, shape - 1)
    return image.pixels[tuple(np.concatenate([inside, around]).T)].ravel()
