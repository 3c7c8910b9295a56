"""One case's sizes, and its figures against the truth."""

from functools import lru_cache

import numpy as np

from vitrail.imaging.masks import Mask
from vitrail.stats import surfaces
from vitrail.stats.scored import Floats
from vitrail.text import fold


def _steps(mask: Mask, in_mm: bool) -> Floats:
    return mask.grid.steps if in_mm else np.eye(mask.values.ndim)


def sizes_of(mask: Mask, in_mm: bool) -> list[float]:
    """Each class's volume and diameter, in turn."""
    steps = _steps(mask, in_mm)
    return [
        size(mask.values[box] == n, steps) if box else 0.0
        for n, box in enumerate(mask.boxes(), start=1)
        for size in (surfaces.volume, surfaces.diameter)
    ]


@lru_cache(maxsize=4096)  # the search for weak slices asks again
def compare(
    found: str, true: str, classes: tuple[str, ...], in_mm: bool, tolerance: float
) -> Floats:
    """(figures, classes): Dice, HD95, surface Dice, and the relative errors of the two sizes.

    A class that only one of them has is a miss, as far off as the image is wide.
    """
    masks, spelt = [Mask.parse(found), Mask.parse(true)], {fold(name): name for name in classes}
    first, second = (
        own.renamed({n: spelt.get(fold(n), "") for n in own.names}, classes) for own in masks
    )
    steps = _steps(masks[1], in_mm)
    figures = np.full((5, len(classes)), np.nan)
    for n, boxes in enumerate(zip(first.boxes(), second.boxes(), strict=True)):
        spans = [*zip(*filter(None, boxes), strict=True)] or [[slice(0, 0)]]
        box = tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in spans)
        guess, truth = first.values[box] == n + 1, second.values[box] == n + 1
        if guess.any() and truth.any():
            figures[:3, n] = (
                surfaces.dice(guess, truth),
                *surfaces.distances(guess, truth, steps, tolerance),
            )
        elif guess.any() or truth.any():
            figures[:3, n] = 0, np.linalg.norm(np.array(first.grid.shape) @ steps), 0
        for row, size in ((3, surfaces.volume), (4, surfaces.diameter)):
            if truth.any() and (wanted := size(truth, steps)):
                figures[row, n] = abs(size(guess, steps) / wanted - 1)
    return figures
