"""The size of a structure, and how far apart two outlines of it lie.

`steps` has a row for each axis, with the step to the next pixel.
"""

from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import pdist

from vitrail.stats.scored import Flags, Floats


def dice(first: Flags, second: Flags) -> float:
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / total if total else np.nan


def _surface(mask: Flags, steps: Floats) -> Floats:
    return np.asarray(np.argwhere(mask & ~ndimage.binary_erosion(mask)) @ steps)


def volume(mask: Flags, steps: Floats) -> float:
    return float(np.count_nonzero(mask) * np.sqrt(np.linalg.det(steps @ steps.T)))


def diameter(mask: Flags, steps: Floats) -> float:
    """The longest distance between the centres of two pixels of its largest connected part."""
    parts, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    if not count:
        return 0.0
    points: Any = _surface(parts == np.bincount(parts.ravel())[1:].argmax() + 1, np.eye(mask.ndim))
    if len(points) > 200:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]  # QJ allows a flat one
    return float(pdist(points @ steps).max(initial=0))


def distances(first: Flags, second: Flags, steps: Floats, tolerance: float) -> tuple[float, float]:
    """HD95, in the worse direction, and the share of both surfaces within `tolerance`."""
    one, other = _surface(first, steps), _surface(second, steps)
    gaps = KDTree(other).query(one)[0], KDTree(one).query(other)[0]
    within = np.mean(np.concatenate(gaps) <= tolerance + 1e-6)
    return float(max(np.percentile(own, 95) for own in gaps)), float(within)
