"""Metrics of labels over several sites' cases, from a few sums that each site works out alone.

Scores are ranked within a site, and a ranking metric is the sites' mean by their positive cases.
So no score leaves a site, and a model gains nothing by telling the sites apart. The other metrics
are those of the pooled cases.

For the intervals, each site resamples its own patients while the others' stay as they are, and says
how each metric then moves. Sites are independent, so to first order those moves add up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vitrail.files import Json
from vitrail.stats import binary
from vitrail.stats.bootstrap import resample
from vitrail.stats.measuring import Measured, counting_for, patient_sums
from vitrail.stats.scored import FOR_LOWER_BOUND, Codes, Flags, Floats, Scored


def _measure(scored: Scored, sums: Floats) -> dict[str, Floats]:
    unranked, ranking = binary.expanded(sums)
    return {name: ranking.get(name, own) for name, own in scored.measure(unranked).items()}


@dataclass(frozen=True)
class Part:
    """One site's cases. Each is in one of some cells, and `sets` (sets, cells) joins those."""

    scored: Scored
    patients: Codes
    cells: Codes
    sets: Flags

    def sums(self) -> Json:
        """Each array has the sets along its last axis."""
        members, classes = self.sets[:, self.cells], range(len(self.scored.classes))
        bases = [self.scored.rests_on(class_) for class_ in classes]

        def who(flags: Any) -> Any:
            return np.stack([patient_sums(self.patients[own & flags]) for own in members], -1)

        def support(metric: str) -> Any:
            """(classes, bases, 3, sets). Where a ranking lacks a side, nobody counts for it."""
            own = np.array([[who(flags) for flags in of_class[metric]] for of_class in bases])
            return own * own.all(axis=1, keepdims=True) if metric in binary.RANKING else own

        tallies = (np.hstack([*map(self.scored.tally(n).total, members)]) for n in classes)
        return {
            "totals": np.stack([*map(binary.condensed, tallies)]),
            "patients": who(True),
            "support": {metric: support(metric) for metric in bases[0]},
        }

    def moves(self, totals: Floats, seed: int) -> dict[str, Floats]:
        """By metric, (classes, sets, replicates). `totals` are those of all sites together."""
        joining, by_class = self.sets[:, : self.cells.max() + 1].astype(np.float32), []
        for class_, total in enumerate(totals):

            def together(sums: Floats, total: Floats = total) -> dict[str, Floats]:
                own = binary.condensed(joining @ sums)
                return _measure(self.scored, own - own[..., :1] + total[..., None])

            tally = self.scored.tally(class_, self.cells)
            by_class.append(resample(tally, together, self.patients, self.cells, seed))
        draws = {name: np.stack([own[name] for own in by_class]) for name in by_class[0]}
        return {k: (own[..., 1:] - own[..., :1]).astype(np.float32) for k, own in draws.items()}


def added(parts: Sequence[Any]) -> Any:
    """Several sites' sums, or their moves."""
    if isinstance(parts[0], dict):
        return {key: added([own[key] for own in parts]) for key in parts[0]}
    return reduce(np.add, parts)


def pooled(scored: Scored, sums: Json, moves: dict[str, Floats]) -> list[Measured]:
    """For each set, from all sites' `sums` and `moves` together."""
    found = []
    for n, (patients, cases, _) in enumerate(sums["patients"].T.tolist()):
        by_class = [_measure(scored, own[:, n, None]) for own in sums["totals"]]
        counts = {
            metric: np.array([np.min([*map(counting_for, bases)], 0) for bases in own[..., n]])
            for metric, own in sums["support"].items()
        }
        values = {metric: np.array([own[metric][0] for own in by_class]) for metric in counts}
        support = {metric: own[:, 0].astype(int) for metric, own in counts.items()}
        weight = {metric: own[:, 1] for metric, own in counts.items()}
        replicates = {
            name: own[:, n] + values[name.removesuffix(FOR_LOWER_BOUND)][:, None]
            for name, own in moves.items()
        }
        found.append(Measured(patients, cases, values, support, weight, replicates))
    return found
