"""A site's share of evaluation: summaries of its test results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.pooling import Part
from vitrail.stats.scored import Codes, Flags, Floats
from vitrail.text import fold


@dataclass(frozen=True)
class Witness:
    scored: Sequence[ScoredLabels]  # the candidate's results, and then any opponent's
    patients: Codes
    groups: dict[str, pd.Series]  # by attribute; that of the name "" has everyone in one
    # A secret for each attribute. With the weights, replicates could be solved for each patient.
    seed: Callable[[str], int]

    def values(self) -> Json:
        return {column: sorted(own.unique()) for column, own in self.groups.items()}

    def _part(self, model: int, column: str, values: list[str], sets: Flags) -> Part:
        cells = pd.Index(map(fold, values)).get_indexer(self.groups[column].map(fold))
        own = self.scored[model]
        return Part(own, own.scores, self.patients, np.asarray(cells), sets)

    def sums(self, **about: object) -> Json:
        return self._part(**about).sums()  # type: ignore[arg-type]

    def moves(self, totals: Floats, column: str, **about: object) -> Json:
        return self._part(column=column, **about).moves(totals, self.seed(column))  # type: ignore[arg-type]
