"""The most alike landmarks, looked up in a k-means tree so that the cost stays near linear."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitrail.data.copies.batches import Arrays, joined, pieces
from vitrail.data.copies.filters import Floats, Rows
from vitrail.data.copies.landmarks import Landmarks, unit

NEIGHBOURS = 5
_CELL = 300  # landmarks, on average
_LARGEST_CELL = 4 * _CELL
_BRANCHES = 256
_PROBES = 2


class Matches(NamedTuple):
    one: Rows
    other: Rows
    likeness: Floats  # a cosine, less a penalty for being in another place
    rival: Floats  # the likeness of the best landmark that was not among the neighbours
    crowding: Floats  # one for each image: the mean rival of its landmarks, or 0 if not asked


def match(marks: Landmarks, asked: Rows, among: Rows, pool: Executor) -> Matches:
    """The neighbours of the `asked` landmarks, which must be a part of `among`."""

    def search(cell: tuple[Rows, Rows]) -> Arrays:
        return joined(_nearest(marks, *leaf) for leaf in _leaves(marks.vector, *cell, depth=2))

    # A landmark asks in several cells. Its best match and its rival are known only after all.
    best, rival = np.zeros((2, len(marks.image)), np.float32)
    cells, found = _split(marks.vector, asked, among, pool), []
    for *matches, probed, bests, rivals in pool.map(search, cells):
        np.maximum.at(best, probed, bests)
        np.maximum.at(rival, probed, rivals)
        found.append(matches)

    def sift(one: Rows, other: Rows, likeness: Floats) -> Arrays:
        kept = _worthwhile(likeness, best[one], rival[one])
        return one[kept], other[kept], likeness[kept], rival[one[kept]]

    image, count = marks.image[asked], len(marks.reliefs)
    crowding = np.bincount(image, rival[asked], count) / np.bincount(image, None, count).clip(1)
    found = [list(sift(*matches)) for matches in found]
    return Matches._make([*joined(found), crowding.astype(np.float32)])


def weight(likeness: Floats, rival: Floats) -> Floats:
    """A match counts for standing out, and a little for being close where nothing stands out."""
    return np.asarray(likeness - np.maximum(rival, 0.4) + 0.4 * (likeness - 0.7))


def _worthwhile(likeness: Floats, best: Floats, rival: Floats) -> NDArray[np.bool_]:
    notable = (likeness >= best) | (likeness > rival + 0.03)
    return notable & (weight(likeness, rival) > 0.08)


def _nearest(marks: Landmarks, asked: Rows, among: Rows) -> Arrays:
    questions, answers = marks.vector[asked], marks.vector[among]
    scores = questions @ answers.T
    scores -= np.square(answers[:, -2:]).sum(1) / 2
    own = np.searchsorted(among, asked).clip(max=len(among) - 1)
    present = np.flatnonzero(among[own] == asked)
    scores[present, own[present]] = -np.inf
    columns, likeness = _top(scores, NEIGHBOURS + 1)
    likeness -= np.square(questions[:, -2:]).sum(1, keepdims=True) / 2
    row, rank = np.nonzero(_worthwhile(likeness[:, :-1], likeness[:, :1], likeness[:, -1:]))
    one, other = asked[row].astype(np.int32), among[columns[row, rank]].astype(np.int32)
    return one, other, likeness[row, rank], asked, likeness[:, 0], likeness[:, -1]


def _leaves(vector: Floats, asked: Rows, among: Rows, depth: int) -> Iterator[tuple[Rows, Rows]]:
    if depth and len(among) > _LARGEST_CELL:
        for cell in _split(vector, asked, among):
            yield from _leaves(vector, *cell, depth - 1)
    else:
        # What no split has parted is a flood of alike landmarks. A sample stands for it.
        some = among[:: 1 + len(among) // (_LARGEST_CELL + 1)]
        yield from ((asked[part], some) for part in pieces(len(asked), 512))


def _split(
    vector: Floats, asked: Rows, among: Rows, pool: Executor | None = None
) -> list[tuple[Rows, Rows]]:
    """Each landmark is filed under its nearest centre, and asks under the nearest few."""
    count = min(_BRANCHES, len(among) // _CELL)
    if count <= _PROBES:
        return [(asked, among)]
    some = vector[np.random.default_rng(0).choice(among, 24 * count, replace=False)]
    centres = some[:count]
    for _ in range(3):
        members = np.arange(count)[:, None] == (some @ centres.T).argmax(1)
        centres = unit(members.astype(np.float32) @ some)

    def nearest(rows: Rows, probes: int) -> Rows:
        def work(part: slice) -> Arrays:
            return [_top(vector[rows[part]] @ centres.T, probes)[0].astype(np.uint8)]

        return joined((pool.map if pool else map)(work, pieces(len(rows), 1024)))[0]

    def filed(rows: Rows, cells: Rows) -> list[Rows]:
        order = np.argsort(cells.ravel(), kind="stable") // cells.shape[1]
        return np.split(rows[order], np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])

    probed = nearest(asked, _PROBES)
    homes = probed[:, :1] if len(asked) == len(among) else nearest(among, 1)
    cells = zip(filed(asked, probed), filed(among, homes), strict=True)
    return [cell for cell in cells if all(map(len, cell))]


def _top(scores: Floats, count: int) -> tuple[Rows, Floats]:
    """The best columns of each row, which are then spoilt. Far faster than a partition."""
    rows = np.arange(len(scores))
    columns = np.empty((len(rows), count), np.intp)
    values = np.empty(columns.shape, np.float32)
    for rank in range(count):
        columns[:, rank] = best = scores.argmax(1)
        values[:, rank] = scores[rows, best]
        scores[rows, best] = -np.inf
    return columns, values
