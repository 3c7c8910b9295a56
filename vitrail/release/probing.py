"""Tests that need the model itself: stress, explanations and latency."""

import base64
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from vitrail.files import Json
from vitrail.models.explain import DELETED, RANDOM
from vitrail.models.predictor import Predictor
from vitrail.progress import progress
from vitrail.release.assessment import Tested
from vitrail.stats.bootstrap import REPLICATES, TAIL, bounds
from vitrail.stats.estimates import Engine, Estimate
from vitrail.stats.measuring import mean_level, measure_exactly
from vitrail.text import metric_name

_PICTURES, _RANKED = 6, 500
_EXPLAINED_FRAMES, _FEWEST_EXPLAINED = 200, 4  # bags are long, so fewer of them are explained
_FEWEST_TIMED, _MOST_TIMED, _TIMING_SECONDS = 7, 25, 1


@dataclass(frozen=True)
class Probe:
    predictor: Predictor
    tested: Tested
    inputs: list[list[Any]]  # of each case

    def _case(self, place: int) -> Any:
        return self.predictor.prepare(self.inputs[place], self.tested.targets.iloc[place])

    def _shuffled(self) -> pd.DataFrame:
        """Each case's patient and decision, by place."""
        columns = {"patient": self.tested.patients, "decision": self.tested.results.prediction}
        return pd.DataFrame(columns).reset_index(drop=True).sample(frac=1, random_state=0)

    def stress(self, most_cases: int) -> Iterator[Estimate]:
        if not len(places := np.sort(self._shuffled().index[:most_cases])):
            return
        clean, random = self.tested.only(places), np.random.default_rng(0)
        unstressed = clean.scored
        for name in progress("stress tests", len(stresses := self.predictor.stresses), stresses):
            cases = (self.predictor.stressed(self._case(n), name, random) for n in places)
            results = self.predictor.examine(cases)[0].set_axis(clean.results.index)
            engine = Engine(replace(clean, results=results).scored, clean.patients)
            for estimate in engine.overall(["stress"], unstressed):
                yield replace(estimate, group={"stress": name})

    def explanations(self, most_cases: int) -> tuple[Json | None, dict[int, Json]]:
        """How the methods fare against chance, and by place some pictures."""
        if (explainer := self.predictor.explainer) is None:
            return None, self._examples(min(most_cases, _PICTURES))
        own = self._shuffled().drop_duplicates("patient")
        turns = (
            own.groupby("decision").cumcount().sort_values(kind="stable")
        )  # each decision in turn
        random, frames = np.random.default_rng(0), 0
        curves = []
        pictures: dict[int, Json] = {}
        for place in turns.index[:most_cases]:
            explanation: Any = explainer.explain(self._case(place))
            curves.append(explainer.deletion(explanation, random))
            if len(pictures) < _PICTURES:
                jpeg = base64.b64encode(explainer.draw(explanation, ".jpg")).decode()
                pictures[place] = {"jpeg": jpeg, "about": explanation.about}
            frames += explanation.effort
            if frames >= _EXPLAINED_FRAMES and len(curves) >= _FEWEST_EXPLAINED:
                break
        if len(curves) < 2:
            return None, pictures
        by_method = {
            name: np.stack([own[name] for own in curves])
            for name in curves[0]
            if all(name in own for own in curves)
        }
        methods = []
        for name, values in by_method.items():
            gains = np.asarray(np.trapezoid(by_method[RANDOM] - values, DELETED)) / DELETED[-1]
            reach = stdtrit(len(gains) - 1, 1 - TAIL) * gains.std(ddof=1) / len(gains) ** 0.5
            figures = {
                "value": gains.mean(),
                "low": gains.mean() - reach,
                "high": gains.mean() + reach,
            }
            methods.append(
                {"name": name, "curve": values.mean(axis=0).tolist()}
                | {key: float(value) for key, value in figures.items()}
                | {"beats_random": bool(figures["low"] > 0)}
            )
        return {"patients": len(curves), "deleted": DELETED, "methods": methods}, pictures

    def _examples(self, count: int) -> dict[int, Json]:
        """Evenly spaced from the worst case to the best."""
        places = np.sort(self._shuffled().index[:_RANKED])
        each, metric = np.arange(len(places)), self.tested.kind.headline
        measured = measure_exactly(self.tested.only(places).scored, each, list(each[:, None]))
        levels = pd.Series([mean_level(own, metric) for own in measured], places).sort_values()
        levels = levels.dropna() if levels.notna().any() else levels
        pictures = {}
        for rank in np.unique(np.linspace(0, len(levels) - 1, count).round().astype(int)).tolist():
            place, level = int(levels.index[rank]), levels.iloc[rank]
            jpeg = base64.b64encode(self.predictor.picture(self._case(place), ".jpg")[1]).decode()
            caption = f"Case {rank + 1} of {len(levels)}, from the worst: "
            caption += f"{metric_name(metric)} {level:.3f}."
            pictures[place] = {"jpeg": jpeg, "about": "", "caption": caption * bool(level == level)}
        return pictures

    def latency(self) -> Json:
        """Milliseconds from one case's decoded images to its result, as served."""
        self.predictor.tighten()
        times: list[float] = []
        for place in cycle(self._shuffled().index):
            images, started = self.inputs[place], time.perf_counter()
            self.predictor.score([images])
            times.append(1000 * (time.perf_counter() - started))
            enough = len(times) >= _FEWEST_TIMED and sum(times) > 1000 * _TIMING_SECONDS
            if enough or len(times) == _MOST_TIMED:
                break
        drawn = np.random.default_rng(0).choice(times, (REPLICATES, len(times)))
        low, high = bounds(value := float(np.median(times)), np.sort(np.median(drawn, axis=1)))
        device = "a GPU" if self.predictor.device.type == "cuda" else "a CPU"
        return {"value": value, "low": low, "high": high, "device": device}
