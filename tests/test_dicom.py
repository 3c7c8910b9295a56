"""Single DICOM files and their headers."""

import csv
import io
import tarfile

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_voi_lut

from vitrail.data.decode import (
    Unreadable,
    decode,
    dicom_keyword,
    is_image,
    is_series,
    limits,
    read,
    read_header,
)
from vitrail.errors import InputError
from vitrail.imaging.image import DecodeRecipe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

ONES = np.ones((4, 4), np.uint16)
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}


def item(**fields):
    made = Dataset()
    made.update(fields)
    return made


def dicom(pixels, colours="MONOCHROME2", bits=None, syntax=None, frames=None, **fields):
    """`frames` are compressed already, and take the place of `pixels`."""
    header = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    header.file_meta = FileMetaDataset()
    header.set_pixel_data(pixels, colours, bits or 8 * pixels.itemsize)
    if syntax == uid.RLELossless:
        header.compress(syntax, encoding_plugin="pydicom")
    header.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    if frames:
        header.PixelData = encapsulate([bytes(frame) for frame in frames], fragments_per_frame=2)
    header.update(fields)
    content = io.BytesIO()
    header.save_as(content, enforce_file_format=True)
    return content.getvalue()


def shown(stored, *args, dtype=np.uint16, **fields):
    return decode(dicom(np.array([stored], dtype), *args, **fields), None).intensities().ravel()


def table(first, entries, bits):
    made = Dataset()
    made.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    made.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [made]


@pytest.mark.parametrize(
    ("colours", "expected"), [("MONOCHROME2", [0, 0.25, 1]), ("MONOCHROME1", [1, 0.75, 0])]
)
def test_rescale_then_window_then_invert(colours, expected):
    fields = {"RescaleSlope": 2, "RescaleIntercept": 100, "WindowCenter": 1000, "WindowWidth": 400}
    # 100, 900 and 8100 once rescaled
    assert shown([0, 400, 4000], colours, **fields) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("width", [2, 7])
def test_windows_agree_with_pydicom(function, width):
    stored = np.arange(20, dtype=np.uint16)[None]
    content = dicom(stored, WindowCenter=[9, 500], WindowWidth=[width, 9], VOILUTFunction=function)
    expected = apply_voi_lut(stored, pydicom.dcmread(io.BytesIO(content)))
    assert decode(content, None).pixels[..., 0] == pytest.approx(expected, abs=0.51)


def test_a_window_of_width_one_does_not_flatten_the_image():
    assert shown([10, 12, 20], WindowCenter=0, WindowWidth=1) == pytest.approx([0, 0.2, 1])


def test_modality_table_then_voi_table():
    fields = {
        "ModalityLUTSequence": table(5, [102, 101, 100], 16),
        "VOILUTSequence": table(100, [0, 51, 255], 8),
        "WindowCenter": 0,
        "WindowWidth": 2,
    }
    assert shown([0, 6, 900], **fields) == pytest.approx([1, 0.2, 0])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_monochrome1_is_inverted_once(dtype):
    found = shown([0, 51, 255], "MONOCHROME1", dtype=dtype, PresentationLUTShape="INVERSE")
    assert found == pytest.approx([1, 0.8, 0])


@pytest.mark.parametrize(
    ("colours", "expected"), [("MONOCHROME2", [0, 0, 0.2, 1]), ("MONOCHROME1", [0, 1, 0.8, 0])]
)
@pytest.mark.parametrize("pad", [-30000, 30000])
def test_padding_is_black_and_out_of_the_stretch(colours, expected, pad):
    found = shown([pad, 100, 120, 200], colours, dtype=np.int16, PixelPaddingValue=pad)
    assert found == pytest.approx(expected)


def test_bits_outside_the_value_are_dropped():
    overlaid = dicom(np.array([[0x1FFF, 0x1002]], np.int16), BitsStored=12, HighBit=11)
    assert read(overlaid).values.ravel().tolist() == [-1, 2]
    high = dicom(np.array([[0xFFF0, 0x0020]], np.uint16), BitsStored=12, HighBit=15)
    assert read(high).values.ravel().tolist() == [4095, 2]


