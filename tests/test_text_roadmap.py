import io
import json
from datetime import UTC, datetime

import pandas as pd
import PIL.Image
import PIL.ImageOps
import pydicom
import pytest
import torch
from fhir.resources.R4B.bundle import Bundle
from helpers import query, vitrail
from reported import TEXT_KINDS, reported_project
from safetensors.torch import load_file
from servers import Server
from test_records_roadmap import card, predict

from vitrail.hospital.dicom_objects import structured_report
from vitrail.hospital.fhir import transaction
from vitrail.hospital.result import Result
from vitrail.language.screening import DRAFT
from vitrail.networks.backbone import build_encoder
from vitrail.problem.config import load_config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.serving import batch
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service


def run(folder, kind, **train):
    off = {name: {} for name in ("fairness", "group_floor", "ceiling", "calibration", "lead")}
    reported_project(
        folder,
        kind,
        128,
        train={"model": "test_vit", "pretrained": False, "image_size": 32, "steps": 12} | train,
        evaluation={"stress_cases": 4, "explained_cases": 2},
        gates=off | {"floor": {TEXT_KINDS[kind]: 0}, "min_patients": 10},
    )
    result, table = vitrail(folder, "run"), pd.read_csv(folder / "export/manifest.csv")
    tested = pd.read_parquet(folder / "artifacts/evaluate/cases.parquet").set_index("patient")
    names = load_key(Project.at(folder)).pseudonyms("patient", table.patient)
    table = table.assign(path=[folder / f"export/images/{own}.png" for own in table.patient])
    return result, table.set_axis(names).join(tested, how="inner").reset_index(drop=True)


def test_drafts_are_marked_served_delivered_and_watched(tmp_path, prefect_home, cohort):
    result, tested = run(project := tmp_path / "p", "report", options={"width": 32})
    assert result.json["promoted"], result.text
    assert all(own in card(project) for own in ("machine-extracted", "BLEU-4", "one normal report"))
    drafts, row = predict(project, project / "export/manifest.csv").draft, tested.iloc[0]
    assert drafts[str(row.path)].startswith(DRAFT)
    assert drafts[str(row.path)].endswith(row.draft)
    with Service(Project.at(project), load_config(project / "params.yaml")) as service:
        answers = [service.submit(Upload([own.read_bytes()])).result() for own in tested.path]
    assert [own["draft"] for own in answers] == drafts[tested.path.map(str)].tolist()

    source = pydicom.dcmread(next((cohort / "images").iterdir()))
    told = Result(answers[0], "test", datetime.now(UTC), [source])
    report = Bundle.model_validate_json(transaction(told)).entry[1].resource
    assert (report.status, report.presentedForm[0].data.decode()) == ("preliminary", told.draft)
    document = pydicom.dcmread(io.BytesIO(structured_report(told)))
    assert (document.CompletionFlag, document.PreliminaryFlag) == ("PARTIAL", "PRELIMINARY")
    assert any(str(own.value).startswith(answers[0]["draft"]) for own in document.iterall())

    late = tested.assign(id=[own["id"] for own in answers], label=tested.report + " Spiculated.")
    late[["id", "label"]].to_csv(tmp_path / "l.csv", index=False)
    watched = vitrail(project, "monitor", "--labels", tmp_path / "l.csv").json["performance"]
    assert [own["value"] for own in watched["metrics"][:3]] == pytest.approx(
        [own["value"] for own in result.json["metrics"][:3]]
    )
    logged = query(project / ".vitrail/predictions.db", "select target from predictions")
    assert {json.loads(own)["text"] for (own,) in logged} == {""}
    assert (
        vitrail(project, "predict", row.path, "--out", "x.csv", "--finding", "the heart").code == 2
    )
    assert vitrail(project, "verify").json["problems"] == []
    assert "blunts" not in vitrail(project, "lineage").text


def test_an_image_text_model_scores_by_name_retrieves_and_starts_others(
    tmp_path, prefect_home, monkeypatch
):
    result, tested = run(project := tmp_path / "p", "image-text", options={"preset": "kad"})
    assert result.json["promoted"], result.text
    assert "from report to image, by chance" in card(project)
    scores = predict(project, project / "export/manifest.csv", "--finding", "the heart").loc[
        tested.path.map(str)
    ]
    assert scores.p_nodule.to_numpy() == pytest.approx(tested.p_nodule.to_numpy(), abs=1e-5)
    with Server(project) as server:
        answer = server.answer(tested.path[0], findings="the heart|nodule", heat_map="true")
    assert answer["zero_shot"]["the heart"] == pytest.approx(
        scores["zero_shot_the heart"].iloc[0], abs=1e-4
    )
    assert answer["heat_map"]["about"] == "the heart"
    (found,) = vitrail(project, "search", "--image", tested.path[0], "--top", 2).json["queries"]
    best = found["matches"][0]
    (back,) = vitrail(project, "search", "--text", best["match"], "--top", 128).json["queries"]
    assert {own["match"]: own["score"] for own in back["matches"]}[
        str(tested.path[0])
    ] == pytest.approx(best["score"], abs=1e-4)
    # Only an image that has changed is encoded again, and its score follows.
    encoded, read_case = [], batch.read_case
    monkeypatch.setattr(batch, "read_case", lambda *args: encoded.append(1) or read_case(*args))
    PIL.ImageOps.invert(PIL.Image.open(changed := str(tested.path[0]))).save(changed)
    (again,) = vitrail(project, "search", "--text", best["match"], "--top", 128).json["queries"]
    before, after = ({own["match"]: own["score"] for own in q["matches"]} for q in (back, again))
    assert after.pop(changed) != pytest.approx(before.pop(changed))
    assert (len(encoded), after) == (1, pytest.approx(before))
    PIL.ImageOps.invert(PIL.Image.open(changed)).save(changed)
    assert vitrail(project, "export", "--out", tmp_path / "e.safetensors").code == 0
    trained = load_file(project / "artifacts/train/bundle/weights.safetensors")
    started = build_encoder("test_vit", 64, tmp_path / "e.safetensors")
    assert torch.equal(
        started.blocks[0].attn.qkv.weight, trained["encoder.blocks.0.attn.qkv.weight"]
    )
    assert vitrail(project, "reproduce", "1").json["identical"]
