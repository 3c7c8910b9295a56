import numpy as np
import pandas as pd
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vitrail.imaging.boxes import Box, Boxes
from vitrail.imaging.grid import Grid
from vitrail.imaging.masks import Mask
from vitrail.kinds.base import TargetRules
from vitrail.kinds.detection import Detection
from vitrail.kinds.segmentation import Segmentation
from vitrail.stats.estimates import Engine
from vitrail.stats.scored import ScoredMeans

SPACING = (3.0, 0.5, 0.8)
KIND = Segmentation(["a"], {"a": 1}, 3, True)


def levels(scored, count):
    return {own.name: own for own in Engine(scored, np.arange(count)).overall(["level"])}


def mask(*boxes):
    values = np.zeros((10, 30, 30), np.uint8)
    for box in boxes:
        values[box] = 1
    return Mask(values, ("a",), Grid(values.shape, SPACING))


def figures(found, true):
    results = pd.DataFrame([KIND.row_of(found)])
    return {
        k: own.item() for k, own in KIND.scored(results, pd.Series([true.text()])).values.items()
    }


def test_overlap_and_distances_are_monais():
    from monai import metrics

    found, true = mask(np.s_[2:6, 4:20, 5:15], np.s_[8, 25, 25]), mask(np.s_[3:8, 6:18, 9:22])
    pair = [torch.tensor(own.values)[None, None] for own in (found, true)]
    own, terms = figures(found, true), {"include_background": True, "spacing": SPACING}
    assert own["dice"] == pytest.approx(metrics.compute_dice(*pair).item())
    assert own["hd95"] == pytest.approx(
        metrics.compute_hausdorff_distance(*pair, percentile=95, **terms).item()
    )
    assert own["surface_dice"] == pytest.approx(
        metrics.compute_surface_dice(*pair, [2], **terms).item()
    )


def test_sizes_are_in_millimetres_and_the_diameter_is_of_the_largest_part():
    row = KIND.row_of(mask(np.s_[2:4, 0:9, 0:16], np.s_[9, 29, 29]))
    assert row["volume_a"] == pytest.approx((2 * 9 * 16 + 1) * 1.2)
    assert row["diameter_a"] == pytest.approx(13)  # 3, 4 and 12 mm


def test_an_empty_prediction_is_a_miss_and_so_is_a_false_alarm():
    lesion, diagonal = mask(np.s_[2:4, 2:4, 2:4]), np.linalg.norm([30, 15, 24])
    for own in (figures(mask(), lesion), figures(lesion, mask())):
        assert (own["dice"], own["surface_dice"], own["hd95"]) == pytest.approx((0, 0, diagonal))
    assert figures(mask(), lesion)["volume_error"] == 1
    assert np.isnan(list(figures(mask(), mask()).values())).all()


@pytest.mark.parametrize("seed", range(4))
def test_map_is_pycocotools(seed):
    random, kind = np.random.default_rng(seed), Detection(["a", "b", "c"], {"a": 1, "b": 2, "c": 3})

    def box(name, corner, size, **more):
        return Box(str(name), [*corner, *(corner + size)], **more)

    truths, guesses = [], []
    for _ in range(25):
        objects = [
            (random.choice(["a", "b"]), random.integers(0, 60, 2) * 1.0, random.integers(8, 40, 2))
            for _ in range(random.integers(0, 8))
        ]
        truths.append([box(*own, crowd=bool(random.random() < 0.1)) for own in objects])
        near = [
            (name, at + random.normal(0, 2, 2), size)
            for name, at, size in objects * 2
            if random.random() < 0.7
        ]
        far = [
            (random.choice(list("abc")), random.random(2) * 60, 20)
            for _ in range(random.choice([0, 5, 330], p=[0.3, 0.6, 0.1]))
        ]
        guesses.append([box(*own, score=round(random.random(), 2)) for own in near + far])
    results = pd.DataFrame([kind.row_of(Boxes(own, (100, 100))) for own in guesses])
    ours = levels(
        kind.scored(results, pd.Series([Boxes(own, (100, 100)).text() for own in truths])), 25
    )

    def records(images):
        flat = [
            (n, own, np.subtract(own.corners[2:], own.corners[:2]))
            for n, boxes in enumerate(images)
            for own in boxes
        ]
        return [
            {"id": k + 1, "image_id": n, "category_id": kind.codes[own.name], "score": own.score}
            | {"bbox": [*own.corners[:2], *size], "area": size.prod(), "iscrowd": int(own.crowd)}
            for k, (n, own, size) in enumerate(flat)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(25)],
        "annotations": records(truths),
        "categories": [{"id": n} for n in (1, 2, 3)],
    }
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(records(guesses)), "bbox")
    for step in (judge.evaluate, judge.accumulate, judge.summarize):
        step()
    assert [ours["map"].value, ours["map50"].value] == pytest.approx(judge.stats[:2], abs=1e-12)
    assert ours["map50"].low < ours["map50"].value < ours["map50"].high


def test_a_flawless_detector_is_flawless_among_hundreds_of_objects():
    cells = Boxes([Box("a", [n, 0, n + 1, 1]) for n in range(250)], (1, 250))
    kind = Detection.fit(targets := pd.Series([cells.text()] * 2), TargetRules())
    results = pd.DataFrame([kind.row_of(cells)] * 2)
    assert levels(kind.scored(results, targets), 2)["map"].value == pytest.approx(1)


def test_a_metric_that_the_champion_lacks_is_not_compared():
    own, rival = (
        ScoredMeans(("a",), dict.fromkeys(names, np.full((9, 1), 0.5)))
        for names in (["dice", "mask_dice"], ["dice"])
    )
    assert [e.name for e in Engine(own, np.arange(9)).overall(["change"], rival)] == ["dice"]


def test_froc_and_count_error_by_hand():
    kind, here, there = Detection(["a"], {"a": 1}), [0, 0, 10, 10], [50, 50, 60, 60]
    guesses = [[Box("a", here, 0.9)], [Box("a", there, 0.8), Box("a", here, 0.7)]]
    results = pd.DataFrame([kind.row_of(Boxes(own, (99, 99))) for own in guesses])
    found = levels(
        kind.scored(results, pd.Series([Boxes([Box("a", here)], (99, 99)).text()] * 2)), 2
    )
    # One of two objects comes before the false alarm, which is half of one an image.
    assert found["froc"].value == pytest.approx((2 * 0.5 + 5) / 7)
    assert found["count_error"].value == 0.5


@pytest.mark.parametrize(
    ("metric", "patients"), [("dice", 12), ("dice", 40), ("psnr", 12), ("hd95", 40)]
)
def test_intervals_of_measurements_cover_the_truth(metric, patients):
    random, covered = np.random.default_rng(0), []
    draw, truth = {
        "dice": (lambda n: random.beta(12, 2, n), 12 / 14),
        "psnr": (lambda n: random.normal(30, 3, n), 30),
        "hd95": (lambda n: random.gamma(2, 2, n), 4),
    }[metric]
    for _ in range(300):
        own = levels(ScoredMeans(("a",), {metric: draw(patients)[:, None]}), patients)[metric]
        covered.append(own.low <= truth <= own.high)
    assert 0.94 <= np.mean(covered) < 0.995
