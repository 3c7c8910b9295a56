"""Detections, paired with the true objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.imaging.boxes import Box, Boxes, corners_of, overlaps
from vitrail.stats import detection
from vitrail.stats.detection import Matches
from vitrail.stats.scored import Codes, Flags, Floats, ScoredMeans, Tally
from vitrail.text import fold

_CURVE_POINTS, _MOST_CURVES = 200, 20


@dataclass(frozen=True)
class ScoredBoxes:
    classes: tuple[str, ...]
    matches: Sequence[Sequence[Matches]]  # by class, and then by case
    means: ScoredMeans
    summed: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, classes: tuple[str, ...], results: pd.DataFrame, targets: pd.Series, most: int
    ) -> "ScoredBoxes":
        counts = results.rename(columns=fold)[
            [fold(f"count_{name}") for name in classes]
        ].to_numpy()
        cases = [
            _paired(found, true, classes, tuple(own), most)
            for found, true, own in zip(results.boxes, targets, counts.tolist(), strict=True)
        ]
        objects = np.array([[own.objects for own, _ in case] for case in cases])
        dice = np.array([[own for _, own in case] for case in cases])
        values = {"count_error": np.abs(counts - objects).astype(float)}
        values |= {} if np.isnan(dice).all() else {"mask_dice": dice}
        matches = [[case[n][0] for case in cases] for n in range(len(classes))]
        return cls(classes, matches, ScoredMeans(classes, values))

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        first, second = (
            self.means.tally(class_),
            detection.tally(self.matches[class_], cells is not None),
        )
        places = np.vstack([first.places, first.size + second.places])
        return Tally(places, np.vstack([first.amounts, second.amounts]), first.size + second.size)

    def measure(self, sums: Floats) -> dict[str, Floats]:
        means, ranked = np.split(sums, [2 * len(self.means.values)])
        return detection.measure(ranked) | self.means.measure(means)

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        has: Sequence[Flags] = [np.array([own.objects > 0 for own in self.matches[class_]])]
        return dict.fromkeys(("map50", "map", "froc"), has) | self.means.rests_on(class_)

    def curves(self) -> Json:
        found = {}
        for name, cases in zip(self.classes[:_MOST_CURVES], self.matches, strict=False):
            if any(has := [own.objects > 0 for own in cases]):
                recall, precision, alarms = (
                    own[0, :, 0] for own in detection.curves(detection.tally(cases, False).total())
                )
                some = slice(None, None, 1 + len(recall) // _CURVE_POINTS)
                froc = np.c_[alarms, recall][alarms <= detection.FALSE_ALARMS[-1]]
                found[name] = {
                    "prevalence": float(np.mean(has)),
                    "precision": np.c_[recall, precision][some].round(4).tolist(),
                    "froc": froc[some].round(4).tolist(),
                }
        return found


@lru_cache(maxsize=4096)  # the search for weak slices asks again
def _paired(
    found: str, true: str, classes: tuple[str, ...], counts: tuple[int, ...], most: int
) -> list[tuple[Matches, float]]:
    """For each class, the matches and the mean Dice of its objects' masks."""
    guess, truth, paired = Boxes.parse(found), Boxes.parse(true), []
    has_masks = any(box.outline for box in guess.boxes)
    for name, count in zip(map(fold, classes), counts, strict=True):
        own, theirs = (
            [box for box in side.boxes if fold(box.name) == name] for side in (guess, truth)
        )
        scores, crowd = (
            np.array([box.score for box in own]),
            np.array([box.crowd for box in theirs], bool),
        )
        matches = detection.match(
            scores, overlaps(corners_of(own), corners_of(theirs), crowd), crowd, most
        )
        counted = sorted(own, key=lambda box: -box.score)[:count]
        outlined = [box for box in theirs if box.outline and not box.crowd]
        paired.append(
            (matches, _mask_dice(truth, counted, outlined) if has_masks and outlined else np.nan)
        )
    return paired


def _mask_dice(image: Boxes, found: Sequence[Box], true: Sequence[Box]) -> float:
    """Objects are paired one to one, and one that is left over scores 0."""
    from pycocotools import mask
    from scipy.optimize import linear_sum_assignment

    if not found:
        return 0.0
    shared = mask.iou(
        *([image.run_lengths(box) for box in side] for side in (found, true)), [0] * len(true)
    )
    dice = 2 * shared / (1 + shared)
    return float(dice[linear_sum_assignment(-dice)].sum() / max(len(found), len(true)))
