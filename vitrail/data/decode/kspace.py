"""MRI k-space in fastMRI's layout: an HDF5 file with a complex data set `kspace`."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from vitrail.data.decode.limits import Unreadable, check_extent
from vitrail.data.decode.reading import Reading, extremes
from vitrail.imaging.image import UNDERSAMPLED

HDF5 = b"\x89HDF\r\n\x1a\n"


def read_kspace(content: bytes) -> Reading:
    """The pixels are the root sum of squares over the coils."""
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        # A link or a virtual data set would be read from another file.
        own = (
            file["kspace"] if isinstance(file.get("kspace", getlink=True), h5py.HardLink) else None
        )
        if not (isinstance(own, h5py.Dataset) and own.dtype.kind == "c" and own.ndim in (3, 4)):
            raise Unreadable(
                "an HDF5 file with no complex `kspace` of (slices, [coils,] rows, columns)"
            )
        if own.is_virtual or own.external:
            raise Unreadable("an HDF5 file whose k-space lies in other files. Save it in one")
        slices, coils, rows, columns = own.shape if own.ndim == 4 else (len(own), 1, *own.shape[1:])
        check_extent(slices, rows, columns, coils, own.dtype.itemsize)
        kspace = own[()].astype(np.complex64, copy=False).reshape(slices, coils, rows, columns)
        has_mask = "mask" in file and not np.all(
            file["mask"].shape == (columns,) and file["mask"][()]
        )

    hybrid = _centred(kspace, fft.ifft, 2)
    if rows > 1.5 * columns:  # the readout is oversampled twice, and half of the image is air
        hybrid = hybrid[:, :, rows // 4 : rows // 4 + rows // 2]
    values = np.linalg.norm(_centred(hybrid, fft.ifft, 3), axis=1)[..., None]
    white = extremes(values)[1] or 1
    has_gaps = (np.diff(np.flatnonzero(kspace.any(axis=(0, 1, 2)))) > 1).any()
    header = {UNDERSAMPLED: "YES"} if has_mask or has_gaps else {}
    return Reading(
        values,
        (0, white),
        modality="MR",
        header=header,
        kspace=_centred(hybrid / white, fft.fft, 2),
    )


def _centred(values: NDArray[Any], transform: Callable[..., Any], axis: int) -> NDArray[Any]:
    return fft.fftshift(transform(fft.ifftshift(values, axis), axis=axis, norm="ortho"), axis)
