import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vitrail.data.copies import find_copies
from vitrail.data.decode import decode
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe, Image


def levels(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def scenes(count, seed=0):
    """Unrelated 160 by 160 pictures, with detail at several scales."""
    random = np.random.default_rng(seed)

    def layer(side):
        return cv2.resize(random.normal(size=(side, side)), (160, 160), None, 0, 0, cv2.INTER_CUBIC)

    return [levels(120 + 30 * layer(5) + 14 * layer(16) + 6 * layer(40)) for _ in range(count)]


def thumbnail_of(picture):
    pixels = np.ascontiguousarray(np.atleast_3d(picture))
    return thumbnail(Image(pixels, "display", pixels.shape[:2]))


def greys(pictures):
    return np.stack([thumbnail_of(picture) for picture in pictures])["grey"]


def read(paths):
    return greys(decode(path.read_bytes(), DecodeRecipe(512)).preview() for path in paths)


def pairs(found):
    return list(zip(found["first"], found["second"], strict=True))


def jpeg(picture, quality):
    content = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)


CHANGES = {
    "recompressed": (lambda p: jpeg(p, 30), ""),
    "shrunk below the thumbnail": (
        lambda p: cv2.resize(p, (48, 48), None, 0, 0, cv2.INTER_AREA),
        "",
    ),
    "brightened until it clips": (lambda p: levels(p * 1.7), "brightened"),
    "darkened by gamma": (lambda p: levels(255 * (p / 255) ** 1.4), "brightened"),
    "mirrored": (np.fliplr, "mirrored"),
    "upside down": (np.flipud, "flipped"),
    "quarter turn": (np.rot90, "rotated"),
    "half turn": (lambda p: np.rot90(p, 2), "rotated"),
    "three quarter turns": (lambda p: np.rot90(p, 3), "rotated"),
    "transposed": (np.transpose, "rotated and mirrored"),
    "cropped to a corner": (lambda p: p[16:, :-16], "cropped"),
    "cropped on one axis": (lambda p: p[:, 16:], "cropped"),
    "cropped on every side": (lambda p: p[12:-12, 12:-12], "cropped"),
    "two changes": (lambda p: np.fliplr(p[:-16, 8:]), "mirrored and cropped"),
    "three changes": (lambda p: np.fliplr(p[16:]) // 2, "mirrored, cropped and brightened"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_copy_is_paired_with_its_original_and_described(name):
    change, words = CHANGES[name]
    pictures = scenes(30)
    found = find_copies(greys([*pictures, *map(change, pictures[:5])]))
    assert pairs(found) == [(row, 30 + row) for row in range(5)]
    assert set(found.change) == {words}
    assert found.similarity.between(0.9, 1).all()


def test_two_images_are_enough():
    one, other = scenes(2)
    assert pairs(find_copies(greys([one, one[10:, 6:]]))) == [(0, 1)]
    assert find_copies(greys([one, other])).empty


@pytest.mark.parametrize("count", [0, 1, 2, 40])
def test_blank_images_give_an_empty_table_with_the_usual_columns(count):
    found = find_copies(np.full((count, 64, 64), 255, np.uint8))
    assert found.empty
    assert found.dtypes.astype(str).to_dict() == {
        "first": "int64",
        "second": "int64",
        "similarity": "float64",
        "change": "str",
    }


def test_a_few_copies_of_one_picture_give_every_pair():
    pictures = scenes(30)
    copies = [jpeg(pictures[0], 50), pictures[0][16:], np.fliplr(pictures[0])]
    found = find_copies(greys([*pictures, *copies]))
    assert pairs(found) == [(0, 30), (0, 31), (0, 32), (30, 31), (30, 32), (31, 32)]


def test_with_new_rows_only_their_pairs_are_given():
    pictures = scenes(200)
    grey = greys([*pictures, *(picture[12:] for picture in pictures[:3])])
    assert pairs(find_copies(grey)) == [(0, 200), (1, 201), (2, 202)]
    assert pairs(find_copies(grey, np.isin(np.arange(203), [0, 50, 202]))) == [(0, 200), (2, 202)]
    assert find_copies(grey, np.zeros(203, bool)).empty
    pd.testing.assert_frame_equal(find_copies(grey), find_copies(grey.copy(), np.ones(203, bool)))


def test_a_flood_of_copies_is_connected_by_few_pairs():
    random = np.random.default_rng(0)
    others = greys(scenes(51))
    # Three tight clusters, whose members find only each other at first.
    kinds = greys([picture := scenes(1, seed=1)[0], picture[14:], np.fliplr(picture)[:, 14:]])
    flood = levels(kinds.repeat(500, 0) + random.integers(-1, 2, (1500, 64, 64)))
    found = find_copies(np.concatenate([flood, others]))
    graph = coo_array((found.similarity, (found["first"], found["second"])), shape=(1551, 1551))
    _, groups = connected_components(graph, directed=False)
    assert np.bincount(groups).tolist() == [1500] + [1] * 51
    assert len(found) < 8 * 1500


Y, X = np.mgrid[:160, :160] - 80
TEMPLATE = scenes(1, seed=2)[0]


def framed(picture):
    picture = np.where(np.hypot(Y, X) < 76, picture, 0).astype(np.uint8)
    for row in (24, 148):
        cv2.putText(picture, "CLINIC 12:00 L", (4, row), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 2)
    return picture


LOOK_ALIKES = {
    "noise": lambda random, _: random.uniform(0, 255, (64, 64)),
    "slopes": lambda random, _: 128 + X * random.uniform(0.5, 0.6),
    "a disc on noise": lambda random, _: random.normal(
        60 + 120 * (np.hypot(Y - random.normal(0, 5), X - random.normal(0, 5)) < 30), 15
    ),
    "a template with noise": lambda random, _: random.normal(TEMPLATE, 12),
    "a vignette and a caption": lambda _, scene: framed(scene),
    "dull variations on a template": lambda _, scene: 100 + TEMPLATE / 12 + scene / 20,
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_what_images_merely_have_in_common_is_no_copy(name):
    random = np.random.default_rng(0)
    assert find_copies(greys(levels(LOOK_ALIKES[name](random, s)) for s in scenes(100))).empty


def test_phantoms_are_not_copies_of_each_other_but_their_copies_are_found(cohort):
    grey = read(sorted((cohort / "images").iterdir())[100:500])
    found = find_copies(np.concatenate([grey, grey[:3, :, ::-1]]))
    assert pairs(found) == [(0, 400), (1, 401), (2, 402)]


def test_the_images_that_covid_patients_share_are_found(shared):
    table = pd.read_csv(shared / "covid-cxr" / "metadata.csv", dtype=str)
    found = find_copies(read(shared / "covid-cxr" / "images" / name for name in table.filename))
    patients = [(table.patientid[a], table.patientid[b]) for a, b in pairs(found)]
    # Patients 30 and 31 have one radiograph too, cropped differently.
    assert [pair for pair in patients if len(set(pair)) == 2] == [("30", "31")] + [
        ("97", "178")
    ] * 4


def test_a_thumbnail_holds_the_mean_of_each_area():
    picture = np.zeros((128, 256, 3), np.uint8)
    picture[::2, :128, 0] = 200
    record = thumbnail_of(picture)
    assert record["colour"][0, [7, 8]].tolist() == [[100, 0, 0], [0, 0, 0]]
    assert record["grey"][0, [31, 32]].tolist() == [30, 0]  # 0.299 of the red


def test_a_small_image_is_enlarged_without_steps():
    ramp = np.tile(8 * np.arange(32, dtype=np.uint8), (200, 1))
    steps = np.diff(thumbnail_of(ramp)["grey"][0, 4:-4].astype(int))
    assert set(steps) <= {3, 4, 5}
