"""What commands tell a person who does not know vitrail yet."""

import sys
import zipfile

import pytest
from helpers import configure, read_manifest, vitrail, write_manifest

from vitrail.cli.arguments import make_parser
from vitrail.cli.reply import Reply
from vitrail.errors import InputError
from vitrail.evidence.lineage import live_on
from vitrail.evidence.rules import versions_at_stake
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger
from vitrail.team import services

BY = ("--by", "tester", "--reason", "a test")


def said(folder, *args):
    return vitrail(folder, *args, as_json=False).text


@pytest.mark.parametrize("args", [(), ("trian",)])
def test_without_a_known_command_all_are_listed_by_topic(tmp_path, args):
    result = vitrail(tmp_path, *args)
    (commands,) = (own.choices for own in make_parser()._actions if own.dest == "command")
    listed = result.json["error"].partition("To begin:")[2]
    assert result.code == 2
    assert [name for name in commands if listed.count(f"\n  {name} ") != 1] == []


def test_a_terminal_gets_lines_that_fit_and_a_pipe_gets_them_whole(monkeypatch, capsys):
    line = "warn   This goes on past the edge. Run `vitrail accept ID` on /a/long-path/to-a/file"
    assert Reply({}, [line]).text() == line
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert Reply({}, [line, ""]).text().split("\n") == [
        "warn   This goes on past the",
        "       edge. Run",
        "       `vitrail accept ID` on",
        "       /a/long-path/to-a/file",
        "",
    ]


def test_a_new_project_says_what_to_do(project):
    assert said(project, "status").splitlines() == [
        "Stale: define, scan, ingest, validate, split, audit, train, evaluate, gate (not run yet)",
        "`vitrail run` brings them up to date.",
        "Champion: none.",
    ]
    assert "none to serve. See `vitrail status`" in said(project, "serve")


def test_a_model_that_waits_or_was_rolled_back_is_called_so(challenged):
    assert "version 2 (pass), not promoted. `vitrail run` says why" in said(challenged, "status")
    steps = [line.split()[0] for line in said(challenged, "approve", 2, *BY).splitlines()]
    assert (steps.count("scan"), steps.count("gate")) == (1, 1)
    assert "Version 2 is rolled back.\nChampion: version 1." in said(challenged, "rollback", *BY)
    assert "Version 2 was rolled back. Version 1 stays champion." in said(challenged, "run")
    assert "a server now answers 503" in said(challenged, "rollback", *BY)


def test_a_value_that_only_a_delivery_lacks_is_no_misspelling(project):
    table = read_manifest(project)
    rare = table.site.iloc[0]
    configure(project, data={"exclude": {"site": [rare, "nowhere"]}})
    table[table.site != rare][:60].to_csv(project / "export/next.csv", index=False)
    text = " ".join(
        own["message"]
        for own in vitrail(project, "audit", "--input", "export/next.csv").json["findings"]
        if "no row has that value" in own["message"]
    )
    assert ("nowhere" in text, rare.lower() in text.lower()) == (True, False)


def test_a_pack_answers_only_what_it_can_vouch_for(challenged, tmp_path):
    vitrail(challenged, "export", "--out", tmp_path / "pack.zip")
    ask = "lineage", "--pack", "pack.zip"
    key = "--key", challenged / ".vitrail/project.json"
    told, own = vitrail(tmp_path, *ask, *key).json, vitrail(challenged, "lineage").json
    assert told.pop("pack")["authenticated"]
    assert told == own
    text = said(tmp_path, *ask, "--brief")
    assert "Anyone can make such a pack" in text
    assert "promoted by vitrail, with no person's approval" in text
    for args, cause in (
        ((*ask, "2"), "never live"),
        ((*ask, "2999-01-01"), "has not come yet"),
        ((*ask, "0" * 8 + "-0000" * 4 + "0" * 8), "has no predictions"),
        ((*ask, "--sources"), "needs the project"),
        (("lineage", "pack.zip"), "Name a pack with --pack"),
    ):
        assert cause in vitrail(tmp_path, *args).json["error"]
    with zipfile.ZipFile(tmp_path / "pack.zip", "a") as pack:
        pack.writestr("more.txt", "")
    refused = vitrail(tmp_path, *ask, *key)
    assert (refused.code, list(refused.json)) == (3, ["error"])


def test_a_pack_does_not_speak_of_a_later_day():
    with pytest.raises(InputError, match="The pack was made at"):
        live_on(Ledger(), "2020-03-04", made="2020-03-03T12:00:00+00:00")
    assert live_on(Ledger(), "2020-03-03", made="2020-03-03T12:00:00+00:00") == []


def test_a_canary_is_at_stake_and_a_shadow_is_not():
    served = [{"event": "deployed", "challenger": v, "share": s} for v, s in ((2, 0.1), (3, 0))]
    assert versions_at_stake(Ledger(entries=served), 1) == {1, 2}


def test_a_command_waits_for_services_that_are_starting(project, monkeypatch):
    own, address = Project.at(project), {"PREFECT_API_URL": "the address"}
    services._announce(own, None)
    monkeypatch.setattr(services.time, "sleep", lambda _: services._announce(own, address))
    assert services.running(own) == address


def test_a_drafted_suite_has_no_range_around_one_patient(project):
    table = read_manifest(project)
    alone = table.patient_id == table.patient_id.iloc[0]
    write_manifest(project, table.assign(lactate=alone.map({True: "1.9", False: ""}), dose=0.5))
    assert vitrail(project, "validate", "--suggest").code == 0
    drafted = (project / "expectations/suggested.yaml").read_text()
    assert ("dose is between" in drafted, "lactate is between" in drafted) == (True, False)


def test_a_folder_in_place_of_a_table_is_called_a_folder(project):
    assert "found a folder. Name its table" in said(project, "validate", "--input", "export")
