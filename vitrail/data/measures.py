"""What is measured in each image, once, when it enters the store."""

import cv2
import numpy as np

from vitrail.data.image import Image
from vitrail.data.lettering import lettering

MEASURES = ("brightness", "contrast", "sharpness", "lettering")


def measure(image: Image) -> dict[str, float]:
    shown = image.preview()
    grey = shown[..., 0] if shown.shape[2] == 1 else cv2.cvtColor(shown, cv2.COLOR_RGB2GRAY)
    mean, spread = (value.item() for value in cv2.meanStdDev(grey))
    sharpness = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() / (spread + 1)
    values = mean / 255, spread / 255, sharpness, lettering(np.asarray(grey, np.uint8))
    return dict(zip(MEASURES, values, strict=True))
