"""How a scanner degrades an image, and how an estimate is held to what was measured.

Images are (slices, channels, rows, columns).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, fft
from torch.nn.functional import avg_pool2d, interpolate, pad

from vitrail.networks.radon import radon

_PLANE = (-2, -1)
_ATTENUATION = 8  # along a diameter of white, which is about that of a body


@dataclass
class Measured:
    """An image that is taken as it comes."""

    first: Tensor  # the classical estimate

    def start(self) -> Tensor:
        return self.first

    def mismatch(self, estimate: Tensor) -> Tensor:
        """What an estimate lacks of the measurements, as an image with the channels of `first`."""
        return self.first - estimate

    def agree(self, estimate: Tensor) -> Tensor:
        """The nearest estimate that has exactly what was measured, where that can be had."""
        return estimate

    def finish(self, estimate: Tensor) -> Tensor:
        return estimate


def noisy(values: Tensor, deviation: float, random: Generator | None) -> Tensor:
    if not deviation:
        return values
    return values + deviation * torch.randn(values.shape, dtype=values.dtype, generator=random).to(
        values.device
    )


class Downsampled(Measured):
    def __init__(self, small: Tensor, factor: int) -> None:
        super().__init__(interpolate(small, scale_factor=factor, mode="bicubic"))
        self.small, self.factor = small, factor

    def mismatch(self, estimate: Tensor) -> Tensor:
        lacking = self.small - avg_pool2d(estimate, self.factor)
        return interpolate(lacking, scale_factor=self.factor)

    def agree(self, estimate: Tensor) -> Tensor:
        return estimate + self.mismatch(estimate)


def to_kspace(images: Tensor) -> Tensor:
    centred: Tensor = fft.fftshift(fft.fft2(fft.ifftshift(images, _PLANE), norm="ortho"), _PLANE)
    return centred


def from_kspace(kspace: Tensor) -> Tensor:
    centred: Tensor = fft.fftshift(fft.ifft2(fft.ifftshift(kspace, _PLANE), norm="ortho"), _PLANE)
    return centred


def combined(coils: Tensor) -> Tensor:
    """The root sum of squares."""
    return torch.view_as_real(coils).square().sum(dim=(1, -1))[:, None].add(1e-12).sqrt()


def line_mask(
    shape: Any, acceleration: float, centre: float, factor: int, random: Generator | None
) -> Tensor:
    """Columns at random but for the central share, within 1 / `factor` of k-space."""
    down, across = ((torch.arange(side) - side // 2 + 0.25).abs() for side in shape)
    band = len(across) / factor
    lots = torch.rand(len(across), generator=random) + (across > band / 2)
    lots[across.argsort()[: max(1, round(band * centre))]] = -1
    columns = lots.argsort().argsort() < max(round(band / acceleration), int((lots < 0).sum()))
    mask: Tensor = columns & (down <= len(down) / factor / 2 + 0.25)[:, None]
    return mask


class Undersampled(Measured):
    """K-space of (slices, coils, rows, columns). An estimate is a real and an imaginary part."""

    def __init__(self, kspace: Tensor, mask: Tensor) -> None:
        self.kspace, self.mask = kspace * mask, mask
        super().__init__(combined(from_kspace(self.kspace)))
        opposite = [
            (2 * (side // 2) - torch.arange(side, device=mask.device)) % side for side in mask.shape
        ]
        paired = mask & mask[opposite[0]][:, opposite[1]]
        # The lines that are measured on both sides of the centre give each coil's phase and gain.
        middle = mask.shape[1] // 2
        reach = int(paired[mask.shape[0] // 2, middle:].cumprod(0).sum())
        taper = (
            1 - (torch.arange(mask.shape[1], device=mask.device) - middle).abs() / max(reach, 1)
        ).clamp(min=0)
        smooth = from_kspace(self.kspace * paired * taper)
        self.coils = smooth / combined(smooth)
        self.doubling = 2 - paired.float()

    def _seen(self, estimate: Tensor) -> Tensor:
        return to_kspace(self.coils * torch.complex(*estimate.chunk(2, dim=1)))

    def _image(self, kspace: Tensor) -> Tensor:
        image = (self.coils.conj() * from_kspace(kspace)).sum(dim=1)
        return torch.stack([image.real, image.imag], dim=1)

    def start(self) -> Tensor:
        return self._image(self.kspace)

    def mismatch(self, estimate: Tensor) -> Tensor:
        """As partial Fourier imaging has it: of a real image, each line tells its opposite too."""
        lacking = self.kspace - self.mask * self._seen(pad(estimate[:, :1], (0, 0, 0, 0, 0, 1)))
        return self._image(lacking * self.doubling)[:, :1]

    def agree(self, estimate: Tensor) -> Tensor:
        return estimate + self._image(self.kspace - self.mask * self._seen(estimate))

    def finish(self, estimate: Tensor) -> Tensor:
        return combined(from_kspace(torch.where(self.mask, self.kspace, self._seen(estimate))))


class Projected(Measured):
    def __init__(
        self, images: Tensor, views: int, photons: float | None, random: Generator | None
    ) -> None:
        self.shape = images.shape[2:]
        self.radon = radon(max(self.shape), views, images.device)
        self.sinograms = self.radon.project(images)
        if photons:
            scale = _ATTENUATION / self.radon.side
            counts = torch.poisson(photons * (-scale * self.sinograms.cpu()).exp(), random)
            self.sinograms = (photons / counts.clamp(min=1)).log().to(images.device) / scale
        super().__init__(self.radon.filtered_back(self.sinograms, self.shape))

    def mismatch(self, estimate: Tensor) -> Tensor:
        return self.radon.filtered_back(self.sinograms - self.radon.project(estimate), self.shape)

    def between(self) -> Tensor:
        """Halfway from each view to the next. Half a turn on, a view is the first one reversed."""
        following = torch.cat([self.sinograms[:, :, 1:], self.sinograms[:, :, :1].flip(-1)], dim=2)
        return (self.sinograms + following) / 2

    def with_views(self, between: Tensor) -> Tensor:
        doubled = torch.stack([self.sinograms, between], dim=3).flatten(2, 3)
        return radon(self.radon.side, doubled.shape[2], doubled.device).filtered_back(
            doubled, self.shape
        )
