"""Average precision as COCO defines it, and the FROC, from sums over cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.stats.scored import Codes, Floats, Tally

THRESHOLDS = np.linspace(0.5, 0.95, 10)  # of intersection over union
MOST_DETECTIONS = 100  # of a class in an image, in COCO
FALSE_ALARMS = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # an image, at which the FROC is read
_RECALLS = np.linspace(0, 1, 101)
_COARSE = 48  # levels


@dataclass(frozen=True)
class Matches:
    """One class in one image."""

    scores: Floats  # falling
    outcomes: NDArray[np.int8]  # (thresholds, detections): 1 a hit, 0 a false alarm, -1 ignored
    objects: int


def match(
    scores: Floats, overlaps: Floats, crowd: NDArray[Any], most: int = MOST_DETECTIONS
) -> Matches:
    """In order of score, each detection takes the free object that it overlaps most."""
    order = np.argsort(-scores, kind="stable")[:most]
    outcomes = np.zeros((len(THRESHOLDS), len(order)), np.int8)
    free = np.tile(~crowd, (len(THRESHOLDS), 1))
    for place in np.flatnonzero((overlaps[order] >= THRESHOLDS[0]).any(axis=1)):
        enough = (own := overlaps[order[place]]) >= THRESHOLDS[:, None]
        best = len(own) - 1 - np.where(enough & free, own, 0)[:, ::-1].argmax(axis=1)
        hit = (enough & free).any(axis=1)
        free[hit, best[hit]] = False
        outcomes[:, place] = np.where(hit, 1, -1 * (enough & crowd).any(axis=1))
    return Matches(scores[order], outcomes, int((~crowd).sum()))


def tally(cases: Sequence[Matches], coarse: bool) -> Tally:
    """The sums are objects, images, and then (hits or false alarms, threshold, level of score)."""
    counts = np.array([len(own.scores) for own in cases])
    scores, outcomes = (
        np.concatenate([m.scores for m in cases]),
        np.hstack([m.outcomes for m in cases]),
    )
    order = np.argsort(-scores, kind="stable")
    # False alarms join the next hit's level, since precision matters only at hits.
    hits = (outcomes[:, order] == 1).any(axis=0)
    ranked = hits.cumsum() - hits
    if coarse and hits.sum() > _COARSE:
        alarms = np.minimum((~hits).cumsum() / (FALSE_ALARMS[-1] * len(cases)), 1)
        along = (ranked / hits.sum() + np.sqrt(alarms) / 3) * _COARSE * 0.75
        ranked = along.astype(int)
    levels = np.empty(len(scores), np.intp)
    levels[order] = ranked
    depth, steps = int(levels.max(initial=0)) + 1, len(THRESHOLDS)
    owners = np.repeat(np.arange(len(cases)), counts)
    slots: Codes = np.arange(len(scores)) - (counts.cumsum() - counts)[owners]
    places = np.zeros((2 + steps * counts.max(), len(cases)), np.intp)
    amounts = np.zeros(places.shape)
    places[1], amounts[0], amounts[1] = 1, [own.objects for own in cases], 1
    at = 2 + slots * steps + np.arange(steps)[:, None], owners
    places[at] = 2 + ((outcomes == 0) * steps + np.arange(steps)[:, None]) * depth + levels
    amounts[at] = outcomes >= 0
    return Tally(places, amounts, 2 + 2 * steps * depth)


def curves(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Recall, the best precision from there on, and false alarms: (thresholds, levels, ...)."""
    hits, alarms = sums[2:].reshape(2, len(THRESHOLDS), -1, *sums.shape[1:]).cumsum(axis=2)
    with np.errstate(invalid="ignore", divide="ignore"):
        precision = hits / (hits + alarms + np.spacing(1))
        best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        return hits / sums[0], best, alarms / sums[1]


def measure(sums: Floats) -> dict[str, Floats]:
    recall, precision, alarms = curves(sums)
    reached = np.diff(np.searchsorted(_RECALLS, recall, "right"), axis=1, prepend=0)
    average = np.where(sums[0] > 0, (reached * precision).sum(axis=1) / len(_RECALLS), np.nan)
    found = [(recall[0] * (alarms[0] <= most)).max(axis=0) for most in FALSE_ALARMS]
    return {"map50": average[0], "map": average.mean(axis=0), "froc": np.mean(found, axis=0)}
