"""Metrics over several sites' cases together, from sums that each site works out alone.

Sums add up, so the estimates are those of the pooled cases. For the intervals, each site resamples
its own patients while the others' stay as they are, and says only how each metric then moves.
Sites are independent, so to first order these moves add up to the pooled bootstrap's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from vitrail.files import Json
from vitrail.stats import binary
from vitrail.stats.bootstrap import resample
from vitrail.stats.measuring import Measured, counting_for, patient_sums
from vitrail.stats.scored import FOR_LOWER_BOUND, Codes, Flags, Floats, Scored, Tally

# Scores are counted in bins that every site shares: 0.008 wide in log odds near the middle.
_LOG_ODDS = np.sinh(np.linspace(-4.2, 4.2, 2 * 1024 + 1))
_EDGES, MIDDLES = (1 / (1 + np.exp(-own)) for own in (_LOG_ODDS[2:-2:2], _LOG_ODDS[1::2]))


def bins_of(scores: Floats) -> Codes:
    return np.searchsorted(_EDGES, scores)


@dataclass(frozen=True)
class Part:
    """One site's cases. Each is in one of some cells, and `sets` (sets, cells) joins those."""

    scored: Scored
    scores: Floats  # (cases, classes), by which `scored` ranks
    patients: Codes
    cells: Codes
    sets: Flags

    def _tally(self, class_: int) -> Tally:
        bins = bins_of(self.scores[:, class_])
        return binary.at_levels(self.scored.tally(class_), bins, len(MIDDLES))

    def sums(self) -> Json:
        """Each array has the sets along its last axis."""
        members, classes = self.sets[:, self.cells], range(len(self.scored.classes))
        bases = [self.scored.rests_on(class_) for class_ in classes]

        def who(flags: Any) -> Any:
            return np.stack([patient_sums(self.patients[own & flags]) for own in members], -1)

        return {
            "tallies": np.stack(
                [np.hstack([*map(self._tally(n).total, members)]) for n in classes]
            ),
            "patients": who(True),
            "support": {
                metric: np.array([[who(flags) for flags in own[metric]] for own in bases])
                for metric in bases[0]
            },
        }

    def moves(self, totals: Floats, seed: int) -> dict[str, Floats]:
        """By metric, (classes, sets, replicates). `totals` are all sites' tallies together."""
        joining, by_class = self.sets[:, : self.cells.max() + 1].astype(np.float32), []
        for class_, total in enumerate(totals):
            tally, total = binary.without_empty_levels(self._tally(class_), total)

            def pooled(sums: Floats, total: Floats = total) -> dict[str, Floats]:
                own = joining @ sums
                return self.scored.measure(own - own[..., :1] + total[..., None].astype(own.dtype))

            by_class.append(resample(tally, pooled, self.patients, self.cells, seed))
        draws = {name: np.stack([own[name] for own in by_class]) for name in by_class[0]}
        return {name: own[..., 1:] - own[..., :1] for name, own in draws.items()}


def added(parts: Sequence[Any]) -> Any:
    """Several sites' sums, or their moves."""
    if isinstance(parts[0], dict):
        return {key: added([own[key] for own in parts]) for key in parts[0]}
    return reduce(np.add, parts)


def pooled(scored: Scored, sums: Json, moves: dict[str, Floats]) -> list[Measured]:
    """For each set, from all sites' `sums` and `moves` together."""
    found = []
    for n, patients in enumerate(sums["patients"].T):
        by_class = [scored.measure(own[:, n, None]) for own in sums["tallies"]]
        support = {
            metric: np.array(
                [np.min([counting_for(base) for base in bases], 0) for bases in own[..., n]]
            )
            for metric, own in sums["support"].items()
        }
        values = {metric: np.array([own[metric][0] for own in by_class]) for metric in support}
        exact = Measured(
            int(patients[0]),
            int(patients[1]),
            values,
            {metric: own[:, 0].astype(int) for metric, own in support.items()},
            {metric: own[:, 1] for metric, own in support.items()},
            {},
        )
        replicates = {
            name: own[:, n] + values[name.removesuffix(FOR_LOWER_BOUND)][:, None]
            for name, own in moves.items()
        }
        found.append(replace(exact, replicates=replicates))
    return found
