"""Label files as people save them, and predictions back in the place of their images."""

import gzip
import io
import json
from dataclasses import replace

import cv2
import h5py
import highdicom
import nibabel
import numpy as np
import pandas as pd
import PIL.Image
import pydicom
import pytest
import torch
from helpers import cases_of, configure, findings, new_project, scenes_project, vitrail, watch_files
from shapes import scene
from test_dicom import CT, dicom
from test_volumes import nifti

from vitrail.data import annotations
from vitrail.data.annotations import boxes
from vitrail.data.annotations.masks import masks_in
from vitrail.data.annotations.subject import Misaligned, Subject
from vitrail.data.decode import Unreadable, decode
from vitrail.data.encode import encode
from vitrail.data.store import Store
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import DecodeRecipe
from vitrail.imaging.masks import Mask
from vitrail.imaging.products import Picture, Product
from vitrail.kinds.base import TargetRules
from vitrail.kinds.detection import Detection
from vitrail.models.predictor import load_predictor
from vitrail.networks import operators

LABELS = scene(0)[1]
FLAT = Grid(LABELS.shape)
# Oblique to all three axes, with thick slices and unequal pixels.
TURN = cv2.Rodrigues(np.array([0.3, -0.25, 2.9]))[0]
SHAPE, SPACING, ORIGIN = (10, 40, 32), (3.0, 0.7, 0.9), np.array([-31.5, 20.25, 104.0])
LPS = np.r_[np.c_[TURN * SPACING[::-1], ORIGIN], [[0, 0, 0, 1]]]  # from column, row and slice
RAS = np.diag([-1, -1, 1, 1]) @ LPS


def saved(values, format="PNG", **options):
    picture = values if isinstance(values, PIL.Image.Image) else PIL.Image.fromarray(values)
    picture.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def inverted_palette(binary):
    picture = PIL.Image.fromarray(1 - binary).convert("P")
    picture.putpalette([255, 255, 255, 0, 0, 0])
    return saved(picture)


