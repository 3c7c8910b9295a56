import io
import json
import os
import subprocess
import time
from datetime import UTC, datetime

import hl7
import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import configure, eventually, query, vitrail
from pydicom.uid import generate_uid
from servers import Orthanc, Server, http_receiver, mllp_receiver, program, store

from vitrail.data.decode import Unreadable
from vitrail.hospital import dicom_objects, dicomweb, fhir, oru
from vitrail.hospital.inbox import SERIES, Inbox, dataset_of, id_of, is_wanted
from vitrail.hospital.result import Result
from vitrail.problem.deployment import Hospital
from vitrail.project.key import Key

ANSWER = {
    "id": "0208b6f4-eede-4b45-91dc-87ef5ad21269",
    "model": 3,
    "prediction": "A&B^ödem",
    "scores": {"clear": 0.25, "A&B^ödem": 0.75},
    "possible": ["clear", "A&B^ödem"],
    "abstain": False,
    "unfamiliar": False,
    "synthetic": False,
}


def read(content):
    return pydicom.dcmread(io.BytesIO(content))


def altered(source, path, **fields):
    dataset = pydicom.dcmread(source)
    for keyword, value in fields.items():
        setattr(dataset, keyword, value)
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.save_as(path)
    return path


def scores_in(report):
    import highdicom

    (group,) = highdicom.sr.srread(io.BytesIO(report)).content.get_image_measurement_groups()
    return {
        m.name.meaning.removeprefix("Probability of "): m.value for m in group.get_measurements()
    }


@pytest.fixture
def images(cohort):
    return [cohort / f"images/SYNTHETIC-0-{n:05}-0.dcm" for n in range(100, 112)]


@pytest.fixture
def result(images, tmp_path):
    person = {"PatientName": "Müller^Jörg^^Dr", "PatientID": "7|7", "PatientSex": "U"}
    person |= {"SpecificCharacterSet": "ISO_IR 100", "AccessionNumber": "A1"}
    source = dataset_of(altered(images[0], tmp_path / "a.dcm", **person).read_bytes())
    return lambda **more: Result(ANSWER | more, "chest", datetime.now(UTC), [source])


def test_a_structured_report_is_valid_and_of_the_source_study(result, tmp_path):
    (path := tmp_path / "sr.dcm").write_bytes(content := dicom_objects.structured_report(result()))
    report, source = read(content), result().sources[0]
    assert (report.StudyInstanceUID, report.PatientID) == (source.StudyInstanceUID, "7|7")
    assert (report.PatientName, report.VerificationFlag) == ("Müller^Jörg^^Dr", "UNVERIFIED")
    assert scores_in(content) == ANSWER["scores"]
    dump = subprocess.run([program("dsrdump"), "+Pu", "+Pl", path], capture_output=True, text=True)
    assert (dump.returncode, "E: " in dump.stderr) == (0, False), dump.stderr
    assert source.SOPInstanceUID in dump.stdout
    assert "From version 3" in dump.stdout


def test_every_real_sample_image_gets_a_report(shared):
    made = 0
    for path in sorted((shared / "dicom-samples").rglob("*.dcm")):
        try:
            inbox = is_wanted(content := path.read_bytes(), {})
        except Unreadable:
            continue
        if inbox and (source := dataset_of(content)).get("StudyInstanceUID"):
            own = Result(ANSWER, "chest", datetime.now(UTC), [source])
            report = read(dicom_objects.structured_report(own))
            assert report.StudyInstanceUID == source.StudyInstanceUID
            assert str(report.PatientName) == str(source.get("PatientName") or ""), path.name
            made += 1
    assert made > 25


