"""From matched landmarks to the few pairs of images that are worth comparing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitrail.data.copies.batches import joined
from vitrail.data.copies.filters import Floats, Rows
from vitrail.data.copies.landmarks import Landmarks, is_wide
from vitrail.data.copies.neighbours import Matches, weight

_LOT = 500_000  # matches
_FARTHEST_MOVE = 0.14
_ALWAYS, _AT_MOST = 2, 8  # candidates for an image
_STRONG = 0.8  # votes that earn a comparison beyond the first few


class Candidates(NamedTuple):
    first: Rows
    second: Rows
    turns: Rows  # how to turn the second image, so that it lies as the first does
    warp: Floats  # (pairs, axis, 2): a place in the first, times [0] plus [1], is in the second
    votes: Floats
    rarity: Floats  # about how many landmarks these two share with each other alone
    crowding: Floats  # how like their landmarks are to those of many other images

    def where(self, chosen: NDArray[np.bool_]) -> "Candidates":
        return Candidates._make(column[chosen] for column in self)


def vote(marks: Landmarks, matches: Matches) -> Candidates:
    # In lots, to bound memory. All the matches between two images fall in the same lot.
    count = 1 + len(matches.one) // _LOT
    lots = (marks.image[matches.one] + marks.image[matches.other]) % count
    tallies = (_tally(marks, matches, np.flatnonzero(lots == lot)) for lot in range(count))
    return _leading(Candidates._make(joined(map(_leading, tallies))))


def _tally(marks: Landmarks, matches: Matches, lot: Rows) -> Candidates:
    ends = np.array([matches.one[lot], matches.other[lot]], np.intp)
    one, other = ends.min(0), ends.max(0)
    _, kept = np.unique(one * len(marks.image) + other, return_index=True)
    kept = kept[marks.image[one[kept]] != marks.image[other[kept]]]
    here, there = marks.place[one[kept]], marks.place[other[kept]]
    swapped = is_wide(here) != is_wide(there)
    there = np.where(swapped[:, None], there[:, ::-1], there)
    flipped = np.signbit(here) != np.signbit(there)
    move = np.copysign(there, here) - here
    near = np.maximum(*abs(move).T) < _FARTHEST_MOVE
    kept, turns = kept[near], (4 * swapped + 2 * flipped[:, 0] + flipped[:, 1])[near]

    shape = (len(marks.reliefs), len(marks.reliefs), 8)
    keys = np.ravel_multi_index((marks.image[one[kept]], marks.image[other[kept]], turns), shape)
    keys, pair = np.unique(keys, return_inverse=True)
    likeness, rival = matches.likeness[lot[kept]], matches.rival[lot[kept]]
    warp, weights = _fit(pair, here[near], move[near], weight(likeness, rival))
    votes = np.bincount(pair, weights).astype(np.float32)
    # Lowe's ratio test (2004), made gradual.
    lead = 1 - (1.001 - likeness) / (1.001 - np.maximum(rival, 0.6))
    rarity = np.bincount(pair, lead.clip(0) ** 2).astype(np.float32)

    first, second, turns = np.unravel_index(keys, shape)
    crowding = np.maximum(matches.crowding[first], matches.crowding[second])
    return Candidates(first, second, turns, warp, votes, rarity, crowding)


def _fit(pair: Rows, place: Floats, move: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A stretch and shift of each axis for each pair, and the weights of the matches that agree."""
    place, move, agreeing = place.T.copy(), move.T.copy(), weights

    def total(values: Floats) -> Floats:
        return np.array([np.bincount(pair, agreeing * axis) for axis in values], np.float32)

    for _ in range(2):
        mass = np.bincount(pair, agreeing).astype(np.float32)
        middle, shift = total(place) / mass, total(move) / mass
        # The added spread holds the stretch near 1 where the matches are few or close together.
        spread = total(place * place) - mass * middle * middle + 0.003
        stretch = (total(place * move) - mass * middle * shift) / spread
        shift -= stretch * middle
        misses = move - shift[:, pair] - stretch[:, pair] * place
        agreeing = weights / (1 + np.square(misses / 0.015).sum(0))
    return np.stack([1 + stretch.T, shift.T], -1), agreeing


def _leading(pairs: Candidates) -> Candidates:
    """The pairs that are near the top of the list of either of their images."""
    best_first = np.argsort(-pairs.votes, kind="stable")
    images = np.column_stack([pairs.first, pairs.second])[best_first].ravel()
    order = np.argsort(images, kind="stable")
    places, ranks = np.empty_like(order), np.empty_like(best_first)
    places[order] = np.arange(len(order)) - np.searchsorted(images[order], images[order])
    ranks[best_first] = np.minimum(places[::2], places[1::2])
    return pairs.where(ranks < np.where(pairs.votes > _STRONG, _AT_MOST, _ALWAYS))