def test_ct_stays_in_hounsfield_units_until_it_is_windowed():
    content = dicom(np.array([[0, 1064, 3000]], np.uint16), **CT, WindowCenter=0, WindowWidth=2)
    image = decode(content, None)
    assert (image.units, image.pixels.ravel().tolist()) == ("hounsfield", [-1024, 40, 1976])
    assert image.intensities((-160, 240)).ravel().tolist() == [0, 0.5, 1]


def test_ct_beyond_sixteen_signed_bits_saturates():
    content = dicom(np.array([[0, 33000, 65535]], np.uint16), **CT)
    assert decode(content, None).pixels.ravel().tolist() == [-1024, 31976, 32767]


@pytest.mark.parametrize("fields", [{"Modality": "CT"}, CT | {"RescaleType": "MGML"}])
def test_ct_in_other_units_is_not_called_hounsfield(fields):
    assert decode(dicom(ONES, **fields), None).units == "display"


def test_capping_the_size_keeps_proportions_and_geometry():
    content = dicom(np.ones((100, 200), np.uint16), PixelSpacing=[0.5, 0.25])
    image = decode(content, DecodeRecipe(max_side=50))
    assert image.pixels.shape == (25, 50, 1)
    assert (image.native_shape, image.spacing_mm, image.affine) == ((100, 200), (2, 1), None)


@pytest.mark.parametrize("fields", [{}, {"PixelSpacing": [0, 0]}, {"PixelSpacing": None}])
def test_spacing_is_never_invented(fields):
    assert decode(dicom(ONES, **fields), None).spacing_mm is None


