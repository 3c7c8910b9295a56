"""The search for near-duplicates: match landmarks, vote, align, compare and judge."""

from concurrent.futures import Executor
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.data.copies.align import align
from vitrail.data.copies.batches import Arrays, in_batches, workers
from vitrail.data.copies.compare import Evidence, compare
from vitrail.data.copies.filters import Floats, Rows, turn
from vitrail.data.copies.landmarks import Landmarks
from vitrail.data.copies.neighbours import NEIGHBOURS, match
from vitrail.data.copies.verdict import WORTH_COMPARING, changes, is_copy
from vitrail.data.copies.votes import Candidates, vote

_COLUMNS = {"first": "int64", "second": "int64", "similarity": "float64", "change": "str"}
_MOST_ROUNDS = 8
Pair = tuple[int, int, float, str]


def find_copies(grey: NDArray[np.uint8], new: NDArray[np.bool_] | None = None) -> pd.DataFrame:
    """The pairs of (n, 64, 64) thumbnails that show one picture.

    The columns are the rows `first` < `second`, their `similarity` from 0 to 1, and the `change`
    in plain words. With `new`, every pair has a new row. Many copies of one picture come out
    connected, and not as every possible pair.
    """
    asking = np.ones(len(grey), bool) if new is None else np.asarray(new, bool)
    pairs = _search(grey, asking) if len(grey) > 1 and asking.any() else []
    table = pd.DataFrame(sorted(pairs), columns=list(_COLUMNS)).astype(_COLUMNS)
    return table.drop_duplicates(["first", "second"], keep="last", ignore_index=True)


def _search(grey: NDArray[np.uint8], new: NDArray[np.bool_]) -> list[Pair]:
    pairs: list[Pair] = []
    asking, listed, sizes = new, np.ones_like(new), np.ones(len(new), np.intp)
    with workers() as pool:
        marks = Landmarks.of(grey, pool)
        for _ in range(_MOST_ROUNDS):
            asked, among = marks.within(asking), marks.within(listed)
            if not len(asked):
                break
            found = _verify(grey, marks, vote(marks, match(marks, asked, among, pool)), pool)
            if not found:
                break
            pairs += found
            # The members of a large group are all each other's neighbours, and hide any other
            # copies. So one member stands for each group, and asks again if the group has grown.
            before = sizes
            listed, sizes = _groups(pairs, new)
            asking = listed & (sizes > before) & (sizes > NEIGHBOURS)
    return pairs


def _groups(pairs: list[Pair], new: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Rows]:
    """Whether each image leads its group, and the group's size. New images lead before old."""
    links = np.array([pair[:2] for pair in pairs]).T
    # SciPy has connected components, but takes longer to import than a small search to run.
    group = np.arange(len(new))
    while ((ends := group[links])[0] != ends[1]).any():
        np.minimum.at(group, ends.max(0), ends.min(0))
        while (group != group[group]).any():
            group = group[group]
    order = np.lexsort((-np.bincount(links.ravel(), minlength=len(new)), ~new))
    leads = np.zeros_like(new)
    leads[order[np.unique(group[order], return_index=True)[1]]] = True
    return leads, np.bincount(group)[group]


def _verify(
    grey: NDArray[np.uint8], marks: Landmarks, pairs: Candidates, pool: Executor
) -> list[Pair]:
    def aligned(first: Rows, second: Rows, turns: Rows, warp: Floats) -> Arrays:
        reliefs = marks.reliefs
        return align(reliefs[first].astype(np.float32), turn(reliefs[second], turns), warp)

    def compared(first: Rows, second: Rows, turns: Rows, warp: Floats) -> Arrays:
        return compare(grey[first].astype(np.float32), turn(grey[second], turns), warp)

    if not len(pairs.first):
        return []
    warp, correlation = in_batches(pool, aligned, *pairs[:4])
    pairs = pairs._replace(warp=warp).where(correlation > WORTH_COMPARING)
    if not len(pairs.first):
        return []
    evidence = Evidence(*in_batches(pool, compared, *pairs[:4]))
    rows = zip(
        pairs.first.tolist(),
        pairs.second.tolist(),
        evidence.similarity.tolist(),
        changes(pairs, evidence),
        strict=True,
    )
    return list(compress(rows, is_copy(pairs, evidence)))
