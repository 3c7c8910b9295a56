"""Series folders, multi-frame DICOM and NIfTI."""

import gzip
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from test_dicom import CT, dicom, item, report

from vitrail.data.decode import Unreadable, decode, read
from vitrail.imaging.image import DecodeRecipe

VOLUME = np.random.default_rng(0).integers(0, 2000, (5, 6, 8), dtype=np.uint16)
AXIAL, CORONAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]
PRONE, OBLIQUE = [-1, 0, 0, 0, -1, 0], [0.8, 0.6, 0, -0.6, 0.8, 0]
ORIGIN, SPACING = np.array([10.0, -20, 30]), [0.5, 0.75]


def position(index, cosines=AXIAL, step=2.5):
    return (ORIGIN + index * step * np.cross(cosines[:3], cosines[3:])).round(6).tolist()


def slice_file(index, cosines=AXIAL, step=2.5, pixels=None, **fields):
    usual = {
        "PatientID": "P1",
        "SeriesInstanceUID": "1.2.3",
        "InstanceNumber": index * 3 % 5,
        "ImagePositionPatient": position(index, cosines, step),
        "ImageOrientationPatient": cosines,
        "PixelSpacing": SPACING,
        "SliceThickness": 9,
    }
    return dicom(VOLUME[index % 5] if pixels is None else pixels, **usual | fields)


def series(*args, **fields):
    return [slice_file(index, *args, **fields) for index in (3, 0, 4, 1, 2)]


def nifti(values, affine=None, kind=nibabel.Nifti1Image, **fields):
    content = bytearray(kind(values, affine, dtype=values.dtype).to_bytes())
    # Set after saving, because nibabel would put some of them right.
    header = np.frombuffer(content, kind.header_class.template_dtype, 1)
    for name, value in fields.items():
        header[name] = value
    return bytes(content)


def ras(cosines=AXIAL, step=2.5):
    """NIfTI's affine for `VOLUME.T`, from the same numbers as the DICOM files."""
    row, column = np.array(cosines[:3]), np.array(cosines[3:])
    lps = np.eye(4)
    lps[:3] = np.c_[row * SPACING[1], column * SPACING[0], np.cross(row, column) * step, ORIGIN]
    return np.diag([-1, -1, 1, 1]) @ lps


def place(image, *index):
    return (np.reshape(image.affine, (4, 4)) @ [*index, 1])[:3]


@pytest.mark.parametrize(
    ("cosines", "plane"), [(AXIAL, "axial"), (CORONAL, "coronal"), (SAGITTAL, "sagittal")]
)
def test_slices_are_ordered_by_position_along_the_normal(cosines, plane):
    files = [b"Thumbs.db", report(), *series(cosines, **CT)]
    image = decode(files, None)
    assert np.array_equal(image.pixels[..., 0], VOLUME.astype(int) - 1024)
    assert (image.native_shape, image.spacing_mm) == ((5, 6, 8), (2.5, 0.5, 0.75))
    assert (image.units, image.plane) == ("hounsfield", plane)
    assert place(image, 4, 0, 0).tolist() == position(4, cosines)


@pytest.mark.parametrize("cosines", [AXIAL, CORONAL, SAGITTAL, PRONE, OBLIQUE])
@pytest.mark.parametrize("step", [2.5, 0.6])
def test_one_volume_gives_one_array_however_it_is_written(cosines, step):
    expected = decode(series(cosines, step), None)
    source = nibabel.Nifti1Image(VOLUME.T, ras(cosines, step))
    for axes, flips in product(permutations(range(3)), product((1, -1), repeat=3)):
        image = decode(source.as_reoriented(np.c_[axes, flips]).to_bytes(), None)
        assert image.digest() == expected.digest()
        assert image.spacing_mm == pytest.approx(expected.spacing_mm)
        assert image.affine == pytest.approx(expected.affine, abs=1e-4)
    # The brightest voxel is where the files put it.
    brightest = np.argwhere(expected.pixels[..., 0] == 65535)[0]
    in_source = ras(cosines, step) @ [*np.argwhere(VOLUME.max() == VOLUME.T)[0], 1]
    assert place(expected, *brightest) == pytest.approx(in_source[:3] * [-1, -1, 1])


def test_the_front_and_the_patients_right_come_first():
    assert np.array_equal(read(series(PRONE)).values[..., 0], VOLUME[:, ::-1, ::-1])
    assert np.array_equal(read(nifti(VOLUME.T, np.eye(4))).values[..., 0], VOLUME[:, ::-1, ::-1])


