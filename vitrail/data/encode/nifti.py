"""NIfTI files."""

import gzip
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode import nifti
from vitrail.data.decode.geometry import Matrix, turned
from vitrail.imaging.grid import Grid
from vitrail.imaging.products import SYNTHESISED


def write_nifti(
    values: NDArray[Any],
    grid: Grid,
    source: bytes,
    is_field: bool = False,
    synthesised: bool = False,
) -> bytes:
    """Of ([slices,] rows, columns, channels). A NIfTI `source` gives the order of axes."""
    import nibabel

    is_flat, values = values.ndim == 3, values.reshape(-1, *values.shape[-3:])
    layout, shape = nifti.layout_of(source) if source.startswith(nifti.SIGNATURES) else (None, ())
    ras = None
    if grid.affine:
        affine = grid.matrix.copy()
        if is_flat:
            affine[:3, 0] = _normal(affine, layout)
        if layout is not None:
            values, affine = _reordered(values, affine, layout)
        ras = np.diag([-1, -1, 1, 1]) @ affine[:, [2, 1, 0, 3]]
    values = values.transpose(2, 1, 0, 3)
    if values.shape[3] > 1:
        values = values[:, :, :, None]  # the fourth axis is time
    else:
        values = values[:, :, 0, 0] if len(shape) == 2 else values[..., 0]
    image: Any = nibabel.Nifti1Image(values, ras)  # type: ignore[no-untyped-call]
    if ras is None:
        lengths = [own or 1 for own in (grid.spacing or ())[::-1]]
        image.header["pixdim"][1 : 1 + len(lengths)] = lengths
    elif np.allclose(np.triu(ras[:3, :3].T @ ras[:3, :3], 1), 0, atol=1e-4):  # a qform has no shear
        image.set_qform(ras, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("vector" if is_field else "none")
    image.header["descrip"] = SYNTHESISED * synthesised
    return gzip.compress(image.to_bytes(), 3, mtime=0)


def _normal(affine: Matrix, layout: Matrix | None) -> Matrix:
    """The step out of a flat image: that of its file, or 1 mm."""
    normal = np.cross(affine[:3, 2], affine[:3, 1])
    if layout is None:
        return np.asarray(normal / np.linalg.norm(normal))
    return np.asarray(
        layout[
            :3, np.abs(normal @ layout[:3, :3] / np.linalg.norm(layout[:3, :3], axis=0)).argmax()
        ]
    )


def _reordered(values: NDArray[Any], affine: Matrix, wanted: Matrix) -> tuple[NDArray[Any], Matrix]:
    """Swap and flip axes, so that each runs as in `wanted`."""
    steps = np.linalg.solve(affine[:3, :3], wanted[:3, :3])
    order = np.abs(steps).argmax(axis=0)
    return turned(values, affine, order, steps[order, range(3)] < 0)
