"""A model outside vitrail: as ONNX, and under MLflow's own server."""

import base64
import json
import os
import subprocess
from contextlib import suppress
from copy import deepcopy

import numpy as np
import onnxruntime
import pandas as pd
import PIL.Image
import pytest
import requests
import torch
from helpers import BIN, eventually, free_port, vitrail

from vitrail.data.decode import decode
from vitrail.data.decode.capping import capped
from vitrail.errors import InputError
from vitrail.imaging.image import Image
from vitrail.models.onnx_resize import resizing
from vitrail.models.preprocessing import Preprocessing
from vitrail.models.scrambling import Scrambling
from vitrail.networks.backbone import build_encoder


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_the_graph_resizes_as_vitrail_does(dtype):
    preprocessing, random = Preprocessing(48, [0.5], [0.5], (-200, 300)), np.random.default_rng(0)
    graph = resizing("pixels", np.dtype(dtype), 64, preprocessing, 20)
    graph.ir_version = 10
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    low, high = (-500, 500) if dtype == np.int16 else (0, np.iinfo(dtype).max)
    shapes = [(30, 20, 1), (64, 50, 3), (100, 75, 3), (512, 256, 1), (333, 201, 1), (600, 450, 3)]
    for shape in shapes:
        pixels = random.integers(low, high, shape).astype(dtype)
        image = Image(pixels, "hounsfield" if dtype == np.int16 else "display", shape[:2])
        wrong = session.run(None, {"pixels": pixels})[0] - preprocessing.frames(capped(image, 64))
        assert (np.abs(wrong).max() <= 1, abs(wrong.mean()) < 0.15) == (True, True), shape


def test_an_exported_model_gives_the_same_scores_or_is_not_written(released, batches, monkeypatch):
    result = vitrail(released, "export", "--format", "onnx", "--out", "m.onnx")
    assert (result.code, result.json["cases"] > 50) == (0, True), result.text
    session = onnxruntime.InferenceSession(released / "m.onnx")
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert about["kind"]["state"]["classes"] == ["clear", "opacity"]
    assert str(BIN.parent).encode() not in (released / "m.onnx").read_bytes()

    from vitrail.models.predictor import load_predictor

    exact = load_predictor(released / ".vitrail/bundles" / about["bundle"], full_precision=True)
    images = [decode(file.read_bytes(), None) for file in sorted(batches.glob("*/images/*"))[::20]]
    results, places = exact.examine(exact.prepare([image]) for image in images)
    scores, distances = zip(
        *(session.run(None, {"pixels": own.pixels}) for own in images), strict=True
    )
    assert np.array(scores) == pytest.approx(results[["p_clear", "p_opacity"]].to_numpy(), abs=1e-3)
    assert np.array(distances) == pytest.approx(places.distance.to_numpy(), rel=1e-2)

    content = (released / "m.onnx").read_bytes()
    monkeypatch.setattr("vitrail.models.onnx_export.to_onnx", lambda *_: content)
    monkeypatch.setattr(Preprocessing, "_square", lambda *_: np.zeros((32, 32, 1), np.uint8))
    result = vitrail(released, "export", "--format", "onnx", "--out", "other.onnx")
    assert (result.code, (released / "other.onnx").exists()) == (3, False)


def test_mlflow_serves_the_champion(first_run, batches, tmp_path):
    folder, file, port = first_run[0], min((batches / "usual/images").iterdir()), free_port()
    command = [BIN / "mlflow", "models", "serve", "-m", "models:/synthetic-chest@champion"]
    command += ["--env-manager", "local", "--port", str(port)]
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/.vitrail/mlflow.db"}
    server = subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)

    def answer():
        assert server.poll() is None
        body = {"dataframe_records": [{"image": base64.b64encode(file.read_bytes()).decode()}]}
        with suppress(requests.ConnectionError):
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=body).json()

    try:
        (served,) = eventually(answer)["predictions"]
    finally:
        os.killpg(server.pid, 9)
    vitrail(folder, "predict", file, "--out", tmp_path / "p.csv")
    assert served["p_opacity"] == pytest.approx(
        pd.read_csv(tmp_path / "p.csv").p_opacity[0], abs=1e-6
    )


def test_scrambled_images_look_like_none_and_score_as_the_plain(released, batches):
    images, out = batches / "usual/images", released / "sent"
    result = vitrail(released, "obfuscate", images, "--out", out)
    assert result.code == 0, result.text
    assert (
        "expected a name that no folder"
        in vitrail(released, "obfuscate", images, "--out", out).text
    )
    vitrail(released, "predict", images, "--out", "plain.csv")
    table = pd.read_csv(released / "sent.csv").merge(pd.read_csv(released / "plain.csv"))
    assert len(table) == len(list(images.iterdir())) == len(list(out.iterdir())) - 1
    pixels = [np.array(PIL.Image.open(out / own))[..., None] for own in table.file]
    session = onnxruntime.InferenceSession(out / "model.onnx")
    scores = np.array([session.run(None, {"pixels": own})[0] for own in pixels])
    assert scores == pytest.approx(table.filter(regex="^p_").to_numpy(), abs=0.02)
    assert abs(np.corrcoef(pixels[0][1:].ravel(), pixels[0][:-1].ravel())[0, 1]) < 0.2


def test_only_the_vit_with_the_same_key_reads_a_scrambled_frame():
    torch.manual_seed(0)
    plain, frame = build_encoder("test_vit", 64).eval(), torch.rand(3, 64, 64)
    scrambled = Scrambling.of(plain, b"a").scrambled(frame.numpy()).transpose(2, 0, 1)
    for key in (b"a", b"b"):
        Scrambling.of(plain, key).adapt(adapted := deepcopy(plain))
        found = adapted(torch.from_numpy(scrambled)[None])
        assert torch.allclose(found, plain(frame[None]), atol=1e-4) == (key == b"a")
    with pytest.raises(InputError, match="Only a plain ViT"):
        Scrambling.of(build_encoder("test_resnet", 64), b"a")