def test_thin_slices_of_any_plane_become_axial():
    image = decode(series(CORONAL, 0.6), None)
    assert (image.native_shape, image.spacing_mm) == ((6, 5, 8), (0.5, 0.6, 0.75))
    assert image.plane == "axial"


def test_each_slice_has_its_own_rescale_and_all_have_one_window():
    stored = np.array([[0, 10], [0, 10]], np.uint16)
    own = [
        {"RescaleSlope": slope, "WindowCenter": 5 * slope + 0.5, "WindowWidth": 10 * slope + 1}
        for slope in (1, 2, 5)
    ]
    image = decode([slice_file(n, pixels=stored, **own[n]) for n in (2, 0, 1)], None)
    assert image.intensities()[:, 0, 1, 0] == pytest.approx([0.2, 0.4, 1])


def test_a_warning_on_one_slice_holds_for_the_series():
    files = [slice_file(n, BurnedInAnnotation="YES" if n == 1 else "NO") for n in range(3)]
    assert decode(files, None).header["BurnedInAnnotation"] == "YES"


def test_a_tilted_gantry_is_a_shear():
    tilted = [1, 0, 0, 0, 0.96, -0.28]
    image = decode(
        [slice_file(n, tilted, ImagePositionPatient=[0, 0, 5 * n]) for n in range(3)], None
    )
    assert image.spacing_mm == (4.8, 0.5, 0.75)
    assert place(image, 2, 2, 0) == pytest.approx([0, 0.96, 9.72])


def test_rounded_positions_are_no_gap():
    files = [slice_file(n, ImagePositionPatient=[0, 0, round(n * 0.625, 1)]) for n in range(9)]
    assert decode(files, None).spacing_mm[0] == 0.625


FAULTS = {
    "gap": (slice_file(6), "gap or uneven spacing: its slices are 2.5 to 5 mm apart"),
    "repeat": (slice_file(2), "positions repeat"),
    "series": (slice_file(5, SeriesInstanceUID="1.2.4"), "mixes 2 series"),
    "patient": (slice_file(5, PatientID="P2"), "different patients"),
    "localiser": (slice_file(5, CORONAL, ImageType=["A", "B", "LOCALIZER"]), "Move the localiser"),
    "orientation": (slice_file(5, CORONAL), "differ in orientation. Leave out any localiser"),
    "size": (slice_file(5, pixels=VOLUME[0, :4]), "differ in size"),
    "spacing": (slice_file(5, PixelSpacing=[1, 1]), "differ in pixel spacing"),
    "units": (slice_file(5, **CT), "differ in their units"),
    "inverted": (slice_file(5, colours="MONOCHROME1"), "differ in pixel format"),
    "shifted": (slice_file(5, ImagePositionPatient=[50, -20, 42.5]), "shifted sideways"),
    "unplaced": (slice_file(5, ImagePositionPatient=None), "lack a position"),
    "cut-end-slice": (slice_file(5)[:420], "truncated"),
}


@pytest.mark.parametrize(("extra", "message"), FAULTS.values(), ids=FAULTS)
def test_files_that_are_not_one_volume_are_refused(extra, message):
    with pytest.raises(Unreadable, match=message):
        decode([*series(), extra], None)


@pytest.mark.parametrize(("count", "lost"), [(4, 1), (60, 1), (60, 30)])
def test_one_lost_slice_is_noticed_however_thin(count, lost):
    with pytest.raises(Unreadable, match="gap"):
        decode([slice_file(n, step=0.05) for n in range(count) if n != lost], None)


def test_a_folder_with_one_slice_is_a_flat_image():
    image = decode([report(), slice_file(1)], None)
    assert (image.pixels.shape, image.spacing_mm) == ((6, 8, 1), (0.5, 0.75))
    assert place(image, 7, 0, 0).tolist() == position(1)


def enhanced(places):
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=SPACING, SliceThickness=9)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
    )
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=position(place))],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024 - n)],
        )
        for n, place in enumerate(places)
    ]
    return dicom(
        np.stack([VOLUME[place] + n for n, place in enumerate(places)]),
        Modality="CT",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
    )


def test_an_enhanced_file_equals_the_series():
    image, expected = decode(enhanced([2, 4, 0, 1, 3]), None), decode(series(**CT), None)
    assert image.digest() == expected.digest()
    assert (image.spacing_mm, image.affine) == (expected.spacing_mm, expected.affine)
    with pytest.raises(Unreadable, match="positions repeat"):
        decode(enhanced([0, 1, 0, 1]), None)


def test_a_cine_loop_keeps_its_order_and_has_no_slice_spacing():
    loop = slice_file(0, pixels=VOLUME, SpacingBetweenSlices=3)
    assert np.array_equal(read(loop).values[..., 0], VOLUME)
    for content in (loop, enhanced([1, 1, 1])):
        image = decode(content, DecodeRecipe(4))
        assert (image.spacing_mm, image.affine) == ((None, 1, 1.5), None)


