"""A class at each future visit, as in CLIMAT (Nguyen et al., 2022). A missed visit is unknown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.files import Json, write_csv
from vitrail.kinds.base import Goals, Kind, TargetRules
from vitrail.kinds.classification import Classification
from vitrail.kinds.columns import as_targets, cells_of, listed
from vitrail.kinds.fused import FusedKind
from vitrail.kinds.labels import LabelKind
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.scored import Codes

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Trajectory(FusedKind):
    """Each visit is a classification with the same classes, and its own calibration."""

    name, form = "prognosis", "trajectory"
    metrics = LabelKind.metrics
    default_gates: ClassVar[dict[str, dict[str, float]]] = LabelKind.default_gates
    softens = rebalanced = False

    states: Json  # by visit, that of its classification

    @cached_property
    def visits(self) -> dict[str, Classification]:
        return {name: Classification(**own) for name, own in self.states.items()}

    def _of(self, kinds: Sequence[Classification]) -> Self:
        return replace(self, states=dict(zip(self.states, map(asdict, kinds), strict=True)))

    def _each(self, targets: pd.Series) -> Iterator[tuple[str, Classification, pd.Series]]:
        table = cells_of(targets, list(self.states))
        return ((name, kind, table[name]) for name, kind in self.visits.items())

    def _parts(self, outputs: Tensor) -> Iterator[tuple[Classification, Tensor]]:
        return zip(self.visits.values(), outputs.chunk(len(self.states), dim=-1), strict=True)

    def _results_of(self, results: pd.DataFrame, visit: str) -> pd.DataFrame:
        named = {
            own: own.removeprefix(f"{visit}: ") for own in results if own.startswith(f"{visit}: ")
        }
        return results[list(named)].rename(columns=named)

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        table = cells_of(cells, list(rules.columns.values()), rules.missing)
        found = table.stack()
        names = Classification.read_targets(found, rules).mask(found == "", "").unstack()
        return as_targets([names[visit] for visit in table]).reindex(cells.index)

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        found = [
            kind.read_later_targets(own, rules).mask(own == "", "")
            for _, kind, own in self._each(cells)
        ]
        return as_targets(found)

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        found = cells_of(targets, visits := list(rules.columns.values())).stack()
        return cls(dict.fromkeys(visits, asdict(Classification.fit(found, rules))))

    def strata(self, targets: pd.Series) -> pd.DataFrame:
        parts = [
            kind.strata(own).add_prefix(f"{name}: ") for name, kind, own in self._each(targets)
        ]
        return pd.concat(parts, axis=1)

    def in_words(self, target: str) -> str:
        return listed(target)

    def check_goals(self, goals: Goals) -> None:
        next(iter(self.visits.values())).check_goals(goals)

    def encode(self, targets: pd.Series) -> NDArray[Any]:
        return np.array(self.strata(targets), dtype=np.float32)

    def output_count(self) -> int:
        return sum(kind.output_count() for kind in self.visits.values())

    def initialise(self, head: Any, targets: pd.Series, weights: NDArray[Any]) -> Self:
        kinds, parts = [], (own.data.chunk(len(self.states)) for own in (head.weight, head.bias))
        for (_, kind, own), weight, bias in zip(self._each(targets), *parts, strict=True):
            known = (own != "").to_numpy()
            kinds.append(
                kind.initialise(
                    SimpleNamespace(weight=weight, bias=bias), own[known], weights[known]
                )
            )
        return self._of(kinds)

    def baseline(self, like: Tensor) -> Tensor:
        return like.new_tensor([own for kind in self.visits.values() for own in kind.pivots] or 0)

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        pairs = zip(self._parts(outputs), encoded.chunk(len(self.states), dim=1), strict=True)
        return sum(kind.loss(own, truth) for (kind, own), truth in pairs)  # type: ignore[return-value]

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        chances: Tensor = outputs.unflatten(1, (len(self.states), -1)).softmax(dim=2)
        known = encoded.view_as(chances).sum(dim=2, keepdim=True)
        return (chances * (1 - chances) * known).flatten(1)

    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        kinds = []
        for (_, kind, own), (_, part) in zip(
            self._each(targets), self._parts(outputs), strict=True
        ):
            known = (own != "").to_numpy().copy()
            kinds.append(kind.calibrate(part[known], own[known], balanced) if known.any() else kind)
        return self._of(kinds)

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        kinds = []
        for name, kind, own in self._each(targets):
            known = (own != "").to_numpy()
            kinds.append(
                kind.aim(self._results_of(results, name)[known], own[known], patients[known], goals)
            )
        return self._of(kinds)

    def explained(self, outputs: Tensor) -> tuple[int, str]:
        *_, (kind, own) = self._parts(outputs)
        which, name = kind.explained(own)
        return which, f"{name} at {list(self.states)[-1]}"

    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        *_, (kind, own) = self._parts(outputs)
        return kind.log_odds(own, which)

    def exported(self, outputs: Tensor) -> Tensor:
        import torch

        return torch.cat([kind.exported(own) for kind, own in self._parts(outputs)], dim=1)

    def results(self, outputs: Tensor) -> pd.DataFrame:
        parts = [kind.results(own) for kind, own in self._parts(outputs)]
        words = pd.concat([own.prediction for own in parts], axis=1).agg(", ".join, axis=1)
        named = [own.add_prefix(f"{name}: ") for name, own in zip(self.states, parts, strict=True)]
        table = pd.concat([words.rename("prediction"), *named], axis=1)
        return table.assign(abstain=table.filter(regex=": abstain$").any(axis=1))

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredLabels:
        parts = {
            name: (kind.scored(self._results_of(results, name), own), (own != "").to_numpy())
            for name, kind, own in self._each(targets)
        }
        first = next(iter(parts.values()))[0]
        joined: Json = {
            k: np.hstack([getattr(own, k) for own, _ in parts.values()])
            for k in ("truth", "decided", "scores")
        }
        return replace(
            first,
            classes=tuple(f"{name}: {own}" for name in parts for own in first.classes),
            known=np.column_stack([known for _, known in parts.values()]).repeat(
                len(first.classes), 1
            ),
            partitions=len(parts),
            **joined,
        )

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        found: Json = {}
        for name, kind, own in self._each(targets):
            known = (own != "").to_numpy()
            curves = kind.curves(
                self._results_of(results, name)[known], own[known], patients[known]
            )
            found |= {f"{name}: {class_}": own for class_, own in curves.items()}
        return found

    def answer(self, result: Json) -> Json:
        scores = {
            f"{name}: {own}": result[f"{name}: p_{own}"]
            for name, kind in self.visits.items()
            for own in kind.classes
        }
        possible = [
            f"{k}: {own}" for k in self.states for own in result[f"{k}: possible"].split("|")
        ]
        return {k: result[k] for k in ("prediction", "abstain")} | {
            "scores": scores,
            "possible": possible,
        }

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        *_, (name, kind) = self.visits.items()
        risk = {"risk": results[f"{name}: p_{kind.positive}"]} if kind.positive else {}
        write_csv(out, pd.DataFrame({"input": inputs} | risk, results.index).join(results))

    def comparable(self, other: Kind) -> bool:
        return (
            isinstance(other, Trajectory)
            and list(other.states) == list(self.states)
            and all(own.comparable(other.visits[name]) for name, own in self.visits.items())
        )
