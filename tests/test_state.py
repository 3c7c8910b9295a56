import hashlib
import json
import math
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from helpers import (
    BIN,
    cases_of,
    configure,
    eventually,
    mlflow_client,
    query,
    read_manifest,
    tree_digest,
    vitrail,
    write_manifest,
)

from vitrail.errors import InputError
from vitrail.files import new_folder
from vitrail.models.bundle import Bundle
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import tracker
from vitrail.steps import runner

NEWER = "format 99 by a newer vitrail"


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


def test_a_newer_store_is_refused_and_left_alone(released):
    make_newer(released / "artifacts/ingest/store.json")
    result = vitrail(released, "validate")
    assert (result.code, NEWER in result.text) == (2, True)
    assert '"format": 99' in (released / "artifacts/ingest/store.json").read_text()


def test_a_newer_bundle_is_refused(released):
    (bundle,) = released.glob(".vitrail/bundles/*")
    make_newer(bundle / "bundle.json")
    with pytest.raises(InputError, match=NEWER):
        Bundle.load(bundle)


def test_a_newer_database_is_refused(released):
    query(released / ".vitrail/project.db", "UPDATE settings SET value = 99 WHERE name = 'format'")
    assert NEWER in vitrail(released, "status").json["error"]


def test_a_newer_ledger_entry_is_refused(released):
    ledger = read_ledger(Project.at(released))
    entry = json.dumps({"format": 99, "previous": ledger.head})
    values = (len(ledger.entries) + 1, entry, hashlib.sha256(entry.encode()).hexdigest(), "")
    query(released / ".vitrail/project.db", f"INSERT INTO ledger VALUES {values}")
    assert NEWER in vitrail(released, "status").json["error"]


def test_a_missing_or_different_key_is_an_error(project, monkeypatch):
    path = project / ".vitrail/key"
    key = path.read_text()
    assert path.stat().st_mode & 0o077 == 0
    path.unlink()
    vitrail(project, "init")
    assert "key is missing" in vitrail(project, "run").json["error"]
    monkeypatch.setenv("VITRAIL_KEY", "0" * 64)
    assert "expected the pseudonym key with fingerprint" in vitrail(project, "run").json["error"]
    monkeypatch.setenv("VITRAIL_KEY", key)
    assert vitrail(project, "validate").code == 0


def test_a_lost_database_is_not_silently_replaced(released):
    (released / ".vitrail/project.db").unlink()
    vitrail(released, "init")
    assert "project.db is missing" in vitrail(released, "run").json["error"]


def test_init_keeps_what_is_there(project):
    before = {name: (project / name).read_bytes() for name in ("params.yaml", ".vitrail/key")}
    (project / "pipelines.yaml").unlink()
    assert vitrail(project, "init").json["added"] == ["pipelines.yaml"]
    assert before == {name: (project / name).read_bytes() for name in before}


def test_init_refuses_a_folder_whose_artifacts_it_would_overwrite(tmp_path):
    (tmp_path / "artifacts/train").mkdir(parents=True)
    assert vitrail(tmp_path, "init").code == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["artifacts", "train"]


def test_a_failed_write_keeps_the_old_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").touch()
    with pytest.raises(ZeroDivisionError), new_folder(tmp_path / "out") as folder:
        (folder / "new").write_text(str(1 / 0))
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "old"]