@pytest.mark.parametrize("doubt", [None, "abstain", "unfamiliar"])
def test_fhir_and_hl7_are_valid_and_give_no_decision_in_doubt(result, doubt):
    from fhir.resources.R4B.bundle import Bundle
    from hl7apy.parser import parse_message

    own = result(**{doubt: True} if doubt else {})
    Bundle.model_validate_json(content := fhir.transaction(own))
    observation, report = (entry["resource"] for entry in json.loads(content)["entry"])
    assert report["result"] == [{"reference": f"Observation/{observation['id']}"}]
    assert report["subject"]["identifier"]["value"] == "7|7"
    assert ("valueCodeableConcept" in observation) == (doubt is None)
    assert ("component" in observation) == (doubt != "unfamiliar")

    text = oru.message(own).decode()
    assert parse_message(text).validate()
    message = hl7.parse(text)
    assert [message[key] for key in ("PID.F3", "PID.F5.R1.C1", "PID.F5.R1.C5")] == [
        "7|7",
        "Müller",
        "Dr",
    ]
    assert message["OBX4.F5"] == ("No decision" if doubt else "A&B^ödem")
    assert bool(scores_in(dicom_objects.structured_report(own))) == (doubt != "unfamiliar")


def test_a_series_is_one_case_once_it_has_settled_and_late_slices_join_it(images, tmp_path):
    inbox = Inbox(tmp_path / "inbox", Key(b"k" * 32), Hospital(settle_seconds=30))
    slices = [
        altered(images[0], tmp_path / f"{n}.dcm", SOPInstanceUID=generate_uid()).read_bytes()
        for n in range(3)
    ]

    def settled():
        for path in inbox.waiting.iterdir():
            os.utime(path, (time.time() - 31,) * 2)
        return list(inbox.cases(SERIES))

    assert [inbox.store(own) for own in slices[:2]] == ["received"] * 2
    assert list(inbox.cases(SERIES)) == []
    (first,) = settled()
    inbox.close(first, answered=True)
    assert [inbox.store(own) for own in slices[1:]] == ["resent", "received"]
    (second,) = settled()
    assert sorted(path.read_bytes() for path in second.files) == sorted(slices)
    assert id_of(second.earlier) == id_of(first.files) != id_of(second.files)


def test_a_volume_is_not_pulled_while_the_pacs_is_still_receiving_it(images, tmp_path):
    today = time.strftime("%Y%m%d")
    slices = [
        altered(images[0], tmp_path / f"{n}.dcm", SOPInstanceUID=generate_uid(), StudyDate=today)
        for n in range(3)
    ]
    with Orthanc(tmp_path / "pacs") as pacs:
        settings = Hospital(settle_seconds=0, dicomweb=pacs.dicomweb, watch={})
        inbox = Inbox(tmp_path / "inbox", Key(b"k" * 32), settings)
        poller = dicomweb.Poller(inbox, lambda: SERIES, lambda event: None)
        for own in slices:
            pacs.upload([own])
            poller.poll()
            assert list(inbox.cases(SERIES)) == []
        poller.poll()
    assert [len(case.files) for case in inbox.cases(SERIES)] == [3]


def test_every_finding_of_a_long_list_is_coded(result):
    import highdicom

    names = [
        "Atelectasis",
        "Cardiomegaly",
        "Consolidation",
        "Effusion",
        "Infiltration",
        "Pneumothorax",
    ]
    content = dicom_objects.structured_report(result(prediction="|".join(names)))
    (group,) = highdicom.sr.srread(io.BytesIO(content)).content.get_image_measurement_groups()
    assert [own.value.meaning for own in group.get_qualitative_evaluations()] == names


