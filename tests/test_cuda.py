"""Training on a GPU, with only the numeric stack: `pytest --noconftest tests/test_cuda.py`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from vitrail.data.store import Contents, Readings, Store, StoreWriter, describe
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe, Image
from vitrail.kinds.classification import Classification
from vitrail.models.network import Network
from vitrail.models.predictor import load_predictor
from vitrail.training import cases, graph
from vitrail.training.job import Job
from vitrail.training.launch import launch
from vitrail.training.recipe import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
RECIPE = Recipe("test_vit", pretrained=False, steps=150, image_size=96, token_drop=0.3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Synthetic noise. One class has bright bands."""
    folder, random = tmp_path_factory.mktemp("store"), np.random.default_rng(0)
    writer, arrays = StoreWriter(folder), {}
    for n in range(400):
        pixels = random.integers(0, 150, (64, 64, 1), "u1") + random.integers(0, 40, dtype="u1")
        pixels[np.arange(64) // 4 % 2 == 0] += 60 * (n % 2)
        image = Image(pixels, "display", (64, 64), synthetic=True)
        writer.add(pixels.tobytes(), thumbnail(image).tobytes(), row := describe(image))
        arrays[str(n)] = row
    writer.flush()
    rows = pd.DataFrame({name: list(arrays) for name in ("case", "patient", "unit", "source")})
    rows = rows.assign(bag="", target=["0", "1"] * 200, side=["train"] * 300 + ["validation"] * 100)
    rows["group:sex"] = list("ffmm") * 100
    readings = Readings(pd.DataFrame.from_dict(arrays, "index"), None, pd.DataFrame())
    kind = Classification(["0", "1"], positive="1")
    writer.finish(Contents(rows, kind, ["sex"], {"sex": None}, readings, "1"), DecodeRecipe(64))
    return Store(folder), rows


@pytest.fixture
def train(data, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(1) or replay(g))

    def run(name, **changes):
        (folder := tmp_path / name).mkdir()
        replays.clear()
        recipe = replace(RECIPE, **{"compile": False} | changes)
        job = Job(str(data[0].folder), str(folder), recipe, None, [0, 1], None, {}, None)
        launch(job, data[1], lambda event: None)
        weights = load_file(folder / "bundle/weights.safetensors").values()
        extra = {"replays": len(replays), "weights": torch.cat([w.ravel() for w in weights])}
        return json.loads((folder / "training.json").read_text()) | extra

    return run


@pytest.mark.parametrize(
    "options",
    [{}, {"compile": True}, {"method": "linear"}, {"model": "test_resnet"}, {"pretrain": "mae"}],
)
def test_a_gpu_learns_and_predicts(train, data, tmp_path, options):
    record, (store, rows) = train("run", **options), data
    assert record["from"]["gpu"]
    assert record["replays"] > 140
    assert record["validation"]["everyone"] > 0.9
    held = rows[rows.side == "validation"]
    results = load_predictor(tmp_path / "run/bundle").score([i] for i in store.images(held.source))
    assert (results.prediction == held.target.to_numpy()).mean() > 0.85


@pytest.mark.parametrize("options", [{}, {"groups": "dro"}, {"pretrain": "dino"}])
def test_a_replayed_step_is_the_step_itself(train, monkeypatch, options):
    options = options | {"precision": "float32", "steps": 60}
    start = train("start", precision="float32", steps=1, learning_rate=1e-12)["weights"]
    replayed = train("replayed", **options)
    monkeypatch.setattr(graph.GraphedStep, "__call__", lambda _, step, batch, phase: step(batch))
    plain = train("plain", **options)
    assert (replayed["replays"] > 20, plain["replays"]) == (True, 0)
    assert (replayed["weights"] - plain["weights"]).norm() < 0.02 * (
        plain["weights"] - start
    ).norm()


def test_a_model_that_waits_for_the_device_is_not_replayed(train, monkeypatch):
    encode = Network.encode
    monkeypatch.setattr(Network, "encode", lambda n, x: encode(n, x + 0 * x.max().item()))
    record = train("run")
    assert (record["replays"], record["validation"]["everyone"] > 0.9) == (0, True)


def test_a_gpu_is_fed_from_disk(train, monkeypatch):
    monkeypatch.setattr(cases, "RESIDENT_SHARE", 0)
    assert train("run")["validation"]["everyone"] > 0.9


def test_a_full_gpu_takes_each_batch_in_parts(train, caplog):
    caplog.set_level("INFO")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (1 << 30)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        record = train("run", model="vit_tiny_patch16_224", image_size=224, batch_size=128, steps=8)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory" in caplog.text
    assert record["weights"].isfinite().all()
