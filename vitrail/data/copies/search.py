"""The search for near-duplicates."""

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray


def find_copies(grey: NDArray[np.uint8], new: NDArray[np.bool_] | None = None) -> pd.DataFrame:
    """Pairs of rows that show the same picture: first, second, similarity and change."""
    detail = np.zeros((len(grey), 32, 32), np.float32)
    for row, picture in enumerate(grey):
        small = cv2.resize(picture.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA)
        fine = small - cv2.GaussianBlur(small, (0, 0), 0.7)
        fine /= cv2.GaussianBlur(np.abs(fine), (0, 0), 1.5) + 0.2
        detail[row] = fine / max(float(np.linalg.norm(fine)), 1)
    pairs = {}
    for change, view in (("mirrored", detail[:, :, ::-1]), ("", detail)):
        others = view.reshape(-1, 1024)
        for row in range(len(grey)) if new is None else np.flatnonzero(new).tolist():
            scores = others @ detail[row].ravel()
            scores[row] = 0
            if scores.max() > 0.95:
                first, second = sorted((row, int(scores.argmax())))
                pairs[first, second] = (first, second, min(1.0, scores.max()), change)
    types = {"first": "int64", "second": "int64", "similarity": "float64", "change": "str"}
    return pd.DataFrame(sorted(pairs.values()), columns=list(types)).astype(types)
