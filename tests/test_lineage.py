import json
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from helpers import cases_of, configure, read_manifest, vitrail, write_manifest
from servers import http_receiver, program

from vitrail.errors import InputError
from vitrail.evidence.lineage import live_on
from vitrail.files import sha256_file
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service

BY = ("--by", "tester", "--reason", "a test")


def test_a_prediction_leads_back_to_the_source_files(challenged):
    project, cases = Project.at(challenged), cases_of(challenged).query("side != ''")
    finding = vitrail(challenged, "audit").json["findings"][0]["id"]
    vitrail(challenged, "accept", finding, "--by", "Steward", "--reason", "known <fault>")
    with Service(project, load_config(project.params)) as service:
        image = (challenged / "export" / cases.image.iloc[0]).read_bytes()
        id_ = service.submit(Upload([image])).result()["id"]
    vitrail(challenged, "approve", 2, *BY)

    chain = vitrail(challenged, "lineage", id_.upper(), "--sources", "--report", "page.html").json
    assert (chain["prediction"]["id"], chain["version"], chain["champion"]) == (id_, 1, False)
    digests = {sha256_file(challenged / "export" / name) for name in cases.image}
    assert {own["sha256"] for own in chain["source_digests"]} == digests
    assert chain["data"]["cases"] == cases.side.value_counts().to_dict()
    assert [own["version"] for own in chain["deployments"]] == [1]
    assert chain["terms"][0]["until"] == chain["decisions"][-1]["time"]
    tree = vitrail(challenged, "lineage", 1, as_json=False).text
    page = (challenged / "page.html").read_text()
    for fact in (
        chain["bundle"],
        chain["training"]["flow_run"],
        chain["training"]["mlflow"]["run"],
        "Accepted by Steward",
    ):
        assert (fact in tree, fact in page) == (True, True)
    assert "known &lt;fault&gt;" in page
    assert vitrail(challenged, "lineage", f"{datetime.now(UTC):%Y-%m-%d}").json["live"] == [1, 2]
    assert vitrail(challenged, "lineage", "2001-01-01").json["live"] == []
    for asked in ("3 March", "2999-01-01", "7", "0" * 8 + id_[8:]):
        assert vitrail(challenged, "lineage", asked).code == 2
    actions = [own["action"] for own in vitrail(challenged, "accesses").json["accesses"]]
    assert {"step ingest", "open the results of audit", "list source digests"} <= set(actions)


def test_what_was_live_on_a_day():
    def change(day, event, **more):
        return {"time": f"2020-03-{day:02}T12:00:00+00:00", "event": event, **more}

    changes = [change(1, "promoted", version=1), change(3, "promoted", version=2)]
    changes += [
        change(5, "rolled_back", version=2, restores=1),
        change(7, "rolled_back", version=1, restores=None),
    ]
    served = [
        change(4, "deployed", challenger=9, share=0.1, number=1, server="a"),
        change(4, "stopped", server="b"),
        change(5, "stopped", server="a"),
    ]
    ledger = Ledger(entries=served, changes=changes)
    asked = ["02", "03", "03T11:59", "03T13:30+02:00", "04", "06", "08"]
    assert [live_on(ledger, f"2020-03-{own}") for own in asked] == [
        [1],
        [1, 2],
        [1],
        [1],
        [2, 9],
        [1],
        [],
    ]
    with pytest.raises(InputError, match="a date such as"):
        live_on(ledger, "03/04/2020")