BINARY = np.uint8(LABELS > 0)
WAYS = {
    "plain": saved(255 * BINARY),
    "one bit": saved(BINARY > 0),
    "grey as colour": saved(np.dstack([255 * BINARY] * 3)),
    "with alpha": saved(np.dstack([255 * BINARY] * 4)),
    "inverted palette": inverted_palette(BINARY),
    "soft edges": saved(cv2.GaussianBlur(255 * BINARY, (3, 3), 0.5)),
    "JPEG": saved(255 * BINARY, "JPEG", quality=80),
    "TIFF": saved(255 * BINARY, "TIFF"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_binary_mask_is_the_same_however_it_was_saved(way):
    mask = masks_in([WAYS[way]])(Subject("", FLAT))
    assert (mask.names, mask.values.tolist()) == (("255",), BINARY.tolist())


@pytest.mark.parametrize(
    "codes",
    [
        [0, 1, 2],
        [0, 128, 255],
        [0, 1, 255],
        [0, 300, 1000],
        [[0, 0, 0], [0, 128, 0], [128, 0, 0]],
        [[0, 0, 0], [0, 0, 9], [0, 9, 0]],
        [[0, 0, 0], [255, 0, 0], [255, 255, 255]],
    ],
)
def test_classes_keep_their_numbers_or_colours_there_and_back(codes):
    content = saved(np.array(codes, np.min_scalar_type(np.max(codes)))[LABELS])
    mask = masks_in([content])(Subject("", FLAT))
    assert mask.values.tolist() == LABELS.tolist()
    (written,) = encode([Product(Mask.parse(mask.text()))], [[content]], "0" * 64).values()
    assert np.array_equal(*(PIL.Image.open(io.BytesIO(own)) for own in (written, content)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(cv2.GaussianBlur(120 * LABELS, (5, 5), 1)), "blurred mask of several"),
        (saved(scene(0)[0]), "or no mask"),
        (nifti(np.float32(LABELS.T) / 3), "not whole numbers"),
        (saved(LABELS.T), "64 by 48 pixels, and the image 48 by 64"),
    ],
    ids=["blurred", "an image", "probabilities", "transposed"],
)
def test_a_doubtful_mask_is_refused(content, cause):
    with pytest.raises(Unreadable, match=cause):
        masks_in([content])(Subject("", FLAT))


def test_white_is_one_class_in_a_grey_file_and_in_a_colourful_one():
    colours = np.array([[0, 0, 0], [255, 0, 0], [255, 255, 255]], np.uint8)
    both, white = (
        masks_in([saved(colours[own])])(Subject("", FLAT)) for own in (LABELS, 2 * BINARY)
    )
    assert (both.names, white.names) == (("#ff0000", "255"), ("255",))


def test_a_flat_nifti_file_and_a_picture_go_together_only_if_their_axes_must_agree():
    square, as_itk_saves = BINARY[:, :48], np.diag([-1.0, -1, 1, 1])
    picture = Subject("x.png", Grid(square.shape))
    assert np.array_equal(masks_in([nifti(square.T, as_itk_saves)])(picture).values, square)
    with pytest.raises(Misaligned, match="mirrors"):
        masks_in([nifti(square.T, np.eye(4))])(picture)
    placed = Subject("x.nii.gz", Grid.of(decode(nifti(square.T, np.eye(4)), None)))
    for about in (masks_in([saved(square)]), boxes.boxes_in([b""])):
        with pytest.raises(Misaligned, match="axes may differ"):
            about(placed)


def lesion_volume(seed, corner=False):
    """Hounsfield units and a label map, as (slices, rows, columns)."""
    random, labels = np.random.default_rng(seed), np.zeros(SHAPE, np.uint8)
    z, y, x = (0, 32, 1) if corner else (random.integers(0, n) for n in (8, 34, 27))
    labels[z : z + 3, y : y + 7, x : x + 6] = 1
    tissue = cv2.resize(random.normal(0, 25, (5, 4, SHAPE[0])), SHAPE[:0:-1]).transpose(2, 0, 1)
    values = np.int16(tissue + random.normal(0, 5, SHAPE) + 300 * labels.astype(int))
    values[:, 18:20, 0] = -1000
    return values, labels


def series_of(values, series="1.2.3", **fields):
    return [
        dicom(
            np.uint16(values[n] + 1024),
            **CT
            | {
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
                "PatientID": "P",
                "StudyInstanceUID": "1.2",
            }
            | {
                "SeriesInstanceUID": series,
                "SOPInstanceUID": f"{series}.{n}",
                "FrameOfReferenceUID": "1.9",
            }
            | {"SOPClassUID": pydicom.uid.CTImageStorage, "PixelSpacing": list(SPACING[1:])}
            | {"ImagePositionPatient": (LPS @ [0, 0, n, 1])[:3].round(4).tolist()}
            | {"ImageOrientationPatient": TURN[:, :2].T.ravel().round(6).tolist()}
            | fields,
        )
        for n in np.random.default_rng(0).permutation(len(values))
    ]


def places(indices, affine):
    return nibabel.affines.apply_affine(affine, indices)


def points_in(content):
    """In patient coordinates, as nibabel or highdicom reads them."""
    if content[128:132] == b"DICM":
        volume = highdicom.seg.segread(io.BytesIO(content)).get_volume(combine_segments=True)
        return places(np.argwhere(volume.array), volume.affine)
    mask = nibabel.Nifti1Image.from_bytes(gzip.decompress(content))
    return places(np.argwhere(mask.get_fdata()), np.diag([-1, -1, 1, 1]) @ mask.affine)


def same_points(first, second):
    gaps = np.linalg.norm(first[:, None] - second, axis=2)
    return max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.01


def test_a_lesion_in_a_corner_comes_back_at_the_same_patient_coordinates(tmp_path, prefect_home):
    folder = new_project(
        tmp_path / "project",
        "segmentation",
        root="export",
        image="images/{name}.nii",
        label="labels/{name}.nii.gz",
        patient="none",
    )
    for name in ("images", "labels"):
        (folder / "export" / name).mkdir(parents=True)
    for n in range(24):
        values, labels = lesion_volume(n)
        (folder / f"export/images/{n}.nii").write_bytes(nifti(values.T, RAS))
        # Its axes are stored in another order than the image's.
        mask = nibabel.Nifti1Image(labels.T, RAS).as_reoriented([[2, -1], [0, 1], [1, -1]])
        mask.to_filename(folder / f"export/labels/{n}.nii.gz")
    configure(folder, train={"steps": 70}, evaluation={"stress_cases": 0})
    assert vitrail(folder, "evaluate").code == 0

    (values, labels), source = lesion_volume(99, corner=True), tmp_path / "scan.nii.gz"
    (tmp_path / "series").mkdir()
    for n, content in enumerate(series_of(values)):
        (tmp_path / f"series/{n}.dcm").write_bytes(content)
    nibabel.Nifti1Image(values.T, RAS).as_reoriented([[1, -1], [2, 1], [0, -1]]).to_filename(source)
    found = []
    for name, *more in (["scan.nii.gz"], ["series"], ["series", "--nifti"]):
        out = tmp_path / f"out{len(found)}"
        assert (
            vitrail(folder, "predict", tmp_path / name, "--out", out, "--model", 1, *more).code == 0
        )
        row = pd.read_csv(out / "predictions.csv").iloc[0]
        found.append(points_in((out / row.output).read_bytes()))
        assert row.volume_1 == pytest.approx(len(found[-1]) * np.prod(SPACING))
    assert same_points(*found[:2])
    assert same_points(*found[1:])
    true = places(np.argwhere(labels.T), LPS)
    assert (np.linalg.norm(found[0][:, None] - true, axis=2) < 0.01).sum() > 0.8 * max(
        len(true), len(found[0])
    )
    mask, source = nibabel.load(tmp_path / "out0/scan.nii.gz"), nibabel.load(source)
    assert (mask.shape, mask.affine) == (source.shape, pytest.approx(source.affine, abs=1e-4))


@pytest.mark.parametrize("format", ["nifti", "dicom"])
@pytest.mark.parametrize("max_side", [512, 32])
def test_every_voxel_of_a_mask_keeps_its_place(format, max_side):
    values, labels = lesion_volume(0, corner=True)
    source = series_of(values) if format == "dicom" else [nifti(values.T, RAS)]
    mask = masks_in([nifti(labels.T, RAS)])(
        Subject("", Grid.of(decode(source, DecodeRecipe(max_side))))
    )
    (content,) = encode([Product(Mask.parse(mask.text()))], [source], "0" * 64).values()
    assert same_points(points_in(content), places(np.argwhere(labels.T), LPS))


def test_a_dicom_segmentation_is_a_label_only_on_its_own_images():
    values, labels = lesion_volume(1)
    grid = Grid.of(
        decode(
            source := series_of(values, PatientName="Müller", SpecificCharacterSet="ISO_IR 100"),
            None,
        )
    )
    mask = replace(masks_in([nifti(labels.T, RAS)])(Subject("", grid)), names=("lesion",))
    (content,) = encode([Product(mask)], [source], "0" * 64).values()
    assert pydicom.dcmread(io.BytesIO(content)).PatientName == "Müller"
    again = masks_in([content])(Subject("", grid))
    assert (again.names, again.values.tolist()) == (("lesion",), mask.values.tolist())
    (empty,) = encode([Product(replace(mask, values=0 * mask.values))], [source], "0" * 64).values()
    assert not masks_in([empty])(Subject("", grid)).values.any()
    for shift in ([0, 0, 1.5, 0], [0.45, 0, 0, 0], [0, 0, 300, 0]):
        moved = RAS + np.diag([-1, -1, 1, 1]) @ np.c_[np.zeros((4, 3)), np.r_[TURN @ shift[:3], 0]]
        with pytest.raises(Misaligned):
            masks_in([content])(Subject("", Grid.of(decode(nifti(values.T, moved), None))))


def test_segments_may_overlap_if_the_label_map_leaves_one_class_there():
    values, labels = lesion_volume(1)
    grid = Grid.of(decode(source := series_of(values), None))
    mask = masks_in([nifti(labels.T, RAS)])(Subject("", grid))
    halves = replace(
        mask, values=mask.values * np.uint8(1 + np.arange(SHAPE[2]) % 2), names=("a", "b")
    )
    (content,) = encode([Product(halves)], [source], "0" * 64).values()
    segments = pydicom.dcmread(io.BytesIO(content))
    segments.PixelData = pydicom.pixels.pack_bits(np.ones_like(segments.pixel_array))
    segments.save_as(overlapping := io.BytesIO())
    about = masks_in([overlapping.getvalue()])
    with pytest.raises(Unreadable, match="overlap"):
        about(Subject("", grid))
    for new in (None, "a"):
        assert about(Subject("", grid, rules=TargetRules({"b": new}))).values.max() == 1


def test_every_real_sample_gets_a_mask_that_reads_back(shared):
    formats = []
    for path in sorted((shared / "dicom-samples").rglob("*.dcm")):
        try:
            grid = Grid.of(decode(content := path.read_bytes(), None))
        except Unreadable:
            continue
        values = np.uint8(np.random.default_rng(0).random(grid.shape) < 0.1)
        written = encode([Product(Mask(values, ("a",), grid))], [[content]], "0" * 64)
        header = pydicom.dcmread(path, force=True)
        if (
            len(grid.shape) == 2
            and header.get("StudyInstanceUID")
            and header.get("Modality") != "SEG"
        ):
            formats += written
        assert np.array_equal(masks_in([*written.values()])(Subject("", grid)).values, values), (
            path.name
        )
    assert set(formats) == {".dcm"}


def test_a_larger_picture_keeps_the_edges_and_the_numbers_of_its_file():
    values = lesion_volume(0)[0].clip(0) + 500
    image = decode(content := nifti(values.T, RAS), None)
    doubled = image.intensities().repeat(2, axis=1).repeat(2, axis=2)
    picture = Picture(doubled, Grid.of(image).resized(doubled.shape[:3]), "display", 0, True)
    (written,) = encode([Product(picture)], [[content]], "").values()
    again = nibabel.Nifti1Image.from_bytes(gzip.decompress(written))
    assert again.get_fdata()[::2, ::2] == pytest.approx(values.T, abs=0.01)
    assert places([-0.5] * 3, again.affine) == pytest.approx(places([-0.5] * 3, RAS), abs=1e-4)
    assert decode(written, None).header == {"Synthesised": "YES"}


def test_a_mask_in_another_place_blocks_and_only_changed_files_are_read_again(
    tmp_path, monkeypatch
):
    folder = scenes_project(tmp_path / "project", "segmentation", 40)
    (folder / "export/masks/1.png").unlink()
    (folder / "export/masks/2.png").write_text("not a mask")
    result = vitrail(folder, "audit")
    assert (result.code, result.json["used"]) == (0, 38)
    read = watch_files(monkeypatch, annotations)
    cv2.imwrite(folder / "export/masks/3.png", cv2.imread(folder / "export/masks/3.png")[1:])
    result = vitrail(folder, "audit")
    (found,) = findings(result, severity="block")
    assert (result.code, found["files"], read) == (
        3,
        ["images/3.png"],
        ["masks/2.png", "masks/3.png"],
    )
    assert "47 by 64" in found["message"]
    for n in range(4, 8):
        (folder / f"export/masks/{n}.png").write_text("not a mask")
    assert [own["column"] for own in vitrail(folder, "validate").json["failures"]] == [
        "target_readable"
    ]
    grid = Grid.of(decode(nifti(np.zeros(SHAPE[::-1], np.int16), RAS), None))
    for affine in (RAS + np.eye(4, k=3) * 0.2, RAS @ np.diag([-1, 1, 1, 1]), None):
        with pytest.raises(Misaligned):
            masks_in([nifti(np.ones(SHAPE[::-1], np.uint8), affine)])(Subject("", grid))


def test_one_structure_drawn_with_1_and_with_255_blocks(tmp_path):
    folder = scenes_project(tmp_path / "project", "segmentation", 30, label_map={})
    for n in range(30):
        cv2.imwrite(folder / f"export/masks/{n}.png", BINARY * (255 if n else 1))
    assert [own["files"] for own in findings(vitrail(folder, "audit"), severity="block")] == [
        ["images/0.png"]
    ]
    configure(folder, data={"label_map": {"1": "shape", "255": "shape"}})
    assert vitrail(folder, "audit").code == 0


def test_masks_among_the_images_are_no_cases_and_a_misspelt_class_is_named(tmp_path):
    named = {"image": "{name}.png", "label": "{name}_mask.png", "label_map": {"25": "shape"}}
    folder = new_project(tmp_path / "p", "segmentation", root="export", patient="none", **named)
    (folder / "export").mkdir()
    for n in range(30):
        cv2.imwrite(folder / f"export/{n}.png", scene(n)[0])
        if n:
            cv2.imwrite(folder / f"export/{n}_mask.png", 255 * np.uint8(scene(n)[1] > 0))
    said = " ".join(own["message"] + own["action"] for own in findings(vitrail(folder, "audit")))
    assert len(cases_of(folder)) == 30
    assert "`data.label_map: 25`, but no label file has that class.The files have 255" in said
    assert "there is none for 1 image (0.png)" in said


VOC = "<annotation><size><width>64</width><height>48</height></size>{}</annotation>"
ENDS = "".join(f"<{end}>{{}}</{end}>" for end in ("xmin", "ymin", "xmax", "ymax"))
OBJECT = f"<object><name> 0 </name><bndbox>{ENDS}</bndbox></object>"
DRAWN = [(8, 12, 24, 36), (5, 5, 5, 9), (56, 24, 72, 30), (70, 0, 80, 6)]
COCO = {
    "images": [{"id": 1, "file_name": "b\\x.PNG"}, {"id": 2, "file_name": "a\\x.PNG"}],
    "categories": [{"id": 3, "name": "0"}],
    "annotations": [
        {"image_id": 2, "category_id": 3, "bbox": [a, b, c - a, d - b]} for a, b, c, d in DRAWN
    ],
}
FORMATS = {
    "voc": VOC.format("".join(OBJECT.format(*own) for own in DRAWN)),
    "coco": json.dumps(COCO),
    "coco by way of a table": json.dumps(COCO)
    .replace('"id": 2', '"id": "2"')
    .replace('"id": 3', '"id": 3.0'),
    "yolo": "".join(
        f"0 {(a + c) / 128} {(b + d) / 96}\t{(c - a) / 64} {(d - b) / 48}\r\n"
        for a, b, c, d in DRAWN
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_the_same_boxes_and_faults(format, encoding):
    found = boxes.boxes_in([FORMATS[format].encode(encoding)])(Subject("images/a/x.png", FLAT))
    assert [(own.name, own.corners) for own in found.boxes] == [
        ("0", [8, 12, 24, 36]),
        ("0", [56, 24, 64, 30]),
    ]
    assert found.faults == {boxes.EMPTY: 1, boxes.CUT: 1, boxes.OUTSIDE: 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VOC.replace("64", "128").format(""), "48 by 128 pixels"),
        ("0 32 24 10 10", "in pixels"),
        ("0 0.5 0.5 0.1 0.1 0.9", "YOLO line"),
        ("0 0.5 nan 0.1 0.1", "no number"),
        ('{"shapes": []}', "not COCO"),
        (json.dumps(COCO), "several images"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "damaged"),
    ],
)
def test_doubtful_boxes_are_refused(text, cause):
    with pytest.raises(Unreadable, match=cause):
        boxes.boxes_in([text.encode()])(Subject("x.png", FLAT))


def test_an_empty_yolo_file_is_no_object_and_an_unlisted_image_is_no_label(tmp_path):
    for name, problem in (("x.txt", ""), ("x.xml", annotations.UNREADABLE)):
        (tmp_path / name).touch()
        (own,) = annotations.read_label_file(tmp_path / name, [Subject("x.png", FLAT)], Detection)
        assert (own.problem, '"boxes":[]' in own.target) == (problem, not problem)
    assert boxes.boxes_in([FORMATS["coco"].encode()])(Subject("y.png", FLAT)) is None


def test_an_image_never_gets_the_boxes_of_its_namesake():
    def about(listed, path, has_namesake):
        document = COCO | {"images": [{"id": 2, "file_name": listed}]}
        return boxes.boxes_in([json.dumps(document).encode()])(Subject(path, FLAT, has_namesake))

    assert about("C:/upload/x.png", "test/x.png", False).boxes
    assert about("train/x.png", "train/x.png", True).boxes
    assert about("train/x.png", "test/x.png", True) is None
    with pytest.raises(Unreadable, match="does not tell apart"):
        about("x.png", "test/x.png", True)


def kspace_file(seed, path, mask=None):
    """Two slices through two coils, with phase, and oversampled along the readout."""
    images = np.pad(np.stack([scene(seed + n)[0].T for n in (0, 500)]), ((0, 0), (32, 32), (0, 0)))
    across = np.linspace(0, 1.5, 48)
    coils = (
        images[:, None] * np.stack([np.cos(across), np.sin(across) * np.exp(2j * across)])[:, None]
    )
    kspace = operators.to_kspace(torch.tensor(coils * 1e-6)).numpy().astype(np.complex64)
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace if mask is None else kspace * mask
    return images[:, 32:-32]


def test_real_kspace_trains_a_model_that_takes_undersampled_files(tmp_path, prefect_home):
    folder = new_project(
        tmp_path / "project",
        "reconstruction",
        root="export",
        patient="none",
        measurement={"operator": "kspace"},
    )
    (folder / "export").mkdir()
    for n in range(22):
        images = kspace_file(n, folder / f"export/{n}.h5")
    assert decode((folder / "export/21.h5").read_bytes(), None).intensities()[
        ..., 0
    ] == pytest.approx(images / images.max(), abs=1e-4)
    mask = operators.line_mask((1, 48), 4, 0.08, 1, torch.Generator().manual_seed(0)).numpy()
    true = kspace_file(99, folder / "export/part.h5", mask) * 1e-6
    configure(folder, train={"steps": 30})
    result = vitrail(folder, "evaluate")
    assert "simulated" in " ".join(result.json["remarks"])
    assert (
        cases_of(folder).set_index("image").excluded["part.h5"]
        == "undersampled, with no whole image"
    )

    assert (
        vitrail(
            folder, "predict", folder / "export/part.h5", "--out", tmp_path / "o", "--model", 1
        ).code
        == 0
    )
    assert not pd.read_csv(tmp_path / "o/predictions.csv").simulated[0]
    zero_filled = decode((folder / "export/part.h5").read_bytes(), None)
    made = nibabel.load(tmp_path / "o/part.nii.gz").get_fdata().T
    assert (
        np.corrcoef(made.ravel(), true.ravel())[0, 1]
        > np.corrcoef(zero_filled.pixels.ravel(), true.ravel())[0, 1]
    )
    assert made.mean() == pytest.approx(true.mean(), rel=0.05)

    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["kspace"] = h5py.ExternalLink(folder / "export/0.h5", "kspace")
    with pytest.raises(Unreadable, match="no complex `kspace`"):
        decode((tmp_path / "link.h5").read_bytes(), None)


def test_paired_images_are_learnt_and_erased_together(tmp_path, prefect_home):
    folder = scenes_project(
        tmp_path / "project", "reconstruction", 30, measurement=None, label="twins/{name}.png"
    )
    (folder / "export/twins").mkdir()
    for n in range(30):
        cv2.imwrite(folder / f"export/twins/{n}.png", 255 - scene(n)[0])
    configure(folder, train={"steps": 40})
    result = vitrail(folder, "evaluate")
    assert next(own["value"] for own in result.json["metrics"] if own["name"] == "psnr_gain") > 5
    own, store = (
        cases_of(folder).set_index("image").loc["images/9.png"],
        folder / "artifacts/ingest",
    )
    results = load_predictor(folder / "artifacts/train/bundle").score(
        [list(Store(store).images([own.source]))]
    )
    assert (results.simulated[0], "psnr" in results) == (False, False)
    assert (
        vitrail(
            folder, "withdraw", own.patient_id, "--confirm", "--by", "A", "--reason", "asked"
        ).code
        == 0
    )
    assert len(Store(store).arrays) == 58
    cv2.imwrite(folder / "export/twins/1.png", 255 - scene(0)[0])
    vitrail(folder, "audit")
    assert cases_of(folder).query("image in ('images/0.png', 'images/1.png')").unit.nunique() == 1


@pytest.mark.parametrize(
    ("kind", "block", "message"),
    [
        ("segmentation", {"data": {"label": None}}, "data.label"),
        ("segmentation", {"data": {"label": "mask/{name}.png"}}, "expected a file at"),
        ("segmentation", {"train": {"method": "lora"}}, "has no meaning for `segmentation`"),
        ("segmentation", {"gates": {"floor": {"hd95": 3}}}, "gates.ceiling"),
        ("detection", {"gates": {"floor": {"map50": 80}}}, "at most 1"),
        ("reconstruction", {"data": {"measurement": None}}, "Found neither"),
        (
            "reconstruction",
            {"data": {"measurement": {"operator": "radon", "centre": 0.1}}},
            "takes views",
        ),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, kind, block, message):
    configure(folder := scenes_project(tmp_path / "project", kind, 3), **block)
    result = vitrail(folder, "validate")
    assert (result.code, message in result.json["error"]) == (2, True), result.text
