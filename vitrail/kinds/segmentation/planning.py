"""Spacing, patch size and normalisation from the data, after nnU-Net (Isensee et al., 2021)."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.imaging.image import Image
from vitrail.imaging.masks import Mask
from vitrail.kinds.dense_model import Survey
from vitrail.kinds.segmentation import Segmentation
from vitrail.kinds.symmetry import mirrored_axes
from vitrail.kinds.tensors import channels_of, median_shape, multiple_of
from vitrail.networks.backbone import size_step
from vitrail.networks.from_monai import MULTIPLES
from vitrail.networks.hybrid import Design, resized
from vitrail.stats.surfaces import dice

_MASKS = 24  # that are looked at
_SURVIVES = 0.98  # the Dice of a mask with itself, once it has been shrunk and enlarged
_THICK = 3  # times the other axes' spacing
_MOST_VOXELS, _MOST_SIDE, _LEAST_SIDE = (48**3, 128**3), (256, 512), (128, 256)  # by `roomy`


def make_plan(kind: Segmentation, survey: Survey) -> Json:
    images = survey.images
    masks = [kind.mask_of(case.target) for case in survey.cases[:_MASKS]]
    spacings = np.array(
        [
            own.spacing_mm if kind.in_mm else np.divide(own.native_shape, own.pixels.shape[:-1])
            for own in images
        ],
        float,
    )
    extent = np.median(spacings * [own.pixels.shape[:-1] for own in images], axis=0)
    if kind.axes == 2:
        plan, design = _flat(survey, masks, extent, kind.in_mm)
    else:
        plan, design = _volumes(survey, masks, spacings, extent)
    mirrored = mirrored_axes(survey, _centres(masks), masks[0].grid.left_right)
    return plan | {
        "preset": survey.preset,
        "design": asdict(design),
        "channels": channels_of(images),
        **_intensities(images[:_MASKS], masks, survey.ct_window),
        "size": max(plan["patch"]),
        "mirror": bool(mirrored),
        "mirrored": mirrored,
        "turn_over": len(mirrored) > 1,
        "batch_size": (8 if kind.axes == 2 else 2) * (2 if survey.roomy else 1),
        "learning_rate": 6e-4,
    }


def _survives(masks: Sequence[Mask], scale: Any) -> bool:
    """`scale` is the share of the native pixels that is kept, along each axis."""
    found = []
    for mask in masks:
        for value in np.flatnonzero(np.bincount(mask.values.ravel())[1:])[:4] + 1:
            part = torch.from_numpy(mask.values == value)
            small = (
                np.maximum(1, np.rint(np.minimum(1, scale(mask)) * part.shape)).astype(int).tolist()
            )
            shrunk = interpolate(part.float()[None, None], small, mode="area")
            found.append(dice(resized(shrunk, part.shape)[0, 0].numpy() > 0.5, part.numpy()))
    return not found or bool(np.mean(found) >= _SURVIVES)


def _flat(survey: Survey, masks: Sequence[Mask], extent: Any, in_mm: bool) -> tuple[Json, Design]:
    """The least size at which the masks keep their shape. Networks answer at half of it."""
    step = size_step(survey.backbone) if survey.backbone else 32
    most, side = 2 * median_shape(survey.images).max(), multiple_of(step, _LEAST_SIDE[survey.roomy])
    while side * 1.25 <= most and not _survives(
        masks, lambda own, at=side: at / 2 / np.array(own.values.shape)
    ):
        side = multiple_of(step, side * 1.25)
    side = survey.size or min(side, multiple_of(step, most))
    patch = min(side, multiple_of(step, _MOST_SIDE[survey.roomy]))
    _require_multiple(patch, MULTIPLES.get(survey.preset, 1), survey.preset)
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


def _volumes(
    survey: Survey, masks: Sequence[Mask], spacings: Any, extent: Any
) -> tuple[Json, Design]:
    spacing, most = np.median(spacings, axis=0), _MOST_VOXELS[survey.roomy]
    if (
        spacing.max() > _THICK * np.sort(spacing)[1]
    ):  # the thinner of thick slices keep their detail
        spacing[spacing.argmax()] = np.percentile(spacings[:, spacing.argmax()], 10)
    # A patch should see much of the image, as far as the masks allow coarser voxels.
    while np.prod(extent / spacing) > 2 * most:
        coarser = np.maximum(spacing, 1.25 * spacing.min())
        if not _survives(masks[:6], lambda own, at=coarser: extent / at / own.values.shape):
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


def _intensities(images: Sequence[Image], masks: Sequence[Mask], window: Sequence[float]) -> Json:
    """CT is scaled by the values in and around structures. Other images each go by their own."""
    if any(own.units != "hounsfield" for own in images):
        return {"window": window, "moments": None}
    inside = []
    for image, mask in zip(images, masks, strict=True):
        where = np.argwhere(mask.values)
        where = where[:: 1 + len(where) // 10_000] * image.pixels.shape[:-1] // mask.values.shape
        around = where + np.random.default_rng(0).integers(-2, 3, where.shape)
        around = around.clip(0, np.subtract(image.pixels.shape[:-1], 1))
        inside += [image.pixels[tuple(own.T)].ravel() for own in (where, around)]
    values = np.concatenate(inside)
    if not len(values):
        return {"window": window, "moments": None}
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    low, high = low - (high - low) / 4 - 1, high + (high - low) / 4 + 1
    unit = ((values - low) / (high - low)).clip(0, 1)
    return {"window": [low, high], "moments": [float(unit.mean()), max(float(unit.std()), 0.1)]}


def _centres(masks: Sequence[Mask]) -> dict[str, list[Any]]:
    centres: dict[str, list[Any]] = {name: [] for name in masks[0].names}
    for mask in masks:
        places = np.argwhere(mask.values)[:: 1 + np.count_nonzero(mask.values) // 100_000]
        for value in np.unique(owners := mask.values[tuple(places.T)]):
            centre = (places[owners == value].mean(axis=0) + 0.5) / mask.values.shape
            centres[mask.names[value - 1]].append(centre)
    return centres
