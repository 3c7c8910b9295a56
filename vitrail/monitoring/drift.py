"""Compare a batch with a reference, feature by feature. An alert needs size and significance."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vitrail.files import Json, read_record, sha256_json, write_bytes, write_record
from vitrail.text import fold

FORMAT = 1
MIN_PATIENTS = 20


def features(
    results: pd.DataFrame,
    measures: pd.DataFrame,
    population: pd.DataFrame,
    acquisition: pd.DataFrame,
) -> pd.DataFrame:
    """One row per case, with columns named `kind:feature`. Numbers, or else categories."""
    parts = {
        "scores": results.select_dtypes("number"),
        "image": measures,
        "population": population,
        "acquisition": acquisition,
    }
    named = [part.add_prefix(f"{kind}:").set_axis(results.index) for kind, part in parts.items()]
    return pd.concat(named, axis=1)


def save_reference(table: pd.DataFrame, patients: pd.Series, folder: Path) -> None:
    write_bytes(folder / "features.parquet", table.assign(patient=patients.to_numpy()).to_parquet())
    write_record(folder / "reference.json", FORMAT, {"cases": len(table)})


def load_reference(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    read_record(folder / "reference.json", FORMAT)
    table = pd.read_parquet(folder / "features.parquet")
    return table, table.pop("patient")


def effective_size(patients: pd.Series) -> float:
    """Kish's effective sample size, were a patient's images all alike. That errs towards quiet."""
    sizes = patients.value_counts().to_numpy(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())


@dataclass(frozen=True)
class Shift:
    kind: str
    feature: str
    size: float  # the largest difference in the share of cases below a value, or in a category
    p_value: float
    detail: str

    def alert(self, model: str) -> Json:
        return {
            "id": f"{self.kind}-{sha256_json([model, self.feature])[:10]}",
            "kind": self.kind,
            "feature": self.feature,
            "shift": self.size,
            "message": f"{self.feature} shifted by {self.size:.2f}: {self.detail}.",
        }


def measure_shifts(
    reference: pd.DataFrame, batch: pd.DataFrame, reference_size: float, batch_size: float
) -> list[Shift]:
    """The Kolmogorov-Smirnov distance of each feature that both have.

    For a category it is the difference in share, whose test by the same law is conservative.
    """
    from scipy.special import kolmogorov

    size = reference_size * batch_size / (reference_size + batch_size)
    shifts = []
    for column in reference.columns.intersection(batch.columns):
        compare = _numbers if pd.api.types.is_numeric_dtype(reference[column]) else _categories
        distance, tests, detail = compare(reference[column], batch[column])
        p_value = min(1.0, tests * float(kolmogorov(distance * math.sqrt(size))))
        kind, _, feature = column.partition(":")
        shifts.append(Shift(kind, feature, distance, p_value, detail))
    return shifts


def alarming(shifts: list[Shift], min_shift: float, false_alarm_rate: float) -> list[Shift]:
    bar = false_alarm_rate / len(shifts)  # Bonferroni
    found = [shift for shift in shifts if shift.size >= min_shift and shift.p_value <= bar]
    return sorted(found, key=lambda shift: -shift.size)


def _numbers(before: pd.Series, now: pd.Series) -> tuple[float, int, str]:
    points = np.concatenate([before, now])
    below = [np.searchsorted(np.sort(v), points, "right") / len(v) for v in (before, now)]
    detail = f"its median went from {before.median():.3g} to {now.median():.3g}"
    return float(np.abs(below[0] - below[1]).max()), 1, detail


def _categories(before: pd.Series, now: pd.Series) -> tuple[float, int, str]:
    spelling = {fold(name): name for name in [*now.unique(), *before.unique()]}
    shares = pd.concat(
        [values.map(fold).value_counts(normalize=True) for values in (before, now)], axis=1
    ).fillna(0)
    change = shares.iloc[:, 1] - shares.iloc[:, 0]
    most = change.abs().idxmax()
    was, became = shares.loc[most]
    detail = f"`{spelling[most]}` went from {was:.0%} of images to {became:.0%}"
    return float(abs(change[most])), max(1, len(shares) - 1), detail