def test_a_mended_file_gets_a_result_and_a_corrected_patient_gets_it_instead(
    released, images, tmp_path
):
    with Orthanc(tmp_path / "pacs") as pacs, http_receiver() as records, mllp_receiver() as engine:
        send = {"dicom": pacs.address, "fhir": records.url, "hl7": engine.address}
        hospital = {"listen": f"127.0.0.1:{pacs.peer}", "callers": {"ORTHANC": "127.0.0.1"}}
        configure(released, hospital=hospital | {"send": send, "heat_map": False})
        with Server(released) as server:
            for event, fields in (("unreadable", {"Rows": 999}), ("answered", {})):
                assert store(
                    pacs.peer,
                    "VITRAIL",
                    altered(images[0], tmp_path / "a.dcm", PatientID="WRONG", **fields),
                )
                eventually(
                    lambda event=event: server.metric(f'hospital_events_total{{event="{event}"}}')
                )
            assert store(
                pacs.peer, "VITRAIL", altered(images[0], tmp_path / "a.dcm", PatientID="RIGHT")
            )
            eventually(
                lambda: (
                    (len(engine.received), len(records.received), len(pacs.instances()))
                    == (3, 2, 2)
                )
            )
        wrong, right = (read(pacs.instances(PatientID=name)[0]) for name in ("WRONG", "RIGHT"))
    earlier = (
        right.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    )
    assert earlier.ReferencedSOPInstanceUID == wrong.SOPInstanceUID
    resources = [entry["resource"] for entry in records.received[1]["entry"]]
    assert {(own["subject"]["identifier"]["value"], own["status"]) for own in resources} == {
        ("RIGHT", "preliminary"),
        ("WRONG", "entered-in-error"),
    }
    messages = [(own["PID.F3"], own["OBX1.F11"]) for own in map(hl7.parse, engine.received)]
    assert messages == [("WRONG", "P"), ("WRONG", "W"), ("RIGHT", "P")]
    assert pydicom.dcmread(images[0]).SOPInstanceUID in engine.received[2]
    roles = query(released / ".vitrail/predictions.db", "SELECT role FROM predictions")
    assert sorted(roles) == [("champion",), ("replaced",), ("unreadable",)]


def test_c_store_is_kept_through_a_kill_and_answered_once_on_every_channel(
    released, images, tmp_path
):
    pacs = Orthanc(tmp_path / "pacs")
    with http_receiver() as records, mllp_receiver() as engine:
        records.failures = engine.failures = 2
        hospital = {
            "listen": f"127.0.0.1:{pacs.peer}",
            "callers": {"ORTHANC": "127.0.0.1", "ELSEWHERE": "192.0.2.0/24"},
            "only": {"Modality": "DX"},
            "send": {"dicom": pacs.address, "fhir": records.url, "hl7": engine.address},
        }
        configure(released, hospital=hospital, serve={"max_megabytes": 1})
        waiting = released / ".vitrail/hospital/waiting"
        with Server(released) as server:  # and the PACS is down
            assert not store(pacs.peer, "VITRAIL", images[0], calling="STRANGER")
            assert not store(pacs.peer, "VITRAIL", images[0], calling="ELSEWHERE")
            assert not store(pacs.peer, "OTHER", images[0])
            huge = altered(images[0], tmp_path / "huge.dcm", ICCProfile=bytes(2_000_000))
            assert not store(pacs.peer, "VITRAIL", huge)
            waiting.rmdir()
            waiting.touch()  # so that nothing can be stored
            assert not store(pacs.peer, "VITRAIL", images[0])
            waiting.unlink()
            waiting.mkdir()
            assert store(
                pacs.peer, "VITRAIL", altered(images[5], tmp_path / "ct.dcm", Modality="CT")
            )
            assert store(pacs.peer, "VITRAIL", altered(images[6], tmp_path / "cut.dcm", Rows=999))
            subprocess.run([program("dcmcjpeg"), images[2], tmp_path / "jpeg.dcm"], check=True)
            assert store(pacs.peer, "VITRAIL", tmp_path / "jpeg.dcm", options=["-xs"])
            assert store(pacs.peer, "VITRAIL", *images[:2])
            server.process.kill()

        with pacs, Server(released) as again:
            eventually(lambda: len(pacs.instances()) == 6)
            assert store(pacs.peer, "VITRAIL", *images[:3])
            eventually(
                lambda: not [*released.glob(".vitrail/hospital/to-*/[!.]*"), *waiting.glob("*.dcm")]
            )
            assert again.metric('hospital_events_total{event="resent"}') == 3
            # Sent again after its files have expired, it is still the same result.
            for path in released.glob(".vitrail/hospital/answered/*"):
                path.unlink()
            before = len(engine.received)
            assert store(pacs.peer, "VITRAIL", images[0])
            eventually(lambda: len(engine.received) > before)
            roles = query(released / ".vitrail/predictions.db", "SELECT role FROM predictions")
            assert sorted(roles) == [("champion",)] * 3 + [("unreadable",)]
            assert len(pacs.instances()) == 6
            for image in images[:3]:
                study = pydicom.dcmread(image).StudyInstanceUID
                (report,) = pacs.instances(StudyInstanceUID=study, Modality="SR")
                (capture,) = pacs.instances(StudyInstanceUID=study, Modality="OT")
                assert scores_in(report) == pytest.approx(again.answer(image)["scores"], abs=1e-6)
                assert read(capture).pixel_array.shape[2] == 3
        assert len({own["entry"][0]["request"]["url"] for own in records.received}) == 3
        assert len({own.split("|")[9] for own in engine.received}) == 3
    assert "SYNTHETIC" not in server.output.read_text() + again.output.read_text()


