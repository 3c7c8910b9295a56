"""Whether two samples of one feature differ, where a patient may give several cases."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, xlogy

from vitrail.stats.scored import Codes, Floats

LOOKS_A_YEAR = 52
_ON_WEEKLY_LOOKS = 0.8


def look_share(look: int) -> float:
    """The share of a year's false alarms that its nth look may spend. All shares add up to 1.

    They never grow, so the bound holds for every stretch of a year, wherever it starts.
    """
    if look <= LOOKS_A_YEAR:
        return _ON_WEEKLY_LOOKS / LOOKS_A_YEAR
    return (1 - _ON_WEEKLY_LOOKS) * math.log(LOOKS_A_YEAR) / (look * math.log(look) ** 2)


@dataclass(frozen=True)
class Sides:
    """Whose each case is, in the earlier sample and in the later. Neither is taken as exact."""

    before: Codes
    now: Codes
    anonymous: bool = False  # the later patients are not all known

    def worth(self, before: Floats, now: Floats) -> tuple[float, float]:
        """How many independent cases each side is worth, given each case's deviation."""

        def design_effect(deviations: Floats, patients: Codes) -> float:
            sums = np.bincount(patients, deviations)
            return max(1, float(sums @ sums / (deviations @ deviations + 1e-30)))

        first, second = design_effect(before, self.before), design_effect(now, self.now)
        return len(before) / first, len(now) / max(second, first if self.anonymous else 1)


def compare_numbers(before: Floats, now: Floats, sides: Sides) -> tuple[float, float]:
    """The Kolmogorov-Smirnov distance, and a p-value from rank tests of location and of spread."""
    _, codes, counts = np.unique(np.r_[before, now], return_inverse=True, return_counts=True)
    earlier = np.bincount(codes[: len(before)], minlength=len(counts))
    distance = np.abs((earlier / len(before) - (counts - earlier) / len(now)).cumsum()).max()
    ranks = ((counts.cumsum() - counts / 2) / len(codes))[codes] - 0.5
    z = 0.0
    for scores in (ranks, np.abs(ranks)):
        deviations = scores - scores.mean()
        first, second = deviations[: len(before)], deviations[len(before) :]
        n, m = sides.worth(first, second)
        variance = deviations @ deviations / len(codes) * (1 / n + 1 / m)
        z = max(z, abs(second.mean() - first.mean()) / math.sqrt(variance + 1e-18))
    return float(distance), min(1.0, 4 * float(ndtr(-z)))


def compare_categories(before: Codes, now: Codes, sides: Sides) -> tuple[Floats, Floats, float]:
    """Each category's share on both sides, and a p-value for any one, any set, or new ones."""
    count = max(before.max(), now.max()) + 1
    was, became = (np.bincount(own, minlength=count) / len(own) for own in (before, now))
    # As many new cases are expected in unseen categories as stood alone in theirs (Good, 1953).
    owners = np.bincount(np.unique(np.c_[before, sides.before], axis=0)[:, 0], minlength=count)
    new = _of_shares(owners[before] == 1, owners[now] == 0, sides, growth_only=True)
    present, grown = int(np.count_nonzero(was + became)), became > was
    # Each p-value is multiplied by the number of choices that it is the best of.
    any_set = _of_shares(grown[before], grown[now], sides) * (2.0 ** min(present - 1, 1000) - 1)
    if present <= 3:  # every set is then one category, or all but one
        return was, became, min(1.0, 1.25 * any_set, 5 * new) if present > 1 else 1.0
    most = np.argsort(-np.abs(became - was))[:3]
    any_one = min(_of_shares(before == own, now == own, sides) for own in most) * present
    return was, became, min(1.0, 2.5 * any_set, 2.5 * any_one, 5 * new)


def _of_shares(before: Any, now: Any, sides: Sides, growth_only: bool = False) -> float:
    """A likelihood-ratio test, which unlike a normal one holds for rare categories."""
    pooled = (before.sum() + now.sum()) / (len(before) + len(now))
    sizes = np.array(sides.worth(before - pooled, now - pooled))
    found = sizes * [before.mean(), now.mean()]
    expected = sizes * found.sum() / sizes.sum()
    if abs(excess := found[1] - expected[1]) <= 0.5 or (growth_only and excess < 0):
        return 1.0
    found += np.sign(excess) * np.array([0.5, -0.5])  # for continuity
    cells, means = np.r_[found, sizes - found], np.r_[expected, sizes - expected]
    return 2 * float(ndtr(-math.sqrt(max(0, 2 * xlogy(cells, cells / means).sum()))))
