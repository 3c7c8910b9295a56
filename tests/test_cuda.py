"""Training on a GPU, with only the numeric stack: `pytest --noconftest tests/test_cuda.py`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from dense import PRESETS, built, learns_and_answers
from safetensors.torch import load_file
from shapes import scene_case

from vitrail.data.bags import one_row_each
from vitrail.data.store import Contents, Readings, Store, StoreWriter, describe
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe, Image
from vitrail.kinds import KINDS
from vitrail.kinds.base import TargetRules
from vitrail.kinds.classification import Classification
from vitrail.models import predictor
from vitrail.models.network import Network
from vitrail.models.predictor import load_predictor
from vitrail.release import assessment
from vitrail.release.probing import Probe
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


@pytest.mark.parametrize("name", ["segmentation", "detection", "registration", "reconstruction"])
def test_a_dense_kind_learns_on_a_gpu_and_answers_alike_on_a_cpu(name, tmp_path, monkeypatch):
    writer, arrays, targets = StoreWriter(tmp_path), {}, []
    for n in range(40):
        image, target = scene_case(name, n)
        writer.add(image.pixels.tobytes(), thumbnail(image).tobytes(), row := describe(image))
        arrays[str(n)], targets = row, [*targets, target]
    writer.flush()
    rows = pd.DataFrame({key: list(arrays) for key in ("case", "patient", "unit", "source")})
    rows = rows.assign(bag="", target=targets, side=["train"] * 32 + ["validation"] * 8)
    rules = TargetRules(measurement={"operator": "radon", "views": 12, "photons": 1e5})
    kind = KINDS[name].fit(rows.target, rules)
    readings = Readings(pd.DataFrame.from_dict(arrays, "index"), None, pd.DataFrame())
    writer.finish(Contents(rows, kind, [], {}, readings, "1"), DecodeRecipe(64))
    recipe = Recipe("hybrid", pretrained=False, steps=200, image_size=64)
    (folder := tmp_path / "job").mkdir()
    launch(
        Job(str(tmp_path), str(folder), recipe, None, [0, 1], None, {}, None), rows, lambda _: None
    )
    level = json.loads((folder / "training.json").read_text())["validation"]["everyone"]
    assert level > {"reconstruction": 25, "registration": 0.7}.get(name, 0.8)

    cases, results = kind.compose(one_row_each(rows[32:])), []
    images = Store(tmp_path).inputs_of(cases)
    for device in ("cuda", "cpu"):
        monkeypatch.setattr(predictor, "best_device", lambda own=device: torch.device(own))
        own, made = load_predictor(folder / "bundle", full_precision=True), []
        prepared = list(map(own.prepare, images, cases.target))
        results.append(own.examine(prepared, lambda products, to=made: to.extend(products()))[0])
        assert (len(made) > 0, len(own.picture(prepared[0], ".png")[1]) > 0) == (
            kind.writes_files,
            True,
        )
    on_gpu, on_cpu = (own[list(kind.units())].to_numpy(float) for own in results)
    assert on_gpu == pytest.approx(on_cpu, rel=0.02, abs=1e-3)


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_every_preset_learns_on_a_gpu(name, preset):
    learns_and_answers(*built(name, preset, device="cuda"))


def test_a_gpu_is_probed_and_serves_small_batches_alike(train, data, tmp_path):
    train("run")
    model, held = load_predictor(tmp_path / "run/bundle"), data[1][300:].reset_index(drop=True)
    images = data[0].inputs_of(one_row_each(held))
    results = model.score(images)
    probe = Probe(
        model, assessment.Tested(model.bundle.kind, results, held.target, held.unit), images
    )
    assert len([own for own in probe.stress(50) if own.name == "auroc"]) == 5
    figures, pictures = probe.explanations(6)
    assert (len(figures["methods"]), len(pictures), probe.latency()["device"]) == (3, 6, "a GPU")
    for count in (1, 3, 17):
        assert model.score(images[:count]).p_1.to_numpy() == pytest.approx(
            results.p_1[:count], abs=1e-4
        )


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
