"""Explanations, stress tests, operating points and external test sets, on trained models."""

import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from helpers import cases_of, configure, new_project, read_manifest, vitrail

from vitrail.data.phantom import write_cohort
from vitrail.models import explain, network
from vitrail.models.predictor import load_predictor
from vitrail.models.stress import STRESSES, stressed
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger

SPOT = np.s_[16:32, 32:48]


def picture(random, label, fine):
    """Synthetic. The finding is one bright square or, if `fine`, a grain of one pixel."""
    pixels = random.normal(100, 6, (64, 64)) + random.normal(0, 10, (4, 4)).repeat(16, 0).repeat(
        16, 1
    )
    pixels[SPOT] += label * (0 if fine else 90)
    pixels += label * fine * 10 * (-1) ** np.add.outer(range(64), range(64))
    return pixels.clip(0, 255).astype(np.uint8)


def trained(folder, fine=False):
    random = np.random.default_rng(0)
    for n in range(400):
        (folder / f"x/{n % 2}").mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(picture(random, n % 2, fine)).save(folder / f"x/{n % 2}/{n}.png")
    project = new_project(folder / "p", root="../x", label="folder", patient="none")
    recipe = {"steps": 40, "image_size": 64, "mirror": False, "batch_size": 16}
    configure(
        project,
        train=recipe,
        split={"validation": 0.2},
        problem={"operating_point": {"sensitivity": 0.9}},
    )
    return project, vitrail(project, "gate")


@pytest.fixture(scope="module")
def spotter(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("spotter"))


def test_a_robust_model_passes_the_default_gates(spotter):
    project, judged = spotter
    assert judged.json["verdict"] == "pass", judged.text
    assert [gate["name"] for gate in judged.json["gates"]].count("stress") == 5
    details = vitrail(project, "evaluate").json
    assert details["explanations"]["methods"][0]["beats_random"]
    assert details["latency"]["low"] > 0
    assert details["operating_points"][0]["sensitivity"]["value"] == next(
        m["value"] for m in details["metrics"] if m["name"] == "sensitivity"
    )
    assert (project / "artifacts/reports/model-card-1.html").read_text().count(
        "data:image/jpeg"
    ) == 6


def test_a_model_that_reads_the_grain_fails_under_stress(tmp_path):
    _, judged = trained(tmp_path, fine=True)
    verdicts = {
        (g["name"], *(g["group"] or {}).values()): g["verdict"] for g in judged.json["gates"]
    }
    assert (verdicts["floor",], verdicts["stress", "lower resolution"], judged.code) == (
        "pass",
        "fail",
        3,
    )


def test_integrated_gradients_find_the_spot_and_add_up(spotter, monkeypatch):
    monkeypatch.setattr(explain, "_PATH_STEPS", 64)
    explainer = explain.Explainer(load_predictor(spotter[0] / "artifacts/train/bundle"))
    frames = picture(np.random.default_rng(1), 1, False)[None, None]
    found = explainer.explain([frames])
    heat = found.maps[explain.GRADIENTS]
    assert (found.about, np.unravel_index(heat.argmax(), heat.shape)) == ("1", (0, 1, 2))
    ends = torch.tensor(np.stack([frames, 0.0 * frames + frames.mean()])).float()
    whole, flat = explainer.kind.log_odds(explainer._outputs(ends), found.which).tolist()
    assert heat.sum() * 16**2 == pytest.approx(whole - flat, rel=0.1)
    assert np.unravel_index(found.maps[explain.ROLLOUT].argmax(), heat.shape) == (0, 1, 2)