def test_patient_data_stays_in_the_data_area(project, prefect_home, monkeypatch):
    secret = "Zebedee-Quillfeather"  # made up
    table = read_manifest(project)
    for name in table.file:
        (project / "export/images" / name).rename(project / "export/images" / f"{secret}{name}")
    table = table.assign(
        file=secret + table.file, patient_id=secret + table.patient_id, note=secret
    )
    table.loc[0, ["sex", "site"]] = secret
    write_manifest(project, table)
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / ".gitignore").write_text("/export\n")

    assert vitrail(project, "run").json["promoted"]
    configure(project, gates={"min_patients": 11})
    monkeypatch.setitem(runner.WORK, "gate", lambda _: int(secret))
    assert secret in vitrail(project, "run").text  # the terminal may name it
    for table in ("log", "task_run_state"):  # which Prefect fills in the background
        told = f"SELECT id FROM {table} WHERE message LIKE '%`gate` stopped with ValueError%'"
        eventually(lambda told=told: query(prefect_home / "prefect.db", told))

    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=project, text=True
    )
    in_git = [project / name for name in listed.split()]
    assert {path.name for path in in_git} >= {"dvc.lock", "project.json"}
    assert not {path.suffix for path in in_git} & {".db", ".parquet", ".safetensors"}
    assert project / ".vitrail/key" not in in_git
    state = [path for path in (project / ".vitrail").rglob("*") if "archive" not in path.parts]
    outside = [path for path in [*in_git, *state, *prefect_home.rglob("*")] if path.is_file()]
    assert any(b"`gate` stopped with ValueError" in path.read_bytes() for path in outside)
    assert [path for path in outside if secret.lower().encode() in path.read_bytes().lower()] == []
    assert not (project / "artifacts/ingest/cases.parquet").read_bytes().count(b"SYNTHETIC-0")


def test_a_moved_project_writes_nothing_to_its_old_place(released, tmp_path):
    vitrail(released, "run")
    moved = released.rename(tmp_path / "new place")
    configure(moved, train={"seed": 1})
    assert vitrail(moved, "run").json["champion"] == 2
    assert not released.exists()
    for version in ("1", "2"):
        uri = mlflow_client(moved).get_model_version_download_uri("synthetic-chest", version)
        assert uri.startswith(moved.as_uri())
        assert Path(unquote(urlparse(uri).path), "MLmodel").is_file()


def test_a_project_may_join_and_leave_git_and_stays_hidden_from_it(project):
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=project, text=True)

    git("init", "-q")
    assert vitrail(project, "validate").code == 0
    assert subprocess.run([BIN / "dvc", "status"], cwd=project).returncode == 0
    git("clean", "-fdq", "-e", "export", "-e", "*.yaml", "-e", "project.json")
    shutil.rmtree(project / "artifacts")
    vitrail(project, "status")
    visible = git("ls-files", "-o", "--exclude-standard", "-x", "export", "-x", "*.yaml").split()
    assert [name for name in visible if not name.startswith(".dvc/tmp")] == [
        ".dvc/config.local",
        ".vitrail/project.json",
    ]
    shutil.rmtree(project / ".git")
    assert vitrail(project, "validate").code == 0
    assert subprocess.run([BIN / "dvc", "status"], cwd=project).returncode == 0


def test_status_names_the_champion_when_the_sources_are_out_of_reach(released):
    shutil.rmtree(released / "export")
    status = vitrail(released, "status").json
    assert status["champion"] == 1
    assert "found no such file" in status["reasons"]["scan"]


@pytest.mark.parametrize("key", ["manifest", "root", "image"])
def test_source_data_among_the_outputs_is_refused_and_kept(project, key):
    inside = shutil.copytree(project / "export", project / "artifacts/train")
    places = {"manifest": "manifest.csv", "root": "", "image": "images/{file}"}
    configure(project, data={key: str(inside / places[key])})
    result = vitrail(project, "evaluate")
    assert (result.code, f"data.{key}: expected a place outside" in result.text) == (2, True)
    assert len(tree_digest(inside)) == len(tree_digest(project / "export"))


def test_mlflow_gets_no_metric_that_is_not_a_number(released):
    project = Project.at(released)
    run = read_ledger(project).models[1]["mlflow"]["run"]
    tracker(project).log(run, metrics={"a": math.nan, "b": math.inf, "c": None, "d": 0.5})
    logged = mlflow_client(released).get_run(run).data.metrics
    assert {key: logged[key] for key in "abcd" if key in logged} == {"d": 0.5}


def test_the_card_quotes_the_prevalence_with_the_ppv(first_run):
    share = (cases_of(first_run[0]).query("side == 'test'").target == "opacity").mean()
    card = (first_run[0] / "artifacts/reports/model-card-1.html").read_text()
    assert f"prevalence (opacity {share:.1%})" in card
