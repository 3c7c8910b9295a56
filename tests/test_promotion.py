import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from helpers import (
    BIN,
    aliases,
    cases_of,
    configure,
    mlflow_client,
    query,
    read_manifest,
    vitrail,
    write_manifest,
)

from vitrail.backends.tracking import Tracker
from vitrail.project.layout import Project
from vitrail.release import waivers
from vitrail.release.ledger import append, read_ledger
from vitrail.release.promotion import is_due
from vitrail.steps.release import load_judgement

SIGNED = ("--by", "tester", "--reason", "a test")
TOO_FEW = {"min_patients": 1000}


def ledger(folder):
    return read_ledger(Project.at(folder))


def test_a_new_model_meets_the_champion_and_replaces_it(released):
    configure(released, train={"seed": 1})
    judged = vitrail(released, "gate")
    assert (judged.code, judged.json["candidate"], judged.json["champion"]) == (0, 2, 1)
    assert "non_inferiority" in [gate["name"] for gate in judged.json["gates"]]
    run = vitrail(released, "run")
    assert (run.with_status("ran"), run.json["promoted"]) == (["scan"], True)
    assert aliases(released) == {"champion": 2}
    assert (ledger(released).promotions[-1]["replaces"], ledger(released).opponent_of(2)) == (1, 1)
    assert vitrail(released, "status").json["stale"] == []


def test_a_required_approval_waits_with_status_zero(released):
    configure(released, train={"seed": 1}, gates={"approval": "required"})
    run = vitrail(released, "run")
    assert (run.code, run.json["verdict"], run.json["champion"]) == (0, "pass", 1)
    configure(released, gates={"approval": "automatic"})
    assert vitrail(released, "run").json["champion"] == 1
    assert vitrail(released, "approve", 2, "--by", " ", "--reason", "x").code == 2
    assert vitrail(released, "approve", 2, *SIGNED).json == {
        "champion": 2,
        "waiver": True,  # dropping the approval loosened the gates
        "mirrored": True,
    }
    assert ledger(released).promotions[-1]["by"] == "tester"


def test_insufficient_evidence_needs_a_waiver(released):
    configure(released, train={"seed": 1}, gates=TOO_FEW)
    run = vitrail(released, "run")
    assert (run.code, run.json["verdict"], run.json["champion"]) == (3, "insufficient", 1)
    assert vitrail(released, "run").code == 3
    assert vitrail(released, "approve", 2, *SIGNED).json == {
        "champion": 2,
        "waiver": True,
        "mirrored": True,
    }
    assert (vitrail(released, "run").code, vitrail(released, "gate").code) == (0, 3)


def test_a_fail_cannot_be_approved_even_by_an_earlier_verdict(challenged):
    configure(challenged, gates={"floor": {"auroc": 1}})
    refused = vitrail(challenged, "approve", 2, *SIGNED)
    assert (refused.code, ledger(challenged).champion) == (3, 1)
    assert "a fail cannot be approved" in refused.text


def test_a_verdict_against_a_former_champion_promotes_nothing(challenged):
    configure(challenged, train={"seed": 2})
    vitrail(challenged, "gate")
    assert vitrail(challenged, "approve", 3, *SIGNED).code == 0
    refused = vitrail(challenged, "approve", 2, *SIGNED)
    assert (refused.code, ledger(challenged).champion) == (3, 3)
    assert "champion was 1, and now it is 3" in refused.text


def test_a_rolled_back_model_does_not_come_back_by_itself(released):
    configure(released, train={"seed": 1})
    vitrail(released, "run")
    assert vitrail(released, "rollback", *SIGNED).json["champion"] == 1
    run = vitrail(released, "run")
    assert (run.json["promoted"], run.json["champion"], aliases(released)) == (
        False,
        1,
        {"champion": 1},
    )
    assert vitrail(released, "rollback", *SIGNED).json["champion"] is None
    assert aliases(released) == {}
    assert vitrail(released, "rollback", *SIGNED).code == 2
    assert vitrail(released, "approve", 2, *SIGNED).json["champion"] == 2


def test_other_classes_cannot_displace_the_champion_unseen(released):
    table = read_manifest(released)
    write_manifest(released, table.assign(finding=table.finding.replace("clear", "normal")))
    run = vitrail(released, "run")
    assert (run.json["verdict"], run.json["champion"]) == ("insufficient", 1)
    assert "other classes" in run.text


