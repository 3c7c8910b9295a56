"""The guides' commands, typed into a shell that has vitrail from a wheel.

A `text` block lists lines of what the `sh` block before it prints, in order; `…` is anything.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest
from helpers import CHECKOUT, eventually, free_port
from installs import call, commit_checkout, install, newcomers_environment
from servers import program

from vitrail.project.code import code_version

BLOCK = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
DONE = "[done]"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    repository = commit_checkout(folder / "repository")
    copies = {source: install(repository, folder / source, source) for source in ("git", "wheel")}
    shutil.rmtree(repository)
    return copies


@pytest.fixture(scope="module")
def environment(installed):
    own = newcomers_environment()
    own.pop("PYTHONDONTWRITEBYTECODE", None)
    return own | {"PATH": f"{installed['wheel'][0] / 'bin'}{os.pathsep}{own['PATH']}"}


def first_unseen(expected, output):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in expected.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        if not any(re.fullmatch(pattern, own) for own in lines):
            return line
    return None


def follow(name, folder, environment, **variables):
    """`variables` replace the values that the guide gives them."""
    guide = (CHECKOUT / "docs/guides" / f"{name}.md").read_text()
    for variable, value in variables.items():
        line = f"{variable}={shlex.quote(str(value))}"
        guide, count = re.subn(rf"^{variable}=.*", lambda _, line=line: line, guide, flags=re.M)
        assert count == 1, variable
    blocks = BLOCK.findall(guide)
    assert sum(bool(text) for _, text in blocks) == guide.count("```text") > 0
    log = folder / f"{name}.log"
    withdrawals = {"VITRAIL_WITHDRAWALS": str(folder / "withdrawals")}
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=environment | withdrawals,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        )
    try:
        print("""trap 'echo "[exit $?]"' ERR""", file=shell.stdin)
        for commands, expected in blocks:
            _type(shell, log, commands, expected)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        shell.communicate()


def _type(shell, log, commands, expected):
    start = len(log.read_text())

    def output():
        return log.read_text()[start:]

    print(f"{{\n{commands}}} </dev/null; echo '{DONE}'", file=shell.stdin, flush=True)
    eventually(lambda: DONE in output() or shell.poll() is not None, 900)
    statuses = re.findall(r"\[exit (\d+)\]", output())
    assert statuses == re.findall(r"# exits (\d+)", commands), commands + output()
    with suppress(AssertionError):  # a reader also waits for what a server is to say
        eventually(lambda: first_unseen(expected, output()) is None, 60)
    assert first_unseen(expected, output()) is None, commands + output()


def test_a_wheel_and_a_copy_from_git_are_the_checkout(installed, environment, tmp_path):
    (venv, files), (_, from_git) = installed["wheel"], installed["git"]
    assert files == from_git
    where = "import vitrail, vitrail.project.code as c; print(vitrail.__file__, c.code_version())"
    location, version = call("python", "-c", where, cwd=tmp_path, env=environment).split()
    assert (location.startswith(str(venv)), version) == (True, code_version())


def test_a_steward(shared, environment, tmp_path):
    follow("steward", tmp_path, environment, CXR=shared / "covid-cxr")
    assert "Hannover" in (tmp_path / "second-report/audit.html").read_text()


def test_an_engineer_and_then_an_auditor(shared, environment, tmp_path):
    for name in ("curl", "openssl", "ssh-keygen"):
        program(name)
    (ham := tmp_path / "ham10000").mkdir()
    (ham / "images").symlink_to(shared / "ham10000/images")
    table = pd.read_csv(shared / "ham10000/HAM10000_metadata.csv")
    table[table.lesion_id.str[-2] < "2"].to_csv(ham / "HAM10000_metadata.csv", index=False)
    rarely = "59 23 29 2 *"  # or a schedule could start a run in the middle of the guide
    own = {"STEPS": 20, "PORT": free_port(), "DAILY": rarely, "WEEKLY": rarely}
    follow("mlops", tmp_path, environment, HAM=ham, CXR=shared / "covid-cxr", **own)
    assert not (tmp_path / "lesions/.vitrail/up.json").exists()

    asked = "vitrail", "--json", "lineage", "2"
    second = json.loads(call(*asked, cwd=tmp_path / "lesions", env=environment))
    follow("auditor", tmp_path, environment, DAY=second["terms"][0]["from"][:10])
    assert second["data"]["version"] in (tmp_path / "auditor.log").read_text()
