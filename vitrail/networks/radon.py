"""The Radon transform and filtered back-projection, as sparse matrices that pass gradients."""

import math
import warnings
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, fft
from torch.nn.functional import pad


class _Matrix:
    """A sparse one, whose transpose is made only if gradients pass through it."""

    def __init__(self, matrix: Any, device: torch.device) -> None:
        self.source, self.device = matrix, device
        matrix = matrix.tocsr()
        starts, columns = (
            torch.from_numpy(own.astype(np.int32)) for own in (matrix.indptr, matrix.indices)
        )
        with warnings.catch_warnings(action="ignore"):  # that the format is new in torch
            self.tensor = torch.sparse_csr_tensor(
                starts, columns, torch.from_numpy(matrix.data), matrix.shape
            ).to(device)

    @cached_property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.source.T, self.device)

    def __call__(self, rows: Tensor) -> Tensor:
        product: Tensor = _Product.apply(rows, self)
        return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: _Matrix) -> Tensor:
        context.matrix = matrix
        with torch.autocast(rows.device.type, enabled=False):
            return torch.stack([matrix.tensor @ row.contiguous() for row in rows])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix.transposed(gradient), None


def _interpolation(positions: Any, count: int, place: Any, width: int, gain: Any) -> Any:
    """Row by row, the sum of linear interpolations at (rows, terms) `positions` among `count`."""
    below = np.floor(positions)
    neighbours = np.stack([below, below + 1], axis=-1).astype(np.int32)
    shares = (1 - np.abs(positions[..., None] - neighbours)).astype(np.float32) * np.float32(gain)
    inside = (neighbours >= 0) & (neighbours < count)
    starts = np.r_[0, inside.sum(axis=(1, 2)).cumsum()]
    return sparse.csr_array(
        (shares[inside], place(neighbours)[inside], starts), (len(positions), width)
    )


class Radon:
    """Parallel beams over half a turn, through a square, onto detectors that span its diagonal."""

    def __init__(self, side: int, views: int, device: torch.device) -> None:
        self.side, self.views, self.device = side, views, device
        self.detectors = side + 2 * math.ceil(side * (math.sqrt(2) - 1) / 2)
        self.angles = np.arange(views) * math.pi / views
        self.along, self.across = (
            np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in (side, self.detectors)
        )
        taps = fft.fftfreq(length := 2 * self.detectors, 1 / length).round()
        ramp = torch.where(taps % 2 == 1, -1 / (math.pi * taps) ** 2, 0.25 * (taps == 0))
        self.ramp = fft.rfft(ramp).real.to(device)

    @cached_property
    def _forward(self) -> _Matrix:
        """Joseph's method: a ray is sampled once in each row, or in each column."""
        side, steps, views = self.side, np.arange(self.side, dtype=np.int32)[:, None], []
        for cos, sin in zip(np.cos(self.angles), np.sin(self.angles), strict=True):
            (major, minor), (own, other) = (
                ((cos, sin), (1, side)) if abs(cos) >= abs(sin) else ((sin, cos), (side, 1))
            )
            positions = (self.across[:, None] - self.along * minor) / major + (side - 1) / 2
            views.append(
                _interpolation(
                    positions,
                    side,
                    lambda at, a=own, b=other: at * a + steps * b,
                    side**2,
                    1 / abs(major),
                )
            )
        return _Matrix(sparse.vstack(views), self.device)

    @cached_property
    def _backward(self) -> _Matrix:
        cos, sin = (own(self.angles).astype(np.float32) for own in (np.cos, np.sin))
        positions = (self.along[:, None] * cos + self.along[:, None, None] * sin).reshape(
            -1, self.views
        )
        starts = self.detectors * np.arange(self.views, dtype=np.int32)[:, None]
        middle, width = (self.detectors - 1) / 2, self.views * self.detectors
        matrix = _interpolation(
            positions + middle, self.detectors, lambda at: at + starts, width, math.pi / self.views
        )
        return _Matrix(matrix, self.device)

    def project(self, images: Tensor) -> Tensor:
        square = pad(images, (0, self.side - images.shape[-1], 0, self.side - images.shape[-2]))
        return self._forward(square.flatten(1)).view(-1, 1, self.views, self.detectors)

    def filtered_back(self, sinograms: Tensor, shape: Any) -> Tensor:
        filtered = fft.irfft(fft.rfft(sinograms, 2 * self.detectors) * self.ramp)[
            ..., : self.detectors
        ]
        return self._backward(filtered.flatten(1)).view(-1, 1, self.side, self.side)[
            ..., : shape[0], : shape[1]
        ]


radon = lru_cache(maxsize=4)(Radon)
