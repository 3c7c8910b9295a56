import shutil

import pandas as pd
import pytest
from helpers import vitrail


def test_a_file_a_folder_and_a_manifest_get_the_same_scores(released, batches, tmp_path):
    file = min((batches / "usual/images").iterdir())
    scores = []
    for source in (file, batches / "usual", batches / "usual/manifest.csv"):
        assert vitrail(released, "predict", source, "--out", tmp_path / "p.csv").code == 0
        scores.append(pd.read_csv(tmp_path / "p.csv").set_index("input").p_opacity[str(file)])
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-6)


def test_an_unreadable_file_is_named_and_the_rest_is_scored(released, batches):
    file = min((batches / "usual/images").iterdir())
    (released / "=new").mkdir()
    shutil.copy(file, released / "=new/IM0001")
    (released / "=new/broken.png").write_bytes(b"\x89PNG")
    result = vitrail(released, "predict", "=new", "--out", "p.csv")
    assert result.code == 2
    assert result.json["unreadable"] == [
        "=new/broken.png: not a PNG, JPEG, TIFF, BMP, NIfTI or DICOM image"
    ]
    assert pd.read_csv(released / "p.csv").input.tolist() == ["'=new/IM0001"]  # not a formula


def test_predict_never_overwrites_a_source(released):
    before = (released / "export/manifest.csv").read_bytes()
    assert vitrail(released, "predict", "export/images", "--out", "export/manifest.csv").code == 2
    assert (released / "export/manifest.csv").read_bytes() == before


def test_choosing_a_model(released, project, batches, tmp_path):
    def predict(folder, *model):
        return vitrail(folder, "predict", batches / "usual", "--out", tmp_path / "p.csv", *model)

    assert "No model has been trained" in predict(project).json["error"]
    assert "a version from 1 to 1" in predict(released, "--model", 7).json["error"]
    vitrail(released, "rollback", "--by", "tester", "--reason", "a test")
    assert "No model is champion" in predict(released).json["error"]
    assert predict(released, "--model", "@candidate").json["model"] == 1


def test_altered_weights_are_refused(released, batches, tmp_path):
    (weights,) = released.glob(".vitrail/bundles/*/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    result = vitrail(released, "predict", batches / "usual", "--out", tmp_path / "p.csv")
    assert (result.code, (tmp_path / "p.csv").exists()) == (3, False)


@pytest.mark.parametrize("source", ["manifest.csv", "images"])
def test_monitor_tells_a_shifted_batch_from_a_usual_one_and_changes_nothing(
    released, batches, source
):
    def contents():
        return {path: path.read_bytes() for path in released.rglob("*") if path.is_file()}

    before = contents()
    usual = vitrail(released, "monitor", "--input", batches / "usual" / source)
    assert (usual.code, usual.json["alerts"]) == (0, [])
    shifted = vitrail(released, "monitor", "--input", batches / "shifted" / source)
    moved = {alert["feature"] for alert in shifted.json["alerts"]}
    assert shifted.code == 3
    assert {"brightness", "sharpness"} <= moved
    assert ("site" in moved) == (source == "manifest.csv")
    assert contents() == before


def test_a_tiny_batch_is_not_declared_free_of_drift(released, batches):
    result = vitrail(released, "monitor", "--input", min((batches / "shifted/images").iterdir()))
    assert result.code == 2
    assert "at least 20 patients" in result.text


@pytest.mark.parametrize(
    "out", [".vitrail/key", "dvc.lock", "artifacts/gate/p.csv", "dvc.yaml/x/p.csv"]
)
def test_predict_never_overwrites_the_project(released, out):
    result = vitrail(released, "predict", "export/images", "--out", out)
    assert (result.code, "the project's own files" in result.text) == (2, True)


def test_a_batch_with_many_unreadable_files_is_not_all_clear(released, batches, tmp_path):
    batch = shutil.copytree(batches / "usual", tmp_path / "batch")
    for file in sorted((batch / "images").iterdir())[:20]:
        file.unlink()
    result = vitrail(released, "monitor", "--input", batch / "manifest.csv")
    assert (result.code, [alert["kind"] for alert in result.json["alerts"]]) == (3, ["missing"])
