"""Each dense kind from files to a served and monitored champion, on synthetic shapes."""

import base64
import json
import shutil

import cv2
import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import cases_of, configure, findings, scenes_project, vitrail
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.ndimage import map_coordinates
from shapes import CODES, DENSE

from vitrail.data.decode import decode
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.serving.api import Answer
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_home):
    done = {}

    def project(kind):
        if kind not in done:
            folder = scenes_project(tmp_path_factory.mktemp(kind) / "project", kind)
            run = vitrail(folder, "run")
            assert (run.code, run.json["promoted"]) == (0, True), run.text
            done[kind] = folder, {own["name"]: own["value"] for own in run.json["metrics"]}
        return done[kind]

    return project


def held_out(folder):
    return cases_of(folder).query("side == 'test'")


def pairs_table(folder, path):
    images = [str(folder / "export" / own) for own in held_out(folder).image]
    pd.DataFrame({"moving": images, "fixed": np.roll(images, 1)}).to_csv(path, index=False)
    return path


def names_table(folder, path):
    held_out(folder).image.str.extract(r"(?P<name>\d+)").to_csv(path, index=False)
    return path


def serve(folder, *cases, **options):
    project = Project.at(folder)
    with Service(project, load_config(project.params)) as service:
        uploads = [Upload([path.read_bytes() for path in own], **options) for own in cases]
        return [service.submit(own).result() for own in uploads]


@pytest.mark.parametrize("kind", DENSE)
def test_a_dense_kind_is_explained_served_watched_and_verified(trained, tmp_path, kind):
    folder, metrics = trained(kind)
    card = (folder / "artifacts/reports/model-card-1.html").read_text()
    assert card.count("data:image/jpeg") == 6
    assert ("sex female" in card, "simulated" in card) == (True, kind == "reconstruction")
    levels = vitrail(folder, "evaluate").json["metrics"]
    headline = [own for own in levels if own["name"] == next(iter(metrics))]
    assert len(headline) == 3
    assert all(own["low"] <= own["value"] <= own["high"] > own["low"] for own in headline)

    table = (pairs_table if kind == "registration" else names_table)(folder, tmp_path / "t.csv")
    assert vitrail(folder, "monitor", "--input", table).json["alerts"] == []
    shifted = shutil.copytree(folder / "export", tmp_path / "shifted")
    for path in (shifted / "images").iterdir():
        cv2.imwrite(path, 255 - cv2.imread(path))
    (shifted / "t.csv").write_text(table.read_text().replace(str(folder / "export"), str(shifted)))
    assert vitrail(folder, "monitor", "--input", shifted / "t.csv").code == 3

    images = [
        folder / "export" / own for own in held_out(folder).image[: 1 + (kind == "registration")]
    ]
    (answer,) = serve(folder, images, heat_map=True)
    assert set(answer) <= set(Answer.model_fields)
    assert answer["scores"].keys() == answer["units"].keys()
    assert decode(base64.b64decode(answer["heat_map"]["png"]), None).pixels.shape[1] > 400
    assert vitrail(folder, "lineage", answer["id"]).code == 0
    assert vitrail(folder, "verify").json["problems"] == []
    assert vitrail(folder, "export", "--out", tmp_path / "pack.zip").code == 0
    assert vitrail(folder, "verify", tmp_path / "pack.zip").json["problems"] == []
    assert "no classifier" in vitrail(folder, "export", "--out", tmp_path / "m.onnx").json["error"]


def test_written_masks_have_the_dice_that_was_reported(trained, tmp_path):
    (folder, metrics), out = trained("segmentation"), tmp_path / "masks"
    table = names_table(folder, tmp_path / "t.csv")
    assert vitrail(folder, "predict", table, "--out", out).code == 0
    rows, dice = pd.read_csv(out / "predictions.csv"), []
    for row in rows.itertuples():
        found, true = (cv2.imread(own / row.output, 0) for own in (out, folder / "export/masks"))
        assert row.area_disc == (found == CODES[0]).sum()
        dice += [
            2 * ((found == n) & (true == n)).sum() / ((found == n).sum() + (true == n).sum())
            for n in CODES
        ]
    assert metrics["dice"] == pytest.approx(np.mean(dice), abs=1e-9)
    assert metrics["dice"] > 0.7
    (answer,) = serve(folder, [folder / "export/images" / rows.output[0]])
    assert (
        base64.b64decode(answer["files"]["prediction.png"]) == (out / rows.output[0]).read_bytes()
    )

    first = folder / "export/images" / rows.output[0]
    assert (
        vitrail(folder, "predict", shutil.copy(first, tmp_path / "new.png"), "--out", out).code == 0
    )
    assert vitrail(folder, "predict", first, "--out", out).code == 0
    listed = pd.read_csv(out / "predictions.csv").output
    assert (
        sorted(listed)
        == sorted([*rows.output, "new.png"])
        == sorted(own.name for own in out.glob("*.png"))
    )
    assert (
        "another input"
        in vitrail(folder, "predict", shutil.copy(first, tmp_path), "--out", out).json["error"]
    )
    cv2.imwrite(out / rows.output[0], true)  # a reader's correction
    for place in (out, folder / "export/masks", folder / "export", folder / "export/images/new"):
        before = sorted(place.rglob("*"))
        assert vitrail(folder, "predict", folder / "export/images", "--out", place).code == 2
        assert sorted(place.rglob("*")) == before


