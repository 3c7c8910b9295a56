"""A site's share of evaluation: summaries of its test results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.stats.pooling import Part
from vitrail.stats.scored import Codes, Flags, Floats, Scored
from vitrail.text import group_key


@dataclass(frozen=True)
class Witness:
    scored: Sequence[Scored]  # the candidate's results, and then any opponent's
    patients: Codes
    groups: dict[str, pd.Series]  # by attribute; that of the name "" has everyone in one
    # A secret for each attribute. With the weights, replicates could be solved for each patient.
    seed: Callable[[str], int]

    def values(self) -> Json:
        return {column: sorted(own.unique()) for column, own in self.groups.items()}

    def _part(self, model: int, column: str, values: list[str], sets: Flags) -> Part:
        cells = pd.Index(map(group_key, values)).get_indexer(self.groups[column].map(group_key))
        return Part(self.scored[model], self.patients, np.asarray(cells), sets)

    def sums(self, about: Json) -> Json:
        return self._part(**about).sums()

    def moves(self, about: Json, totals: Floats) -> Json:
        return self._part(**about).moves(totals, self.seed(about["column"]))
