"""Every preset of the dense kinds, and the parts that they share."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from dense import PRESETS, built, learns_and_answers
from skimage import data, metrics, transform

from vitrail.errors import InputError
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import UNDERSAMPLED, Image
from vitrail.imaging.masks import Mask
from vitrail.kinds import KINDS
from vitrail.kinds.base import TargetRules
from vitrail.kinds.dense_model import Case, Survey
from vitrail.kinds.reconstruction import quality
from vitrail.kinds.segmentation import windows
from vitrail.networks import operators, warping
from vitrail.networks.attention import Swin
from vitrail.networks.device import guard_small_maps
from vitrail.networks.hybrid import resized


@pytest.mark.parametrize(
    ("name", "preset"), [*PRESETS, ("segmentation", "test_vit"), ("detection", "test_vit")]
)
def test_a_preset_learns_from_single_images(name, preset):
    outcome = learns_and_answers(*built(name, preset))
    if preset == "cell_detr":
        assert all(box[-1] for box in json.loads(outcome.row["boxes"])["boxes"])


@pytest.mark.parametrize(
    ("name", "preset"), [own for own in PRESETS if own[0] in ("segmentation", "registration")]
)
def test_a_preset_learns_from_volumes(name, preset):
    learns_and_answers(*built(name, preset, volume=True), steps=2)


@pytest.mark.parametrize("operator", ["radon", "downsample", "noise"])
def test_each_operator_serves_the_hybrid(operator):
    learns_and_answers(*built("reconstruction", "hybrid", volume=True, operator=operator))


def test_a_preset_that_does_not_suit_the_data_is_refused():
    with pytest.raises(InputError, match="Did you mean `transunet`"):
        built("segmentation", "trans_unet")
    with pytest.raises(InputError, match="slater is for the operator"):
        built("reconstruction", "slater", operator="noise")


def test_a_class_that_keeps_to_one_side_is_never_mirrored():
    assert not built("segmentation", "hybrid")[0].plan["mirror"]
    assert not built("detection", "hybrid")[0].plan["mirror"]


@pytest.mark.parametrize("name", ["segmentation", "detection"])
def test_augmentation_moves_the_labels_with_the_image(name):
    model, cases = built(name, "cell_detr" if name == "detection" else "hybrid")
    model.plan |= {"mirror": True, "turn_over": True, "mirrored": [0, 1]}
    example = {k: torch.tensor(own) for k, own in model.example(cases[0]).items()}
    for _ in range(12):
        if name == "segmentation":
            pixels, labels = model._patch(example, 1)
            assert ((pixels > 2.2) == (labels == 2)).float().mean() > 0.985
            continue
        pixels, objects = model._augmented(example, 1)
        where = torch.nonzero(pixels[0, 0] > 1.1).flip(1) + 0.5
        assert objects.boxes[-1, :2] * 64 == pytest.approx(
            (where.amin(0) + where.amax(0)) / 2, abs=1.5
        )
        assert torch.nonzero(objects.masks[-1] > 0.5).float().mean(0).flip(0) / 2 == pytest.approx(
            where.mean(0), abs=1.5
        )


@pytest.mark.parametrize("shape", [(37, 20, 9), (3, 5, 40), (8, 8, 8)])
def test_windows_hold_one_slab_and_put_each_voxel_back(shape):
    volume, asked = torch.rand(2, *shape), []

    def slab(start, stop):
        asked.append(stop - start)
        return volume[:, start:stop]

    planes = list(windows.slide(lambda own: own, slab, shape, (8, 8, 8)))
    assert torch.allclose(torch.stack(planes, dim=1), volume, atol=1e-5)
    assert max(asked) <= 8
    larger = torch.nn.functional.interpolate(volume[None], (50, 21, 30), mode="trilinear")[0]
    assert (
        windows.labelled(iter(planes), shape[0], (50, 21, 30)) == larger.argmax(0).numpy()
    ).mean() > 0.999


def test_a_thick_axis_is_pooled_only_once_the_others_have_caught_up():
    labels = np.zeros((12, 96, 96), np.uint8)
    labels[4:8, 40:44, 40:44] = 1
    image = Image(np.int16(labels)[..., None] * 80 + 20, "hounsfield", labels.shape, (5, 1, 1))
    target = Mask(labels, ("lesion",), Grid.of(image)).text()
    kind = KINDS["segmentation"].fit(pd.Series([target]), TargetRules())
    survey = Survey(
        "hybrid", None, [Case([image], target)], False, False, None, None, [-1000, 1000]
    )
    plan = kind.model_type().make_plan(kind, survey)
    assert plan["spacing"] == [5, 1, 1]
    assert [own[0] for own in plan["design"]["strides"]][:3] == [1, 1, 1]
    assert plan["design"]["kernels"][0] == [1, 3, 3]
    assert plan["window"][0] <= 20 < 100 < plan["window"][1] < 1000


@pytest.mark.parametrize("axes", [2, 3])
def test_a_window_sees_only_itself(axes):
    block, maps = Swin(32, axes, shifted=True), torch.randn(1, 32, *[9] * axes, requires_grad=True)
    block(maps)[(0, slice(None), *[0] * axes)].square().sum().backward()
    assert torch.nonzero(maps.grad[0, 0]).amax(dim=0).tolist() == [block.shift - 1] * axes


def test_gradients_over_thin_maps_are_right_in_bf16():
    layer, maps = torch.nn.Conv3d(32, 32, 3, padding=1), torch.randn(2, 32, 2, 12, 10)
    guard_small_maps(layer)
    (exact,) = torch.autograd.grad(layer(maps).square().sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(maps.contiguous(memory_format=torch.channels_last_3d))
    assert (
        torch.autograd.grad(outputs.float().square().sum(), layer.weight)[0] - exact
    ).norm() < 0.02 * exact.norm()


def test_filtered_back_projection_is_as_good_as_scikit_images():
    phantom, angles = (
        transform.resize(data.shepp_logan_phantom(), (127, 127)),
        np.arange(48) * 180 / 48,
    )
    theirs = transform.iradon(
        transform.radon(phantom, angles, circle=False), angles, circle=False, output_size=127
    )
    ours = (
        operators.Projected(torch.tensor(phantom).float()[None, None], 48, None, None)
        .first[0, 0]
        .numpy()
    )
    levels = [metrics.peak_signal_noise_ratio(phantom, own, data_range=1) for own in (ours, theirs)]
    assert levels[0] == pytest.approx(levels[1], abs=0.5)
    as_planes = (torch.tensor(own)[None, None].double() for own in (ours, phantom))
    assert quality.ssim(*as_planes).item() == pytest.approx(
        metrics.structural_similarity(ours.astype(float), phantom, data_range=1)
    )
    assert quality.psnr(np.mean((ours - phantom) ** 2)) == pytest.approx(levels[0])


@pytest.mark.parametrize("columns", [35, 320])
def test_a_line_mask_keeps_its_share_and_the_centre(columns):
    mask = operators.line_mask((8, columns), 4, 0.08, 1, torch.Generator().manual_seed(0))
    assert (mask == mask[0]).all()
    assert mask[0].sum() == round(columns / 4)
    assert mask[
        0, columns // 2 - int(columns * 0.04) + 1 : columns // 2 + int(columns * 0.04)
    ].all()


def test_an_estimate_is_held_to_the_lines_that_were_measured():
    kspace = operators.to_kspace(torch.randn(2, 1, 12, 20, dtype=torch.complex64))
    mask = operators.line_mask((12, 20), 2, 0.2, 1, None)
    measured = operators.Undersampled(kspace, mask)
    assert torch.allclose(
        measured._seen(measured.agree(torch.randn(2, 2, 12, 20))) * mask, kspace * mask, atol=1e-3
    )


def test_a_model_that_smooths_lesions_away_fails_to_keep_them(monkeypatch):
    model, cases = built("reconstruction", "hybrid", operator="noise")
    with torch.no_grad():
        assert model.eval().infer(cases[0]).row["lesion_survival"] == 1
        forward = model.cascade.forward
        monkeypatch.setattr(
            model.cascade,
            "forward",
            lambda own: (made := forward(own))._replace(image=warping.local_mean(made.image, 9)),
        )
        assert model.infer(cases[0]).row["lesion_survival"] == 0


def test_a_fold_is_counted_and_a_stretch_is_not():
    field = torch.zeros(1, 3, 6, 6, 10)
    field[0, 0] = torch.arange(10) * 0.5 / 5
    assert warping.folding_and_reach(field, (6, 6, 10)) == pytest.approx((0, 2.25))
    field[0, 0, :, :, 4] += 2 / 5
    assert warping.folding_and_reach(field, (6, 6, 10))[0] == pytest.approx(1 / 9)


@pytest.mark.parametrize("shape", [(13, 9), (11, 7, 9)])
def test_a_field_in_slabs_is_the_whole_field(monkeypatch, shape):
    torch.manual_seed(0)
    field, image = torch.randn(1, len(shape), *[5] * len(shape)) / 3, torch.rand(1, 1, *shape)
    whole = warping.folding_and_reach(field, shape)
    monkeypatch.setattr(warping, "_SLAB", 2 * np.prod(shape[1:]))
    assert warping.folding_and_reach(field, shape) == pytest.approx(whole)
    assert whole[0] > 0
    assert torch.allclose(
        warping.warp_onto(image, field, shape),
        warping.warp(image, resized(field, shape)),
        atol=1e-4,
    )


def test_a_small_rare_class_keeps_the_voxels_fine():
    def spacing(with_lesion):
        labels = np.zeros((96, 96, 96), np.uint8)
        labels[8:88, 8:88, 8:88] = 1
        image = Image(labels[..., None] * 90, "display", labels.shape, (1, 1, 1))
        targets = [Mask(labels, ("organ",), Grid.of(image)).text()] * 30
        labels[41:61:2, 41:44, 41:44] = 2
        targets += [Mask(labels, ("organ", "spot"), Grid.of(image)).text()] * with_lesion
        kind = KINDS["segmentation"].fit(pd.Series(targets), TargetRules())
        cases = [Case([image], own) for own in targets]
        survey = Survey("hybrid", None, cases, False, False, None, None, [0, 1])
        return kind.model_type().make_plan(kind, survey)["spacing"][0]

    assert spacing(with_lesion=True) == 1 < spacing(with_lesion=False)


def test_a_plane_or_a_phase_that_training_never_had_is_refused():
    model, cases = built("segmentation", "hybrid", volume=True)
    model.plan["planes"] = ["axial"]
    axial, sagittal = (
        replace(cases[0].images[0], affine=tuple(np.eye(4)[[*own, 3]].ravel()))
        for own in ([2, 1, 0], [0, 1, 2])
    )
    assert (model.refusal(axial), model.refusal(sagittal)[:11]) == (None, "is sagittal")
    model, cases = built("reconstruction", "hybrid")
    assert "images alone" in model.refusal(replace(cases[0].images[0], header={UNDERSAMPLED: ""}))
