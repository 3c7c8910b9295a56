"""Whole-slide images as bags of tiles. Every slide here is synthetic."""

import io
from argparse import Namespace

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

from vitrail.cli.inspect import inspect
from vitrail.data.decode import Unreadable, decode, is_image, read_source, segments
from vitrail.imaging.image import DecodeRecipe

PINK, BLUE, GREEN = (200, 90, 160), (70, 60, 170), (20, 200, 20)
APERIO = "Aperio Image Library v12\n512x384|AppMag = 40|MPP = 0.25|Filename = Doe"
TILED = {"tile": (48, 48), "metadata": None}


def recipe(tiles=999, microns=None, side=32):
    return DecodeRecipe(8, tiles=tiles, tile_side=side, microns=microns)


def flat(colour, rows=384, columns=512):
    return np.full((rows, columns, 3), colour, np.uint8)


def section():
    """Glass, black fill, and tissue whose red and green give a pixel's place."""
    pixels = flat(243)
    rows, columns = np.mgrid[64:320, 128:384]
    pixels[64:320, 128:384] = np.dstack([rows // 2, columns // 2, np.full_like(rows, 230)])
    pixels[:, 448:] = 0
    return pixels


def written(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for pixels, settings in pages:
            writer.write(pixels, **settings)
    return file.getvalue()


def svs(base, coarse, **coding):
    return written(
        (base, TILED | coding | {"description": APERIO}),
        (flat(GREEN, 192, 256), {"metadata": None}),
        (coarse, TILED | coding),
        (flat(GREEN, 48, 64), TILED | {"description": "Aperio \nlabel 64x48", "subfiletype": 1}),
        (flat(GREEN, 400, 900), {"description": "Aperio \nmacro 900x400", "metadata": None}),
    )


def png(pixels):
    return bytes(imagecodecs.png_encode(pixels))


def near(pixels, expected, by):
    return np.abs(pixels.astype(int) - expected).max() <= by


def test_tiles_are_the_tissue_in_reading_order():
    pixels = section()
    image = decode(svs(pixels, pixels[::4, ::4]), recipe())
    expected = pixels[64:320, 128:384].reshape(8, 32, 8, 32, 3).swapaxes(1, 2)
    assert np.array_equal(image.pixels, expected.reshape(64, 32, 32, 3))
    assert (image.native_shape, image.spacing_mm) == ((64, 384, 512), (None, 0.00025, 0.00025))
    assert image.affine is None
    assert np.array_equal(image.preview(), image.pixels[32])


def test_the_same_pixels_give_the_same_spread_of_tiles():
    pixels = section()
    planes = (np.moveaxis(pixels, 2, 0), TILED | {"photometric": "rgb", "planarconfig": "separate"})
    files = [png(pixels), written((pixels, {})), written(planes, bigtiff=True)]
    images = [decode(file, recipe(12)) for file in [*files, svs(pixels, pixels[::4, ::4])]]
    assert len({image.digest() for image in images}) == 1
    _, quarters = np.unique(images[0].pixels[:, 0, 0, :2] >= (96, 128), axis=0, return_counts=True)
    assert len(quarters) == 4
    assert quarters.min() >= 2


@pytest.mark.parametrize(
    ("microns", "colour"), [(0.24, PINK), (0.9, PINK), (1.0, BLUE), (1.3, BLUE), (2.5, BLUE)]
)
def test_the_coarsest_level_that_is_fine_enough_and_never_the_label(microns, colour):
    image = decode(svs(flat(PINK), flat(BLUE, 96, 128)), recipe(microns=microns))
    assert near(image.pixels, colour, 0)
    assert image.spacing_mm == (None, microns / 1000, microns / 1000)


def test_the_levels_of_a_long_slide_are_recognised():
    file = svs(flat(PINK, 2001, 259), flat(BLUE, 500, 64))
    assert near(decode(file, recipe(microns=1.0)).pixels, BLUE, 0)


def test_the_scale_is_exact_along_each_axis():
    rows, columns = np.mgrid[:200, :200]
    pixels = np.dstack([rows, columns, np.full_like(rows, 255)]).astype(np.uint8)
    file = written((pixels, TILED | {"resolution": (40000, 25000), "resolutionunit": 3}))
    tiles = decode(file, recipe(microns=0.7)).pixels
    centres = (np.arange(32) + 0.5) * 0.7
    assert len(tiles) == 3 * 2
    assert near(tiles[-1, :, 0, 0], (centres + 2 * 22.4) / 0.4 - 0.5, 1)
    assert near(tiles[-1, 0, :, 1], (centres + 22.4) / 0.25 - 0.5, 1)


def test_an_ome_pyramid_with_a_label():
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeY": 250}
    sizes |= {f"{name}Unit": "nm" for name in sizes}
    file = written(
        (flat(GREEN, 768, 1024), TILED | {"metadata": {"Name": "label image"}}),
        (flat(PINK), TILED | {"subifds": 1, "metadata": sizes}),
        (flat(BLUE, 192, 256), TILED | {"subfiletype": 1}),
        ome=True,
    )
    assert near(decode(file, recipe()).pixels, PINK, 0)
    image = decode(file, recipe(microns=0.5))
    assert near(image.pixels, BLUE, 0)
    assert image.native_shape == (48, 384, 512)


def encoded(segment, size=(96, 96), **settings):
    count = (size[0] // 48) * (size[1] // 48)
    layout = {"shape": (*size, 3), "dtype": "u1", "photometric": "rgb"}
    return written((iter([segment] * count), TILED | layout | settings))


@pytest.mark.parametrize("compression", ["jpeg", 33003, 33005, 34712, "lzw"])
def test_compressions_keep_the_colours(compression):
    file = svs(flat(PINK), flat(PINK, 96, 128), compression=compression)
    assert near(decode(file, recipe(4)).pixels, PINK, 2)


def test_aperio_jpeg_in_rgb_with_shared_tables():
    stream = bytes(imagecodecs.jpeg8_encode(flat(PINK, 48, 48), 95, outcolorspace="rgb"))
    tables, frame, at = b"", b"", 2
    while stream[at + 1] != 0xDA:
        part = stream[at : at + 2 + int.from_bytes(stream[at + 2 : at + 4])]
        tables += part if part[1] in (0xDB, 0xC4) else b""
        frame += part if part[1] == 0xC0 else b""
        at += len(part)
    file = encoded(
        b"\xff\xd8" + frame + stream[at:],
        compression="jpeg",
        compressionargs={"outcolorspace": "rgb"},
        subsampling=(1, 1),
        jpegtables=b"\xff\xd8" + tables + b"\xff\xd9",
    )
    assert near(decode(file, recipe()).pixels, PINK, 2)


def test_aperio_jpeg_2000_in_ycbcr():
    def stream(pixels):
        return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", mct=False, reversible=True)

    ycbcr = np.asarray(PIL.Image.fromarray(flat(PINK, 48, 48)).convert("YCbCr"))
    assert near(decode(encoded(bytes(stream(ycbcr)), compression=33003), recipe()).pixels, PINK, 3)
    # Neutral chroma has no coefficients, so the header alone can make it subsampled.
    ycbcr = flat((60, 128, 128), 48, 48)
    ycbcr[::2, :, 0] = 100
    halved = bytearray(stream(ycbcr))
    halved[46] = halved[49] = 2
    tile = decode(encoded(bytes(halved), compression=33003), recipe()).pixels[0]
    assert near(tile, ycbcr[:32, :32, :1], 1)


@pytest.fixture(scope="module")
def biopsy():
    """268 million pixels, absent but for two thin cores."""
    core = bytes(imagecodecs.zlib_encode(flat(PINK, 256, 256).tobytes()))
    other = bytes(imagecodecs.zlib_encode(flat(BLUE, 256, 256).tobytes()))
    cores = {(row, 10): core for row in range(40)} | {(row, 51): other for row in range(20, 60)}
    coarse = flat(243, 256, 256)
    coarse[:160, 40:44], coarse[80:240, 204:208] = PINK, BLUE
    layout = {"shape": (16384, 16384, 3), "dtype": "u1", "tile": (256, 256), "compression": "zlib"}
    base = (cores.get(place, b"") for place in np.ndindex(64, 64))
    return written((base, TILED | layout | {"description": APERIO}), (coarse, TILED))


def test_a_sparse_slide_over_the_limit_fills_its_count_from_few_segments(biopsy, monkeypatch):
    monkeypatch.setattr(segments, "MAX_SEARCH", 100 * 256**2)
    tiles = decode(biopsy, recipe(16, side=256)).pixels
    pink, blue = (sum(near(tile, colour, 0) for tile in tiles) for colour in (PINK, BLUE))
    assert pink + blue == 16
    assert min(pink, blue) >= 6
    monkeypatch.setattr(segments, "MAX_SEARCH", 4 * 256**2)
    with pytest.raises(Unreadable, match="too little tissue"):
        decode(biopsy, recipe(16, side=256))


def test_without_tiles_a_slide_points_to_them_and_can_be_inspected(biopsy, tmp_path):
    with pytest.raises(Unreadable, match=r"over the limit.*data\.tiles"):
        decode(biopsy, DecodeRecipe(512))
    (path := tmp_path / "a.SVS").write_bytes(biopsy)
    assert is_image(path)
    inspect(Namespace(file=path, save=tmp_path / "a.npy"))
    assert np.load(tmp_path / "a.npy").shape == (16, 224, 224, 3)


def dicom_slide():
    uid = b"1.2.840.10008.5.1.4.1.1.77.1.6"
    return b"\x08\0\x16\0" + len(uid).to_bytes(4, "little") + uid


PLAIN = (flat(PINK), TILED)
REFUSED = {
    "glass": (written((flat(240), TILED)), None, "no tissue"),
    "black": (png(flat(0)), None, "no tissue"),
    "grey-fill": (png(flat(128)), None, "no tissue"),
    "small": (png(flat(PINK, 20, 99)), None, "smaller than one tile"),
    "no-scale": (png(flat(PINK)), 0.5, "resolution is not in"),
    "printer": (written((flat(PINK), TILED | {"resolution": (300, 300)})), 99, "is not in"),
    "coarse": (svs(flat(PINK), flat(PINK, 96, 128)), 0.2, "coarser than"),
    "planes": (written(PLAIN, PLAIN), None, "several scenes"),
    "stack": (written((flat(PINK), {"metadata": None}), PLAIN), None, "stack of images"),
    "channels": (written((flat(PINK).T.copy(), {"photometric": 1}), ome=True), None, "channels"),
    "deep": (written((flat(PINK).astype("u2"), TILED)), None, "8-bit"),
    "cut": (written(PLAIN)[:-999], None, "truncated"),
    "leica": (written((flat(PINK), TILED | {"description": "<scn>Doe</scn>"})), None, "format"),
    "dicom": (dicom_slide(), None, "DICOM slide"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case):
    content, microns, reason = REFUSED[case]
    with pytest.raises(Unreadable, match=reason) as refusal:
        decode(content, recipe(microns=microns))
    assert "Doe" not in str(refusal.value)


def test_slides_that_would_pass_for_ordinary_images_are_refused(tmp_path):
    with pytest.raises(Unreadable, match="DICOM slide"):
        decode(dicom_slide(), None)
    (path := tmp_path / "a.mrxs").write_bytes(png(flat(PINK)))
    with pytest.raises(Unreadable, match="slide format"):
        read_source(path)
