"""Small patches that recur, pixel for pixel, in the images of one class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.stats import binom

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.text import counted, percent, some

_WINDOW, _STRIDE = 4, 2  # of a thumbnail's 64 pixels
_LEVELS, _SAME = 16, 6  # grey levels: in a bucket, and within which a pixel agrees
_LEAST_PATIENTS, _PURITY, _CHANCE = 8, 0.9, 1e-3
_LARGEST = 16  # pixels a side. More is a frame, a vignette or the background.
_MOST_IMAGES, _MOST_TRIED = 20_000, 300


def find_triggers(data: Audited) -> Iterator[Finding]:
    if not data.config.label:
        return
    data = data.thinned(_MOST_IMAGES)
    classes = data.classes.assign(**{"without any finding": ~data.classes.any(axis=1)})
    for rows, class_, (down, across) in repeated_patches(
        data.images[1]["grey"], classes.to_numpy(), data.patients
    ):
        name, files = classes.columns[class_], sorted(data.used.image.iloc[rows])
        yield finding(
            "shortcut",
            "warn",
            ["patch", name, f"{down:.1f} {across:.1f}"],
            len(files),
            f"The same small patch, {across:.0%} across and {down:.0%} down, is in "
            f"{counted(len(files), 'image')}, of which {percent(classes[name].iloc[rows].mean())} "
            f"are `{name}`: {some(files, 3)}.",
            "A model can learn a marker or a planted trigger in place of the disease. Look at "
            "them, and set gates.backdoor.",
            [data.config.label],
            files,
        )


def repeated_patches(
    grey: NDArray[Any], truth: NDArray[Any], patients: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], int, tuple[float, float]]]:
    """For each: the images that have it, their class, and its centre as shares of the sides."""
    firsts, told = np.unique(patients, return_index=True)[1], np.zeros(grey.shape[1:], bool)
    rates = truth[firsts].mean(axis=0)
    buckets = sorted(_buckets(grey, truth, patients, rates), key=lambda own: own[0])
    # Flat windows recur by nature, and would crowd the others out.
    sharp = [own for own in buckets if np.ptp(grey[own[1][0]][own[3]]) > 4 * _LEVELS]
    for _, rows, class_, window in sharp[:_MOST_TRIED] + buckets[:_MOST_TRIED]:
        if told[window].any():
            continue
        usual = np.median(grey[rows], axis=0)
        regions = ndimage.label((np.abs(grey[rows] - usual) <= _SAME).mean(axis=0) >= _PURITY)[0]
        if not regions[window].all():
            continue
        patch = regions == regions[window].max()
        # A pasted patch is alike in all, and what lies around it is not.
        around = ndimage.binary_dilation(patch, iterations=3) & ~ndimage.binary_dilation(patch)
        if (
            max(np.ptp(np.nonzero(patch), axis=1)) >= _LARGEST
            or np.median(grey[rows][:, around].std(axis=0)) < 2 * _SAME
        ):
            continue
        rows = np.flatnonzero(
            (np.abs(grey[:, patch] - usual[patch]) <= _SAME).mean(axis=1) >= _PURITY
        )
        if len(rows) and _chance(truth[rows, class_], patients[rows], rates[class_]) < _CHANCE:
            told |= patch
            down, across = np.add(ndimage.center_of_mass(patch), 0.5) / len(patch)
            yield rows, class_, (down, across)


def _chance(has: NDArray[Any], patients: NDArray[Any], rate: float) -> float:
    """That as many of these patients would have the class anyway."""
    has = has[np.unique(patients, return_index=True)[1]]
    if len(has) < _LEAST_PATIENTS or has.mean() < _PURITY:
        return 1
    return float(binom.sf(has.sum() - 1, len(has), rate))


def _buckets(
    grey: NDArray[Any], truth: NDArray[Any], patients: NDArray[Any], rates: NDArray[Any]
) -> Iterator[tuple[float, NDArray[Any], int, tuple[slice, slice]]]:
    """Images whose window rounds to the same numbers. Two roundings, since noise crosses one."""
    mix = np.random.default_rng(0).integers(1, 2**62, _WINDOW**2, np.uint64)
    starts = range(0, grey.shape[1] - _WINDOW + 1, _STRIDE)
    for shift in (0, _LEVELS // 2):
        rounded = ((grey.astype(np.uint16) + shift) // _LEVELS).transpose(1, 2, 0).copy()
        for window in (
            (slice(a, a + _WINDOW), slice(b, b + _WINDOW)) for a in starts for b in starts
        ):
            keys = np.einsum("p,pi->i", mix, rounded[window].reshape(len(mix), -1))
            # Most keys are rare. Counting them is quick, and placing them all is not.
            common, counts = np.unique(keys, return_counts=True)
            common, counts = common[counts >= _LEAST_PATIENTS], counts[counts >= _LEAST_PATIENTS]
            if not len(common):
                continue
            codes = np.searchsorted(common[:-1], keys)
            members = np.flatnonzero(common[codes] == keys)
            codes = codes[members]
            shares = np.stack([np.bincount(codes, own) for own in truth[members].T]) / counts
            for class_, code in np.argwhere(shares >= _PURITY):
                if rates[class_] ** counts[code] < _CHANCE**0.5:
                    rows = members[codes == code]
                    chance = _chance(truth[rows, class_], patients[rows], rates[class_])
                    if chance < _CHANCE**0.5:
                        yield chance, rows, int(class_), window
