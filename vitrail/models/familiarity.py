"""How far a case's embedding lies from those that a model was built on. It holds no patient row."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from vitrail.stats.conformal import lowest_kept
from vitrail.stats.scored import Codes, Flags, Floats

FAMILIAR_SHARE = 0.99
_AXES = 6  # the principal components that are watched for drift
_RIDGE = 0.1  # of the mean variance: few cases leave most directions unmeasured
_FOLDS = 5


@dataclass(frozen=True)
class Familiarity:
    """A Mahalanobis distance (Lee et al., 2018), about 1 for a usual case."""

    mean: Floats
    whitening: Floats  # (width, width), the direction of most variance first
    limit: Floats  # one number

    @classmethod
    def fit(cls, embeddings: Floats, patients: Codes, held_out: Flags) -> "Familiarity":
        """The limit comes from patients that neither the network nor the distance has seen."""
        distances = np.zeros(len(embeddings))
        for fold in range(_FOLDS):
            if (own := held_out & (patients % _FOLDS == fold)).any() and not own.all():
                distances[own] = cls._of(embeddings[~own], 0).place(embeddings[own]).distance
        limit = -lowest_kept(-distances[held_out], patients[held_out], FAMILIAR_SHARE)
        return cls._of(embeddings, limit)

    @classmethod
    def _of(cls, embeddings: Floats, limit: float) -> "Familiarity":
        variances, axes = np.linalg.eigh(np.cov(embeddings, rowvar=False, ddof=0))
        whitening = axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
        return cls(embeddings.mean(axis=0), whitening[:, ::-1].copy(), np.array([limit]))

    def place(self, embeddings: Floats) -> pd.DataFrame:
        """Each case's `distance`, and where it lies along the main axes."""
        white = (embeddings - self.mean) @ self.whitening
        columns = np.column_stack([np.sqrt((white**2).mean(axis=1)), white[:, :_AXES]])
        return pd.DataFrame(columns, columns=["distance", *(f"axis {n + 1}" for n in range(_AXES))])

    def save(self, path: Path) -> None:
        save_file({name: array.astype(np.float32) for name, array in vars(self).items()}, path)

    @classmethod
    def load(cls, path: Path) -> "Familiarity":
        return cls(**{name: array.astype(np.float64) for name, array in load_file(path).items()})