LOSSLESS = {
    uid.RLELossless: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.ImplicitVRLittleEndian: None,
    uid.JPEGLosslessSV1: lambda values, bits: imagecodecs.jpeg8_encode(
        values, lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda values, bits: imagecodecs.jpegls_encode(values),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(
        values, reversible=True, bitspersample=bits, codecformat="j2k"
    ),
}


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("colours", ["MONOCHROME2", "RGB"])
def test_lossless_syntaxes_give_back_signed_and_colour_frames(syntax, colours):
    rng = np.random.default_rng(0)
    if colours == "RGB":
        bits, values = 8, rng.integers(0, 256, (2, 33, 35, 3), dtype=np.uint8)
        unsigned = values
    else:
        bits, values = 12, rng.integers(-2048, 2048, (2, 33, 35), dtype=np.int16)
        unsigned = (values & 0xFFF).astype(np.uint16)
    frames = LOSSLESS[syntax] and [LOSSLESS[syntax](frame, bits) for frame in unsigned]
    found = read(dicom(values, colours, bits, syntax, frames)).values
    assert np.array_equal(found.reshape(values.shape), values)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("start", [b"\x02\0\0\0", b"\x08\0\x16\0"], ids=["meta", "bare"])
def test_a_file_without_a_preamble(tmp_path, syntax, start):
    content = dicom(np.array([[1024, 1030]], np.uint16), syntax=syntax, **CT)
    (tmp_path / "IM1").write_bytes(bare := content[content.index(start) :])
    assert decode(bare, None).pixels.ravel().tolist() == [0, 6]
    assert is_image(tmp_path / "IM1")
    assert read_header(tmp_path / "IM1", ["Modality"]) == {"Modality": "CT"}


SQUARE = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
JPEG, J2K = imagecodecs.jpeg8_encode(SQUARE), imagecodecs.jpeg2k_encode(SQUARE)
REFUSED = {
    "cut-pixels": (dicom(SQUARE)[:2000], "truncated"),
    "cut-header": (dicom(SQUARE)[:380], "truncated"),
    "cut-meta": (dicom(SQUARE)[:140], "truncated"),
    "cut-fragments": (dicom(SQUARE, syntax=uid.RLELossless)[:2000], "truncated"),
    "cut-jpeg": (dicom(SQUARE, syntax=uid.JPEGBaseline8Bit, frames=[JPEG[:900]]), "truncated"),
    "cut-j2k": (dicom(SQUARE, syntax=uid.JPEG2000, frames=[J2K[:900]]), "truncated"),
    "wrong-width": (dicom(SQUARE, Columns=48), "4,096 bytes of pixels where 3,072 belong"),
    "pixels": (dicom(ONES, Rows=60000, Columns=60000), "pixels, over the limit"),
    "frames": (dicom(ONES, NumberOfFrames=10**9), "frames, over the limit"),
    "voxels": (dicom(ONES, Rows=999, Columns=999, NumberOfFrames=9999), "values, over the limit"),
    "jpeg-size": (dicom(ONES, syntax=uid.JPEGBaseline8Bit, frames=[JPEG]), "is 64 by 64 by 1, but"),
    "j2k-size": (dicom(ONES, syntax=uid.JPEG2000, frames=[J2K]), "header says 4 by 4 by 1"),
    "video": (dicom(ONES, syntax=uid.MPEG2MPML, frames=[J2K]), r"MPEG2.*not supported"),
    "flat-slope": (dicom(ONES, RescaleSlope=0), "RescaleSlope is 0"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_unusable_files_say_why(content, message):
    with pytest.raises(Unreadable, match=message):
        decode(content, None)


def test_a_deflated_file_may_not_inflate_beyond_the_limit(tmp_path, monkeypatch):
    content = dicom(np.zeros((1000, 1000), np.uint8), syntax=uid.DeflatedExplicitVRLittleEndian)
    (tmp_path / "a").write_bytes(content)
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(Unreadable, match="inflates to over the limit"):
        decode(content, None)
    with pytest.raises(Unreadable, match="inflates to over the limit"):
        read_header(tmp_path / "a", ["Rows"])


def test_nothing_that_identifies_is_kept_or_quoted():
    secret = dict.fromkeys(["PatientName", "PatientID", "InstitutionName", "StationName"], "Ada")
    secret |= {"SeriesDescription": "Ada", "StudyDate": "20200102", "DeviceSerialNumber": "Ada"}
    content = dicom(ONES, **secret, Manufacturer="Acme", ImageType=["A", "B"], RescaleSlope="123")
    assert decode(content, None).header == {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "TransferSyntaxUID": uid.ExplicitVRLittleEndian,
        "ImageType": "A\\B",
        "Manufacturer": "Acme",
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsStored": "16",
    }
    with pytest.raises(Unreadable) as refusal:
        decode(content.replace(b"DS\4\x00123 ", b"DS\4\0Ada "), None)
    assert "Ada" not in str(refusal.value)


def test_header_fields_are_exact_text(tmp_path):
    fields = {"PatientID": "007", "InstitutionName": "Hôpital 病院", "PixelSpacing": ["0.50", "1"]}
    content = dicom(ONES, SpecificCharacterSet="ISO_IR 192", **fields)
    (tmp_path / "a").write_bytes(content[:-10])  # the pixels are never reached
    assert read_header(tmp_path / "a", [*fields, "PatientSex", "Rows"]) == fields | {
        "PixelSpacing": "0.50\\1",
        "PatientSex": "",
        "Rows": "4",
    }


@pytest.mark.parametrize(
    ("stated", "born", "expected"),
    [
        ("411Y", "19600615", "411Y"),
        ("", "19600615", "060Y"),
        ("", "19600616", "059Y"),
        ("", "20210101", ""),
        ("", "00010101", ""),
        ("", "", ""),
    ],
)
def test_a_blank_age_comes_from_the_dates(tmp_path, stated, born, expected):
    content = dicom(ONES, PatientAge=stated, PatientBirthDate=born, StudyDate="20200615")
    (tmp_path / "a").write_bytes(content)
    assert read_header(tmp_path / "a", ["PatientAge"]) == {"PatientAge": expected}


def test_the_header_of_a_folder_is_that_of_its_first_image(tmp_path):
    (tmp_path / "0.txt").write_text("notes")
    assert not is_series(tmp_path)
    for path, message in ((tmp_path, "no DICOM image"), (tmp_path / "0.txt", "not a DICOM")):
        with pytest.raises(Unreadable, match=message):
            read_header(path, ["Modality"])
    (tmp_path / "1").write_bytes(report())
    (tmp_path / "2").write_bytes(dicom(ONES, Modality="MR"))
    assert is_series(tmp_path)
    assert not is_series(tmp_path / "2")
    assert read_header(tmp_path, ["Modality"]) == {"Modality": "MR"}


def report():
    header = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", Modality="SR")
    content = io.BytesIO()
    header.save_as(content, implicit_vr=True, enforce_file_format=True)
    return content.getvalue()


def test_keywords_in_any_spelling():
    assert {dicom_keyword(n) for n in ("PatientSex", "patient_sex", "Patient's Sex")} == {
        "PatientSex"
    }
    with pytest.raises(InputError, match="Did you mean `Manufacturer`"):
        dicom_keyword("Manufactuer")


def sample(shared, name):
    return (shared / "dicom-samples" / f"{name}.dcm").read_bytes()


def test_one_image_in_six_transfer_syntaxes(shared):
    files = list((shared / "dicom-samples").glob("MR_small*.dcm"))
    assert len(files) == 6
    assert len({decode(file.read_bytes(), None).digest() for file in files}) == 1
    stored = pydicom.dcmread(shared / "dicom-samples/MR_small.dcm").pixel_array
    expected = np.clip((stored - 599.5) / 1599 + 0.5, 0, 1)  # its window is 1600 wide, at 600
    image = decode(files[0].read_bytes(), None)
    assert image.intensities()[..., 0] == pytest.approx(expected, abs=1e-5)


def test_every_sample_has_the_size_in_the_index_or_a_clear_message(shared):
    rows = list(csv.DictReader((shared / "dicom-samples/index.csv").read_text().splitlines()))
    assert [row["has_pixel_data"] for row in rows].count("False") == 3
    for row in rows:
        content = sample(shared, row["file"].removesuffix(".dcm"))
        if row["has_pixel_data"] == "False":
            with pytest.raises(Unreadable, match="no pixel data, such as a report or a plan"):
                decode(content, None)
            continue
        size = tuple(int(row[axis]) for axis in ("frames", "rows", "columns"))
        image = decode(content, DecodeRecipe(64))
        assert image.native_shape == size[size[0] == 1 :], row["file"]
        assert np.ptp(image.pixels) > 0


@pytest.mark.parametrize(
    "name",
    [
        *("ExplVR_BigEnd", "SC_rgb_jpeg_dcmtk", "SC_rgb_rle_2frame", "SC_rgb_small_odd"),
        *("SC_ybr_full_422_uncompressed", "US1_J2KI", "JPEG2000", "emri_small_RLE", "rtdose"),
        *("examples_ybr_color", "image_dfl", "liver_1frame", "parametric_map_float"),
    ],
)
def test_samples_without_a_window_equal_pydicoms_reading(shared, name):
    content = sample(shared, name)
    expected = pydicom.dcmread(io.BytesIO(content)).pixel_array
    assert np.array_equal(read(content).values.squeeze(), expected)


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("JPGExtended", "JPEG-LL"),
        ("HTJ2K_08_RGB", "HTJ2KLossless_08_RGB"),
        ("SC_rgb_jpeg_gdcm", "SC_ybr_full_422_uncompressed"),
    ],
)
def test_samples_match_the_same_picture_in_another_syntax(shared, name, twin):
    one, other = (read(sample(shared, n)).values.astype(float) for n in (name, twin))
    assert np.abs(one - other).mean() < 0.01 * other.max()
    assert np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.98


def test_real_ct_is_in_hounsfield_units(shared):
    with tarfile.open(shared / "tcga-luad-ct/dicom_dir.tar.xz", "r|xz") as archive:
        contents = [archive.extractfile(member).read() for member in archive if member.isfile()]
    digests = set()
    for content in contents:
        header, image = pydicom.dcmread(io.BytesIO(content)), decode(content, None)
        expected = header.pixel_array * float(header.RescaleSlope) + float(header.RescaleIntercept)
        assert image.units == "hounsfield"
        assert np.abs(image.pixels[..., 0] - expected).max() < 0.501  # some slopes are 1.000244
        digests.add(image.digest())
    assert len(digests) == 100 - 6
