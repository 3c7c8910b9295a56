"""Tests that need the model itself: stress, explanations and latency."""

import base64
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from vitrail.data.image import Image
from vitrail.files import Json
from vitrail.models.explain import DELETED, RANDOM, Explainer
from vitrail.models.heat_map import draw
from vitrail.models.predictor import Predictor
from vitrail.models.preprocessing import Frames
from vitrail.models.stress import STRESSES, stressed
from vitrail.progress import progress
from vitrail.release.assessment import Tested
from vitrail.stats.bootstrap import REPLICATES, TAIL, bounds
from vitrail.stats.estimates import Engine, Estimate

_PICTURES = 6
_EXPLAINED_FRAMES, _FEWEST_EXPLAINED = 200, 4  # bags are long, so fewer of them are explained
_FEWEST_TIMED, _MOST_TIMED, _TIMING_SECONDS = 7, 25, 1


@dataclass(frozen=True)
class Probe:
    predictor: Predictor
    tested: Tested
    images: list[list[Image]]  # of each case

    def _frames(self, place: int) -> list[Frames]:
        return self.predictor.frames(self.images[place])

    def _shuffled(self) -> pd.DataFrame:
        """Each case's patient and decision, by place."""
        columns = {"patient": self.tested.patients, "decision": self.tested.results.prediction}
        return pd.DataFrame(columns).reset_index(drop=True).sample(frac=1, random_state=0)

    def stress(self, most_cases: int) -> Iterator[Estimate]:
        if not len(places := np.sort(self._shuffled().index[:most_cases])):
            return
        clean, random = self.tested.only(places), np.random.default_rng(0)
        unstressed = clean.scored
        for name in progress("stress tests", len(STRESSES), STRESSES):
            cases = ([stressed(own, name, random) for own in self._frames(n)] for n in places)
            results = self.predictor.examine(cases)[0].set_axis(clean.results.index)
            engine = Engine(replace(clean, results=results).scored, clean.patients)
            for estimate in engine.overall(["stress"], unstressed):
                yield replace(estimate, group={"stress": name})

    def explanations(self, most_cases: int) -> tuple[Json | None, dict[int, Json]]:
        """How the methods fare against chance, and by place some pictures."""
        own = self._shuffled().drop_duplicates("patient")
        turns = (
            own.groupby("decision").cumcount().sort_values(kind="stable")
        )  # each decision in turn
        explainer, random, frames = Explainer(self.predictor), np.random.default_rng(0), 0
        curves = []
        pictures: dict[int, Json] = {}
        for place in turns.index[:most_cases]:
            explanation = explainer.explain(self._frames(place))
            curves.append(explainer.deletion(explanation, random))
            if len(pictures) < _PICTURES:
                jpeg = base64.b64encode(draw(explanation, ".jpg")).decode()
                pictures[place] = {"jpeg": jpeg, "about": explanation.about}
            frames += len(explanation.planes)
            if frames >= _EXPLAINED_FRAMES and len(curves) >= _FEWEST_EXPLAINED:
                break
        if len(curves) < 2:
            return None, pictures
        by_method = {name: np.stack([own[name] for own in curves]) for name in curves[0]}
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

    def latency(self) -> Json:
        """Milliseconds from one case's decoded images to its result, as served."""
        self.predictor.tighten()
        times: list[float] = []
        for place in cycle(self._shuffled().index):
            images, started = self.images[place], time.perf_counter()
            self.predictor.score([images])
            times.append(1000 * (time.perf_counter() - started))
            enough = len(times) >= _FEWEST_TIMED and sum(times) > 1000 * _TIMING_SECONDS
            if enough or len(times) == _MOST_TIMED:
                break
        drawn = np.random.default_rng(0).choice(times, (REPLICATES, len(times)))
        low, high = bounds(value := float(np.median(times)), np.sort(np.median(drawn, axis=1)))
        device = "a GPU" if self.predictor.network.mean.is_cuda else "a CPU"
        return {"value": value, "low": low, "high": high, "device": device}
