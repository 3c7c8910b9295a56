"""Blank, blurred and outlying images."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray


def oddities(measures: pd.DataFrame, thumbnails: NDArray[Any]) -> pd.DataFrame:
    blank = measures.contrast < 0.01
    blurred = ~blank & (measures.sharpness < measures.sharpness.median() / 5)
    return pd.DataFrame(
        {"blank": blank, "blurred": blurred, "outlying": False, "oddness": 1.0 * (blank | blurred)}
    )
