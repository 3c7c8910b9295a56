import io

import numpy as np
import PIL.Image
import pytest
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from vitrail.data.decode import Unreadable, decode
from vitrail.data.image import DecodeRecipe
from vitrail.models.preprocessing import Preprocessing

RECIPE = DecodeRecipe(max_side=512)
RAMP = np.arange(6, dtype=np.uint8).reshape(2, 3) * 50


def saved(picture, format="PNG", **options):
    content = io.BytesIO()
    picture.save(content, format, **options)
    return content.getvalue()


def dicom(pixels, colours="MONOCHROME2", bits=12, **fields):
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.SOPClassUID = SecondaryCaptureImageStorage
    header.set_pixel_data(pixels, colours, bits)
    header.update(fields)
    content = io.BytesIO()
    header.save_as(content, enforce_file_format=True)
    return content.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA"])
def test_grey_is_grey_in_any_container(mode):
    image = decode(saved(PIL.Image.fromarray(RAMP).convert(mode)), RECIPE)
    assert np.array_equal(image.pixels, RAMP[..., None])


def test_exif_rotation_is_applied():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    image = decode(saved(PIL.Image.fromarray(RAMP), exif=exif), RECIPE)
    assert np.array_equal(image.pixels[..., 0], np.rot90(RAMP, -1))


def test_sixteen_bits_are_not_clipped():
    image = decode(saved(PIL.Image.fromarray(np.array([[0, 1000, 4000]], np.uint16))), RECIPE)
    assert image.intensities().ravel() == pytest.approx([0, 0.25, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("colours", "expected"), [("MONOCHROME2", [0, 0.25, 1]), ("MONOCHROME1", [1, 0.75, 0])]
)
def test_rescale_then_window_then_invert(colours, expected):
    stored = np.array([[0, 400, 4000]], np.uint16)  # 100, 900 and 8100 once rescaled
    fields = {"RescaleSlope": 2, "RescaleIntercept": 100, "WindowCenter": 1000, "WindowWidth": 400}
    image = decode(dicom(stored, colours, **fields), RECIPE)
    assert image.intensities().ravel() == pytest.approx(expected, abs=2e-3)


def test_ct_stays_in_hounsfield_units_until_the_model_windows_it():
    stored = np.repeat(np.array([[0, 1064, 3000]], np.uint16), 3, axis=0)
    fields = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
    image = decode(dicom(stored, **fields, WindowCenter=0, WindowWidth=2), RECIPE)
    assert image.pixels[0].ravel().tolist() == [-1024, 40, 1976]
    square = Preprocessing(3, [0.5], [0.5], ct_window=(-160, 240)).to_square(image)
    assert square[0, 0].tolist() == [0, 128, 255]


def test_capping_the_size_keeps_proportions_and_geometry():
    content = dicom(np.ones((100, 200), np.uint16), PixelSpacing=[0.5, 0.25])
    image = decode(content, DecodeRecipe(max_side=50))
    assert image.pixels.shape == (25, 50, 1)
    assert (image.native_shape, image.spacing_mm) == ((100, 200), (2, 1))
    assert decode(dicom(np.ones((2, 2), np.uint16)), RECIPE).spacing_mm is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a PNG"),
        (saved(PIL.Image.effect_noise((64, 64), 50), "JPEG")[:900], "truncated"),
        (dicom(np.ones((64, 64), np.uint16))[:2000], "damaged"),
        (dicom(np.ones((2, 4, 4), np.uint16)), "has 2 frames"),
        (dicom(np.ones((4, 4), np.uint16), Rows=60000, Columns=60000), "over the limit"),
    ],
    ids=["empty", "cut-jpeg", "cut-dicom", "frames", "huge"],
)
def test_unusable_files_say_why(content, message):
    with pytest.raises(Unreadable, match=message):
        decode(content, RECIPE)


def test_one_image_in_six_transfer_syntaxes(shared):
    files = list((shared / "dicom-samples").glob("MR_small*.dcm"))
    assert len(files) == 6
    assert len({decode(file.read_bytes(), RECIPE).digest() for file in files}) == 1


def test_a_sixteen_bit_tiff_with_white_as_zero_is_inverted():
    picture = PIL.Image.fromarray(np.array([[0, 1000, 4000]], np.uint16))
    image = decode(saved(picture, "TIFF", tiffinfo={262: 0}), RECIPE)
    assert image.intensities().ravel() == pytest.approx([1, 0.75, 0], abs=1e-4)
