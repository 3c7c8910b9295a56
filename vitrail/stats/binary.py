"""Metrics of one class against the rest, as functions of weighted sums over the cases."""

import numpy as np

from vitrail.stats.levels import levels_of
from vitrail.stats.scored import FOR_LOWER_BOUND, Codes, Flags, Floats, Tally

BINS = 10  # of equal width, for calibration
RANKING = ("auroc", "auprc")
_CLEAR_MISFIT = 2.5  # standard errors
# The sums: true and false negatives and positives; squared error; each bin's misfit; and the
# negatives and the positives at each level of the score.
_SQUARED, _MISFITS, _LEVELS = 4, 5, 5 + BINS


def bins_of(scores: Floats) -> Codes:
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], scores)


def tally(truth: Flags, scores: Floats, decided: Flags | None, cells: Codes | None = None) -> Tally:
    """Without `decided`, it serves `ranking` only."""
    levels, ones = levels_of(truth, scores, cells), np.ones(len(truth))
    # A score that is no number must spoil every figure that it enters.
    terms = [(_LEVELS + 2 * levels + truth, np.where(np.isfinite(scores), ones, np.nan))]
    if decided is not None:
        terms += [
            (2 * decided + (decided != truth), terms[0][1]),
            (np.full(len(truth), _SQUARED), (truth - scores) ** 2),
            (_MISFITS + bins_of(scores), truth - scores),
        ]
    places, amounts = map(np.stack, zip(*terms, strict=True))
    return Tally(places, amounts, _LEVELS + 2 * (int(levels.max(initial=0)) + 1))


def _running(values: Floats) -> Floats:
    if values[0].size < 100:
        return values.cumsum(axis=0)
    totals = values.copy()
    for level in range(1, len(totals)):  # several times as fast as cumsum across wide rows
        totals[level] += totals[level - 1]
    return totals


def roc(sums: Floats) -> tuple[Floats, Floats]:
    """The false and the true positives from each level up, highest first."""
    return _running(sums[_LEVELS::2][::-1]), _running(sums[_LEVELS + 1 :: 2][::-1])


@np.errstate(invalid="ignore", divide="ignore")
def ranking(sums: Floats) -> dict[str, Floats]:
    negatives, positives = sums[_LEVELS::2][::-1], sums[_LEVELS + 1 :: 2][::-1]
    false, found = roc(sums)

    def total(first: Floats, second: Floats) -> Floats:
        return np.asarray(np.einsum("l...,l...->...", first, second))

    pairs = found[-1] * false[-1]
    auroc = (total(negatives, found) - total(negatives, positives) / 2) / pairs
    false += found + np.finfo(found.dtype).tiny
    return {"auroc": auroc, "auprc": total(positives, found / false) * (pairs / pairs) / found[-1]}


@np.errstate(invalid="ignore", divide="ignore")
def decisions(sums: Floats) -> dict[str, Floats]:
    cleared, missed, found, false = sums[:_SQUARED]
    cases = sums[:_SQUARED].sum(axis=0)
    return {
        "sensitivity": found / (found + missed),
        "specificity": cleared / (cleared + false),
        "ppv": found / (found + false),
        "npv": cleared / (cleared + missed),
        "brier": sums[_SQUARED] / cases,
        **calibration_errors(sums[_MISFITS:_LEVELS] / cases),
    }


def calibration_errors(misfits: Floats) -> dict[str, Floats]:
    """Noise adds to each bin's |misfit|, so the sum is too high. The lower bound allows for it."""
    sample, noise = misfits[..., :1], misfits - misfits[..., :1]
    clear = np.abs(sample) > _CLEAR_MISFIT * noise.std(axis=-1, keepdims=True)
    excess = np.where(clear, -np.sign(sample) * noise, np.abs(noise))
    return {
        "calibration_error": np.abs(misfits).sum(axis=0),
        "calibration_error" + FOR_LOWER_BOUND: (np.abs(sample) - excess).sum(axis=0),
    }


def condensed(sums: Floats) -> Floats:
    """Without the levels, and with what a mean of the ranking over several such sums takes."""
    ranked = ranking(sums)
    positives = sums[_LEVELS + 1 :: 2].sum(axis=0) * (sums[_LEVELS::2].sum(axis=0) != 0)
    shares = [np.where(positives != 0, positives * ranked[name], 0) for name in RANKING]
    return np.concatenate([sums[:_LEVELS], [positives, *shares]])


@np.errstate(invalid="ignore", divide="ignore")
def expanded(sums: Floats) -> tuple[Floats, dict[str, Floats]]:
    """From condensed sums: such as `decisions` takes, with one empty level, and the ranking."""
    positives, *shares = sums[_LEVELS:]
    return np.concatenate([sums[:_LEVELS], np.zeros_like(sums[:2])]), {
        name: own / positives for name, own in zip(RANKING, shares, strict=True)
    }


def weighted_auroc(truth: Flags, scores: Floats, weights: Floats | float = 1) -> float:
    return float(ranking(tally(truth, scores, None).total(weights=weights))["auroc"][0])