def test_new_studies_are_pulled_and_answered_by_dicomweb(released, images, tmp_path):
    today = time.strftime("%Y%m%d")
    dated = [altered(own, tmp_path / own.name, StudyDate=today) for own in images[:5]]
    old = altered(images[5], tmp_path / "old.dcm", StudyDate="20010101")
    with Orthanc(tmp_path / "pacs") as pacs:
        pacs.upload([*dated[:4], old])
        hospital = {"dicomweb": pacs.dicomweb, "watch": {}, "poll_seconds": 0.3}
        configure(released, hospital=hospital | {"send": {"dicomweb": pacs.dicomweb}})
        with Server(released) as server:
            eventually(lambda: len(pacs.instances(Modality="SR")) == 4)
            pacs.upload(dated[4:])
            eventually(lambda: server.metric('hospital_events_total{event="passed over"}') >= 5)
            eventually(lambda: len(pacs.instances()) == 6 + 10)
            assert server.metric('hospital_events_total{event="answered"}') == 5


def test_a_cohort_is_fetched_page_by_page_with_its_labels(project, images, tmp_path, monkeypatch):
    monkeypatch.setattr(dicomweb, "PAGE", 5)
    studies = [pydicom.dcmread(own).StudyInstanceUID for own in images]
    labels = pd.DataFrame({"Study": [*studies, "1.2.3"], "finding": "clear", "grade": "-1.5"})
    labels[1:].to_csv(project / "labels.csv", index=False)
    with Orthanc(tmp_path / "pacs") as pacs:
        pacs.upload(images)
        cohort = {"labels": "labels.csv"}
        configure(project, hospital={"dicomweb": pacs.dicomweb, "cohort": cohort})
        first = vitrail(project, "fetch").json
        labels.to_csv(project / "labels.csv", index=False)
        second = vitrail(project, "fetch").json
        configure(project, hospital={"cohort": {"folder": "export"}})
        assert "found other files" in vitrail(project, "fetch").json["error"]
    assert [(own["rows"], own["new"], own["not_found"]) for own in (first, second)] == [
        (11, 11, 1),
        (12, 1, 1),
    ]
    row = pd.read_parquet(second["manifest"]).set_index("study").loc[studies[0]]
    assert (row.patient, row.grade) == ("SYNTHETIC-0-00100", "-1.5")
    fetched, source = (pydicom.dcmread(own) for own in (project / "cohort" / row.file, images[0]))
    assert np.array_equal(fetched.pixel_array, source.pixel_array)
    configure(project, hospital={"cohort": cohort})
    result = vitrail(project, "fetch")
    assert (result.code, "Check the URL" in result.text) == (1, True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listen": "11112"}, "HOST:PORT"),
        ({"callers": {"PACS": "pacs.example"}}, "IP address"),
        ({"send": {"dicom": "127.0.0.1:104"}}, "AE_TITLE@HOST:PORT"),
        ({"dicomweb": "https://me:hunter2@pacs.example"}, "no password"),
        ({"only": {"Modalty": "DX"}}, "Did you mean `Modality`"),
        ({"watch": {}}, "expected `dicomweb`"),
    ],
)
def test_a_wrong_setting_is_named(project, settings, cause):
    configure(project, hospital=settings)
    result = vitrail(project, "fetch")
    assert (result.code, cause in result.text, "hunter2" in result.text) == (2, True, False)