def test_an_old_version_is_told_apart_and_made_again_bit_for_bit(released, monkeypatch):
    git = ["git", "-C", released, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for command in (["init"], ["add", "params.yaml", "dvc.yaml"], ["commit", "-m", "start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    table, own = read_manifest(released), cases_of(released).query("side == 'train'").iloc[0]
    row = "images/" + table.file == own.image
    table.loc[row, "finding"] = "clear" if own.target == "opacity" else "opacity"
    write_manifest(released, table.drop(table.index[~row][50:52]))
    configure(released, train={"steps": None, "max_minutes": 0.15})
    with http_receiver() as catalogue:
        monkeypatch.setenv("OPENLINEAGE_URL", catalogue.url)
        assert vitrail(released, "run", "train").json["candidate"] == 2
    assert [event["eventType"] for event in catalogue.received[-2:]] == ["START", "COMPLETE"]

    found = vitrail(released, "diff", 1, 2).json
    assert found["data"]["cases"] == {"added": 0, "removed": 2, "corrected": 1}
    assert found["data"]["corrected"] == {"label": 1}
    assert {own["key"] for own in found["config"]} == {"train.steps", "train.max_minutes"}
    assert found["code"] == {"files": [], "changes": []}
    assert "1 label" in vitrail(released, "diff", 1, 2, as_json=False).text
    code = vitrail(released, "lineage", 2).json["code"]["project"]
    assert (
        len(code["commit"]),
        "params.yaml" in code["uncommitted"],
        "dvc.yaml" in code["uncommitted"],
    ) == (40, True, False)
    history = vitrail(released, "patient", own.patient_id).json["data_versions"]
    labels = [next(c["label"] for c in v["cases"] if c["source"] == own.source) for v in history]
    assert labels == [own.target, table.finding[row].item()]

    for folder in ("export", "artifacts", ".dvc/cache"):
        shutil.rmtree(released / folder)
    before = read_ledger(Project.at(released))
    for version in (1, 2):  # the second was cut short by the clock
        result = vitrail(released, "reproduce", version).json
        assert (result["identical"], result["score_difference"], result["obstacles"]) == (
            True,
            0,
            [],
        )
    assert read_ledger(Project.at(released)) == before
    assert list(released.glob("artifacts/scratch/*")) == []


def test_each_step_tells_openlineage_what_it_read_and_made(first_run):
    lines = (first_run[0] / ".vitrail/openlineage.jsonl").read_text().splitlines()[:18]
    done = {e["job"]["name"]: e for e in map(json.loads, lines) if e["eventType"] == "COMPLETE"}
    trained = read_ledger(Project.at(first_run[0])).models[1]

    def versions(sets):
        return {own["name"]: own["facets"].get("version", {}).get("datasetVersion") for own in sets}

    assert list(done) == first_run[1].with_status("ran")
    assert versions(done["train"]["inputs"])["artifacts/ingest"] == trained["data_version"]
    assert versions(done["train"]["outputs"]) == {"artifacts/train": trained["bundle"]}
    assert {e["run"]["facets"]["parent"]["run"]["runId"] for e in done.values()} == {
        trained["flow_run"]
    }


def test_only_listed_approvers_with_their_own_keys_promote(released, tmp_path, monkeypatch):
    keys = {}
    for name in ("Ann", "Bo", "Eve"):
        made = ["-q", "-t", "ed25519", "-N", "sesame" * (name == "Ann"), "-f", tmp_path / name]
        subprocess.run([program("ssh-keygen"), *made], check=True)
        keys[name] = (tmp_path / f"{name}.pub").read_text()

    def approve(version, by, key=None):
        signed = ["--key", tmp_path / key] if key else []
        return vitrail(released, "approve", version, "--by", by, "--reason", "a test", *signed)

    gates = {"approval": "independent", "approvers": {name: keys[name] for name in ("Ann", "Bo")}}
    configure(released, gates=gates, train={"seed": 1})
    monkeypatch.setenv("VITRAIL_USER", "bo")
    assert vitrail(released, "gate").json["champion"] == 1
    refusals = {
        ("Eve", "Eve"): "not among",
        ("Ann", None): "--key",
        ("Ann", "Eve"): "--key",
        ("Bo", "Bo"): "trained version 2",
        ("Ann", "Ann"): "passphrase",
    }
    for (by, key), cause in refusals.items():
        assert cause in approve(2, by, key).json["error"]
    monkeypatch.setenv("VITRAIL_PASSPHRASE", "sesame")
    assert approve(2, "Ann", "Ann").json["champion"] == 2
    assert "by Ann, signed with their own key" in vitrail(released, "lineage", as_json=False).text
    assert vitrail(released, "verify").json["problems"] == []

    # Nobody can write themselves in, or the approvers out.
    configure(released, gates={"approvers": {"Eve": keys["Eve"]}}, train={"seed": 2})
    assert vitrail(released, "gate").json["candidate"] == 3
    assert "not among" in approve(3, "Eve", "Eve").json["error"]
    vitrail(released, "rollback", "--by", "Eve", "--reason", "to shake off the approvers")
    configure(released, gates={"approvers": {}, "approval": "automatic"}, train={"seed": 3})
    assert vitrail(released, "run").json["champion"] == 1
    assert "not among" in approve(4, "Eve").json["error"]
