"""Blank, blurred and outlying images, from the measures and thumbnails of a whole set."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_FEWEST = 20  # images, below which a set says nothing about what is usual
_REFERENCE = 768  # images that stand for the set, which keeps the time linear
_COMPANY = 0.05  # a kind of picture that makes up this share of the set belongs to it
_CHUNK = 512
_NOISE = 0.9  # sharpness that only noise reaches
_BLURRED = 0.07  # sharpness that is too low in any set
_SMALLEST = 24  # pixels a side, below which sharpness means nothing
# How much further from the set than usual an image may be in each view: a multiple of the gap
# from the median to the 90th percentile, and a floor for sets whose images are all alike.
_ALLOWED = {"layout": (3.5, 0.4), "exposure": (5, 60), "texture": (7, 0.7), "colour": (5, 6)}


def oddities(measures: pd.DataFrame, thumbnails: NDArray[Any]) -> pd.DataFrame:
    """`blank`, `blurred` and `outlying`, at most one of them true, and `oddness` for ranking.

    Oddness is above 1 for the flagged images, and for no others.
    """
    if not len(measures):
        flags = np.zeros(0, bool)
        columns = {"blank": flags, "blurred": flags, "outlying": flags, "oddness": np.zeros(0)}
        return pd.DataFrame(columns, measures.index)
    parts = [_views(thumbnails[at : at + _CHUNK]) for at in range(0, len(thumbnails), _CHUNK)]
    views = {name: np.concatenate([part.pop(name) for part in parts]) for name in _ALLOWED}
    blank = _blank(measures, views["exposure"])
    blur, distance = np.zeros((2, len(blank)))
    judged = ~blank & (measures[["rows", "columns"]].to_numpy().min(axis=1) >= _SMALLEST)
    blur[judged] = _blur(measures.sharpness.to_numpy(float)[judged])
    if (~blank).sum() >= _FEWEST:
        distance[~blank] = _distance({name: view[~blank] for name, view in views.items()})
    oddness = np.maximum(blur, distance)
    return pd.DataFrame(
        {
            "blank": blank,
            "blurred": (blur > 1) & (blur >= distance),
            "outlying": (distance > 1) & (distance > blur),
            "oddness": np.where(blank, oddness.max() + 2, oddness),
        },
        measures.index,
    )


def _views(thumbnails: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
    """Separate descriptions of each image, so that being odd in one is not averaged away."""
    grey = thumbnails["grey"].astype(np.float32)
    pyramid: list[NDArray[Any]] = [grey]
    for _ in range(3):
        rows = pyramid[-1][:, ::2] + pyramid[-1][:, 1::2]
        pyramid.append((rows[..., ::2] + rows[..., 1::2]) / 4)
    layout = pyramid[2].reshape(len(grey), -1)
    ranked = np.sort(layout, axis=1)
    layout = layout - layout.mean(axis=1, keepdims=True)
    steps = [np.abs(np.diff(level, axis=axis)).mean((1, 2)) for level in pyramid for axis in (1, 2)]
    texture = np.log(np.column_stack(steps) + 0.1)
    red, green, blue = np.moveaxis(thumbnails["colour"].reshape(-1, 256, 3).astype("f4"), 2, 0)
    tints = np.sort([red - green, green - blue])[..., [25, 128, 230]]
    return {
        "layout": layout / (np.linalg.norm(layout, axis=1, keepdims=True) + 1),
        "exposure": ranked[:, [12, 38, 77, 128, 178, 217, 243]],  # 5% to 95%
        "texture": texture - texture.mean(axis=1, keepdims=True),
        # The root sets no tint at all well apart from a pale one.
        "colour": np.hstack(list(np.sign(tints) * np.sqrt(np.abs(tints)))),
    }


def _blank(measures: pd.DataFrame, quantiles: NDArray[np.float32]) -> NDArray[np.bool_]:
    contrast, sharpness = measures.contrast.to_numpy(float), measures.sharpness.to_numpy(float)
    # Faintness is relative too, since a whole set may use 10 of its 16 bits.
    faint = contrast <= max(min(0.012, np.quantile(contrast, 0.75) / 5), 1e-5)
    only_noise = (contrast < 0.06) & (sharpness > _NOISE)
    # Empty but for a marker or a caption. A volume's empty middle slice has no lettering.
    span = quantiles[:, -2] - quantiles[:, 1]
    captioned = (
        (span <= 1) & (np.quantile(span, 0.2) > 5) & (measures.lettering.to_numpy(float) > 0)
    )
    return np.asarray(faint | only_noise | captioned)


def _blur(sharpness: NDArray[np.float64]) -> NDArray[np.float64]:
    """Above 1 where sharpness is low for this set, or for any."""
    limit = _BLURRED
    if len(sharpness) >= _FEWEST:  # about three deviations of the logarithm below the median
        low, usual = np.quantile(sharpness + 1e-6, [0.16, 0.5])
        limit = max(limit, usual * min(0.75, (low / usual) ** 3.1))
    return (limit + 0.05) / (sharpness + 0.05)


def _distance(views: dict[str, NDArray[np.float32]]) -> NDArray[np.float64]:
    """Above 1 where an image is far from the set in any view."""
    count = len(views["layout"])
    chosen = np.random.default_rng(0).permutation(count)[:_REFERENCE]
    far = {name: _reach(view, view[chosen]) for name, view in views.items()}
    excess = []
    for name, (spreads, least) in _ALLOWED.items():
        usual, high = np.quantile(far[name], [0.5, 0.9])
        excess.append((far[name] - usual).clip(0) / max(spreads * (high - usual), usual, least))
    distance = np.linalg.norm(excess, axis=0).astype(float)
    # An image that fits the set far better when inverted or turned was stored the wrong way.
    suspects = np.flatnonzero(far["layout"] > np.quantile(far["layout"], 0.8))
    squares = views["layout"][suspects].reshape(-1, 16, 16)
    undone = [-squares, *(np.rot90(squares, turns, (1, 2)) for turns in (1, 2, 3))]
    fits = [_reach(square.reshape(-1, 256), views["layout"][chosen]) for square in undone]
    turned = far["layout"][suspects] / (1.25 * np.min(fits, axis=0) + 0.05)
    distance[suspects] = np.maximum(distance[suspects], turned)
    return np.asarray(distance)


def _reach(points: NDArray[np.float32], reference: NDArray[np.float32]) -> NDArray[np.float32]:
    """How far each point must reach to take in the share `_COMPANY` of the reference."""
    rank = max(2, int(_COMPANY * len(reference)))
    lengths = (reference**2).sum(axis=1)
    squares = (points**2).sum(axis=1)
    for start in range(0, len(points), _CHUNK):
        rest = lengths - 2 * points[start : start + _CHUNK] @ reference.T
        squares[start : start + _CHUNK] += np.partition(rest, rank, axis=1)[:, rank]
    return np.asarray(np.sqrt(squares.clip(0)))
