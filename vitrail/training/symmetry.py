"""Whether images have a way up and a left and right, which augmentation must then respect."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.text import SIDED

_MOST_TOLD = 0.7  # the share of mirror images that may be told from the real ones
_FEWEST = 100


def is_orientation_free(grey: NDArray[np.float32], classes: pd.DataFrame) -> bool:
    """True only if neither mirror image can be told from the real one, overall or in any class.

    `grey` is (cases, side, side). A face-on body is nearly symmetric, and side still matters in
    it, so having a way up is enough to rule out mirroring.
    """
    if len(grey) < _FEWEST or classes.columns.astype(str).str.contains(SIDED).any():
        return False
    scaled = grey / (grey.std(axis=(1, 2), keepdims=True) + 1)
    for axis in (1, 2):
        odd = (scaled - np.flip(scaled, axis)).reshape(len(grey), -1)
        for members in [np.ones(len(grey), dtype=bool), *classes.to_numpy().T]:
            own = odd[members]
            # Each image is held against the mean lopsidedness of all the others.
            told = ((own * (own.sum(axis=0) - own)).sum(axis=1) > 0).mean() if len(own) else 0
            if told > max(_MOST_TOLD, 0.5 + 2 / np.sqrt(len(own) + 1)):
                return False
    return True
