"""What is measured in each image, once, when it enters the store."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.lettering import lettering
from vitrail.imaging.image import FULL_CT_WINDOW, Image

MEASURES = ("brightness", "contrast", "sharpness", "lettering")
_WAYS = ((2, 0), (0, 2))  # second derivatives across and down
_SOBEL_GAIN = 64  # of the 5-pixel kernel over a plain second difference
# The variance that rounding to 8 bits, and JPEG at a usual quality, leave in the fine band.
_ROUNDING, _COMPRESSION = 0.01, 0.12


def measure(image: Image, letters: bool = True) -> dict[str, float]:
    """The `MEASURES`. Brightness and contrast are the mean and deviation of grey, from 0 to 1.

    A volume has the brightness and contrast of all its slices. The rest is measured in the middle
    slice, or in the one of most contrast if the middle is nearly empty.
    """
    planes = image.pixels if image.is_volume else image.pixels[None]
    white = 1 if image.units == "hounsfield" else np.iinfo(planes.dtype).max
    grey = _grey(planes[len(planes) // 2], image.units)
    mean, deviation = _moments(grey)
    if image.is_volume:
        means, deviations = np.array([_moments(_grey(plane, image.units)) for plane in planes]).T
        if deviation < deviations.max() / 4:
            grey = _grey(planes[deviations.argmax()], image.units)
        mean, deviation = float(means.mean()), math.sqrt(means.var() + np.mean(deviations**2))
    if grey.dtype != np.uint8:  # 12 bits stored in 16 would otherwise be all but black
        grey = cv2.normalize(grey, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    values = mean / white, deviation / white, _sharpness(grey), lettering(grey) if letters else 0
    return dict(zip(MEASURES, values, strict=True))


def _grey(plane: NDArray[Any], units: str) -> NDArray[Any]:
    if units == "hounsfield":
        low, high = FULL_CT_WINDOW
        plane = np.clip(plane, int(low), int(high)).astype(np.float32, copy=False)
        plane -= low
        plane /= high - low
    return plane[..., 0] if plane.shape[2] == 1 else cv2.cvtColor(plane, cv2.COLOR_RGB2GRAY)


def _moments(plane: NDArray[Any]) -> tuple[float, float]:
    mean, deviation = cv2.meanStdDev(plane)
    return mean.item(), deviation.item()


def _sharpness(grey: NDArray[np.uint8]) -> float:
    """Fine over coarse detail: about 0.3, below 0.12 if blurred, 1.6 for noise.

    A ratio of two bands depends little on contrast, content or size. The fine band stops short of
    single pixels, where noise and JPEG blocks make a blurred image look sharp.
    """
    if min(grey.shape) < 12:
        return 0.0
    quarter = cv2.pyrDown(cv2.pyrDown(grey.astype(np.float32)))
    # The allowance shrinks with contrast, or a faint image would have no fine detail left.
    artefacts = min(_ROUNDING + _moments(grey)[1] ** 2 / 2500, _COMPRESSION)
    fine = [max(_detail(grey, *way, 5) / _SOBEL_GAIN**2 - artefacts, 0) for way in _WAYS]
    coarse = [_detail(quarter, *way, 1) + _ROUNDING for way in _WAYS]
    # Motion blurs one way only. A share of the other way decides where this one has no detail.
    ratios = ((fine[i] + fine[1 - i] / 50) / (coarse[i] + coarse[1 - i] / 50) for i in (0, 1))
    return math.sqrt(min(ratios))


def _detail(plane: NDArray[Any], across: int, down: int, width: int) -> float:
    """The mean square of a derivative, without the border, where padding makes false edges."""
    depth = cv2.CV_16S if plane.dtype == np.uint8 else cv2.CV_32F
    inner = cv2.Sobel(plane, depth, across, down, ksize=width)[1:-1, 1:-1]
    return cv2.norm(inner, cv2.NORM_L2SQR) / inner.size
