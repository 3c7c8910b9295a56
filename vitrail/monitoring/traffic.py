"""Rows of the prediction log, as the statistics take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from vitrail.files import Json
from vitrail.monitoring.features import Sample, all_traits
from vitrail.stats.estimates import UNKNOWN
from vitrail.text import group_key


@dataclass(frozen=True)
class Traffic:
    rows: Sequence[Json]  # each with a record

    def _part(self, name: str) -> pd.DataFrame:
        return pd.DataFrame([row["record"][name] for row in self.rows], range(len(self.rows)))

    @property
    def results(self) -> pd.DataFrame:
        return self._part("results")

    @property
    def patients(self) -> pd.Series:
        """Where none was named, the study or else the files stand in."""
        return pd.Series([row["patient"] or row["study"] or row["source"] for row in self.rows])

    @property
    def targets(self) -> pd.Series:
        return pd.Series([row["target"] for row in self.rows], dtype=str)

    def groups(self, columns: Sequence[str]) -> pd.DataFrame:
        cells = self._part("groups").reindex(columns=columns).astype(object).fillna(UNKNOWN)
        return cells.map(group_key)

    def sample(self, attributes: Sequence[str]) -> Sample:
        images = [row["record"]["traits"] for row in self.rows]
        traits = all_traits(images, self._part("place"), self._part("groups"), attributes)
        anonymous = not all(row["patient"] for row in self.rows)
        return Sample.of(self.results, traits, self.patients, anonymous)
