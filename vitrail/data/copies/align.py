"""Lay one image over another: a stretch and a shift of each axis, by Gauss-Newton steps."""

import numpy as np

from vitrail.data.copies.filters import Floats, blur, centres, sample

EDGE = 0.475  # beyond this place, filters reach outside the picture
_MOST_STEPS = 16
_FARTHEST = 0.2  # with a larger move, too little overlaps to tell


def warped(places: Floats, warp: Floats) -> Floats:
    return warp[..., :1] * places + warp[..., 1:]


def edge_move(warp: Floats) -> Floats:
    """How far a warp moves the edge that it moves most."""
    return np.asarray((abs(warp[..., 0] - 1) / 2 + abs(warp[..., 1])).max(1))


def align(first: Floats, second: Floats, warp: Floats) -> tuple[Floats, Floats]:
    """A better warp between each two reliefs, and their correlation under it."""
    count, side, _ = first.shape
    places, warp, best = centres(side), warp.copy(), np.zeros(count, np.float32)
    first = blur(first, 0.6, side)
    down, across = np.gradient(first, 1 / side, axis=(1, 2))
    slopes = np.stack([down * places[:, None], down, across * places, across], 1)
    slopes = slopes.reshape(count, 4, -1)
    solve = np.linalg.inv(slopes @ slopes.swapaxes(1, 2) + 1000 * np.eye(4, dtype=np.float32))
    rows, trial = np.arange(count), warp.copy()
    for step in range(_MOST_STEPS):
        grid = warped(places, trial)
        inside = (np.maximum(abs(grid), abs(places)) < EDGE).astype(np.float32)
        overlap = inside[:, 0, :, None] * inside[:, 1, None]
        a, b = ((p * overlap).reshape(len(rows), -1) for p in (first, sample(second, grid, 0.6)))
        correlation = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1e-6)
        correlation *= edge_move(trial) < _FARTHEST
        gain = correlation - best[rows]
        warp[rows[gain > 0]], best[rows[gain > 0]] = trial[gain > 0], correlation[gain > 0]
        # Only the part that overlaps and already agrees pulls, so a plain step falls short.
        pull = (inside.mean(2).prod(1) * correlation**2).clip(0.3)[:, None, None]
        trial = trial + (solve @ (slopes @ (a - b)[..., None]) / pull).reshape(-1, 2, 2)
        # A pair goes on while it gains fast enough to end near 1.
        going = gain > 0.001 + 0.04 * (1 - correlation) ** 2 * min(step, 3)
        going &= correlation > 0.1 * min(step, 4)
        if not going.all():
            rows, trial, first, second, slopes, solve = (
                v[going] for v in (rows, trial, first, second, slopes, solve)
            )
        if not len(rows):
            break
    return warp, best
