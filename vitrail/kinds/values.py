"""Regression: one number for each case, or one for each future visit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.files import Json, write_csv
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.kinds.columns import cells_of, listed, numbers_of
from vitrail.kinds.fused import FusedKind
from vitrail.stats.conformal import lowest_kept
from vitrail.stats.regression import ScoredValues
from vitrail.stats.scored import Codes, Floats

if TYPE_CHECKING:
    from torch import Tensor, nn

_BINS = 10


@dataclass(frozen=True)
class Values(FusedKind):
    """A target has a number or a blank for each of `names`. Outputs are in deviations."""

    name, form = "prognosis", "values"
    linear_name = "linear regression"
    metrics: ClassVar[tuple[str, ...]] = ("r2", "mae", "rmse", "relative_error")
    follows_prevalence: ClassVar[tuple[str, ...]] = ("r2",)
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"r2": 0.2},
        "non_inferiority": {"r2": 0.05},
        "fairness": {"relative_error": 0.25},
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {"stress": {"r2": 0.2}}
    unused_keys: ClassVar[tuple[str, ...]] = (
        "separator",
        "negative",
        "measurement",
        "tolerance",
        "operating_point",
    )
    softens = rebalanced = False

    names: Sequence[str]
    # These two describe the data, and have no part in a prediction.
    quartiles: Sequence[float]  # of the first output, to split by
    deviations: Sequence[float]  # the mean error of a constant guess, to measure by
    centres: Sequence[float] = ()
    spreads: Sequence[float] = ()
    reaches: Sequence[float] = ()  # of the interval around a prediction
    coverage: float = 0

    @classmethod
    def names_for(cls, rules: TargetRules) -> list[str]:
        return list(rules.columns.values())

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        table = cells_of(cells, cls.names_for(rules), rules.missing)
        texts = [
            numbers_of(own, str(k)).map("{:.10g}".format).replace("nan", "")
            for k, own in table.items()
        ]
        targets = pd.Series(map("\t".join, zip(*texts, strict=True)), cells.index, str)
        return targets.mask(targets.str.strip() == "", "")

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return self.read_targets(cells, rules)

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        kind = cls(cls.names_for(rules), (), ())
        values = pd.DataFrame(kind.numbers(targets), columns=kind.names)
        deviations = (values - values.mean()).abs().mean()
        if len(flat := deviations.index[~(deviations > 0)]):
            raise InputError(
                f"params.yaml: expected `{flat[0]}` to vary, found {values[flat[0]].nunique()} "
                "distinct values. Check its name, and any data.horizon."
            )
        quartiles = values.iloc[:, 0].quantile([0.25, 0.75])
        return replace(kind, quartiles=_rounded(quartiles), deviations=_rounded(deviations))

    def numbers(self, targets: pd.Series) -> Floats:
        rows = [[float(own or "nan") for own in target.split("\t")] for target in targets.tolist()]
        return np.array([np.resize(own, len(self.names)) for own in rows]).reshape(
            -1, len(self.names)
        )

    def strata(self, targets: pd.Series) -> pd.DataFrame:
        first, (low, high) = self.numbers(targets)[:, 0], self.quartiles
        return pd.DataFrame(
            {f"up to {low:g}": first <= low, f"over {high:g}": first > high}, targets.index
        )

    def in_words(self, target: str) -> str:
        return listed(target)

    def check_goals(self, goals: Goals) -> None:
        if goals.target:
            raise InputError("params.yaml: problem.operating_point: a number has none. Remove it.")

    def encode(self, targets: pd.Series) -> NDArray[Any]:
        scores = (self.numbers(targets) - self.centres) / self.spreads
        return np.hstack([np.nan_to_num(scores), ~np.isnan(scores)]).astype(np.float32)

    def output_count(self) -> int:
        return len(self.names)

    def initialise(self, head: nn.Module, targets: pd.Series, weights: NDArray[Any]) -> Self:
        self.start_at(head, np.zeros(len(self.names)))
        values = pd.DataFrame(self.numbers(targets))
        spreads = values.std().where(lambda own: own > 0, 1)
        return replace(self, centres=values.mean().fillna(0).tolist(), spreads=spreads.tolist())

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        scores, known = encoded.chunk(2, dim=1)
        return (known * (outputs - scores / known.clamp(min=1e-6)).square()).sum(dim=1) / 2

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return encoded.chunk(2, dim=1)[1]

    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        return self

    def explained(self, outputs: Tensor) -> tuple[int, str]:
        return 0, f"a high {self.names[0]}"

    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        return outputs[:, which]

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs * outputs.new_tensor(self.spreads) + outputs.new_tensor(self.centres)

    def rebased(self, outputs: Tensor, fold: Self) -> Tensor:
        return (fold.exported(outputs) - outputs.new_tensor(self.centres)) / outputs.new_tensor(
            self.spreads
        )

    def _columns(self, prefix: str) -> list[str]:
        return [f"{prefix}_{name}" for name in self.names]

    def results(self, outputs: Tensor) -> pd.DataFrame:
        values = self.exported(outputs.double()).numpy()
        words = [", ".join(f"{own:.4g}" for own in row) for row in values]
        table = pd.DataFrame(values, columns=self._columns("value"))
        if self.reaches:
            table[self._columns("low")] = values - self.reaches
            table[self._columns("high")] = values + self.reaches
        return pd.DataFrame({"prediction": words}).join(table).assign(abstain=False)

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        errors = np.abs(results[self._columns("value")].to_numpy() - self.numbers(targets))
        reaches = [
            -lowest_kept(-own[own >= 0], patients[own >= 0], goals.coverage)
            if (own >= 0).any()
            else 3 * spread
            for own, spread in zip(errors.T, self.spreads, strict=True)
        ]
        return replace(self, reaches=reaches, coverage=goals.coverage)

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredValues:
        values = results[self._columns("value")].to_numpy(float)
        deviations = np.array(self.deviations)
        return ScoredValues(
            tuple(self.names), self.numbers(targets), values, deviations, self.metrics
        )

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        found = {}
        for name, truth in zip(self.names, self.numbers(targets).T, strict=True):
            table = results.filter([f"{k}_{name}" for k in ("value", "low", "high")])
            table = table.set_axis(["value", "low", "high"], axis=1).assign(truth=truth).dropna()
            if len(table) >= 5 * _BINS:
                means = table.groupby(pd.qcut(table.value.rank(method="first"), _BINS)).mean()
                least, most = (
                    float(f"{own:.3g}")
                    for own in means[["value", "truth"]].stack().quantile([0, 1])
                )
                inside = table.truth.between(table.low, table.high).mean()
                dots = [
                    ("dot", [pair, pair], "")
                    for pair in means[["value", "truth"]].to_numpy().tolist()
                ]
                plot = {"title": "Calibration", "x_label": "predicted", "y_label": "observed mean"}
                plot |= {"x_least": least, "y_least": least, "x_most": most, "y_most": most}  # type: ignore[dict-item]
                lines = [("guide", [(least, least), (most, most)], ""), *dots]
                found[name] = {
                    "note": f"its {self.coverage:.0%} intervals hold {inside:.0%} of true values",
                    "plots": [plot | {"lines": lines}],
                }
        return found

    def answer(self, result: Json) -> Json:
        scores = {
            k: result[k] for prefix in ("value", "low", "high") for k in self._columns(prefix)
        }
        about = {"scores": scores, "units": dict.fromkeys(scores, "1"), "possible": []}
        return about | {"prediction": result["prediction"], "abstain": result["abstain"]}

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        first = pd.DataFrame({"input": inputs, "risk": results[self._columns("value")[0]]})
        write_csv(out, first.join(results))

    def comparable(self, other: Kind) -> bool:
        return isinstance(other, Values) and list(other.names) == list(self.names)


def _rounded(values: pd.Series) -> list[float]:
    return [float(f"{own:.3g}") for own in values]