def test_the_alias_catches_up_after_mlflow_failed(released, monkeypatch):
    configure(released, train={"seed": 1})
    with monkeypatch.context() as patch:
        patch.setattr(Tracker, "set_champion", lambda *args: 1 / 0)
        first, second = vitrail(released, "run"), vitrail(released, "run")
    assert (first.code, first.json["promoted"]) == (0, True)
    assert "MLflow's alias does not" in first.text
    assert (second.code, second.json["promoted"]) == (1, False)
    assert (ledger(released).champion, aliases(released)) == (2, {"champion": 1})
    assert vitrail(released, "run").code == 0
    assert aliases(released) == {"champion": 2}


@pytest.mark.parametrize("damage", ["weights", "registry"])
def test_a_model_that_is_not_what_was_judged_is_not_promoted(released, damage):
    configure(released, train={"seed": 1})
    vitrail(released, "gate")
    if damage == "weights":
        bundles = [released / ".vitrail/bundles" / ledger(released).identity(n) for n in (1, 2)]
        shutil.copy(bundles[0] / "weights.safetensors", bundles[1])
    else:
        mlflow_client(released).delete_model_version("synthetic-chest", "2")
    run = vitrail(released, "run")
    assert run.code != 0
    assert run.json["champion"] == 1


def test_writers_at_once_each_decide_on_the_latest_ledger(project):
    def claim(name):
        entry = {"event": "trained", "version": name}
        return append(Project.at(project), lambda seen: None if seen.candidate else entry)

    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(claim, range(1, 21))) == 1
    assert len(ledger(project).entries) == 1


@pytest.mark.parametrize(
    "tampering",
    [
        "DELETE FROM ledger WHERE number = 2",
        "UPDATE ledger SET entry = replace(entry, '0.05', '0.04') WHERE number > 1",
    ],
)
def test_the_ledger_is_append_only_and_shows_tampering(released, tampering):
    database = released / ".vitrail/project.db"
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        query(database, tampering)
    query(database, f"DROP TRIGGER ledger_no_{tampering[:6].lower()}")
    query(database, tampering)
    result = vitrail(released, "status")
    assert result.code == 3
    assert "broken at entry 2" in result.text


def test_an_older_model_restored_by_dvc_is_not_promoted_by_itself(released):
    saved = {name: (released / name).read_bytes() for name in ("params.yaml", "dvc.lock")}
    configure(released, train={"seed": 1})
    vitrail(released, "run")
    for name, content in saved.items():
        (released / name).write_bytes(content)
    subprocess.run([BIN / "dvc", "checkout", "--force"], cwd=released, check=True)
    run = vitrail(released, "run")
    assert run.with_status("ran") == ["scan", "evaluate", "gate"]
    assert (run.json["promoted"], run.json["champion"]) == (False, 2)
    assert "holds version 1" in vitrail(released, "status", as_json=False).text
    assert vitrail(released, "approve", 1, *SIGNED).json["champion"] == 1


def test_nothing_is_approved_while_a_suite_fails(challenged):
    suite = challenged / "expectations/manifest.yaml"
    suite.write_text(suite.read_text().replace("min_value: 20", "min_value: 20000"))
    refused = vitrail(challenged, "approve", 2, *SIGNED)
    assert (refused.code, ledger(challenged).champion) == (3, 1)


def test_a_rollback_that_took_effect_is_not_reported_as_a_failure(released, monkeypatch):
    monkeypatch.setattr(Tracker, "set_champion", lambda *args: 1 / 0)
    result = vitrail(released, "rollback", *SIGNED)
    assert (result.code, result.json["champion"], result.json["mirrored"]) == (0, None, False)


def card(folder, version):
    return (folder / f"artifacts/reports/model-card-{version}.html").read_text()


def test_an_alias_moved_by_hand_is_repaired(released):
    mlflow_client(released).delete_registered_model_alias("synthetic-chest", "champion")
    assert vitrail(released, "run").code == 0
    assert aliases(released) == {"champion": 1}


