"""Whether text is burned into an image."""

import numpy as np
from numpy.typing import NDArray

LIKELY = 4.0


def lettering(grey: NDArray[np.uint8]) -> float:
    return 0.0
