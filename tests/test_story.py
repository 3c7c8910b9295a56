"""From a PACS to a model and back, through drift, retraining and a rollback, on synthetic data."""

import io

import highdicom
import pandas as pd
import pydicom
import pytest
from helpers import configure, eventually, vitrail
from ruamel.yaml import YAML
from servers import Orthanc, Server, store

from vitrail.data.phantom import write_cohort


def studies_in(folder):
    table = pd.read_csv(folder / "manifest.csv").drop_duplicates("patient_id")
    table["file"] = [folder / "images" / name for name in table.file]
    return table.assign(study=[pydicom.dcmread(file).StudyInstanceUID for file in table.file])


def test_the_whole_story(tmp_path, prefect_home):
    write_cohort(tmp_path / "old", 200, seed=5, faults=False)
    write_cohort(tmp_path / "new", 500, seed=6, faults=False, shifted=True)
    old, new = studies_in(tmp_path / "old"), studies_in(tmp_path / "new")
    for file in new.file:  # the new scanner also shows bone as black
        image = pydicom.dcmread(file)
        image.PhotometricInterpretation = "MONOCHROME1"
        image.save_as(file)
    project, pacs = tmp_path / "project", Orthanc(tmp_path / "pacs")
    vitrail(tmp_path, "init", project)
    hospital = {
        "listen": f"127.0.0.1:{pacs.peer}",
        "callers": {"ORTHANC": "127.0.0.1"},
        "dicomweb": pacs.dicomweb,
        "cohort": {"labels": "labels.csv"},
        "only": {"Modality": "DX"},
        "send": {"dicom": pacs.address},
        "heat_map": False,
    }
    site = "dicom:InstitutionName"
    data = {"manifest": "cohort/manifest.parquet", "image": "{file}", "patient": "patient"}
    configure(
        project,
        data=data | {"attributes": [], "acquisition": [site], "bands": {}},
        hospital=hospital,
        monitor={"window": 40},
        train={"steps": 100, "max_minutes": None, "image_size": 64, "batch_size": 32},
        evaluation={"stress_cases": 0, "explained_cases": 0},
        gates={
            "calibration": {},
            "floor": {"auroc": 0.5},
            "non_inferiority": {"auroc": 0.05},
            "fairness": {},
        },
    )
    pipelines = {
        "retrain": {"flow": "retrain"},
        "watch": {"flow": "monitor", "on_alert": "retrain"},
    }
    YAML(typ="safe").dump({"pipelines": pipelines}, project / "pipelines.yaml")

    def label(*tables):
        pd.concat(tables)[["study", "finding"]].to_csv(project / "labels.csv", index=False)

    def report_on(study):
        (content,) = eventually(lambda: pacs.instances(StudyInstanceUID=study, Modality="SR"))
        (group,) = highdicom.sr.srread(io.BytesIO(content)).content.get_image_measurement_groups()
        return {own.name.meaning: own.value for own in group.get_measurements()}

    with pacs:
        pacs.upload([*old.file[1:], *new.file[40:]])
        label(old[1:])
        assert (first := vitrail(project, "run", "retrain")).json["promoted"], first.json
    pacs.settings["LuaScripts"] = [str(pacs.folder / "forward.lua")]

    with pacs, Server(project) as server:
        # A study sent to Orthanc comes back with a report.
        probe = old.file.iloc[0]
        assert store(pacs.dicom, "ORTHANC", probe, calling="SCANNER")
        before = server.answer(probe)["scores"]["opacity"]
        assert report_on(old.study.iloc[0])["Probability of opacity"] == pytest.approx(before)

        # The new scanner's images raise an alert.
        assert store(pacs.dicom, "ORTHANC", *new.file[:40], calling="SCANNER")
        eventually(lambda: len(pacs.instances(Modality="SR")) == 41)
        alerts = {
            own["feature"]: own["message"] for own in vitrail(project, "monitor").json["alerts"]
        }
        assert "brightness" in alerts
        assert "mobile-unit" in alerts[site]

        # Labels arrive. Retraining promotes a better model, and the server follows under load.
        label(old, new)
        configure(project, monitor={"labels": "labels.csv"})
        assert vitrail(project, "monitor").json["performance"]["cases"] == 42
        with server.under_load(probe, clients=2, pause=0.1) as replies:
            watched = vitrail(project, "run", "watch")
            assert (watched.json["promoted"], watched.json["champion"]) == (True, 2), watched.json[
                "gates"
            ]
            eventually(lambda: replies[-1].json()["model"] == 2)
        assert {reply.status_code for reply in replies} == {200}
        assert {reply.json()["model"] for reply in replies} == {1, 2}
        change = next(
            own for own in vitrail(project, "evaluate").json["changes"] if not own["group"]
        )
        assert (change["name"], change["low"] > 0) == ("auroc", True)
        assert server.answer(probe)["scores"]["opacity"] != pytest.approx(before)
        assert vitrail(project, "status").json["alerts"] == []

        # A rollback restores the old scores.
        with server.under_load(probe) as replies:
            vitrail(project, "rollback", "--by", "tester", "--reason", "a test")
            eventually(lambda: replies and replies[-1].json()["model"] == 1)
        assert {reply.status_code for reply in replies} == {200}
        assert server.answer(probe)["scores"]["opacity"] == pytest.approx(before, abs=1e-6)
