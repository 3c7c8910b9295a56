"""Exports as they arrive: folders, DICOM trees, series, deliveries, and proposed configs."""

import shutil
import tarfile

import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pydicom
import pytest
from helpers import (
    cases_of,
    configure,
    findings,
    new_project,
    read_manifest,
    tree_digest,
    vitrail,
    watch_files,
    write_manifest,
)
from pydicom.uid import generate_uid
from ruamel.yaml import YAML

from vitrail.data import digests, readings, tables
from vitrail.errors import InputError


def scene(seed, side=96):
    """A synthetic picture with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = [cv2.resize(random.normal(size=(n, n)), (side, side)) / n**0.5 for n in (4, 12, 40)]
    return (128 + 90 * sum(layers)).clip(0, 255).astype(np.uint8)


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)


@pytest.fixture
def folders(tmp_path):
    for n in range(120):
        save(scene(n), tmp_path / f"export/{('ill', 'well')[n % 2]}/{n:03d}.png")
    (tmp_path / "export/ill/Thumbs.db").write_text("x")
    return tmp_path / "export"


def proposed(tmp_path, source):
    result = vitrail(tmp_path, "init", "project", "--manifest", source)
    assert result.code == 0, result.text
    return tmp_path / "project", YAML(typ="safe").load(tmp_path / "project/params.yaml")["data"]


def test_a_folder_per_class_with_planted_faults(tmp_path, folders):
    save(scene(0)[6:, :-5], folders / "well/cropped.jpg", quality=70)
    save(scene(1)[:, ::-1], folders / "well/mirrored.png")
    for name in "abcdef":
        save(np.zeros((96, 96), np.uint8), folders / f"ill/blank-{name}.png")
    save(cv2.GaussianBlur(scene(500), (0, 0), 4), folders / "ill/soft.png")
    save(cv2.putText(scene(501), "DOE J 1950", (2, 12), 0, 0.4, 255), folders / "ill/named.png")
    (folders / "ill/=cut.png").write_bytes((folders / "ill/000.png").read_bytes()[:300])
    before = tree_digest(folders)
    project = new_project(tmp_path / "p", root=str(folders), label="folder", patient="none")
    result = vitrail(project, "audit")
    assert (result.code, result.json["cases"], result.json["used"]) == (0, 131, 130)
    groups = [found["files"] for found in findings(result, "duplicate")]
    assert groups == [["ill/000.png", "well/cropped.jpg"], ["well/001.png", "well/mirrored.png"]]
    assert groups[0] in [found["files"] for found in findings(result, "label_noise")]
    cases = cases_of(project).set_index("image")
    assert all(cases.unit[group].nunique() == cases.side[group].nunique() == 1 for group in groups)
    poor = {f["message"].split(":")[0]: f["files"] for f in findings(result, "quality")}
    assert len(poor["6 images are nearly blank"]) == 6
    assert poor["1 image is blurred"] == ["ill/soft.png"]
    assert findings(result, "identifier")[0]["files"] == ["ill/named.png"]
    assert pd.read_csv(project / "artifacts/audit/quarantine.csv").file.tolist() == ["ill/=cut.png"]
    page = (project / "artifacts/reports/audit.html").read_text()
    assert page.count("data:image/jpeg") >= 12
    assert "http" not in page.replace("http-equiv", "")
    assert ".png" not in (project / "artifacts/reports/datasheet.html").read_text()
    assert tree_digest(folders) == before


def test_too_many_bad_files_stop_the_run_and_the_audit_still_reports(tmp_path, folders):
    for path in sorted(folders.glob("ill/*.png"))[:10]:
        path.write_bytes(path.name.encode())
    save(scene(999), folders / "stray.png")
    data = {"root": str(folders), "image": "{class}/{n}.png", "label": "class", "patient": "n"}
    result = vitrail(new_project(tmp_path / "p", **data), "audit")
    assert (result.code, result.json["failures"][0]["column"]) == (3, "image_readable")
    assert [len(found["files"]) for found in findings(result, "missing")] == [10, 1]
    assert not (tmp_path / "p/artifacts/split").exists()


def test_a_later_copy_never_crosses_the_split(tmp_path, folders):
    data = {"root": str(folders), "image": "{class}/{n}.*", "label": "class", "patient": "n"}
    project = new_project(tmp_path / "p", **data)
    vitrail(project, "audit")
    before = cases_of(project).set_index("image")
    trained, tested = (before[before.side == side].iloc[0] for side in ("train", "test"))
    brighter = (scene(int(trained.patient_id)) * 1.15).clip(0, 255).astype(np.uint8)
    save(brighter, folders / f"ill/{tested.patient_id}.jpg")
    save(scene(int(tested.patient_id), 96)[::-1, ::-1][::-1], folders / "ill/new.jpg")
    assert vitrail(project, "audit").code == 0
    after = cases_of(project).set_index("image")
    assert after.side[before.index].equals(before.side)
    assert after.side[[f"ill/{tested.patient_id}.jpg", "ill/new.jpg"]].tolist() == ["", "test"]


def test_a_near_copy_across_a_supplied_split_blocks(tmp_path):
    for n in range(60):
        save(scene(n), tmp_path / f"x/{('train', 'val', 'test')[n % 3]}/{n % 2}/{n}.png")
    save(scene(0), tmp_path / "x/test/0/99.jpg", quality=60)
    data = {"image": "{fold}/{y}/{file}", "label": "y", "patient": "none", "split": "fold"}
    result = vitrail(new_project(tmp_path / "p", root="../x", **data), "audit")
    (leak,) = findings(result, severity="block")
    assert (result.code, leak["files"]) == (3, ["test/0/99.jpg", "train/0/0.png"])


def test_a_delivery_changes_nothing_and_decodes_only_what_is_new(project, tmp_path, monkeypatch):
    vitrail(project, "audit")
    table = read_manifest(project)[10:60]
    delivery = tmp_path / "delivery"
    shutil.copytree(project / "export/images", delivery / "images")
    known = pydicom.dcmread(delivery / "images" / read_manifest(project).file.iloc[-20])
    known.PixelData = known.pixel_array[:, ::-1].tobytes()
    known.save_as(delivery / "images/new.dcm")
    table.loc[999] = table.loc[10]
    table.loc[999, ["file", "patient_id"]] = "new.dcm", "other"
    table.to_csv(delivery / "table.csv", index=False)
    table.assign(file="x" + table.file).to_csv(tmp_path / "bare.csv", index=False)
    before, decoded = tree_digest(project), watch_files(monkeypatch, readings)

    result = vitrail(
        project, "audit", "--input", delivery / "table.csv", "--report", tmp_path / "r"
    )
    assert (result.code, len(decoded), result.json["changes"]["cases"]["added"]) == (0, 1, 1)
    assert ["images/new.dcm"] in [found["files"] for found in findings(result, "duplicate")]
    assert "Against the project" in (tmp_path / "r/audit.html").read_text()
    result = vitrail(project, "validate", "--input", tmp_path / "bare.csv")
    assert (result.code, result.json["cases"], len(result.json["skipped"])) == (0, 51, 4)
    assert tree_digest(project) == before


def dicom_tree(cohort, folder):
    table = pd.read_csv(cohort / "manifest.csv", dtype=str).dropna()[20:140]
    for n, row in enumerate(table.itertuples()):
        header = pydicom.dcmread(cohort / "images" / row.file)
        header.PatientSex, header.PatientAge = row.sex[0].upper(), row.age
        header.InstitutionName, header.PatientBirthDate = row.site, "19500102"
        header.ManufacturerModelName = f"Model {n % 2}"
        (folder / row.finding / row.patient_id).mkdir(parents=True, exist_ok=True)
        header.save_as(folder / row.finding / row.patient_id / f"IM{n:04d}")
    return table


def test_a_dicom_tree_needs_no_manifest(tmp_path, cohort, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    table = dicom_tree(cohort, tmp_path / "pacs")
    (tmp_path / "pacs/clear/x").mkdir()
    (tmp_path / "pacs/clear/x/broken.dcm").write_bytes(b"x")
    project, data = proposed(tmp_path, tmp_path / "pacs")
    assert (data["patient"], data["label"]) == ("dicom:PatientID", "folder")
    assert data["attributes"] == ["dicom:PatientAge", "dicom:PatientSex"]
    assert data["acquisition"] == ["dicom:InstitutionName", "dicom:ManufacturerModelName"]
    result = vitrail(project, "audit")
    assert (result.code, result.json["used"]) == (0, 120)
    females = table.patient_id[table.sex == "female"].nunique()
    assert result.json["patients"]["groups"]["dicom:PatientSex"]["F"]["all"] == females
    for path in (project / "artifacts/ingest").glob("*.parquet"):
        assert not any(
            s in pd.read_parquet(path).to_csv() for s in ("SYNTHETIC", "19500102", "IM0")
        )
    opened = watch_files(monkeypatch, digests)
    assert "ingest" not in vitrail(project, "status").json["stale"]
    assert opened == ["clear/x/broken.dcm"]
    monkeypatch.undo()

    configure(project, data={"patient": "none"})
    (leak,) = findings(vitrail(project, "audit"), severity="block")
    assert leak["columns"] == ["dicom:PatientID"]
    configure(project, data={"patient": "dicom:PatientI"})
    assert "Did you mean `PatientID`" in vitrail(project, "audit").json["error"]


def test_series_folders_are_cases(tmp_path, cohort):
    header = pydicom.dcmread(sorted((cohort / "images").iterdir())[-1])
    header.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    for n in range(30):
        header.PatientID, header.SeriesInstanceUID = f"P{n}", generate_uid()
        (folder := tmp_path / f"pacs/{n % 2}/{n}").mkdir(parents=True)
        for z in (0, 1, 3) if n == 7 else range(3):
            header.ImagePositionPatient, header.SOPInstanceUID = [0, 0, 4 * z], generate_uid()
            header.PixelData = (scene(10 * n + z).astype(np.uint16) * 16).tobytes()
            header.save_as(folder / f"{z}.dcm")
    project, data = proposed(tmp_path, tmp_path / "pacs")
    assert data["image"] == "{folder}/{folder2}"
    result = vitrail(project, "audit")
    assert (result.code, result.json["cases"], result.json["used"]) == (0, 30, 29)
    assert findings(result, "missing")[0]["files"] == ["1/7"]
    configure(project, train={"steps": 2, "image_size": 32})
    assert vitrail(project, "evaluate").code == 0
    out = ["--out", tmp_path / "out.csv", "--model", "1"]
    assert vitrail(project, "predict", tmp_path / "pacs/0", *out).json["predictions"] == 15
    assert vitrail(project, "predict", tmp_path / "pacs/0/0", *out).json["predictions"] == 1
    (tmp_path / "pacs/0/0/2.dcm").unlink()
    assert "scan" in vitrail(project, "status").json["stale"]


def test_a_proposal_asks_for_the_patient_and_keeps_an_edited_config(tmp_path, folders):
    project, data = proposed(tmp_path, folders)
    assert (data["image"], data["label"], data["patient"]) == ("{folder}/{file}", "folder", None)
    assert "patient: none" in vitrail(project, "audit").json["error"]
    configure(project, data={"patient": "none"})
    edited = (project / "params.yaml").read_bytes()
    again = vitrail(tmp_path, "init", "project", "--manifest", folders)
    assert (again.json["needed"], again.json["params"][-13:]) == (["data.patient"], "proposed.yaml")
    assert (project / "params.yaml").read_bytes() == edited


def test_a_table_over_the_row_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    table = pd.DataFrame({"id": range(11), "dx": "a"})
    for name, write in (("m.csv", table.to_csv), ("m.parquet", table.to_parquet)):
        write(tmp_path / name)
        with pytest.raises(InputError, match="limit of 10 rows"):
            tables.read_table(tmp_path / name, ["id"])


def test_an_accepted_leak_shows_beside_the_verdict_and_binds_the_sides(project):
    table = read_manifest(project)
    fold = table.patient_id.map(lambda id_: ("train", "train", "val", "test")[int(id_[-2:]) % 4])
    twice = table.index[table.patient_id.duplicated() & (fold == "test")][5]
    write_manifest(project, table.assign(fold=fold.mask(fold.index == twice, "train")))
    configure(project, data={"split": "fold"})
    for leak in findings(vitrail(project, "audit"), severity="block"):
        vitrail(project, "accept", leak["id"], "--by", "A", "--reason", "known")
    notes = [item["message"] for item in vitrail(project, "gate").json["not_judged"]]
    assert any(leak["id"] in note for note in notes)
    configure(project, data={"split": None})
    vitrail(project, "audit")
    cases = cases_of(project)
    assert set(cases.side[cases.patient_id == table.patient_id[twice]]) - {""} == {"train"}


def test_covid_cxr(tmp_path, shared):
    project, data = proposed(tmp_path, shared / "covid-cxr/metadata.csv")
    assert (data["image"], data["label_map"]) == ("images/{filename}", {"todo": None})
    configure(project, data={"acquisition": []})
    result = vitrail(project, "audit")
    assert sum("patients: 178, 97" in f["message"] for f in findings(result, "duplicate")) == 4
    assert ["view"] in [found["columns"] for found in findings(result, "shortcut", "warn")]
    cases = cases_of(project)
    assert cases.unit[cases.patient_id.isin(["97", "178"]) & (cases.side != "")].nunique() == 1


def test_tcga_luad_ct(tmp_path, shared):
    with tarfile.open(shared / "tcga-luad-ct/dicom_dir.tar.xz") as archive:
        archive.extractall(tmp_path / "ct", filter="data")
    project, data = proposed(
        tmp_path, shutil.copy(shared / "tcga-luad-ct/overview.csv", tmp_path / "ct")
    )
    assert (data["patient"], data["label"]) == ("dicom:PatientID", "Contrast")
    result = vitrail(project, "audit")
    assert (result.code, result.json["patients"]["everyone"]["all"]) == (0, 54)
    same = [f["files"] for f in findings(result, "duplicate") if "identical" in f["message"]]
    pairs = [[int(file.split("_")[2]) for file in files] for files in same]
    assert pairs == [[3, 6], [10, 13], [32, 34], [65, 66], [84, 85], [98, 99]]
    assert any("after `contrast`" in f["message"] for f in findings(result, "label_leak"))


def test_nih_thumbnails_with_their_supplied_split_unused(tmp_path, shared):
    project, data = proposed(tmp_path, shared / "nih-cxr14-1000/Data_Entry_2017.csv")
    assert (data["negative"], "split" in data) == ("No Finding", False)
    (leak,) = findings(vitrail(project, "audit"), "split_leak", "warn")
    assert "30 patients" in leak["message"]


def test_the_whole_nih_table_and_its_sample_as_a_delivery(tmp_path, shared):
    project, _ = proposed(tmp_path, shared / "nih-cxr14-manifest/Data_Entry_2017.csv.gz")
    result = vitrail(project, "audit")
    assert (result.json["used"], result.json["patients"]["everyone"]["all"]) == (112_120, 30_805)
    assert findings(result, "quality")[0]["size"] == 16
    assert any("`Edema`" in f["message"] for f in findings(result, "shortcut", "warn"))
    assert not findings(result, "label_leak")
    sample = shared / "nih-cxr14-manifest/sample_labels.csv.gz"
    result = vitrail(project, "validate", "--input", sample)
    assert (result.code, result.json["cases"], result.json["patients"]) == (0, 5606, 4230)
    assert result.json["changes"]["patients"]["added"] == 0