def test_gates_loosened_after_a_look_need_a_waiver_once(released):
    configure(released, train={"seed": 1}, gates={"floor": {"auroc": 0.999}})
    assert vitrail(released, "evaluate").json["test_uses"] == {"this_set": 2, "in_all": 2}
    # Training again does not make the look unseen.
    configure(released, train={"seed": 2}, gates={"floor": {"auroc": 0.06}})
    run = vitrail(released, "run")
    assert (run.code, run.json["verdict"], run.json["champion"]) == (0, "pass", 1)
    assert run.json["loosened"] == ["gates.floor.auroc went from 0.999 to 0.06"]
    assert "loosened after results were seen" in card(released, 3)
    assert vitrail(released, "approve", 3, "--by", "<b>", "--reason", "<i>why").json["waiver"]
    assert "by &lt;b&gt;, despite this: gates.floor.auroc went from" in card(released, 3)
    assert "version 3 was promoted" in card(released, 1)
    configure(released, train={"seed": 3})
    run = vitrail(released, "run")
    assert (run.json["promoted"], run.json["test_uses"]["this_set"]) == (True, 4)
    assert "Waiver" not in card(released, 4)
    for baseline in ([], ["gates.floor.auroc went from 0.999 to 0.06"]):
        vitrail(released, "rollback", *SIGNED)
        assert (
            waivers.loosenings(ledger(released), ledger(released).judgements[4]["policy"])
            == baseline
        )


def test_a_champion_that_passes_only_under_loosened_gates_says_so(released):
    configure(released, gates={"floor": {"auroc": 1}})
    assert (vitrail(released, "approve", 1, *SIGNED).code, ledger(released).champion) == (3, 1)
    configure(released, gates={"floor": {"auroc": 0.04}})
    assert vitrail(released, "gate").json["loosened"]
    assert "gates were loosened" in card(released, 1)
    assert vitrail(released, "approve", 1, *SIGNED).json["waiver"]
    assert (vitrail(released, "gate").json["loosened"], "Approved on" in card(released, 1)) == (
        [],
        True,
    )
    assert vitrail(released, "rollback", *SIGNED).json["champion"] is None


def test_a_waiver_stands_for_one_group_until_its_day(released, monkeypatch):
    # One group of 10 patients, all but two of them healthy, is too small to compare.
    table, cases = read_manifest(released), cases_of(released)
    test = cases[cases.side == "test"].groupby("patient_id").target.max().sort_values()
    table.loc[table.patient_id.isin([*test.index[:9], *test.index[-2:]]), "sex"] = "Rare <b>"
    write_manifest(released, table)
    assert vitrail(released, "run").json["verdict"] == "insufficient"
    day = str(waivers.today() + timedelta(days=30))
    for wrong in (
        ["--group", "sex=nobody", "--until", day],
        ["--group", "sex=rare <b>"],
        ["--group", "sex=rare <b>", "--until", "2020-01-01"],
    ):
        assert vitrail(released, "approve", 2, *SIGNED, *wrong).code == 2
    assert ledger(released).champion == 1
    assert (
        vitrail(released, "approve", 2, *SIGNED, "--group", "Sex=rare <b>", "--until", day).code
        == 0
    )
    assert "rare" not in str(ledger(released).entries).lower()

    configure(released, train={"seed": 1})
    run = vitrail(released, "run")
    assert (run.code, run.json["verdict"], run.json["champion"]) == (0, "insufficient", 3)
    assert f"for sex Rare &lt;b&gt; until {day}" in card(released, 3)
    assert "<b>" not in card(released, 3)

    configure(released, train={"seed": 2})
    vitrail(released, "gate")
    seen = ledger(released)
    assert is_due(seen, 4)
    judged = seen.judgements[4]
    for other in (
        {"verdict": "insufficient", "group": None},
        judged["gates"][0] | {"verdict": "fail", "group": next(iter(seen.waivers))},
    ):
        assert waivers.standing_for(seen, judged | {"gates": [*judged["gates"], other]}) is None
    with monkeypatch.context() as patch:
        patch.setattr(waivers, "today", lambda: date.fromisoformat(day) + timedelta(days=1))
        run = vitrail(released, "run")
    assert (run.code, run.json["champion"]) == (3, 3)
    ended = vitrail(
        released, "approve", 3, *SIGNED, "--group", "sex=rare <b>", "--until", "2020-01-01"
    )
    assert (ended.code, is_due(ledger(released), 4)) == (0, False)
    vitrail(released, "rollback", *SIGNED)
    assert not ledger(released).waivers


def test_the_gate_step_alone_does_not_pass_data_that_the_audit_has_not_cleared(released):
    (released / "artifacts/audit/cleared.json").unlink()
    assert vitrail(released, "step", "gate").code == 0
    assert load_judgement(Project.at(released))["verdict"] == "fail"
