"""How near an image is to its reference. Both are (slices, channels, rows, columns) in 0-1."""

import math

import torch
from torch import Generator, Tensor
from torch.nn.functional import avg_pool2d

CONTRAST, CT_CONTRAST = 0.1, 50  # a lesion's: of the range, and in Hounsfield units
SURVIVES = 0.5  # the share of its contrast that a lesion must keep
_LESION_WIDTH = 0.015  # of the longer side, and at least 3 pixels
_WINDOW = 7


def psnr(error: float) -> float:
    """Of a mean squared error. A flawless image gets 100 dB."""
    return -10 * math.log10(max(error, 1e-10))


def ssim(image: Tensor, reference: Tensor) -> Tensor:
    """For each slice, as Wang et al. (2004) with a flat window."""
    window = min(_WINDOW, *image.shape[2:])
    moments = (image, reference, image * image, reference * reference, image * reference)
    a, b, aa, bb, ab = (avg_pool2d(own, window, 1) for own in moments)
    sample = window**2 / max(1, window**2 - 1)
    spread, shared = sample * (aa - a * a + bb - b * b), sample * (ab - a * b)
    alike = (2 * a * b + 1e-4) * (2 * shared + 9e-4) / ((a * a + b * b + 1e-4) * (spread + 9e-4))
    return alike.mean(dim=(1, 2, 3))


def lesion(plane: Tensor, contrast: float, random: Generator) -> Tensor:
    """A disc to add to (channels, rows, columns): in tissue, and dark where that is bright."""
    grey = plane.mean(dim=0).cpu()
    radius = max(1.5, _LESION_WIDTH * max(grey.shape) / 2)
    rows, columns = (torch.arange(side) for side in grey.shape)
    inner = [(own >= radius + 1) & (own < len(own) - radius - 1) for own in (rows, columns)]
    tissue = (grey >= grey.mean()) & inner[0][:, None] & inner[1]
    lots = torch.rand(grey.shape, generator=random) + tissue
    row, column = divmod(int(lots.argmax()), len(columns))
    disc = (
        radius + 0.5 - torch.hypot((rows[:, None] - row).float(), (columns - column).float())
    ).clamp(0, 1)
    sign = -1 if (grey * disc).sum() / disc.sum() > 1 - 1.5 * contrast else 1
    return (sign * contrast * disc).to(plane.device)
