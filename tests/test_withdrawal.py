import io
import shutil
import subprocess
import zipfile

import pandas as pd
import pydicom
import pytest
from helpers import (
    BIN,
    cases_of,
    configure,
    free_port,
    make_project,
    read_manifest,
    tree_digest,
    vitrail,
    write_manifest,
)
from servers import Server, store

from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.project.sides import read_sides
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service
from vitrail.steps.prepare import open_store

CONFIRM = ("--confirm", "--by", "Steward", "--reason", "consent withdrawn")


def contents(*folders, but=()):
    """Of every file, with tables and zips unpacked."""
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.is_file() and not any(map(path.is_relative_to, but)):
            content = path.read_bytes()
            if content.startswith(b"PAR1"):
                content = pd.read_parquet(io.BytesIO(content)).to_csv().encode()
            elif path.suffix == ".zip":
                with zipfile.ZipFile(path) as packed:
                    content = b"".join(
                        name.encode() + packed.read(name) for name in packed.namelist()
                    )
            yield path, content


def holders(marks, *folders, but=()):
    return [
        str(path)
        for path, content in contents(*folders, but=but)
        if any(mark in content for mark in marks)
    ]


def dvc(folder, *args):
    subprocess.run([BIN / "dvc", "-q", *args], cwd=folder, check=True)


def person(folder, side):
    """Their cases, and bytes that nothing but their data has."""
    cases = cases_of(folder)
    lone = cases.groupby("unit").patient.transform("nunique") == 1
    own = cases[cases.patient == cases[lone & (cases.side == side)].patient.iloc[0]]
    pixels = [
        image.pixels[48].tobytes() for image in open_store(Project.at(folder)).images(own.source)
    ]
    return own, [
        *pixels,
        *(text.encode() for text in (own.patient_id.iloc[0], *own.source, *own.case)),
    ]


def test_a_withdrawn_patient_is_gone_from_every_copy_and_stays_out(released, tmp_path):
    dvc(released, "remote", "add", "-d", "store", remote := tmp_path / "remote")
    dvc(released, "push")
    write_manifest(released, read_manifest(released)[:-20])
    assert vitrail(released, "run").json["champion"] == 2
    dvc(released, "push")
    (own, marks), project = person(released, "train"), Project.at(released)
    id_, files = own.patient_id.iloc[0], [released / "export" / name for name in own.image]
    other = released / "export" / cases_of(released).query("side == 'test'").image.iloc[0]
    with Service(project, load_config(project.params)) as service:
        served = [
            service.submit(Upload([file.read_bytes()])).result()["id"] for file in (files[0], other)
        ]
    (inbox := project.hospital / "answered").mkdir(parents=True)
    shutil.copy(files[0], inbox / "theirs.dcm")
    shutil.copy(other, inbox / "other.dcm")
    marks.append(served[0].encode())
    backup = shutil.copytree(released, tmp_path / "backup")

    found = vitrail(released, "patient", id_).json
    assert [(own["version"], own["sides"]) for own in found["models"]] == [
        (1, ["train"]),
        (2, ["train"]),
    ]
    assert [own["id"] for own in found["predictions"]] == served[:1]
    before = holders(marks, released, remote)
    assert len(vitrail(released, "withdraw", id_).json["held"]) == 6
    assert "--unseen" in vitrail(released, "withdraw", id_.lower(), *CONFIRM).json["error"]
    assert (
        "Reword" in vitrail(released, "withdraw", id_, *CONFIRM[:-1], f"{id_} asked").json["error"]
    )
    assert holders(marks, released, remote) == before

    source = tree_digest(released / "export")
    result = vitrail(released, "withdraw", id_, *CONFIRM)
    assert (result.code, result.json["retrain"]) == (0, [1, 2]), result.text
    assert holders(marks, released, remote, but=[released / "export"]) == []
    assert (tree_digest(released / "export"), (inbox / "other.dcm").exists()) == (source, True)
    assert vitrail(released, "lineage", served[1]).code == 0
    assert vitrail(released, "verify").json["problems"] == []
    assert vitrail(released, "status").json["retrain"]
    again = vitrail(released, "reproduce", 1)
    assert (again.code, again.json["identical"]) == (0, False)
    assert "An exact repeat is no longer possible" in again.json["obstacles"][0]

    # A later delivery has them again, and one of their files under another id.
    shutil.copy(files[0], released / "export/images/renamed.dcm")
    table = read_manifest(released)
    write_manifest(
        released, pd.concat([table, table[20:21].assign(file="renamed.dcm", patient_id="NEW")])
    )
    assert vitrail(released, "run").json["champion"] == 3
    assert vitrail(released, "lineage").json["data"]["left_out"]["withdrawn"] == len(own) + 1
    assert holders(marks, released, but=[released / "export", project.cache]) == []
    assert (
        vitrail(released, "status").json["retrain"],
        vitrail(released, "verify").json["problems"],
    ) == (False, [])

    # A backup from before does no work until it has forgotten them too.
    assert "withdraw --resume" in vitrail(backup, "run").json["error"]
    assert "withdraw --resume" in vitrail(backup, "verify").json["problems"][0]
    assert vitrail(backup, "withdraw", "--resume").json["resumed"] == 1
    assert holders(marks, backup, but=[backup / "export"]) == []
    assert vitrail(backup, "verify").json["problems"] == []


