"""What a linear model can tell from the thumbnails."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def features(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(thumbnails["colour"][:, ::2, ::2], np.float32).reshape(-1, 192)


def held_out_scores(
    features: NDArray[np.float32], truth: NDArray[np.bool_], patients: NDArray[np.integer]
) -> NDArray[np.float64]:
    x = (features - features.mean(0)) / (features.std(0) + 1e-6)
    scores = np.zeros(truth.shape)
    for fold in np.unique(patients % 5):
        held = patients % 5 == fold
        if not held.all():
            a, y = x[~held], truth[~held] - truth[~held].mean(0)
            scores[held] = x[held] @ np.linalg.solve(a.T @ a + 300 * np.eye(a.shape[1]), a.T @ y)
    return scores


def doubtful_labels(
    features: NDArray[np.float32],
    truth: NDArray[np.bool_],
    patients: NDArray[np.integer],
    exclusive: bool,
) -> pd.DataFrame:
    none = np.zeros(0, int)
    return pd.DataFrame({"row": none, "column": none, "confidence": np.zeros(0)})
