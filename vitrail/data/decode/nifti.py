"""NIfTI 1 and 2, plain or gzipped."""

import gzip
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.geometry import Matrix, flat, in_standard_view, spacing_of
from vitrail.data.decode.limits import Unreadable, check_bytes, check_extent
from vitrail.data.decode.reading import Reading, extremes, grey_if_colourless, linear
from vitrail.imaging.products import SYNTHESISED

_GZIP = b"\x1f\x8b"
# A header opens with its own length, in the file's byte order.
_NIFTI1, _NIFTI2 = ((size.to_bytes(4, "little"), size.to_bytes(4, "big")) for size in (348, 540))
SIGNATURES = (_GZIP, *_NIFTI1, *_NIFTI2)
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # metres and microns. Writers that set no unit mean mm.


def _opened(content: bytes) -> tuple[Any, io.BufferedIOBase, float]:
    """Its header, the rest, and the millimetres in its unit."""
    source = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=source) if content.startswith(_GZIP) else source
    header = _header(stream.read(540))
    return header, stream, _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)


def layout_of(content: bytes) -> tuple[Matrix | None, tuple[int, ...]]:
    """The affine of its axes as they lie in the file, and its shape."""
    header, _, unit = _opened(content)
    return _affine(header, unit), header.get_data_shape()


def read_nifti(content: bytes) -> Reading:
    header, stream, unit = _opened(content)
    values = grey_if_colourless(_values(header, stream))
    affine = _affine(header, unit)
    if affine is None:
        spacing = np.abs(header["pixdim"][3:0:-1].astype(float)) * unit
    else:
        values, affine, spacing = in_standard_view(values, affine)
    if len(values) == 1:
        values, spacing = values[0], spacing[1:]
        if affine is not None:
            affine[:, 0] = 0
    levels = extremes(values)
    hounsfield = levels[0] <= -900 and _is_ct(values)
    is_picture = values.dtype == np.uint8 and (values.ndim == 3 or values.shape[-1] == 3)
    return Reading(
        values,
        None if hounsfield or is_picture else levels,
        hounsfield,
        spacing_of(spacing.tolist()),
        None if affine is None else flat(affine),
        header={SYNTHESISED: "YES"} if header["descrip"].item() == SYNTHESISED.encode() else {},
    )


def _header(head: bytes) -> Any:
    import nibabel

    if not head.startswith((*_NIFTI1, *_NIFTI2)):
        raise Unreadable("a gzip file that holds no NIfTI image. Unpack it first")
    kind: Any = nibabel.Nifti1Header if head.startswith(_NIFTI1) else nibabel.Nifti2Header
    # nibabel's check would replace a voxel size of 0 with 1.
    header = kind(head[: kind.sizeof_hdr], check=False)
    if header["magic"].item() != kind.single_magic:
        raise Unreadable("the header half of an .hdr and .img pair. Convert the pair to .nii")
    return header


def _values(header: Any, stream: io.BufferedIOBase) -> NDArray[Any]:
    """(k, j, i, channels), which is the order in the file, with slope and intercept applied."""
    columns, rows, slices, *others = (*map(int, header.get_data_shape()), 1, 1)
    if (volumes := math.prod(others)) != 1:
        raise Unreadable(
            f"holds {volumes:,} volumes (times or channels), and one is expected. "
            "Save each in a file of its own"
        )
    dtype, channels = header.get_data_dtype(), 1
    if dtype.names == ("R", "G", "B"):
        dtype, channels = np.dtype(np.uint8), 3
    if dtype.kind not in "uif" or dtype.itemsize > 8:
        raise Unreadable("a NIfTI data type that is not supported, such as complex numbers")
    check_extent(slices, rows, columns, channels, dtype.itemsize)
    start = max(header.get_data_offset(), header.single_vox_offset)
    size = slices * rows * columns * channels * dtype.itemsize
    check_bytes(start + size)
    stream.seek(start)
    values = np.frombuffer(stream.read(size), dtype).reshape(slices, rows, columns, channels)
    stream.read(1)  # gzip compares its checksum on reaching the end
    values = values.astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    return values if channels == 3 or slope is None else linear(values, slope, intercept)


def _affine(header: Any, unit: float) -> Matrix | None:
    if header["sform_code"] > 0:
        ras = header.get_sform()
    elif header["qform_code"] > 0 and (header["pixdim"][1:4] > 0).all():
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1
        ras = header.get_qform()
    else:
        return None
    if not np.isfinite(ras).all() or np.linalg.matrix_rank(ras[:3, :3]) < 3:
        return None
    return np.asarray(np.diag([-unit, -unit, unit, 1]) @ ras[:, [2, 1, 0, 3]])


def _is_ct(values: NDArray[Any]) -> bool:
    """NIfTI names no modality. Only CT has air near -1000, nothing just below it, and tissue."""
    below, air, tissue = (
        np.count_nonzero((values >= low) & (values <= high)) / values.size
        for low, high in ((-1400, -1200), (-1100, -900), (-200, 200))
    )
    return bool(min(air, tissue) >= 0.001 and below < air / 10)
