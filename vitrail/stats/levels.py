"""Merge scores into levels that order positives and negatives as the scores do, or nearly."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vitrail.stats.scored import Codes, Flags, Floats

_COARSE, _FOR_A_CELL = 128, 32  # levels
_MOST_TIED = 0.1  # pairs in one level, as a share of those in the wrong order


def levels_of(truth: Flags, scores: Floats, cells: Codes | None) -> Codes:
    """At no loss or, given `cells`, few levels that still resolve each cell."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    starts = _starts(truth, ranks, len(distinct), None if cells is None else _COARSE)
    if cells is not None and len(distinct) > _COARSE:
        # A small site's scores may lie apart from the others', all in one level.
        for rows in _blurred(truth, starts.cumsum()[ranks] - 1, cells):
            own, places = np.unique(ranks[rows], return_inverse=True)
            starts[own[_starts(truth[rows], places, len(own), _FOR_A_CELL)]] = True
    return np.asarray(starts.cumsum()[ranks] - 1)


def _starts(truth: Flags, ranks: Codes, count: int, most: int | None) -> Flags:
    """For each rank, whether a level begins there. Negatives in a row need only one."""
    positives, negatives = (np.bincount(ranks, side, count) for side in (truth, ~truth))
    held = positives > 0
    starts = np.concatenate([[True], held[1:] | held[:-1]])
    if most and starts.sum() > most:
        # Levels are kept fine where either class is dense, and where the two alternate.
        turns = np.concatenate([[1], (held[1:] != held[:-1]) | (held & (negatives > 0))[1:]])
        along = np.mean([np.cumsum(n) / max(n.sum(), 1) for n in (positives, negatives, turns)], 0)
        starts = np.diff((along * (most - 1)).astype(int), prepend=-1) > 0
    return starts


def _blurred(truth: Flags, levels: Codes, cells: Codes) -> Iterator[Flags]:
    """Each cell with many ties, and likewise all but the largest, which is that one's rest."""
    used, count, depth = cells >= 0, int(cells.max()) + 1, int(levels.max()) + 1
    places = (cells * depth + levels)[used] * 2 + truth[used]
    table: Any = np.bincount(places, minlength=count * depth * 2).reshape(count, depth, 2)
    largest = table.sum(axis=(1, 2)).argmax()
    negatives, positives = np.vstack([table, [table.sum(axis=0) - table[largest]]]).T.astype(float)
    tied, pairs = (negatives * positives).sum(axis=0), negatives.sum(axis=0) * positives.sum(axis=0)
    wrong = (negatives * positives.cumsum(axis=0)).sum(axis=0) - tied
    for cell in np.flatnonzero(tied > _MOST_TIED * np.minimum(wrong, pairs - wrong - tied)):
        yield cells == cell if cell < count else used & (cells != largest)