def test_capping_keeps_every_slice_and_every_place():
    columns = np.broadcast_to(np.arange(40, dtype=np.uint16) * 8, (20, 40))
    files = [slice_file(n, pixels=columns, **CT) for n in range(12)]
    image = decode(files, DecodeRecipe(10))
    assert (image.pixels.shape, image.native_shape) == ((12, 5, 10, 1), (12, 20, 40))
    assert image.spacing_mm == (2.5, 2, 3)
    column = (image.pixels[3, 0, 7, 0] + 1024) / 8  # each value says which column it came from
    assert place(image, 3, 0, 7) == pytest.approx(ORIGIN + np.array([column * 0.75, 0.75, 7.5]))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_nifti_slope_and_units(kind, pack):
    in_metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ ras()
    fields = {"scl_slope": 0.5, "scl_inter": 3, "xyzt_units": 1 | 8}
    reading = read(pack(nifti(VOLUME.T[..., None], in_metres, kind, **fields)))
    assert np.array_equal(reading.values[..., 0], VOLUME * 0.5 + 3)
    assert reading.spacing_mm == pytest.approx((2.5, 0.5, 0.75))


def test_nifti_big_endian_and_placed_by_qform():
    source = nibabel.Nifti1Image(VOLUME.T, None, nibabel.Nifti1Header(endianness=">"), dtype="u2")
    source.set_qform(ras(CORONAL), code=1)
    assert decode(source.to_bytes(), None).digest() == decode(series(CORONAL), None).digest()


def test_nifti_geometry_is_never_invented():
    reading = read(nifti(VOLUME.T, pixdim=[1, 2, 3, 0, 0, 0, 0, 0]))
    assert np.array_equal(reading.values[..., 0], VOLUME)
    assert (reading.spacing_mm, reading.affine) == ((None, 3, 2), None)
    assert read(nifti(VOLUME.T, pixdim=0)).spacing_mm is None


@pytest.mark.parametrize("values", [VOLUME[0].T, VOLUME[:1].T])
def test_a_flat_nifti_equals_the_dicom_slice(values):
    image, expected = (
        decode(nifti(values, ras(CORONAL)), None),
        decode(slice_file(0, CORONAL), None),
    )
    assert image.digest() == expected.digest()
    assert (image.spacing_mm, image.affine) == (expected.spacing_mm, expected.affine)


def test_nifti_is_ct_only_with_air_and_tissue(shared):
    ct = decode((shared / "dicom-samples/693_J2KR.dcm").read_bytes(), None)
    assert decode(nifti(ct.pixels[..., 0].T), None).digest() == ct.digest()
    phase = np.random.default_rng(0).integers(-4096, 4096, (30, 30, 30), dtype=np.int16)
    for values in (phase, VOLUME, ct.pixels[200:300, 200:300].clip(-500)):
        assert decode(nifti(values), None).units == "display"


GOOD = nifti(VOLUME)
REFUSED = {
    "4-d": (nifti(np.stack([VOLUME] * 3, -1)), "holds 3 volumes"),
    "complex": (nifti(VOLUME.astype(np.complex64)), "complex"),
    "nan": (nifti(np.full((2, 2, 2), np.nan)), "not finite"),
    "cut": (GOOD[:-2], "truncated"),
    "cut-gzip": (gzip.compress(GOOD)[:-20], "truncated"),
    "checksum": (gzip.compress(GOOD)[:-8] + bytes(8), "damaged"),
    "huge": (gzip.compress(nifti(VOLUME, dim=[3, 9000, 9000, 9000, 1, 1, 1, 1])), "over the limit"),
    "far": (gzip.compress(nifti(VOLUME, vox_offset=1e12)), "over the limit"),
    "pair": (nifti(VOLUME, magic=b"ni1"), "Convert the pair"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_unusable_nifti_files_say_why(content, message):
    with pytest.raises(Unreadable, match=message):
        decode(content, None)


def test_real_mri_is_nibabels_reading_stretched_as_one(shared):
    for path in sorted((shared / "msd-hippocampus/images").iterdir())[::10]:
        expected = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata().T[:, ::-1, ::-1]
        assert np.array_equal(read(path.read_bytes()).values[..., 0], expected)
        image = decode(path.read_bytes(), None)
        unit = (expected - expected.min()) / np.ptp(expected)
        assert np.abs(image.intensities()[..., 0] - unit).max() < 1e-5
        assert image.spacing_mm == (1, 1, 1)
