import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont
from sklearn.metrics import roc_auc_score

from vitrail.audit.oddities import oddities
from vitrail.audit.probe import doubtful_labels, features, held_out_scores
from vitrail.data.decode import decode
from vitrail.data.lettering import LIKELY, lettering
from vitrail.data.measures import MEASURES, measure
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe, Image

FLAGS = ["blank", "blurred", "outlying"]


def image(pixels, units="display"):
    pixels = np.atleast_3d(pixels)
    return Image(pixels, units, pixels.shape[:-1])


def tissue(seed=0, side=192):
    """Detail at every scale, as in a photograph."""
    random = np.random.default_rng(seed)
    noise = (random.normal(size=(side // k, side // k)) * k**0.5 for k in (1, 2, 4, 8, 16, 32))
    field = sum(cv2.resize(octave, (side, side)) for octave in noise)
    return (128 + 4 * field).clip(0, 255).astype(np.uint8)


def written(grey, words="DOE, JANE 1957", size=12, ink=255, at=(4, 2)):
    picture = Picture.fromarray(grey)
    ImageDraw.Draw(picture).text(at, words, ink, ImageFont.load_default(size))
    return np.array(picture)


def jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], -1)


def read(path):
    return decode(path.read_bytes(), DecodeRecipe(512))


def audit(images):
    measures = pd.DataFrame(map(measure, images))
    measures[["rows", "columns"]] = [one.pixels.shape[-3:-1] for one in images]
    return oddities(measures, np.stack([thumbnail(one) for one in images]))


@pytest.fixture(scope="module")
def chests(cohort):
    return [read(path) for path in sorted((cohort / "images").iterdir())[-150:]]


@pytest.mark.parametrize(
    ("black", "white", "dtype", "units"),
    [(0, 255, "u1", "display"), (0, 65535, "u2", "display"), (-3000, 1500, "i2", "hounsfield")],
)
def test_half_black_and_half_white_measures_one_half(black, white, dtype, units):
    found = measure(image(np.array([[black, white]] * 2, dtype), units))
    assert found == {"brightness": 0.5, "contrast": 0.5, "sharpness": 0, "lettering": 0}


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 99, 3), (99, 1, 1), (12, 26, 3), (2, 5, 40, 1)])
@pytest.mark.parametrize(("dtype", "units"), [("u1", "display"), ("f4", "hounsfield")])
def test_any_shape_gives_plain_finite_floats_and_is_left_unchanged(shape, dtype, units):
    pixels = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    pixels.flags.writeable = False
    found = measure(image(pixels, units))
    assert tuple(found) == MEASURES
    assert all(type(value) is float and np.isfinite(value) for value in found.values())


def test_a_faint_16_bit_image_keeps_its_contrast_sharpness_and_text():
    grey = written(tissue())
    plain, faint = measure(image(grey)), measure(image(grey.astype(np.uint16)))
    assert faint["contrast"] == pytest.approx(plain["contrast"] / 257)
    assert faint["sharpness"] == pytest.approx(plain["sharpness"], rel=0.05)
    assert faint["lettering"] > LIKELY


def test_a_volume_is_measured_beyond_its_blank_middle_slice():
    volume = np.zeros((5, 192, 192, 1), np.uint8)
    volume[0, ..., 0] = tissue()
    found = measure(image(volume))
    assert found["contrast"] == pytest.approx(volume.std() / 255)
    assert found["sharpness"] == measure(image(tissue()))["sharpness"]
    assert not audit([image(volume)]).blank[0]


