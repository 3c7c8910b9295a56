"""The ledger under concurrency and kills, in SQLite and in Postgres."""

import json
import secrets
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sql
from helpers import configure, free_port, make_project, vitrail

from vitrail.errors import VitrailError
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger

URL = "VITRAIL_DATABASE_URL"


@pytest.fixture
def apart(released):
    """With an id of its own, since copies of a project would share a schema."""
    path = released / ".vitrail/project.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"id": secrets.token_hex(8)}))
    return released


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, apart, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv(URL, request.getfixturevalue("postgres"))
        assert vitrail(apart, "init").code == 0
    return apart


def race(how, folder):
    command = [sys.executable, Path(__file__).with_name("race.py"), how, folder]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_of_twenty_promotions_at_once_exactly_one_wins(either):
    outcome = race("at_once", either)
    assert Counter(outcome["statuses"].values()) == {0: 1, 3: 19}
    (winner,) = [int(version) for version, status in outcome["statuses"].items() if status == 0]
    assert (outcome["in_force"], outcome["alias"]) == ([1, winner], winner)


def test_a_promotion_killed_at_any_line_leaves_one_champion(either):
    *kills, whole = race("killed", either)
    assert whole == {"status": 0, "in_force": [1, 2], "alias": 2, "repaired": 2}
    assert {kill["status"] for kill in kills} == {-signal.SIGKILL}
    assert all(kill["repaired"] == kill["in_force"][-1] for kill in kills)
    states = {(*kill["in_force"], kill["alias"]) for kill in kills}
    assert states == {(1, 1), (1, 2, 1), (1, 2, 2)}


def test_a_project_moves_to_postgres_whole_and_never_by_accident(apart, postgres, monkeypatch):
    project = Project.at(apart)
    before = read_ledger(project)
    monkeypatch.setenv(URL, postgres)
    assert "vitrail init" in vitrail(apart, "status").json["error"]
    assert vitrail(apart, "init").code == 0
    assert read_ledger(project) == before
    configure(apart, train={"seed": 1}, split={"seed": 5})
    run = vitrail(apart, "run")
    assert (run.json["champion"], run.json["test_uses"]["this_set"]) == (2, 2)  # the sides held
    for change in (database.ledger.delete(), database.ledger.update().values(digest="")):
        with pytest.raises(VitrailError, match="append-only"), database.transaction(project) as own:
            own.execute(change)
    monkeypatch.delenv(URL)
    assert URL in vitrail(apart, "status").json["error"]


def test_tls_to_postgres_needs_a_certificate_that_checks_out(
    tmp_path, cohort, postgres, monkeypatch
):
    monkeypatch.setenv(URL, f"{postgres}?sslmode=require")
    folder = make_project(tmp_path / "p", cohort)
    with database.transaction(Project.at(folder)) as connection:
        assert connection.scalar(
            sql.text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        )
        cert = f"{connection.scalar(sql.text('SHOW data_directory'))}/server.crt"
    for options, cause in (
        ("", "certificate verify failed"),
        ("&sslrootcert=/no/file", "sslrootcert"),
    ):
        monkeypatch.setenv(URL, f"{postgres}?sslmode=verify-full{options}")
        result = vitrail(folder, "status")
        assert (result.code, cause in result.json["error"]) == (2, True), result.text
    monkeypatch.setenv(URL, f"{postgres}?sslmode=verify-full&sslrootcert={cert}")
    assert vitrail(folder, "status").code == 0


def test_projects_share_a_server_and_no_ledger(tmp_path, cohort, postgres, monkeypatch):
    monkeypatch.setenv(URL, postgres)
    first, second = (make_project(tmp_path / name, cohort) for name in "ab")
    assert vitrail(first, "gate").json["candidate"] == 1
    assert vitrail(second, "status").json["candidate"] is None
    assert not (first / ".vitrail/project.db").exists()
    with database.transaction(Project.at(first)) as connection:
        assert connection.scalar(sql.select(sql.func.count()).select_from(database.sides)) > 300


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://me:secret@127.0.0.1:{}/x", 1),
        ("mysql://me:secret@127.0.0.1:{}/x", 2),
        ("postgresql://me:secret@127.0.0.1:{}/x?sslmode=maybe", 2),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(tmp_path, monkeypatch, url, code):
    monkeypatch.setenv(URL, url.format(free_port()))
    result = vitrail(tmp_path, "init")
    assert result.code == code
    assert "secret" not in result.text
    assert "Traceback" not in result.text
