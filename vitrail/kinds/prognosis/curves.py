"""What a model card plots of a risk under censoring."""

from typing import Any

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS, TAIL
from vitrail.stats.scored import Codes, Flags, Floats
from vitrail.stats.survival import ScoredSurvival, at_horizon, kaplan_meier, outcomes_by

GROUPS = ("low risk", "middle risk", "high risk")
_STYLES = ("first", "second", "grave")
_DRAWS, _POINTS, _BINS = 200, 60, 5


def survival_plots(scored: ScoredSurvival, groups: pd.Series, patients: Codes) -> Json:
    times, events, risks, horizon = scored.times, scored.events, scored.risks, scored.horizon
    draws: Any = np.random.default_rng(0).standard_exponential(
        (patients.max() + 1, 1 + _DRAWS), "f4"
    )
    draws[:, 0] = 1

    def spared(rows: Flags, at: Floats) -> Any:
        """With its interval. Beyond the last follow-up nothing is known."""
        found = kaplan_meier(
            times[rows], events[rows], draws[patients[rows]], at[at <= times[rows].max()]
        )
        return found[:, 0], *np.quantile(found[:, 1:], [TAIL, 1 - TAIL], axis=1)

    def enough(rows: Flags) -> bool:
        return len(np.unique(patients[rows])) >= MIN_CLASS_PATIENTS

    end = float(f"{max(horizon, np.quantile(times, 0.95)):.2g}")
    grid, curves, points, over_time = np.linspace(0, end, _POINTS), [], [], []
    for name, style in zip(GROUPS, _STYLES, strict=True):
        if enough(rows := (groups == name).to_numpy()):
            line, below, above = (_paired(grid, own) for own in spared(rows, grid))
            curves += [("band", below + above[::-1], ""), (style, line, name)]
    bins = np.searchsorted(np.quantile(risks, np.arange(1, _BINS) / _BINS), risks)
    for rows in (bins == n for n in range(_BINS)):
        if enough(rows) and times[rows].max() >= horizon:
            risk, (value, low, high) = (
                risks[rows].mean(),
                1 - np.ravel(spared(rows, np.array([horizon]))),
            )
            points += [("whisker", _paired([risk] * 2, [low, high]), "")]
            points += [("dot", _paired([risk] * 2, [value] * 2), "")]
    for time in grid[1::3]:
        if all(map(enough, outcomes_by(times, events, time))):
            found = at_horizon(times, events, risks, np.ones((len(times), 1)), time)["auroc"]
            over_time += _paired([time], found)
    chance, diagonal = ("guide", [(0, 0.5), (end, 0.5)], ""), ("guide", [(0, 0), (1, 1)], "")
    plots = [
        ("Kaplan-Meier, by risk group", "time", "share without the event", end, curves),
        (f"Calibration at {horizon:g}", "predicted risk", "observed risk", 1, [diagonal, *points]),
        ("AUROC over time", "time", "AUROC", end, [chance, ("first", over_time, "")]),
    ]
    overall = 1 - kaplan_meier(times, events, np.ones(len(times)), np.array([horizon]))[0]
    return {
        "note": f"in {overall:.1%} of cases",
        "plots": [
            dict(zip(("title", "x_label", "y_label", "x_most", "lines"), own, strict=True))
            for own in plots
        ],
    }


def _paired(xs: Any, ys: Any) -> list[tuple[float, float]]:
    return [(float(x), round(float(y), 4)) for x, y in zip(xs, ys, strict=False)]
