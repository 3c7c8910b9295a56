"""The ROC, calibration and decision curves of one class, as points to plot."""

import numpy as np

from vitrail.files import Json
from vitrail.stats import binary
from vitrail.stats.bootstrap import TAIL, resample
from vitrail.stats.estimates import Engine
from vitrail.stats.scored import Codes, Flags, Floats, ScoredMeans, Tally

RISKS = np.array([*range(1, 10), *range(10, 95, 5)]) / 100  # at which one might act
_ROC_POINTS = 300


def shares(names: list[str], values: Flags, among: Flags, patients: Codes) -> dict[str, Json]:
    """By name, a share with its interval."""
    engine = Engine(ScoredMeans(tuple(names), {"share": np.where(among, values, np.nan)}), patients)
    found = engine.overall(["class" if len(names) > 1 else "level"])
    return {
        name: {"value": e.value, "low": e.low, "high": e.high, "patients": e.classes.get(name, 0)}
        for name, e in zip(names, found, strict=True)
    }


def curves(truth: Flags, scores: Floats, patients: Codes) -> Json:
    return {
        "prevalence": float(truth.mean()),
        "roc": _roc(truth, scores),
        "calibration": _calibration(truth, scores, patients),
        "decision": _decision(truth, scores, patients),
    }


def _roc(truth: Flags, scores: Floats) -> list[list[float]]:
    """1 - specificity, and sensitivity."""
    counts = np.vstack([[0, 0], np.hstack(binary.roc(binary.tally(truth, scores, None).total()))])
    rates = counts / counts[-1]
    kept = np.searchsorted(rates.mean(axis=1), np.linspace(0, 1, _ROC_POINTS))
    return list(rates[np.unique(kept)].round(4).tolist())


def _calibration(truth: Flags, scores: Floats, patients: Codes) -> list[Json]:
    """For each bin, its mean `score` and how often the class is there."""
    bins = binary.bins_of(scores)
    filled = np.flatnonzero(np.bincount(bins))
    among = bins[:, None] == filled
    found = shares(
        list(map(str, filled)), np.broadcast_to(truth[:, None], among.shape), among, patients
    )
    return [{"score": float(scores[bins == n].mean()), **found[str(n)]} for n in filled]


def _decision(truth: Flags, scores: Floats, patients: Codes) -> list[Json]:
    """Net benefit (Vickers and Elkin, 2006) of acting from each `risk` up, and on `everyone`."""
    places = 2 * np.searchsorted(RISKS, scores, "right") + truth
    tally, odds = (
        Tally(places[None], np.ones((1, len(truth))), 2 * len(RISKS) + 2),
        RISKS / (1 - RISKS),
    )

    def benefit(sums: Floats) -> dict[str, Floats]:
        false, found = (sums[side::2, 0][::-1].cumsum(axis=0)[::-1] for side in (0, 1))
        return {"benefit": (found[1:] - false[1:] * odds[:, None]) / (found[0] + false[0])}

    draws = resample(tally, benefit, patients, np.zeros_like(patients), 0)["benefit"]
    columns = {
        "risk": RISKS,
        "value": benefit(tally.total()[..., None])["benefit"][:, 0],
        "low": np.quantile(draws[:, 1:], TAIL, axis=1),
        "high": np.quantile(draws[:, 1:], 1 - TAIL, axis=1),
        "everyone": truth.mean() - (1 - truth.mean()) * odds,
    }
    return [{name: float(own[n]) for name, own in columns.items()} for n in range(len(RISKS))]