def test_a_long_bag_is_explained_in_parts_as_it_would_be_whole(spotter, monkeypatch):
    predictor = load_predictor(spotter[0] / "artifacts/train/bundle")
    predictor.network.pool = network._AttentionPool(192)
    random, explainer = np.random.default_rng(1), explain.Explainer(predictor)
    bag = [picture(random, n == 3, False)[None, None] for n in range(5)]
    whole = explainer.explain(bag)
    monkeypatch.setattr(explain, "_FRAMES_A_PASS", 2)
    for name, heat in explainer.explain(bag).maps.items():
        assert np.abs(heat - whole.maps[name]).max() < 0.05 * heat.max()
    assert whole.maps[explain.GRADIENTS].max(axis=(1, 2)).argmax() == 3


def test_predict_explains_without_changing_a_score_or_a_file(spotter, tmp_path):
    project, folder = spotter[0], tmp_path / "new"
    folder.mkdir()
    for n in (1, 3, 5):
        shutil.copy(project.parent / f"x/1/{n}.png", folder)

    def predict(out, *args):
        return vitrail(project, "predict", folder, "--model", 1, "--out", out, *args)

    assert (predict(tmp_path / "a.csv").code, predict(tmp_path / "b.csv", "--explain").code) == (
        0,
        0,
    )
    plain, explained = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert explained[plain.columns].equals(plain)
    assert {"possible", "abstain"} < set(plain)
    assert [PIL.Image.open(path).size for path in explained.explanation] == [(678, 244)] * 3
    assert predict(folder / "b.csv", "--explain").code == 2
    (tmp_path / "b-explanations/notes.txt").write_text("mine")
    assert predict(tmp_path / "b.csv", "--explain").code == 2
    assert (tmp_path / "b-explanations/notes.txt").exists()


@pytest.mark.parametrize("stress", STRESSES)
@pytest.mark.parametrize("channels", [1, 3, 32])
def test_a_stress_is_mild_and_moves_nothing(stress, channels):
    frames = np.full((2, channels, 96, 96), 60, np.uint8)
    frames[1, 0, 11:41, 53:85] = 200
    changed = stressed(frames, stress, np.random.default_rng(0))
    assert (changed.shape, changed.dtype) == (frames.shape, np.uint8)
    assert 0 < np.abs(changed.astype(int) - frames).mean() < 6
    assert changed[1, 0, 16:36, 58:80].min() > 150


def test_an_external_set_is_judged_without_the_patients_trained_on(released):
    write_cohort(released / "north", 60, seed=7, faults=False)
    table, cases = pd.read_csv(released / "north/manifest.csv", dtype=str), cases_of(released)
    table["patient_id"] = "north-" + table.patient_id
    trained_on = cases[cases.side == "train"].drop_duplicates("patient")
    shutil.copy(released / "export" / trained_on.image.iloc[0], released / "north/images/copy")
    own = (
        read_manifest(released)
        .iloc[[0, 0]]
        .assign(file=["copy", table.file[0]], patient_id=["new", trained_on.patient_id.iloc[1]])
    )
    pd.concat([table[1:], own]).to_csv(released / "north/manifest.csv", index=False)
    configure(released, evaluation={"external": {"north": "north/manifest.csv"}})
    run = vitrail(released, "run")
    assert run.with_status("ran") == ["define", "scan", "evaluate", "gate"]
    (gate,) = [gate for gate in run.json["gates"] if gate["name"] == "external"]
    assert gate["group"] == {"external set": "north"}
    left_out = " ".join(
        item["message"] for item in run.json["not_judged"] if item["name"] == "external"
    )
    assert left_out.count("1 case of north") == 2
    assert vitrail(released, "evaluate").json["external"][0]["cases"] == len(table) - 1
    assert vitrail(released, "status").json["stale"] == []
    table[5:].to_csv(released / "north/manifest.csv", index=False)
    assert vitrail(released, "status").json["stale"] == ["evaluate", "gate"]


def test_an_operating_point_that_cannot_apply_is_refused_before_training(project):
    configure(project, problem={"operating_point": {"sensitivity": 0.9, "class": "opactiy"}})
    result = vitrail(project, "evaluate")
    assert (result.code, "Did you mean `opacity`" in result.text) == (2, True)
    assert not read_ledger(Project.at(project)).models
