"""Pictures, and which files count as images."""

import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from vitrail.data.decode import Unreadable, decode, is_image, limits, read_source, source_files
from vitrail.imaging.image import DecodeRecipe

RAMP = np.arange(6, dtype=np.uint8).reshape(2, 3) * 50
NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8)


def saved(picture, format="PNG", **options):
    content = io.BytesIO()
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(content, format, **options)
    return content.getvalue()


def tiff(*pages, **options):
    content = io.BytesIO()
    with tifffile.TiffWriter(content) as file:
        for page in pages:
            values, own = page if isinstance(page, tuple) else (page, {})
            file.write(values, **{"metadata": None, **options, **own})
    return content.getvalue()


def whole_tiff(values, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, values, **options)
    return content.getvalue()


def pixels(content):
    return decode(content, None).pixels


def claiming(content, marker, offset, format, *numbers):
    """The same file, with other numbers in its header."""
    changed = bytearray(content)
    struct.pack_into(format, changed, content.index(marker) + offset, *numbers)
    return bytes(changed)


@pytest.mark.parametrize(
    ("format", "mode"),
    [(f, m) for f in ("PNG", "TIFF", "BMP") for m in ("L", "RGB", "RGBA", "P")]
    + [("PNG", "LA"), ("TIFF", "LA"), ("TIFF", "CMYK")],
)
def test_grey_is_grey_in_any_container(format, mode):
    image = decode(saved(PIL.Image.fromarray(RAMP).convert(mode), format), None)
    assert np.array_equal(image.pixels, RAMP[..., None])
    assert (image.pixels.dtype, image.spacing_mm, image.affine) == (np.uint8, None, None)


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("PNG", "RGB", {}),
        ("PNG", "P", {}),
        ("PNG", "1", {}),
        ("BMP", "RGB", {}),
        ("TIFF", "P", {}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "YCbCr", {"compression": "jpeg"}),
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
    ],
)
def test_colours_are_those_that_pillow_shows(format, mode, options):
    source = PIL.Image.fromarray(np.dstack([NOISE, NOISE[::-1, :, 0]]), "CMYK")
    content = saved(
        source if mode == "CMYK" else source.convert("RGB").convert(mode), format, **options
    )
    expected = np.asarray(PIL.Image.open(io.BytesIO(content)).convert("RGB"), int)
    assert np.abs(pixels(content) - expected).max() <= (mode == "CMYK")


def test_one_coloured_pixel_makes_a_colour_image():
    values = np.zeros((9, 9, 3), np.uint8)
    values[0, 1, 2] = 1
    assert np.array_equal(pixels(saved(values)), values)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_transparency_is_over_black(format):
    rgba = np.array([[[200, 100, 50, 255], [200, 100, 50, 51], [200, 100, 50, 0]]], np.uint8)
    assert pixels(saved(rgba, format)).tolist() == [[[200, 100, 50], [40, 20, 10], [0, 0, 0]]]


def test_a_transparent_palette_entry_is_black():
    picture = PIL.Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    picture.putpalette([9, 8, 7, 255, 255, 255])
    assert pixels(saved(picture, transparency=1)).tolist() == [[[9, 8, 7], [0, 0, 0]]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF"])
def test_exif_rotation_is_applied(format, orientation):
    upright = PIL.Image.open(io.BytesIO(saved(NOISE, format))).copy()
    exif = upright.getexif()
    exif[0x0112] = orientation
    image = decode(saved(NOISE, format, exif=exif), None)
    assert np.array_equal(image.pixels, PIL.ImageOps.exif_transpose(upright))
    assert image.native_shape == ((48, 32) if orientation > 4 else (32, 48))


def test_broken_exif_and_appended_bytes_do_no_harm():
    content = saved(NOISE, "JPEG", exif=b"Exif\0\0nonsense") + b"a camera's trailer"
    assert np.array_equal(pixels(content), pixels(saved(NOISE, "JPEG")))


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, whole_tiff])
def test_sixteen_bits_are_kept_in_grey_and_in_colour(encode):
    grey = np.array([[10, 11, 13, 25]], np.uint16)  # 65535 is 15 times 4369
    assert pixels(encode(grey)).ravel().tolist() == [0, 4369, 13107, 65535]
    colour = np.array([[[0, 1, 2], [3, 14, 15]]], np.uint16)
    assert np.array_equal(pixels(encode(colour)), colour * 4369)


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2"])
def test_a_tiff_with_white_as_zero_is_inverted(dtype):
    image = decode(whole_tiff(np.array([[0, 51, 255]], dtype), photometric="miniswhite"), None)
    assert image.intensities().ravel() == pytest.approx([1, 0.8, 0])


def test_tiff_planes_and_tiles():
    content = tiff(NOISE.transpose(2, 0, 1), photometric="rgb", planarconfig=2, tile=(16, 32))
    assert np.array_equal(pixels(content), NOISE)


