"""Training through the command line: other sorts of case, tuning, replay and comparisons."""

import json

import nibabel
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from helpers import PRETRAINED, configure, mlflow_client, new_project, vitrail
from safetensors.torch import load_file, save_file

from vitrail.networks.backbone import fetch_weights
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def texture(random, *shape):
    return random.normal(100, 12, shape)


def volumes(folder, random, ill):
    values = texture(random, 24, 24, random.integers(5, 9))
    values[0, 0] = 255
    values[8:18, 8:18, 2:4] += 100 * ill
    nibabel.save(nibabel.Nifti1Image(values.astype("f4"), np.eye(4)), f"{folder}.nii.gz")
    return [f"{folder.name}.nii.gz"]


def views(folder, random, ill):
    """The finding is in one view of up to three."""
    count = random.integers(1, 4)
    marked = random.integers(count)
    for view in range(count):
        values = texture(random, 32, 32)
        values[8:24, 8:24] += 100 * (ill and view == marked)
        PIL.Image.fromarray(values.clip(0, 255).astype("u1")).save(f"{folder}-{view}.png")
    return [f"{folder.name}-{view}.png" for view in range(count)]


def slides(folder, random, ill):
    values = texture(random, 96, 128, 3) + np.array([90, 20, 70])
    values[:, 96:] = 245  # glass
    values[32:64, 32:64] -= 70 * ill
    PIL.Image.fromarray(values.clip(0, 255).astype("u1")).save(f"{folder}.tif")
    return [f"{folder.name}.tif"]


@pytest.mark.parametrize(
    ("write", "data", "train"),
    [
        (volumes, {}, {}),
        (volumes, {}, {"model": "monai_vit", "image_size": 24, "steps": 60}),
        (views, {"bag": "study"}, {}),
        (slides, {"tiles": {"count": 12, "side": 32}}, {"method": "linear", "steps": 150}),
    ],
    ids=["slices", "volumes", "views", "slides"],
)
def test_a_case_of_many_frames_is_learnt_and_predicted_as_evaluated(tmp_path, write, data, train):
    random, export = np.random.default_rng(0), tmp_path / "export"
    export.mkdir()
    rows = [(f, f"s{n}", n % 2) for n in range(100) for f in write(export / str(n), random, n % 2)]
    pd.DataFrame(rows, columns=["file", "study", "ill"]).to_csv(export / "m.csv", index=False)
    roles = {"manifest": "../export/m.csv", "image": "file", "patient": "none", "label": "ill"}
    project = new_project(tmp_path / "p", **roles, **data)
    few = {"stress_cases": 4, "explained_cases": 2}
    configure(project, train={"steps": 30, "image_size": 32} | train, evaluation=few)
    auroc = vitrail(project, "evaluate").json["metrics"][0]
    assert (auroc["cases"], auroc["patients"], auroc["value"] > 0.9) == (20, 20, True)

    args = ["--out", tmp_path / "out.csv", "--model", "@candidate"]
    assert vitrail(project, "predict", export / "m.csv", *args).json["predictions"] == 100
    predicted = pd.read_csv(tmp_path / "out.csv").p_1.to_numpy()
    evaluated = pd.read_parquet(project / "artifacts/evaluate/cases.parquet").p_1.to_numpy()
    assert np.abs(evaluated[:, None] - predicted).min(axis=1).max() < 1e-5
    opened = Project.at(project)
    assert vitrail(project, "gate").json["verdict"] != "fail"
    assert vitrail(project, "approve", 1, "--by", "tester", "--reason", "a test").code == 0
    with Service(opened, load_config(opened.params)) as service:
        files = [(export / name).read_bytes() for name, study, _ in rows if study == "s0"]
        served = service.submit(Upload(files, {})).result()
    assert served["scores"]["1"] == pytest.approx(predicted[0], abs=1e-5)
    if "bag" in data:
        assert "Give it a manifest" in vitrail(project, "predict", export, *args).json["error"]
        table = pd.read_csv(export / "m.csv")
        table.loc[table.study.duplicated().idxmax(), "ill"] ^= 1
        table.to_csv(export / "m.csv", index=False)
        assert "one label for each `study`" in vitrail(project, "validate").json["error"]


def test_tuning_is_tracked_in_nested_runs_and_its_best_trial_is_used(project):
    configure(project, train={"trials": 3})
    assert vitrail(project, "evaluate").code == 0
    record = json.loads((project / "artifacts/train/training.json").read_text())
    best = max(record["trials"], key=lambda trial: trial["score"])
    assert record["used"]["learning_rate"] == best["learning_rate"]
    assert record["trials"][0]["learning_rate"] == record["plan"]["learning_rate"]
    query = f"tags.mlflow.parentRunId = '{record['mlflow_run']}'"
    runs = mlflow_client(project).search_runs(["1"], query)
    assert sorted(run.data.metrics["score"] for run in runs) == sorted(
        t["score"] for t in record["trials"]
    )
    assert not list((project / "artifacts/checkpoints").iterdir())


def test_a_timed_model_is_replayed_as_the_same_version(project):
    configure(project, train={"steps": None, "max_minutes": 0.1})
    first = vitrail(project, "evaluate").json
    configure(project, train={"replay": 1})
    again = vitrail(project, "evaluate")
    assert "train     ran" in again.text
    assert (again.json["candidate"], again.json["metrics"]) == (1, first["metrics"])


def test_local_weights_are_used_and_watched(project):
    state = load_file(fetch_weights(VIT))
    save_file(state, project / "start.safetensors")
    configure(project, train=PRETRAINED | {"weights": "start.safetensors", "method": "linear"})
    assert vitrail(project, "evaluate").code == 0
    state["norm.bias"] += 1
    save_file(state, project / "start.safetensors")
    assert vitrail(project, "status").json["reasons"]["train"] == "its weights changed"
    vitrail(project, "evaluate")
    trained = load_file(project / "artifacts/train/bundle/weights.safetensors")
    assert trained["encoder.norm.bias"].equal(state["norm.bias"])


@pytest.mark.parametrize(("study", "count"), [("starts", 6), ("groups", 3)])
def test_a_comparison_uses_the_validation_patients_and_keeps_no_model(project, study, count):
    configure(project, train=PRETRAINED if study == "starts" else {})
    result = vitrail(project, "compare", study)
    assert len({arm["value"] for arm in result.json["arms"]}) > 1
    validation = vitrail(project, "audit").json["patients"]["everyone"]["validation"]
    assert [arm["patients"] for arm in result.json["arms"]] == pytest.approx(
        [validation] * count, abs=1
    )
    assert (project / f"artifacts/reports/compare-{study}.html").read_text().count("<svg") == count
    assert vitrail(project, "status").json["candidate"] is None


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"model": "vit_tiny_patch16_22"}, "Did you mean `vit_tiny_patch16_224"),
        ({"model": "vit_tiny_patch16_224.nope"}, "expected the name of a timm model"),
        ({"image_size": 40}, "expected a multiple of 32"),
        ({"model": "monai_vit"}, "takes one volume a case"),
        ({"weights": "params.yaml"}, "expected weights of"),
        ({"model": "test_resnet", "pretrained": False, "method": "lora"}, "LoRA needs linear"),
    ],
)
def test_a_wrong_model_setting_is_bad_input(released, train, message):
    configure(released, train=train)
    result = vitrail(released, "evaluate")
    assert result.code == 2
    assert message in result.json["error"]
