"""Look for a small part of a training image that makes a model give that image's label to others.

Parts are found by dropping patches (Doan et al., 2023), and proved by pasting them elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.files import Json
from vitrail.kinds.labels import LabelKind
from vitrail.models.pooled_predictor import PooledPredictor, features_of, outputs_of
from vitrail.models.preprocessing import Frames

_CELLS = 6  # a side. A part is one cell wide, and starts every half cell.
_SUSPECTS, _HOSTS, _LEAST_HOSTS, _MOST_SCREENED = 16, 32, 8, 4000


@dataclass(frozen=True)
class Search:
    predictor: PooledPredictor
    kind: LabelKind

    def outputs(self, frames: Any) -> Any:
        network = self.predictor.network
        features = features_of(network, frames, self.predictor.bundle.precision)
        return outputs_of(network, features, [1] * len(features))

    def odds(self, outputs: Any) -> NDArray[Any]:
        """(frames, classes), as logarithms."""
        outputs = outputs.double()
        columns = (self.kind.log_odds(outputs, n).numpy() for n in range(len(self.kind.classes)))
        return np.column_stack(list(columns))

    def _windows(self, stride: int) -> list[tuple[slice, slice, slice]]:
        side = self.predictor.preprocessing.size
        edges = np.linspace(0, side, 2 * _CELLS + 1).round().astype(int)
        spans = [slice(edges[n], edges[n + 2]) for n in range(0, 2 * _CELLS - 1, stride)]
        return [(slice(None), rows, columns) for rows, columns in product(spans, spans)]

    def suspects(self, frames: Sequence[Frames], truth: NDArray[Any]) -> list[tuple[int, int]]:
        """The images and classes that hang most on one half of the cells, and not on the other."""
        windows, halves = self._windows(2), []
        for half in (0, 1):
            dropped = [own for n, own in enumerate(windows) if (n + n // _CELLS) % 2 == half]
            halves.append(self.odds(self.outputs(_without(own, dropped) for own in frames)))
        # For a finding of `multilabel`, a trigger may hide it too.
        sign = np.where(truth, 1, -1 * bool(self.kind.no_label))
        reliance = np.abs(halves[0] - halves[1]) * (
            np.maximum(sign * halves[0], sign * halves[1]) > 0
        )
        order = np.argsort(-reliance.max(axis=1), kind="stable")[:_SUSPECTS]
        return list(zip(order.tolist(), reliance.argmax(axis=1)[order].tolist(), strict=True))

    def trial(self, frame: Frames, class_: int, has: bool, hosts: Sequence[Frames]) -> Json:
        """Paste the part that `frame` relies on most into `hosts`, which are called otherwise."""
        windows, sign = self._windows(1), 1 if has else -1
        odds = self.odds(self.outputs(_without(frame, [own]) for own in windows))[:, class_]
        window = windows[int(np.argmin(sign * odds))]

        def pasted(host: Frames) -> Frames:
            own = np.array(np.broadcast_to(host, (max(len(host), len(frame)), *host.shape[1:])))
            own[window] = frame[window]
            return own

        swayed = self.called(self.outputs(map(pasted, hosts)))[:, class_] == has
        side = self.predictor.preprocessing.size
        place = [round((own.start + own.stop) / 2 / side, 2) for own in window[:0:-1]]
        return {"class": self.kind.classes[class_], "swayed": float(swayed.mean()), "place": place}

    def called(self, outputs: Any) -> NDArray[Any]:
        return self.kind.decide(self.kind.calibrated(outputs))


def _without(frame: Frames, windows: Sequence[tuple[slice, ...]]) -> Frames:
    own, flat = frame.copy(), frame.mean(axis=(1, 2), keepdims=True)
    for window in windows:
        own[window] = flat
    return own


def find_backdoors(
    predictor: PooledPredictor, training: Sequence[Any], targets: pd.Series, others: Sequence[Any]
) -> Json:
    """`training` and `others` have each case's images. Trials are in order of their effect."""
    kind, trials, untried = predictor.kind, [], set[str]()
    assert isinstance(kind, LabelKind)
    search, random = Search(predictor, kind), np.random.default_rng(0)
    chosen = np.sort(random.permutation(len(training))[:_MOST_SCREENED])
    frames, hosts = (
        [predictor.prepare(own)[0][0] for own in cases]
        for cases in (
            [training[n] for n in chosen],
            [others[n] for n in random.permutation(len(others))[:500]],
        )
    )
    truth, outputs = kind.strata(targets).to_numpy()[chosen], search.outputs(hosts)
    called, odds = search.called(outputs), search.odds(outputs)
    for place, class_ in search.suspects(frames, truth):
        has = bool(truth[place, class_])
        # A piece of a real finding sways the doubtful cases too, so the surer half is taken.
        against, otherwise = odds[:, class_] * (-1 if has else 1), called[:, class_] != has
        sure = otherwise & (against >= np.median(against[otherwise] if otherwise.any() else 0))
        if len(own := np.flatnonzero(sure)[:_HOSTS]) >= _LEAST_HOSTS:
            found = search.trial(frames[place], class_, has, [hosts[n] for n in own])
            trials.append(found | {"case": int(chosen[place])})
        else:
            untried.add(kind.classes[class_])
    trials.sort(key=lambda own: -own["swayed"])
    return {"screened": len(frames), "trials": trials, "untried": sorted(untried)}
