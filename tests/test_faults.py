"""What goes wrong on one machine. Outages of a team's servers are in test_team.py."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import (
    BIN,
    PRETRAINED,
    configure,
    lacking,
    mlflow_client,
    read_manifest,
    tree_digest,
    vitrail,
    write_manifest,
)
from ruamel.yaml import YAML
from servers import http_receiver, program
from test_verify import flip
from test_withdrawal import CONFIRM, dvc, holders, person

from vitrail.errors import Unavailable
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.steps import runner
from vitrail.steps.pipelines import data_state

BY = ("--by", "tester", "--reason", "a test")


def write_pipeline(folder, **settings):
    YAML(typ="safe").dump(
        {"pipelines": {"roadmap": {"flow": "roadmap", **settings}}}, folder / "pipelines.yaml"
    )


def test_a_kill_in_any_step_costs_that_step_alone(released):
    write_manifest(released, read_manifest(released)[:-20])
    configure(released, train={"seed": 1})
    command = [sys.executable, Path(__file__).with_name("kills.py"), released]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    steps, attempts = list(runner.WORK), output.split('{"fatal"')[1:]
    assert [re.search("status .*", own)[0] for own in attempts] == ["status -9, champion 1"] * 9 + [
        "status 0, champion 1"
    ]
    for killed, later in zip(steps, attempts[1:], strict=True):
        assert f"The last run was killed during `{killed}`" in later
        assert set(re.findall(r"(\w+) +ran", later)) - {"scan"} == {killed} - {"scan"}
    result = vitrail(released, "run")
    assert (result.with_status("ran"), result.json["champion"]) == (["scan"], 2)
    assert vitrail(released, "verify").json["problems"] == []
    runs = mlflow_client(released).search_runs(["1"])
    assert sorted(run.info.status for run in runs) == ["FINISHED", "FINISHED", "KILLED"]
    assert list(released.glob("artifacts/**/*.partial")) == []


def test_a_full_disk_is_named_and_loses_nothing(released, tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=700m", "none", disk], capture_output=True
    ).returncode:
        lacking("the right to mount a small disk")
    try:
        project = shutil.copytree(released, disk / "project")
        configure(project, train=PRETRAINED)  # too large for what is left
        with monkeypatch.context() as patch, (disk / "filler").open("wb") as filler:
            train = runner.WORK["train"]

            def fill_and_train(own):
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - 10**7)
                train(own)

            patch.setitem(runner.WORK, "train", fill_and_train)
            result = vitrail(project, "run")
        assert (result.code, result.json["champion"], "Traceback" in result.text) == (
            1,
            1,
            False,
        ), result.text
        assert "No space left on device" in result.json["error"]
        assert not vitrail(project, "doctor").json["ok"]
        (disk / "filler").unlink()
        result = vitrail(project, "run")
        assert (result.with_status("ran"), result.json["champion"]) == (
            ["scan", "train", "evaluate", "gate"],
            2,
        )
        assert vitrail(project, "verify").json["problems"] == []
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_corrupt_cache_object_is_named_and_mended_and_never_passed_on(released, tmp_path):
    def objects(folder):
        return {path.name: digest for path, digest in tree_digest(folder / "files").items()}

    sound, corrupt = objects(cache := released / ".dvc/cache"), flip(".dvc/cache/files/md5/*/*")
    corrupt(released)
    (check,) = (own for own in vitrail(released, "doctor").json["checks"] if not own["ok"])
    assert "1 object of DVC's cache is corrupt" in check["message"]
    assert vitrail(released, "doctor", "--mend").code == 0
    assert objects(cache) == sound

    dvc(released, "remote", "add", "-d", "store", tmp_path / "remote")
    corrupt(released)
    assert "was corrupt. It is mended" in vitrail(released, "push").text
    assert objects(tmp_path / "remote") == sound
    corrupt(released)
    shutil.rmtree(released / "artifacts")
    assert "was corrupt. It is mended" in vitrail(released, "pull").text
    assert vitrail(released, "run").with_status("ran") == ["scan"]
    assert vitrail(released, "verify").json["problems"] == []

    for place in ("remote/files/md5/*/*", "released/.dvc/cache/files/md5/*/*"):
        flip(place)(tmp_path)
    shutil.rmtree(released / "artifacts")
    assert vitrail(released, "pull").json["lost"] == ["ingest"]  # which has the largest file


def test_of_two_runs_at_once_the_second_waits_and_repeats_nothing(released):
    configure(released, train={"seed": 1})
    command = [BIN / "vitrail", "-C", released, "run"]
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = sorted(
        (run.communicate()[1] for run in runs), key=lambda text: "Waiting" in text
    )
    assert ([run.returncode for run in runs], "Waiting" in second) == ([0, 0], True)
    assert ("train" in re.findall(r"(\w+) +ran", first), re.findall(r"(\w+) +ran", second)) == (
        True,
        ["scan"],
    )


def test_a_passing_fault_is_retried_and_a_verdict_or_a_bug_is_not(released, monkeypatch):
    calls, gate = [], runner.WORK["gate"]

    def run(floor, *faults):
        def faulty(project):
            calls.append(floor)
            if calls.count(floor) <= len(faults):
                raise faults[calls.count(floor) - 1]
            gate(project)

        monkeypatch.setitem(runner.WORK, "gate", faulty)
        write_pipeline(released, retry_seconds=0, params={"gates": {"floor": {"auroc": floor}}})
        return vitrail(released, "run").code, calls.count(floor)

    with http_receiver() as hook:
        monkeypatch.setenv("VITRAIL_WEBHOOK", hook.url)
        outage = Unavailable("S3 is away.")
        assert run(0.06, outage, outage) == (0, 3)
        assert run(0.07, outage, outage, outage) == (1, 3)
        assert run(0.08, ZeroDivisionError("SYNTHETIC-0-00001")) == (1, 1)
        assert run(1) == (3, 1)
    assert [own["event"] for own in hook.received] == ["crash", "crash", "refusal"]
    assert ("S3 is away" in hook.received[0]["text"], "SYNTHETIC" in str(hook.received)) == (
        True,
        False,
    )
    assert vitrail(released, "status").json["stale"] == []  # the overrides still hold


def test_a_run_is_stopped_at_its_timeout(released, monkeypatch):
    monkeypatch.setitem(runner.WORK, "define", lambda project: time.sleep(60))
    write_pipeline(released, timeout_minutes=0.03, params={"train": {"seed": 5}})
    result = vitrail(released, "run")
    assert (result.code, "timeout_minutes" in result.json["error"]) == (1, True), result.text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"schedule": "daily"}, "five cron fields"),
        ({"schedule": "0 25 * * *"}, "five cron fields"),
        ({"schedule": "0 2 * * 5L"}, "no last weekday"),
        ({"timeout": 5}, "Did you mean `timeout_minutes`"),
        ({"timezone": "Europe/Pariss"}, "Did you mean `Europe/Paris`"),
        ({"triggers": ["new data"]}, "new_data"),
        ({"on_alert": "retrain"}, "is for the flow `monitor`"),
        ({"params": {"train": {"sed": 1}}}, "pipelines.roadmap.params: train.sed"),
    ],
)
def test_a_wrong_pipeline_is_named(project, settings, cause):
    write_pipeline(project, **settings)
    for command in ("run", "deploy"):
        result = vitrail(project, command)
        assert (result.code, cause in result.text) == (2, True), result.text


def test_an_override_keeps_the_limits_beside_it(project):
    configure(project, gates={"floor": {"auroc": 0.9, "sensitivity": 0.8}})

    def floor(override):
        return load_config(project / "params.yaml", {"gates": {"floor": override}}).gates.floor

    assert (floor({"sensitivity": 0.95}), floor({})) == ({"auroc": 0.9, "sensitivity": 0.95}, {})


def test_new_data_is_looked_for_where_the_waiting_pipeline_reads(released):
    (rows := read_manifest(released)).to_csv(other := released / "other.csv", index=False)
    data = {"manifest": str(other), "root": str(released / "export")}
    write_pipeline(released, triggers="new_data", params={"data": data})
    before = data_state(Project.at(released))
    rows[:-1].to_csv(other, index=False)
    assert data_state(Project.at(released)) != before


def test_an_older_backup_leaves_the_remote_of_the_live_project_alone(released, tmp_path):
    dvc(released, "remote", "add", "-d", "store", remote := tmp_path / "remote")
    vitrail(released, "push")
    vitrail(released, "backup", "--out", tmp_path / "old.tar")
    own, marks = person(released, "train")
    vitrail(released, "withdraw", own.patient_id.iloc[0], *CONFIRM)
    before = tree_digest(remote)
    restored = vitrail(tmp_path, "restore", "old.tar", "drill")
    assert (restored.json["withdrawals"], "later history" in restored.text) == (1, True)
    for command in (["gc", "--confirm"], ["push"]):
        assert "give it a new remote" in vitrail(tmp_path / "drill", *command).json["error"]
    assert (tree_digest(remote), holders(marks, tmp_path / "drill")) == (before, [])
    assert vitrail(released, "push").code == 0


def test_a_corrupt_model_in_the_remote_is_not_kept(released, tmp_path):
    dvc(released, "remote", "add", "-d", "store", tmp_path / "remote")
    vitrail(released, "push")
    flip("remote/vitrail/*/bundles/*/*")(tmp_path)
    shutil.rmtree(released / ".vitrail/bundles")
    assert "has a corrupt bundles/" in vitrail(released, "pull").json["error"]
    assert list(released.glob(".vitrail/bundles/*")) == []


def test_a_backup_restores_whole_but_for_those_who_withdrew_since(released, tmp_path, monkeypatch):
    def restore(backup, name):
        result = vitrail(tmp_path, "restore", backup, name)
        if not result.code:
            (tmp_path / name / "export").symlink_to(released / "export")
        return result

    assert vitrail(released, "backup", "--out", tmp_path / "all.tar").json["key"]
    assert restore("all.tar", "back").json["champion"] == 1
    assert vitrail(tmp_path / "back", "verify").json["problems"] == []
    assert vitrail(tmp_path / "back", "run").with_status("ran") == ["scan"]
    assert "new or empty folder" in restore("all.tar", "back").json["error"]

    assert not vitrail(released, "backup", "--out", tmp_path / "keyless.tar", "--without-key").json[
        "key"
    ]
    key = (released / ".vitrail/key").read_text()
    assert key.encode() not in (tmp_path / "keyless.tar").read_bytes()
    assert "VITRAIL_KEY" in restore("keyless.tar", "later").json["error"]
    os.truncate(tmp_path / "all.tar", 10**7)
    assert (restore("all.tar", "later").code, (tmp_path / "later").exists()) == (2, False)
    own, marks = person(released, "train")
    vitrail(released, "withdraw", own.patient_id.iloc[0], *CONFIRM)
    monkeypatch.setenv("VITRAIL_KEY", key)
    assert restore("keyless.tar", "later").json["withdrawals"] == 1
    assert holders(marks, tmp_path / "later", but=[tmp_path / "later/export"]) == []


def test_gc_spares_all_that_a_promoted_model_rests_on(challenged, tmp_path):
    dvc(challenged, "remote", "add", "-d", "store", remote := tmp_path / "remote")
    write_manifest(challenged, (whole := read_manifest(challenged))[:-20])
    vitrail(challenged, "gate")
    vitrail(challenged, "push")
    before = tree_digest(challenged / ".vitrail/bundles")
    (challenged / "notes.txt").write_text("not an output")
    dvc(challenged, "add", "notes.txt")
    (challenged / "notes.txt").unlink()
    assert vitrail(challenged, "gc", "--confirm").json["versions"] == []
    assert vitrail(challenged, "gc", "--keep", 0).json["versions"] == [2]
    assert tree_digest(challenged / ".vitrail/bundles") == before
    result = vitrail(challenged, "gc", "--keep", 0, "--confirm").json
    assert (
        result["versions"],
        result["bytes"] > 10**6,
        len(list(remote.glob("vitrail/*/bundles/*/bundle.json"))),
    ) == ([2], True, 2)
    assert vitrail(challenged, "status").json["stale"] == []
    assert "`vitrail gc` removed" in vitrail(challenged, "approve", 2, *BY).json["error"]
    assert vitrail(challenged, "lineage", 2).code == 0
    write_manifest(challenged, whole)
    assert vitrail(challenged, "verify").json["problems"] == []
    assert vitrail(challenged, "reproduce", 1).json["identical"]
    dvc(challenged, "checkout", "notes.txt.dvc")
    assert (challenged / "notes.txt").read_text() == "not an output"


def test_with_weights_at_hand_a_whole_run_stays_on_loopback(project, tmp_path):
    configure(project, train=PRETRAINED)
    assert vitrail(project, "weights").code == 0
    trace, environment = (
        tmp_path / "trace",
        {k: v for k, v in os.environ.items() if not k.startswith("PREFECT")},
    )
    watch = [
        program("strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-s",
        "0",
        "-o",
        trace,
    ]
    subprocess.run([*watch, BIN / "vitrail", "-C", project, "run"], env=environment, check=True)
    peers = set(re.findall(r'htons\((\d+)\)[^}]*?"([^"]+)"', trace.read_text()))
    assert {address for _, address in peers} in ({"127.0.0.1"}, {"127.0.0.1", "::1"})
    assert "53" not in {port for port, _ in peers}  # nor is any name looked up


def test_fetched_weights_serve_a_machine_with_no_cache(project, tmp_path, monkeypatch):
    configure(project, train=PRETRAINED)
    assert vitrail(project, "weights", "--out", tmp_path / "w.safetensors").code == 0
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    (check,) = (own for own in vitrail(project, "doctor").json["checks"] if not own["ok"])
    assert "Run `vitrail weights`" in check["message"]
    configure(project, train={"weights": str(tmp_path / "w.safetensors")})
    assert vitrail(project, "doctor").code == 0
