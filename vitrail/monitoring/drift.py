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
MAX_UNREADABLE = 0.05
MEASURES = ["brightness", "contrast", "sharpness"]


def features(
    results: pd.DataFrame,
    measures: pd.DataFrame,
    population: pd.DataFrame,
    acquisition: pd.DataFrame,
) -> pd.DataFrame:
    """One row per case, with columns named `kind:feature`. Numbers, or else categories."""
    parts = {
        "scores": results.select_dtypes("number"),
        "image": measures[MEASURES],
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
    size: float  # the largest change in the share of cases below a value, or in some categories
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
    """The shift of each feature that both have."""
    size = reference_size * batch_size / (reference_size + batch_size)
    shifts = []
    for column in reference.columns.intersection(batch.columns):
        compare = _numbers if pd.api.types.is_numeric_dtype(reference[column]) else _categories
        kind, _, feature = column.partition(":")
        before, now = reference[column].dropna(), batch[column].dropna()
        if known := min(len(before) / len(reference), len(now) / len(batch)):
            shifts.append(Shift(kind, feature, *compare(before, now, size * known)))
    return shifts


def alarming(shifts: list[Shift], min_shift: float, false_alarm_rate: float) -> list[Shift]:
    bar = false_alarm_rate / len(shifts)  # Bonferroni
    found = [shift for shift in shifts if shift.size >= min_shift and shift.p_value <= bar]
    return sorted(found, key=lambda shift: -shift.size)


def unreadable_shift(unreadable: int, readable: int) -> list[Shift]:
    """The reference had no such files, and those that remain may not stand for the batch."""
    share = unreadable / (unreadable + readable)
    if share <= MAX_UNREADABLE:
        return []
    detail = f"{unreadable:,} of {unreadable + readable:,} files are missing or cannot be read"
    return [Shift("missing", "unreadable files", share, 0, detail)]


def _p_value(distance: float, size: float, log_tests: float = 0) -> float:
    """The Dvoretzky-Kiefer-Wolfowitz bound, for the largest of several such distances."""
    return math.exp(min(0, math.log(2) + log_tests - 2 * size * distance**2))


def _numbers(before: pd.Series, now: pd.Series, size: float) -> tuple[float, float, str]:
    """The Kolmogorov-Smirnov distance."""
    points = np.concatenate([before, now])
    below = [np.searchsorted(np.sort(v), points, "right") / len(v) for v in (before, now)]
    distance = float(np.abs(below[0] - below[1]).max())
    detail = f"its median went from {before.median():.3g} to {now.median():.3g}"
    return distance, _p_value(distance, size), detail


def _categories(before: pd.Series, now: pd.Series, size: float) -> tuple[float, float, str]:
    """The total variation distance, tested both for one category and for any set of them."""
    spelling = {fold(name): name for name in [*now.unique(), *before.unique()]}
    shares = pd.concat(
        [v.value_counts(normalize=True).groupby(fold).sum() for v in (before, now)], axis=1
    ).fillna(0)
    change = shares.iloc[:, 1] - shares.iloc[:, 0]
    most, distance = change.idxmax(), float(change.abs().sum() / 2)
    one = _p_value(change.abs().max(), size, math.log(len(shares)))
    any_set = _p_value(distance, size, (len(shares) - 1) * math.log(2))
    was, became = shares.loc[most]
    detail = f"`{spelling[most] or 'unknown'}` grew most, from {was:.0%} of images to {became:.0%}"
    return distance, min(1, 2 * min(one, any_set)), detail
