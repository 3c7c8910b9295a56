"""A split by calendar time."""

import numpy as np
import pandas as pd

from vitrail.data.events.cases import Columns
from vitrail.data.events.cells import DATES
from vitrail.data.manifest import Manifest
from vitrail.problem.config import Data


def sides_by_date(manifest: Manifest, patients: pd.Series, data: Data) -> pd.Series:
    """A patient is on the side of their first row. A row of theirs in a later period is on none."""
    assert data.periods
    seconds = Columns(manifest.table, data.missing, frozenset([DATES])).times(
        str(data.split), "data.split"
    )
    begin = {name: np.datetime64(date, "s").astype(float) for name, date in data.periods if date}
    periods = pd.Series(np.searchsorted(list(begin.values()), seconds, "right"), patients.index)
    periods = periods.where(~np.isnan(seconds))
    own = periods.where(periods == periods.groupby(patients).transform("min"))
    return own.map(dict(enumerate(["train", *begin]))).astype(str).fillna("")
