"""Metrics of one class against the rest, under many weightings of the cases at once."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def ranking_metrics(truth: Flags, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """AUROC and average precision for each column of `weights` (cases, weightings).

    Only the positives' scores matter as thresholds. Cases are summed into the buckets at and
    between them, so the scores are sorted once however many weightings there are.
    """
    from scipy import sparse

    if truth.all() or not truth.any() or not np.isfinite(scores).all():
        undefined = np.full(weights.shape[1], np.nan)
        return undefined, undefined
    thresholds = np.unique(scores[truth])
    count = len(thresholds)
    # Even buckets lie between thresholds and odd ones on them; positives get their own, after.
    below = np.searchsorted(thresholds, scores, "left")
    bucket = np.where(
        truth, 2 * count + 1 + below, below + np.searchsorted(thresholds, scores, "right")
    )
    cases = len(scores)
    summed = (
        sparse.csr_array((np.ones(cases), (bucket, np.arange(cases))), shape=(3 * count + 1, cases))
        @ weights
    )
    negatives, positives = summed[: 2 * count + 1], summed[2 * count + 1 :]
    running = negatives.cumsum(axis=0)
    lower, tied, all_negatives = running[:-1:2], negatives[1::2], running[-1]
    found = positives[::-1].cumsum(axis=0)[::-1]
    auroc = (positives * (lower + tied / 2)).sum(axis=0) / (found[0] * all_negatives)
    precision = found / (found + all_negatives - lower)
    return auroc, (positives * precision).sum(axis=0) / found[0]


def rate(hits: Flags, among: Flags, weights: Floats) -> Floats:
    """The weighted share of `hits` among the chosen cases; NaN if there are none."""
    if not among.any():
        return np.full(weights.shape[1], np.nan)
    hit, total = np.stack([hits & among, among]).astype(np.float64) @ weights
    share: Floats = hit / total
    return share