def test_later_masks_are_scored_against_what_was_served(trained, tmp_path):
    folder, metrics = trained("segmentation")
    folder, images = shutil.copytree(folder, tmp_path / "project"), held_out(folder).image
    (folder / ".vitrail/predictions.db").unlink(missing_ok=True)
    answers = serve(folder, *([folder / "export" / own] for own in images))
    labels = pd.DataFrame(
        {"id": [own["id"] for own in answers], "label": images.str.replace("images", "masks")}
    )
    labels.to_csv(path := folder / "export/late.csv", index=False)
    review = vitrail(folder, "monitor", "--labels", path).json["performance"]
    assert review["metrics"][0]["value"] == pytest.approx(metrics["dice"])
    cv2.imwrite(folder / "export" / labels.label.iloc[0], np.zeros((9, 9), np.uint8))
    assert "row 2" in vitrail(folder, "monitor", "--labels", path).json["error"]


def test_the_champion_is_scored_again_and_a_model_can_be_made_again(trained, tmp_path):
    folder = shutil.copytree(trained("segmentation")[0], tmp_path / "project")
    assert vitrail(folder, "reproduce", 1).json["identical"]
    configure(folder, train={"steps": 2, "folds": 2}, gates={"non_inferiority": {"dice": 0.02}})
    gates = {own["name"]: own["verdict"] for own in vitrail(folder, "gate").json["gates"]}
    assert gates["non_inferiority"] == "fail"


def test_written_boxes_have_the_map_that_was_reported(trained, tmp_path):
    folder, metrics = trained("detection")
    table = names_table(folder, tmp_path / "t.csv")
    assert vitrail(folder, "predict", table, "--out", tmp_path / "found.json").code == 0
    found = json.loads((tmp_path / "found.json").read_text())
    found = [own | {"image_id": int(own["file_name"][:-4])} for own in found]
    truth = COCO(folder / "export/coco.json")
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.params.imgIds = pd.read_csv(table).name.tolist()
    for step in (judge.evaluate, judge.accumulate, judge.summarize):
        step()
    assert [metrics["map"], metrics["map50"]] == pytest.approx(judge.stats[:2], abs=1e-6)


def test_the_field_takes_the_moving_image_to_the_warped_one(trained, tmp_path):
    folder, metrics = trained("registration")
    assert metrics["dice_gain"] > 0.1
    moving, fixed = (folder / "export" / own for own in held_out(folder).image[:2])
    assert "--fixed" in vitrail(folder, "predict", moving, "--out", tmp_path / "o").json["error"]
    assert vitrail(folder, "predict", moving, "--fixed", fixed, "--out", tmp_path / "o").code == 0
    stem = tmp_path / "o" / f"{moving.stem}_to_{fixed.stem}"
    across, down = nibabel.load(f"{stem}_field.nii.gz").get_fdata()[:, :, 0, 0].T
    places = np.mgrid[:48, :64] + np.stack([down, across])
    expected = map_coordinates(cv2.imread(moving, 0).astype(float), places, order=1, mode="nearest")
    assert np.abs(cv2.imread(f"{stem}_warped.png", 0) - expected).max() < 1


def test_registration_without_masks_trains_and_cannot_pass(tmp_path):
    folder = scenes_project(tmp_path / "project", "registration", 30, label=None, label_map={})
    configure(folder, train={"steps": 2}, evaluation={"stress_cases": 0})
    assert vitrail(folder, "gate").json["verdict"] == "insufficient"
    assert "no masks" in vitrail(folder, "evaluate").json["remarks"][0]
    record = json.loads((folder / "artifacts/train/training.json").read_text())
    assert record["reached"]["figures"]["correlation"] > 0


def test_a_withdrawal_finds_the_pairs_in_which_a_patient_is_the_fixed_one(trained, tmp_path):
    folder = shutil.copytree(trained("registration")[0], tmp_path / "project")
    own = held_out(folder).iloc[0]
    assert (
        pd.read_parquet(folder / "artifacts/evaluate/cases.parquet").partner == own.patient
    ).any()
    assert (
        vitrail(
            folder, "withdraw", own.patient_id, "--confirm", "--by", "A", "--reason", "asked"
        ).code
        == 0
    )
    tables = [
        path for path in (folder / ".vitrail/archive").iterdir() if path.read_bytes()[:4] == b"PAR1"
    ]
    assert len(tables) > 4
    assert not any(pd.read_parquet(path).isin([own.patient]).any(axis=None) for path in tables)


def test_a_made_image_is_marked_and_can_train_but_never_test(trained, tmp_path):
    source, metrics = trained("reconstruction")
    assert metrics["psnr_gain"] > 0
    result = vitrail(source, "predict", source / "export/images", "--out", tmp_path / "made")
    assert "simulated" in result.json["remarks"][0]

    folder = scenes_project(tmp_path / "project", "segmentation")
    table = pd.read_csv(folder / "export/manifest.csv", dtype=str)
    for name in table.name:
        shutil.copy(tmp_path / f"made/{name}.png", folder / f"export/images/made{name}.png")
        shutil.copy(folder / f"export/masks/{name}.png", folder / f"export/masks/made{name}.png")
    pd.concat([table, table.assign(name="made" + table.name)]).to_csv(
        folder / "export/manifest.csv", index=False
    )
    assert any(
        "synthesised" in own["message"] for own in findings(vitrail(folder, "audit"), "missing")
    )
    cases = cases_of(folder)
    made, real = (cases[cases.image.str.contains("made") == own] for own in (True, False))
    assert set(made.side) == {"train", ""}
    assert set(made.patient[made.side == "train"]) == set(real.patient[real.side == "train"])
