"""Time to an event, with censoring, under proportional hazards."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.errors import InputError
from vitrail.files import Json, write_csv
from vitrail.kinds.base import Doubt, Goals, Kind, TargetRules
from vitrail.kinds.follow_up import as_observed, follow_up_of, read_follow_up
from vitrail.kinds.fused import FusedKind
from vitrail.kinds.prognosis.curves import GROUPS, survival_plots
from vitrail.stats.scored import Codes
from vitrail.stats.survival import METRICS, ScoredSurvival, cumulative_hazard, outcomes_by

if TYPE_CHECKING:
    from torch import Tensor, nn

_GRID, _HIGHEST = 32, 10
_EFFECTS = (0.02, 6)  # on the log hazard, of one deviation of the output


@dataclass(frozen=True)
class Survival(FusedKind):
    """The one output is a log hazard ratio. `risk` is the chance of the event by the horizon."""

    name, form = "prognosis", "survival"
    linear_name = "a linear Cox model"
    metrics = METRICS
    follows_prevalence = ("brier",)
    default_gates: ClassVar[dict[str, dict[str, float]]] = {
        "floor": {"c_index": 0.65},
        "non_inferiority": {"c_index": 0.02},
        "fairness": {"c_index": 0.10},
    }
    tripwires: ClassVar[dict[str, dict[str, float]]] = {
        "calibration": {"calibration_error": 0.1},
        "stress": {"c_index": 0.1},
    }
    own_keys = (*FusedKind.own_keys, "time", "event", "follow_up", "horizon")
    unused_keys = (
        "label",
        "separator",
        "negative",
        "measurement",
        "tolerance",
        "operating_point",
        "coverage",
    )
    softens = rebalanced = False

    horizons: Sequence[float]  # the first is the one that is judged
    times: Sequence[float] = ()  # the horizons, and a grid
    hazards: Sequence[float] = ()  # cumulative, at each of those, for an output at the centre
    slope: float = 1
    centre: float = 0
    edges: Sequence[float] = ()  # between the risk groups

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        if "time" not in rules.columns or (len(rules.columns) == 1 and rules.follow_up is None):
            raise ValueError(
                "expected `time`, with `event` to say whether it ended in the event. If only those "
                "with the event have a time, give `follow_up` in place of `event`."
            )

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return read_follow_up(cells, rules)

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return read_follow_up(cells, as_observed(rules))

    def truth_columns(self, stated: Mapping[str, str]) -> Sequence[str]:
        return list(as_observed(TargetRules(columns=stated)).columns.values())

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        times, events = follow_up_of(targets)
        if not (events & (times > 0)).any():
            raise InputError(
                f"params.yaml: data.event: expected events, found none in {len(targets):,} rows. "
                "Check it, and data.positive."
            )
        # Rounded hard, so that more data seldom moves it.
        horizons = rules.horizons or [float(f"{np.median(times[events & (times > 0)]):.1g}")]
        for horizon in horizons:
            if not all(own.any() for own in outcomes_by(times, events, horizon)):
                raise InputError(
                    "params.yaml: data.horizon: expected a time by which some have had the event, "
                    f"and up to which others were followed, found {horizon:g}. Times run from "
                    f"{times.min():g} to {times.max():g}."
                )
        return cls(list(horizons))

    def strata(self, targets: pd.Series) -> pd.DataFrame:
        times, events = follow_up_of(targets)
        early = outcomes_by(times, events, self.horizons[0])[0]
        return pd.DataFrame({self._subject: early, "event at any time": events}, targets.index)

    @property
    def _subject(self) -> str:
        return f"event by {self.horizons[0]:g}"

    def doubts(self, targets: pd.Series) -> Iterator[Doubt]:
        yield Doubt(
            "time zero",
            "warn",
            targets == "0 event",
            "The event is at time 0 in {rows}, so it may have come before the prediction.",
            "Count times from the prediction time, and leave out those who had had it by then.",
        )

    def check_goals(self, goals: Goals) -> None:
        """params.yaml refuses them."""

    def output_count(self) -> int:
        return 1

    def initialise(self, head: nn.Module, targets: pd.Series, weights: NDArray[Any]) -> Self:
        self.start_at(head, np.zeros(1))
        times, events = follow_up_of(targets)
        grid = np.quantile(times[events] if events.any() else times, np.linspace(0, 1, _GRID))
        at = np.unique([*self.horizons, *(float(f"{own:.2g}") for own in grid)])
        # Half an event keeps a risk above 0 where none was seen.
        hazards = cumulative_hazard(times, events, at).clip(0.5 / len(times))
        return replace(self, times=at.tolist(), hazards=hazards.tolist())

    def encode(self, targets: pd.Series) -> NDArray[Any]:
        times, events = follow_up_of(targets)
        return np.column_stack([events, np.interp(times, self.times, self.hazards)]).astype(
            np.float32
        )

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The likelihood given everyone's hazard. Unlike Cox's, it does not depend on the batch."""
        return (self.curvature(outputs, encoded) - encoded[:, :1] * outputs.clamp(max=_HIGHEST))[
            :, 0
        ]

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return encoded[:, 1:] * outputs.clamp(max=_HIGHEST).exp()

    def whole_loss(self, targets: pd.Series) -> Callable[[Tensor], Tensor]:
        """Cox's partial likelihood, with Breslow's handling of ties."""
        times, events = follow_up_of(targets)
        order: Any = np.argsort(-times, kind="stable")
        failed: Any = np.flatnonzero(events)
        last = np.searchsorted(-times[order], -times[events], "right") - 1

        def loss(outputs: Tensor) -> Tensor:
            at_risk = outputs[order, 0].logcumsumexp(dim=0)
            return (at_risk[last] - outputs[failed, 0]).sum() / len(times)

        return loss

    def calibrate(self, outputs: Tensor, targets: pd.Series, balanced: bool) -> Self:
        """Held-out cases say how far risks differ, and the many training cases give their mean."""
        from scipy.optimize import brentq, minimize_scalar

        outputs, loss = outputs.double(), self.whole_loss(targets)
        spread = outputs.std(correction=0).clamp(min=1e-6).item()

        def misfit(effect: float) -> float:
            return len(outputs) * loss(outputs * effect / spread).item() + (effect / 2) ** 2 / 2

        effect = minimize_scalar(misfit, bounds=_EFFECTS).x
        kind = replace(self, slope=float(effect / spread), centre=outputs.mean().item())
        relative = kind._relative(outputs).numpy()

        def excess(power: float, hazard: float) -> float:
            return float(np.exp(-np.exp(power) * relative).mean() - np.exp(-hazard))

        return replace(
            kind, hazards=[float(np.exp(brentq(excess, -99, 99, h))) for h in self.hazards]
        )

    def _relative(self, outputs: Tensor) -> Tensor:
        return (self.slope * (outputs - self.centre)).clamp(-50, 50).exp()

    def exported(self, outputs: Tensor) -> Tensor:
        hazards = outputs.new_tensor(np.interp(self.horizons, self.times, self.hazards))
        return -(-self._relative(outputs) * hazards).expm1()

    def explained(self, outputs: Tensor) -> tuple[int, str]:
        return 0, f"the {self._subject}"

    def log_odds(self, outputs: Tensor, which: int) -> Tensor:
        return self.exported(outputs.double())[:, 0].logit(1e-12)

    def results(self, outputs: Tensor) -> pd.DataFrame:
        risks = self.exported(outputs.double()).numpy()
        table = pd.DataFrame(risks, columns=["risk", *(f"risk_{h:g}" for h in self.horizons[1:])])
        groups = np.array(GROUPS)[np.searchsorted(self.edges, table.risk)]
        return table.assign(prediction=groups, abstain=False)

    def aim(self, results: pd.DataFrame, targets: pd.Series, patients: Codes, goals: Goals) -> Self:
        return replace(self, edges=np.quantile(results.risk, [1 / 3, 2 / 3]).tolist())

    def scored(self, results: pd.DataFrame, targets: pd.Series) -> ScoredSurvival:
        risks = results.risk.to_numpy(float)
        return ScoredSurvival((self._subject,), *follow_up_of(targets), risks, self.horizons[0])

    def curves(self, results: pd.DataFrame, targets: pd.Series, patients: Codes) -> Json:
        return {
            self._subject: survival_plots(
                self.scored(results, targets), results.prediction, patients
            )
        }

    def remarks(self, results: pd.DataFrame) -> list[str]:
        return [f"`risk` is the chance of the {self._subject}, in the unit of data.time."]

    def answer(self, result: Json) -> Json:
        scores = {name: own for name, own in result.items() if name.startswith("risk")}
        return {k: result[k] for k in ("prediction", "abstain")} | {
            "scores": scores,
            "possible": [],
        }

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        write_csv(out, pd.DataFrame({"input": inputs}, results.index).join(results))

    def comparable(self, other: Kind) -> bool:
        return isinstance(other, Survival) and other.horizons[0] == self.horizons[0]