@pytest.mark.parametrize("failing", ["places.store_without", "places.record"])
def test_an_interrupted_withdrawal_of_a_test_patient_is_resumed(challenged, monkeypatch, failing):
    own, marks = person(challenged, "test")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(f"vitrail.erasure.{failing}", full_disk)
        assert vitrail(challenged, "withdraw", own.patient_id.iloc[0], *CONFIRM).code == 1
    assert vitrail(challenged, "gate").code == 3
    assert vitrail(challenged, "withdraw", "--resume").code == 0
    assert holders(marks, challenged, but=[challenged / "export"]) == []
    assert (
        vitrail(challenged, "verify").json["problems"],
        vitrail(challenged, "status").json["retrain"],
    ) == ([], False)
    assert vitrail(challenged, "export", "--out", "evidence.zip").code == 0


def test_nobody_elses_data_goes_with_a_withdrawal(released, cohort, tmp_path):
    other = make_project(tmp_path / "other", cohort)  # the same people, and the same remote
    vitrail(other, "audit")
    for folder in (released, other):
        dvc(folder, "remote", "add", "-d", "store", remote := tmp_path / "remote")
    vitrail(other, "push")
    gone, stays = (person(released, side)[0].iloc[0] for side in ("test", "train"))
    paths = [released / "export" / own.image for own in (gone, stays)]
    for path, content in zip(paths, [own.read_bytes() for own in paths][::-1], strict=True):
        path.write_bytes(content)
    names = {first.name: second.name for first, second in (paths, paths[::-1])}
    write_manifest(released, read_manifest(released).replace({"file": names}))
    vitrail(released, "audit")
    before, theirs = (
        vitrail(released, "patient", stays.patient_id).json["models"],
        tree_digest(remote),
    )
    assert vitrail(released, "withdraw", gone.patient_id, *CONFIRM).json["retrain"] == []
    assert vitrail(released, "patient", stays.patient_id).json["models"] == before
    assert tree_digest(remote) == theirs
    assert not {gone.patient, gone.namesakes, gone.pixels} & set(read_sides(Project.at(released)))


def test_planted_names_reach_no_tracker_log_bundle_or_pack(project, prefect_home, tmp_path):
    table, images = read_manifest(project), project / "export/images"
    for row in table.itertuples():
        try:
            image = pydicom.dcmread(images / row.file)
        except pydicom.errors.InvalidDicomError:
            continue
        image.PatientName, image.PatientID = (
            f"Planted^Name{row.Index}",
            f"Planted-MRN-{row.patient_id}",
        )
        image.StudyDescription = image.AccessionNumber = f"Planted-{row.Index}"
        image.save_as(images / f"Planted-file-{row.file}")
        (images / row.file).unlink()
    table = table.assign(
        file="Planted-file-" + table.file,
        patient_id="Planted-id-" + table.patient_id,
        notes="Planted note " + table.file,
    )
    # A name typed into an attribute's cell, on every side of the split.
    slips = table.drop_duplicates("patient_id")[20:50]
    table.loc[slips.index, "sex"] = [f"Planted Surname {chr(65 + n)}{n}" for n in range(len(slips))]
    export = (project / "export").rename(tmp_path / "Planted-folder")
    table.to_csv(export / "manifest.csv", index=False)
    port = free_port()
    hospital = {"listen": f"127.0.0.1:{port}", "callers": {"ORTHANC": "127.0.0.1"}}
    (project / "export").symlink_to(export)
    configure(project, hospital=hospital)
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / ".git/info/exclude").write_text("/export\n")

    assert vitrail(project, "run").json["champion"] == 1
    assert "Planted Surname" in (project / "artifacts/reports/model-card-1.html").read_text()
    file = export / "images" / table.file[40]
    with Server(project) as server:
        server.answer(file, patient="Planted-id", remark="Planted remark")
        assert server.post(file.read_bytes()[:900], patient="Planted-id").status_code == 422
        assert store(port, "VITRAIL", file)
    assert vitrail(project, "run", "monitor").code == 0
    assert vitrail(project, "export", "--out", tmp_path / "out/evidence.zip").code == 0
    table["fold"] = [("train", "validation", "test")[n % 3] for n in table.index]
    table.to_csv(export / "manifest.csv", index=False)
    configure(project, data={"split": "fold"})
    failed = vitrail(project, "run")
    assert (failed.code, failed.with_status("failed")) == (3, ["audit"]), failed.text
    assert "Planted" in (project / "artifacts/reports/audit.html").read_text()

    subprocess.run(["git", "add", "-A"], cwd=project, check=True)
    subprocess.run(
        ["git", "checkout-index", "-a", f"--prefix={tmp_path}/out/git/"], cwd=project, check=True
    )
    shutil.copy(server.output, tmp_path / "out")
    patient_data = [project / ".vitrail" / name for name in ("archive", "hospital")]
    assert (
        holders(
            [b"Planted"], project / ".vitrail", tmp_path / "out", prefect_home, but=patient_data
        )
        == []
    )