@pytest.mark.parametrize(
    "options", [{"photometric": "minisblack"}, {"imagej": True}, {"ome": True}]
)
def test_tiff_pages_are_a_volume_stretched_as_one(options):
    stack = np.arange(5, dtype=np.uint16)[:, None, None] * np.ones((6, 7), np.uint16)
    stack[4, 0, 0] = 5
    image = decode(whole_tiff(stack, metadata={"axes": "ZYX"}, **options), None)
    assert np.array_equal(image.pixels[..., 0], stack * 13107)
    assert (image.native_shape, image.spacing_mm) == ((5, 6, 7), None)


@pytest.mark.parametrize("marked", [0, 1])
def test_tiff_previews_and_pyramid_levels_are_not_slices(marked):
    small = [(NOISE[::n, ::n], {"subfiletype": marked}) for n in (4, 2)]
    assert np.array_equal(pixels(tiff(small[0], NOISE, small[1])), NOISE)


PAGES = tiff(*[NOISE[..., 0]] * 3)
REFUSED = {
    "empty": (b"", "an empty file"),
    "text": (b"<html>", "not a PNG"),
    "cut-jpeg": (saved(NOISE, "JPEG")[:900], "truncated"),
    "cut-jpeg-with-preview": (saved(NOISE, "JPEG", exif=b"Exif\0\0\xff\xd9")[:900], "truncated"),
    "cut-png": (saved(NOISE)[:900], "truncated PNG"),
    "changed-png": (claiming(saved(NOISE), b"IDAT", 900, "I", 0), "damaged"),
    "cut-bmp": (saved(NOISE, "BMP")[:900], "truncated BMP"),
    "cut-tiff": (tiff(NOISE)[:900], "truncated"),
    "cut-between-pages": (PAGES[: tifffile.TiffFile(io.BytesIO(PAGES)).pages[2].offset], "pages"),
    "huge-png": (claiming(saved(RAMP), b"IHDR", 4, ">II", 60000, 60000), "over the limit"),
    "huge-jpeg": (claiming(saved(RAMP, "JPEG"), b"\xff\xc0", 5, ">HH", 60000, 60000), "the limit"),
    "huge-bmp": (claiming(saved(RAMP, "BMP"), b"BM", 18, "<II", 60000, 60000), "over the limit"),
    "huge-tiff": (claiming(tiff(RAMP), b"\0\1\4\0", 8, "<I", 10**9), "over the limit"),
    "huge-jpeg-in-tiff": (
        claiming(tiff(NOISE, compression="jpeg"), b"\xff\xc0", 5, ">HH", 60000, 60000),
        "larger than its header says",
    ),
    "animation": (
        saved(NOISE, save_all=True, append_images=[PIL.Image.fromarray(~NOISE)]),
        "animated",
    ),
    "mixed-pages": (tiff(NOISE, NOISE[:30]), "pages differ"),
    "channels": (whole_tiff(np.zeros((2, 8, 8), "u1"), imagej=True), "not one stack"),
    "nan": (tiff(np.array([[0, np.nan]], "f4")), "not finite"),
    "archive": (zlib.compress(b"a,b", wbits=31), "holds no NIfTI"),
    "folder-of-pictures": ([saved(RAMP)] * 2, "no DICOM image"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_unusable_files_say_why(content, message):
    with pytest.raises(Unreadable, match=message):
        decode(content, None)


@pytest.mark.parametrize("size", [(64, 96), (256, 384), (200, 300), (201, 303), (1000, 1500)])
def test_capping_neither_shifts_nor_aliases(size):
    rows, columns = np.indices(size)
    ramp = 200 * (columns + 0.5) / size[1] + 40 * (rows % 2)
    image = decode(saved(np.rint(ramp).astype(np.uint8)), DecodeRecipe(48))
    assert (image.pixels.shape, image.native_shape) == ((32, 48, 1), size)
    assert np.abs(image.pixels[..., 0] - (200 * (np.arange(48) + 0.5) / 48 + 20)).max() < 4


def test_a_folder_is_its_visible_files_in_order(tmp_path):
    for name in ("b", "a", ".DS_Store"):
        (tmp_path / name).write_text(name)
    (tmp_path / "inner").mkdir()
    assert source_files(tmp_path) == [tmp_path / "a", tmp_path / "b"]
    assert (read_source(tmp_path), read_source(tmp_path / "b")) == ([b"a", b"b"], [b"b"])
    for name, message in (("inner", "no files"), ("absent", "no such file")):
        with pytest.raises(Unreadable, match=message):
            source_files(tmp_path / name)


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "sparse.png").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(Unreadable, match="over the limit"):
        read_source(tmp_path / "sparse.png")


def test_images_are_known_by_suffix_or_by_content(tmp_path):
    dicom = bytes(128) + b"DICM"
    images = {"a.PNG": b"", "b.nii.gz": b"", "c.dcm": b"", "IM0001": dicom, "1.2.840.3": dicom}
    others = {"a.csv.gz": b"", "Thumbs.db": b"x", "DICOMDIR": dicom}
    others["index"] = dicom + b"1.2.840.10008.1.3.10"
    for name, content in (images | others).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder.png").mkdir()
    assert {path.name for path in tmp_path.iterdir() if is_image(path)} == set(images)


def test_importing_the_reader_loads_no_codec():
    heavy = {"cv2", "imagecodecs", "nibabel", "pandas", "pydicom", "tifffile"}
    code = f"import sys, vitrail.data.decode; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
