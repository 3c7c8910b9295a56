"""Whether text is burned into an image. It is found, not read.

A line of text is a low, wide band of crisp strokes that run in all directions, with calm rows
above and below it. Hair, ribs and noise lack the calm rows, the ticks of a ruler run one way at
even intervals, and a side marker has too few strokes.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

LIKELY = 5.0  # strokes, which is about four characters
_LOWEST, _TALLEST = 4, 64  # heights of a line, in pixels
_GRAIN = 12  # steps of this many grey levels are noise or soft tissue
_FAINTEST = 15  # the mean step beyond the grain in a band that deserves a closer look
_CELL = 8  # columns are pooled by this many, which makes the search cheap
_TRIES = 4
_UPRIGHT = np.ones((_TALLEST + 1, 1), np.uint8)


def lettering(grey: NDArray[np.uint8]) -> float:
    """The strokes in a line of text, discounted as far as the line looks like something else."""
    rows, cells = grey.shape[0], (grey.shape[1] - 2) // _CELL
    if rows < _LOWEST or cells < 3:
        return 0.0
    steps = cv2.absdiff(grey[:, 2 : cells * _CELL + 2], grey[:, : cells * _CELL])
    steps = cv2.subtract(steps, (_GRAIN, 0, 0, 0))  # type: ignore[call-overload]
    pooled = cv2.resize(steps, (cells, rows), interpolation=cv2.INTER_AREA)
    busy = cv2.blur(pooled, (4, 1))
    if cv2.minMaxLoc(busy)[1] < _FAINTEST:
        return 0.0
    # The top-hat removes what is too tall for a line: borders, the spine, a field of noise.
    bands = cv2.blur(cv2.morphologyEx(busy, cv2.MORPH_TOPHAT, _UPRIGHT), (1, 5))
    best = 0.0
    for _ in range(_TRIES):
        _, peak, _, (cell, row) = cv2.minMaxLoc(bands)
        if peak < _FAINTEST or best >= 2 * LIKELY:
            break
        down = busy[:, cell].tolist()
        near = down[max(row - 2, 0) : row + 3]
        top, bottom = _run(down, row, 0.4 * sum(near) / len(near), gap=0)
        left, right = cell, cell + 1
        if _LOWEST <= bottom - top <= _TALLEST:
            along = busy[top:bottom].sum(axis=0).tolist()
            left, right = _run(along, cell, 0.4 * along[cell], gap=(bottom - top) // _CELL)
            if calm := _calm(pooled[:, left:right], top, bottom):
                line = grey[top:bottom, left * _CELL : right * _CELL + 2]
                best = max(best, calm * _strokes(line))
        bands[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = 0
    return best


def _run(values: list[int], at: int, floor: float, gap: int) -> tuple[int, int]:
    """The slice around `at` in which `values` exceed `floor`, but for dips up to `gap` long."""
    ends = []
    for step in (-1, 1):
        end, ahead = at, at + step
        while 0 <= ahead < len(values) and abs(ahead - end) <= gap + 1:
            if values[ahead] > floor:
                end = ahead
            ahead += step
        ends.append(end)
    return ends[0], ends[1] + 1


def _calm(steps: NDArray[Any], top: int, bottom: int) -> float:
    """1 if there is a calm row close above the band and another close below, 0 if not."""
    if bottom - top == len(steps):
        return 0.0
    by_row = steps.sum(axis=1).tolist()
    reach = 3 + (bottom - top) // 5  # beyond ascenders and descenders
    above = min(by_row[max(top - reach, 0) : top], default=0)
    below = min(by_row[bottom : bottom + reach], default=0)
    return _ramp(max(above, below) * (bottom - top) / (sum(by_row[top:bottom]) + 1), 0.55, 0.2)


def _strokes(line: NDArray[np.uint8]) -> float:
    """The strokes that a row crosses on average, if they are crisp, varied and irregular."""
    ink = line.astype(np.float32)
    ink -= cv2.blur(ink, (2 * len(ink) + 1, 1))  # a ruler's base line is no stroke
    across = (ink[1:-1, 2:] - ink[1:-1, :-2]).ravel()
    down = (ink[2:, 1:-1] - ink[:-2, 1:-1]).ravel()
    xx, yy, xy = float(across @ across), float(down @ down), float(across @ down)
    # One minus the coherence of the structure tensor: 0 for parallel lines at any angle.
    varied = 1 - math.hypot(xx - yy, 2 * xy) / (xx + yy + 1)
    step = math.sqrt(xx / across.size)
    rising = across[np.abs(across) > 0.7 * step] > 0
    strokes = int(np.count_nonzero(rising[1:] != rising[:-1])) / 2 / (len(line) - 2)
    # Small print fades when an image is shrunk. What is tall and as faint is hair or bone.
    strokes *= _ramp(varied, 0.2, 0.42) * _ramp(step / (12 + len(line)), 0.7, 1.7)
    if not strokes:
        return 0.0
    profile = across.reshape(len(line) - 2, -1).sum(axis=0)
    echoes = np.correlate(profile, profile, "full")[len(profile) - 1 :]
    return strokes * _ramp(float(echoes[3:40].max(initial=0) / (echoes[0] + 1)), 0.82, 0.6)


def _ramp(value: float, none: float, full: float) -> float:
    return min(max((value - none) / (full - none), 0.0), 1.0)