def test_sharpness_falls_with_blur_but_not_with_contrast_or_size():
    def sharpness(pixels):
        return measure(image(pixels))["sharpness"]

    sharp = sharpness(tissue())
    assert sharpness(tissue() // 3) == pytest.approx(sharp, rel=0.05)
    assert sharpness(tissue(side=512)) == pytest.approx(sharp, rel=0.1)
    assert sharpness(jpeg(cv2.GaussianBlur(tissue(), (0, 0), 3))) < sharp / 3
    assert sharpness(cv2.blur(tissue(), (1, 9))) < sharp / 2


@pytest.mark.parametrize("size", [10, 14, 24])
@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("at", [(0, 0), (20, 90)])
def test_text_is_found_after_jpeg(size, ink, at):
    assert lettering(jpeg(written(tissue(), size=size, ink=ink, at=at))) >= LIKELY


def test_markers_rulers_hair_and_noise_are_not_text():
    random = np.random.default_rng(0)
    ruler, hair = tissue(), tissue()
    ruler[170:177, 20:170:5] = ruler[177, 20:170] = 0
    for ends in random.integers(0, 192, (40, 2, 2)).tolist():
        cv2.line(hair, *ends, 20, 1, cv2.LINE_AA)
    noise = random.integers(0, 256, (64, 64), np.uint8)
    for grey in (tissue(), written(tissue(), "R", 24), ruler, hair, noise):
        assert lettering(grey) < LIKELY


def test_real_ultrasound_has_text_and_real_ct_has_none(shared):
    def score(name):
        return measure(read(next(shared.rglob(f"{name}.dcm"))))["lettering"]

    assert min(score("US1_J2KI"), score("OBXXXX1A_rle")) >= LIKELY
    assert max(score("693_J2KR"), score("MR2_J2KI"), score("RG3_J2KI")) < LIKELY


def test_a_clean_cohort_has_no_oddities_even_in_10_of_16_bits(chests):
    assert not audit(chests)[FLAGS].any(axis=None)
    faint = [image(one.preview().astype(np.uint16) * 4) for one in chests]
    assert not audit(faint)[FLAGS].any(axis=None)


@pytest.mark.parametrize(
    ("flag", "spoil"),
    [
        pytest.param("blank", lambda p: p * 0 + 255, id="white"),
        pytest.param("blank", lambda p: np.random.default_rng(0).normal(99, 5, p.shape), id="grey"),
        pytest.param("blank", lambda p: written(p * 0, "NO IMAGE", 10), id="caption"),
        pytest.param("blurred", lambda p: cv2.GaussianBlur(p, (0, 0), 2), id="blur"),
        pytest.param("outlying", lambda p: 255 - p, id="inverted"),
        pytest.param("outlying", np.rot90, id="turned"),
        pytest.param("outlying", lambda p: p // 4, id="dark"),
        pytest.param("outlying", lambda p: np.dstack([p, p // 2, p // 2]), id="tinted"),
        pytest.param(
            "outlying", lambda p: np.random.default_rng(0).random(p.shape) * 255, id="noise"
        ),
    ],
)
def test_exactly_the_spoilt_images_are_flagged(chests, flag, spoil):
    spoilt = [image(spoil(one.preview()[..., 0]).astype(np.uint8)) for one in chests[:3]]
    found = audit(spoilt + chests[3:])
    assert found[flag][:3].all()
    assert found[FLAGS].sum(axis=None).sum() == 3
    assert list(found.index[found.oddness > 1]) == [0, 1, 2]


def test_a_few_images_are_judged_by_the_absolute_limits():
    greys = [tissue(), tissue() * 0, cv2.GaussianBlur(tissue(), (0, 0), 6)]
    found = audit([image(grey) for grey in greys])
    assert found[FLAGS].to_numpy().tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


def test_no_images_give_empty_results(chests):
    none = thumbnail(chests[0])[None][:0]
    assert list(oddities(pd.DataFrame(), none)) == [*FLAGS, "oddness"]
    assert doubtful_labels(features(none), np.zeros((0, 2), bool), np.zeros(0, int), True).empty


def test_the_probe_sees_a_small_mark_in_a_corner(chests):
    thumbnails = np.stack([thumbnail(one) for one in chests])
    marked = np.arange(len(chests)) % 2 == 0
    thumbnails["grey"][marked, 2:5, 2:5] = 200
    scores = held_out_scores(features(thumbnails), marked[:, None], np.arange(len(chests)))
    assert roc_auc_score(marked, scores[:, 0]) > 0.99


def test_knowing_the_patient_neither_helps_nor_harms_held_out_scores():
    random = np.random.default_rng(0)
    patients = np.arange(40).repeat(random.integers(1, 12, 40))
    truth = (random.random((40, 400)) < 0.4)[patients]
    scores = held_out_scores(random.normal(size=(40, 30)).astype("f4")[patients], truth, patients)
    assert roc_auc_score(truth, scores) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("patients", [np.arange(10), np.zeros(10, int)])
def test_constant_features_score_zero_and_raise_no_doubt(patients):
    constant, truth = np.full((10, 4), 0.1, "f4"), np.eye(3, dtype=bool)[np.arange(10) % 2]
    assert not held_out_scores(constant, truth, patients).any()
    assert doubtful_labels(constant, truth, patients, True).empty


@pytest.mark.parametrize("classes", [2, 7, 100])
def test_flipped_labels_are_found_with_their_true_class(classes):
    random = np.random.default_rng(classes)
    true = random.integers(0, classes, 1000).repeat(2)
    seen = (random.normal(size=(classes, 64))[true] + random.normal(size=(2000, 64))).astype("f4")
    given = true.copy()
    given[:100] = (true[:100] + random.integers(1, classes, 100)) % classes
    truth = np.eye(classes, dtype=bool)[given]
    truth[0] = False  # no label is not a wrong label
    found = doubtful_labels(seen, truth, np.arange(2000) // 2, True)
    assert found.row.between(1, 99).all()
    assert len(found) >= 93
    assert (found.column == true[found.row]).all()
    assert found.confidence.is_monotonic_decreasing


def test_a_label_is_borne_out_by_another_image_of_the_patient():
    ill = np.arange(400) < 200
    seen = (8 * ill[:, None] + np.random.default_rng(0).normal(size=(400, 5))).astype("f4")
    seen[0] -= 8
    truth = np.c_[ill, ~ill]
    assert list(doubtful_labels(seen, truth, np.arange(400), True).row) == [0]
    assert doubtful_labels(seen, truth, np.arange(400) // 2, True).empty


def test_findings_that_are_wrongly_present_or_absent_are_named():
    random = np.random.default_rng(0)
    truth = random.random((1000, 3)) < [0.5, 0.2, 0.3]
    seen = np.c_[truth[:, :2] * 16, np.zeros((1000, 8))] + random.normal(size=(1000, 10))
    truth[:20, 0] ^= True
    truth[20:40, 1] ^= True
    found = doubtful_labels(seen.astype("f4"), truth, np.arange(1000), False)
    assert (found.row < 40).all()
    assert (found.column == found.row // 20).all()
    assert len(found) >= 36


@pytest.mark.parametrize("count", [10, 60, 1000])
@pytest.mark.parametrize("exclusive", [True, False])
def test_labels_unrelated_to_the_pixels_raise_no_doubt(count, exclusive):
    random = np.random.default_rng(count)
    for _ in range(10):
        truth = np.eye(4, dtype=bool)[random.choice(4, count, p=[0.8, 0.15, 0.04, 0.01])]
        seen = random.normal(size=(count, 50)).astype("f4")
        assert doubtful_labels(seen, truth, np.arange(count), exclusive).empty
