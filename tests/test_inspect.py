import json

import imagecodecs
import numpy as np
import pytest
from test_dicom import CT, dicom, report
from test_volumes import VOLUME, nifti, ras, series

from vitrail.cli.main import main


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(*args, code=0):
        assert main(["-C", str(tmp_path), "--json", "inspect", *args]) == code
        return json.loads(capsys.readouterr().out)

    return run


def test_a_ct_series_is_saved_in_hounsfield_units(tmp_path, inspect):
    (tmp_path / "ct").mkdir()
    for index, content in enumerate(series(**CT)):
        (tmp_path / f"ct/{index}").write_bytes(content)
    reply = inspect("ct", "--save", "out/ct.npy")
    assert (reply["shape"], reply["spacing"]) == ([5, 6, 8], [2.5, 0.5, 0.75])
    assert (reply["units"], reply["modality"], reply["plane"]) == ("hounsfield", "CT", "axial")
    assert reply["range"] == [int(VOLUME.min()) - 1024, int(VOLUME.max()) - 1024]
    assert np.array_equal(np.load(tmp_path / "out/ct.npy"), VOLUME.astype(int) - 1024)
    assert "never changed" in inspect("ct", "--save", "ct/x.npy", code=2)["error"]


WIDE = np.arange(1400, dtype=np.uint16).reshape(2, 700) + 7
COLOUR = VOLUME[..., :3].copy()
FLOATS = np.exp(VOLUME / 100, dtype=np.float32)


@pytest.mark.parametrize(
    ("content", "values", "axes"),
    [
        (imagecodecs.png_encode(WIDE), WIDE, ["rows", "columns"]),
        (imagecodecs.png_encode(COLOUR), COLOUR, ["rows", "columns", "channels"]),
        (nifti(FLOATS.T, ras()), FLOATS, ["slices", "rows", "columns"]),
        (dicom(WIDE, **CT | {"RescaleSlope": 0.25}), WIDE / 4 - 1024, ["rows", "columns"]),
    ],
    ids=["grey", "colour", "float", "fractional-ct"],
)
def test_the_files_own_numbers_are_saved_at_full_size(tmp_path, inspect, content, values, axes):
    (tmp_path / "a").write_bytes(content)
    reply = inspect("a", "--save", "a.npy")
    assert (reply["shape"], reply["axes"]) == (list(values.shape), axes)
    assert np.array_equal(np.load(tmp_path / "a.npy"), values)


def test_people_get_a_few_lines(tmp_path, capsys, inspect):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(WIDE))
    assert inspect("a.png")["spacing"] is None
    assert main(["-C", str(tmp_path), "inspect", "a.png"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "a.png",
        "  shape    2 x 700 (rows, columns)",
        "  spacing  not in the file",
        "  values   7 to 1406 (uint16); 7 is black and 1406 is white",
    ]


def test_an_unreadable_file_is_named_with_its_cause(tmp_path, inspect):
    (tmp_path / "sr.dcm").write_bytes(report())
    error = inspect("sr.dcm", "--save", "a.npy", code=2)["error"]
    assert error == "sr.dcm: a DICOM file with no pixel data, such as a report or a plan."
    assert inspect("absent.png", code=2)["error"] == "absent.png: no such file."
    assert not (tmp_path / "a.npy").exists()


@pytest.mark.parametrize("target", ["a.png", "link.npy", "b.png"])
def test_no_image_is_ever_overwritten(tmp_path, inspect, target):
    content = imagecodecs.png_encode(WIDE)
    for name in ("a.png", "b.png"):
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link.npy").symlink_to("a.png")
    assert inspect("a.png", "--save", target, code=2)["error"].startswith(f"--save {target}")
    assert (tmp_path / target).read_bytes() == content
