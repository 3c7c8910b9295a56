"""Spacing, patch size and normalisation from the data, after nnU-Net (Isensee et al., 2021)."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.grid import Grid
from vitrail.kinds.dense_model import Survey
from vitrail.kinds.segmentation import Segmentation
from vitrail.kinds.segmentation.structures import Structures
from vitrail.kinds.symmetry import mirrored_axes
from vitrail.kinds.tensors import channels_of, median_shape, multiple_of
from vitrail.networks.backbone import size_step
from vitrail.networks.from_monai import MULTIPLES
from vitrail.networks.hybrid import Design

_THICK = 3  # times the other axes' spacing
_MOST_VOXELS, _MOST_SIDE, _LEAST_SIDE = (48**3, 128**3), (256, 512), (128, 256)  # by `roomy`


def make_plan(kind: Segmentation, survey: Survey) -> Json:
    images, facts = survey.images, survey.facts()
    seen = Structures.of(kind, survey.cases)
    spacings = np.array(
        [
            own.spacing_mm if kind.in_mm else np.divide(own.native_shape, own.pixels.shape[:-1])
            for own in images
        ],
        float,
    )
    extent = np.median(spacings * [own.pixels.shape[:-1] for own in images], axis=0)
    if kind.axes == 2:
        plan, design = _flat(survey, seen, extent, kind.in_mm)
    else:
        plan, design = _volumes(survey, seen, spacings, extent)
    mirrored = mirrored_axes(survey, seen.centres, Grid.of(images[0]).left_right)
    return (
        facts
        | plan
        | {
            "design": asdict(design),
            "channels": channels_of(images),
            **_intensities(seen.hounsfield if facts["hounsfield"] else []),
            "size": max(plan["patch"]),
            "mirror": bool(mirrored),
            "mirrored": mirrored,
            "turn_over": len(mirrored) > 1,
            "batch_size": (8 if kind.axes == 2 else 2) * (2 if survey.roomy else 1),
            "learning_rate": 6e-4,
        }
    )


def _flat(survey: Survey, seen: Structures, extent: Any, in_mm: bool) -> tuple[Json, Design]:
    """The least size at which the masks keep their shape. Networks answer at half of it."""
    step = size_step(survey.backbone) if survey.backbone else 32
    most, side = 2 * median_shape(survey.images).max(), multiple_of(step, _LEAST_SIDE[survey.roomy])
    while side * 1.25 <= most and not seen.survive(side / 2):
        side = multiple_of(step, side * 1.25)
    side = survey.size or min(side, multiple_of(step, most))
    patch = min(side, multiple_of(step, _MOST_SIDE[survey.roomy]))
    _require_multiple(patch, (MULTIPLES | {"unet": 16}).get(survey.preset, 1), survey.preset)
    design = Design([(2, 2)] * 4, (32, 48, 64, 128), backbone=survey.backbone, size=patch)
    if survey.preset == "transunet":
        design = replace(design, widths=(64, 128, 256, 384), layers=12)
    elif survey.preset == "unet":
        design = Design([(2, 2)] * 5, (16, 32, 64, 128, 256))
    elif survey.preset in ("swin_unet", "ds_transunet"):
        design = _swin(
            replace(design, strides=[(4, 4), *[(2, 2)] * 3], widths=(64, 96, 192, 384)), survey
        )
    # Without a spacing, images are taken to show the same field of view.
    where = {"spacing": [extent.max() / side] * 2} if in_mm else {"shape": [side, side]}
    return where | {"patch": [patch, patch]}, design


def _swin(design: Design, survey: Survey) -> Design:
    dual = survey.preset == "ds_transunet"
    return replace(design, encoder="swin", decoder="swin", layers=0, expands=True, dual=dual)


def _require_multiple(side: int, step: int, preset: str) -> None:
    if side % step:
        raise InputError(
            f"params.yaml: train.image_size: expected a multiple of {step} for {preset}, found "
            f"{side}. Use {multiple_of(step, side)}."
        )


def _volumes(survey: Survey, seen: Structures, spacings: Any, extent: Any) -> tuple[Json, Design]:
    spacing, most = np.median(spacings, axis=0), _MOST_VOXELS[survey.roomy]
    if (
        spacing.max() > _THICK * np.sort(spacing)[1]
    ):  # the thinner of thick slices keep their detail
        spacing[spacing.argmax()] = np.percentile(spacings[:, spacing.argmax()], 10)
    # A patch should see much of the image, as far as the masks allow coarser voxels.
    while np.prod(extent / spacing) > 2 * most:
        coarser = np.maximum(spacing, 1.25 * spacing.min())
        if not seen.survive(extent / coarser):
            break
        spacing = coarser
    patch = np.minimum(extent / spacing, survey.size or np.inf)
    while not survey.size and np.prod(patch) > most:
        patch[(patch * spacing).argmax()] *= 0.95

    # An axis is pooled, and convolved, only once the others are nearly as coarse as it is.
    strides, kernels, step = [], [], np.ones(3, int)
    for stage in range(5):
        fine = spacing * step < 2 * (spacing * step).min()
        stride = 1 + (fine & (patch / step >= 8) & (stage > 0))
        if stage > 1 and (stride.max() == 1 or np.prod(patch / step) <= 400):
            break
        step = step * stride
        strides.append(stride.tolist())
        kernels.append(np.where(spacing * step < 2 * (spacing * step).min(), 3, 1).tolist())
    first = 32 if survey.roomy else 16
    design = Design(strides, [min(256, first << n) for n in range(len(strides))], kernels)
    if survey.preset == "transunet":
        design = replace(design, layers=12)
    elif survey.preset in ("swin_unet", "ds_transunet"):
        design = _swin(Design(strides[1:], design.widths[1:]), survey)
    step = np.maximum(step, MULTIPLES.get(survey.preset, 1))
    sides = [
        math.ceil(side / own - 0.1) * own or own
        for side, own in zip(patch, step.tolist(), strict=True)
    ]
    if survey.preset == "swin_unetr" and max(sides) == 32:  # its last map would be one voxel
        sides[1] = 64
    return {"spacing": spacing.tolist(), "patch": sides}, design


def _intensities(inside: Sequence[Any]) -> Json:
    """CT is scaled by the values in and around structures. Other images each go by their own."""
    if not inside:
        return {"moments": None}
    values = np.concatenate(inside)
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    low, high = low - (high - low) / 4 - 1, high + (high - low) / 4 + 1
    unit = ((values - low) / (high - low)).clip(0, 1)
    return {"window": [low, high], "moments": [float(unit.mean()), max(float(unit.std()), 0.1)]}
