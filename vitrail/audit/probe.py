"""What a linear model can tell from the thumbnails: attributes, and labels that look wrong."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

_FOLDS = 10
_PENALTY = 0.5  # of the ridge, per feature. Tuning it on held-out scores would flatter them.
_CHUNK = 64  # images whose filter responses fit in the processor's cache
_BLOCK = 4096  # rows that are copied at a time
_CELLS = 1_000_000  # scores that are enough to calibrate on
_WRONG = (0.01, 0.15)  # bounds on the share of labels that is taken to be wrong
_EVIDENCE = 3.0  # standard errors from which the pixels say something about the label
_DOUBT = 0.35  # below a half, since the calibration errs towards the given label
_FEWEST = 5  # patients, below which a class has no usual look
_NO_DOUBTS = np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0)


def features(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    """Coarse layout, quantiles of colour, and pooled responses to fixed random filters."""
    found = np.empty((len(thumbnails), _describe(np.zeros(1, thumbnails.dtype)).shape[1]), "f4")
    for start in range(0, len(thumbnails), _CHUNK):
        found[start : start + _CHUNK] = _describe(thumbnails[start : start + _CHUNK])
    return found


def _describe(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    grey = thumbnails["grey"][..., None] / np.float32(255)
    colour = thumbnails["colour"] / np.float32(255)
    colour = colour @ np.array([[1, 4, 2], [1, -4, 2], [1, 0, -4]], "f4") / 3  # grey and two tints
    half = _halve(grey)
    layout = _halve(_halve(half))
    layout -= layout.mean((1, 2), keepdims=True)
    layout /= layout.std((1, 2), keepdims=True) + 0.01
    parts = [layout]
    for region in (colour, colour[:, 4:12, 4:12]):
        ranked = np.sort(region.reshape(len(grey), -1, 3).transpose(0, 2, 1))
        parts.append(ranked[..., np.linspace(0, ranked.shape[2] - 1, 7).astype(int)])
    parts += [
        _responses(grey, width=4, stride=2, count=8, grid=4),
        _responses(half, width=4, stride=2, count=12, grid=4),
        _responses(grey, width=3, stride=2, count=16),
        _responses(colour, width=3, stride=1, count=64),
    ]
    return np.hstack([part.reshape(len(grey), -1) for part in parts])


def _halve(images: NDArray[Any]) -> NDArray[Any]:
    rows = images[:, ::2] + images[:, 1::2]
    return np.asarray((rows[:, :, ::2] + rows[:, :, 1::2]) / 4)


def _responses(
    images: NDArray[Any], width: int, stride: int, count: int, grid: int = 0
) -> NDArray[Any]:
    """Rectified responses, averaged over a `grid`, or else over the centre and the surround."""
    patches = sliding_window_view(images, (width, width), (1, 2))[:, ::stride, ::stride]
    side = patches.shape[1]
    filters = _filters(width, images.shape[3], count)
    responses = (patches.reshape(-1, len(filters)) @ filters).reshape(len(images), -1, count)
    pooled = _pools(side, grid) @ np.maximum(responses, 0, out=responses)
    return np.asarray(np.log(pooled + 0.003))


@cache
def _filters(width: int, channels: int, count: int) -> NDArray[np.float32]:
    filters = np.random.default_rng(count).normal(size=(channels, width * width, count))
    filters[0] -= filters[0].mean(axis=0)  # blind to brightness, but not to tint
    return np.asarray(filters.reshape(-1, count) / width, np.float32)


@cache
def _pools(side: int, grid: int) -> NDArray[np.float32]:
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) / side
    central = np.hypot(x - 0.5, y - 0.5) < 0.3
    zones = np.floor(y * grid) * grid + np.floor(x * grid) if grid else central
    members = np.unique(zones)[:, None] == zones
    return np.asarray(members / members.sum(axis=1, keepdims=True), np.float32)


def held_out_scores(
    features: NDArray[np.float32], truth: NDArray[np.bool_], patients: NDArray[np.integer]
) -> NDArray[np.float32]:
    """Ridge scores for each column of `truth`, from a model that never saw the row's patient.

    Scores leave out the intercept. It is lowest in the fold that holds the most positives, and
    would push the AUROC of an unrelated column below one half.
    """
    scores = np.zeros(truth.shape, np.float32)
    counts = np.bincount(patients)
    if np.count_nonzero(counts) < 2 or not truth.size:
        return scores
    folds = np.random.default_rng(0).permutation(len(counts))[patients] % _FOLDS
    # A patient's images are alike, so each further one counts for less.
    roots = (counts[patients, None] ** -0.25).astype(np.float32)
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    members = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds)}
    blocks = [
        (fold, rows[start : start + _BLOCK])
        for fold, rows in members.items()
        for start in range(0, len(rows), _BLOCK)
    ]
    squares = sum(((features[rows] - centre) ** 2).sum(axis=0) for _, rows in blocks)
    spread = np.sqrt(squares / len(features))
    scale = (spread > 1e-5 * np.abs(centre)) / (spread + 1e-20)  # 0 for a constant

    def design(rows: NDArray[np.intp]) -> NDArray[np.float32]:
        return np.hstack([(features[rows] - centre) * scale, np.ones((len(rows), 1), np.float32)])

    # Each model is solved from the sums of the other folds, so the data are read only once.
    width = features.shape[1] + 1
    grams, moments = np.zeros((_FOLDS, width, width)), np.zeros((_FOLDS, width, truth.shape[1]))
    for fold, rows in blocks:
        weighted = design(rows) * roots[rows]
        grams[fold] += weighted.T @ weighted
        moments[fold] += weighted.T @ (truth[rows] * roots[rows])
    gram = grams.sum(axis=0) + np.diag(np.r_[np.full(width - 1, _PENALTY * width), 1e-9])
    moment = moments.sum(axis=0)
    weights = {
        fold: cho_solve(cho_factor(gram - grams[fold]), moment - moments[fold]).astype(np.float32)
        for fold in members
    }
    for fold, rows in blocks:
        scores[rows] = design(rows)[:, :-1] @ weights[fold][:-1]
    return scores


def doubtful_labels(
    features: NDArray[np.float32],
    truth: NDArray[np.bool_],
    patients: NDArray[np.integer],
    exclusive: bool,
) -> pd.DataFrame:
    """`row`, `column` and `confidence` of the labels that are likely wrong, most doubtful first.

    `column` is the class that the pixels point to or, unless `exclusive`, the finding that seems
    wrongly present or absent, so that a row may then come more than once.
    """
    exclusive = exclusive and truth.shape[1] > 1
    kept = np.flatnonzero(truth.any(axis=1) | (not exclusive))
    if len(kept) < len(truth):
        features, truth, patients = features[kept], truth[kept], patients[kept]
    found = [_NO_DOUBTS]
    if len(kept):
        scores = held_out_scores(features, truth, patients)
        if exclusive:
            found.append(_doubts(scores, truth.argmax(axis=1), patients))
        else:
            for column, (score, present) in enumerate(zip(scores.T, truth.T, strict=True)):
                both = np.array([-score, score]).T  # in this order in memory, rows sum quickly
                rows, _, confidence = _doubts(both, present.astype(np.intp), patients)
                found.append((rows, np.full(len(rows), column), confidence))
    rows, columns, confidence = map(np.concatenate, zip(*found, strict=True))
    table = pd.DataFrame({"row": kept[rows], "column": columns, "confidence": confidence})
    return table.sort_values("confidence", ascending=False, kind="stable", ignore_index=True)


def _doubts(
    scores: NDArray[np.float32], given: NDArray[np.intp], patients: NDArray[np.integer]
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Doubtful rows, their likeliest classes, and the chances that the given class is wrong.

    As in confident learning (Northcutt et al. 2021), a label is judged against the confidence
    that is usual for its class, so that a class the model cannot learn is left alone.
    `scores` is overwritten.
    """
    count, classes = scores.shape
    scores -= scores.mean(axis=0)
    scores /= np.sqrt(np.einsum("ij,ij->j", scores, scores) / count) + 1e-12
    weights = 1 / np.bincount(patients)[patients]  # each patient counts once
    sizes = np.bincount(given, weights, classes)
    lead = scores[np.arange(count), given] - scores @ (sizes / sizes.sum()).astype(np.float32)
    if weights @ lead <= _EVIDENCE * np.sqrt(weights @ lead**2):
        return _NO_DOUBTS
    sample = np.random.default_rng(0).permutation(count)[: min(20_000, _CELLS // classes)]
    slopes, offsets, wrong = _calibrate(scores[sample], given[sample], weights[sample])
    scores *= slopes
    scores += offsets
    chances = _softmax(scores)
    own, rival = chances[np.arange(count), given].astype(float), chances.argmax(axis=1)
    slipped = wrong / (classes - 1) * (1 - own)
    confidence = slipped / (slipped + (1 - wrong) * own)
    usual = np.bincount(given, weights * own, classes) / (sizes + 1e-12)
    learnt = (sizes.round() >= _FEWEST) & (usual > 0.05)
    unusual = learnt[given] & (own < usual[given] / 5)
    # A label that all of a patient's images share is borne out if one of them shows it.
    by_patient = pd.DataFrame({"given": given, "own": own}).groupby(patients)
    least, most = by_patient.transform("min"), by_patient.transform("max")
    borne_out = ((least.given == most.given) & (most.own > 0.5)).to_numpy()
    doubtful = unusual & ~borne_out & (confidence > _DOUBT) & (chances.max(axis=1) > 0.5)
    rows = np.flatnonzero(doubtful)
    return rows, rival[rows], confidence[rows]


def _calibrate(
    scores: NDArray[np.float32], given: NDArray[np.intp], weights: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32], float]:
    """Slopes and offsets that turn scores into logits of the true class, and the error rate.

    The likelihood lets a label slip to any other class. Without that, wrong labels would flatten
    the slopes and so hide themselves.
    """
    classes = scores.shape[1]
    at = np.arange(len(given)), given
    sizes = np.bincount(given, weights, classes) + 0.5
    shares = np.log(sizes / sizes.sum())
    # The parameters: error rate, common slope, each class's departure from it, and offsets.
    # The search takes few steps when each is in units of its standard error.
    units = np.sqrt(np.r_[100 * sizes.sum(), sizes.sum(), sizes + 1, sizes + 1])
    prior = np.r_[0, 0.01, np.ones(classes), np.full(classes, 0.04)]  # precisions

    def unpack(values: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32], float]:
        slopes, offsets = values[2:].reshape(2, classes)
        return (values[1] + slopes).astype("f4"), (shares + offsets).astype("f4"), float(values[0])

    def loss(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        values = point / units
        slopes, offsets, wrong = unpack(values)
        chances = _softmax(scores * slopes + offsets)
        own = chances[at].astype(float)
        other = (1 - own) / (classes - 1)
        seen = (1 - wrong) * own + wrong * other
        chances[at] -= 1
        pull = weights * (1 - wrong * classes / (classes - 1)) * own / seen
        chances *= pull.astype("f4")[:, None]
        by_slope = np.einsum("ij,ij->j", chances, scores)
        gradient = np.r_[weights @ ((own - other) / seen), by_slope.sum(), by_slope, chances.sum(0)]
        return prior @ values**2 / 2 - weights @ np.log(seen), (gradient + prior * values) / units

    start = np.r_[0.03, 1, np.zeros(2 * classes)] * units
    bounds = [np.multiply(_WRONG, units[0])] + [(None, None)] * (2 * classes + 1)
    options = {"maxfun": 60, "ftol": 1e-6}
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack(fit.x / units)


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(logits, -60, out=logits), out=logits)  # the floor avoids slow subnormals
    logits /= logits.sum(axis=1, keepdims=True)
    return logits
