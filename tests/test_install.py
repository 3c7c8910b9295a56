"""Installed copies, run as processes outside the checkout, each with its own temporary Prefect."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from helpers import BIN, CHECKOUT, QUICK, configure, tree_digest, vitrail

PIP = ["-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed to a repository of its own."""
    ignored = shutil.ignore_patterns(
        ".*", "build", "examples", "artifacts", "synthetic", "*.egg-info", "__pycache__"
    )
    folder = shutil.copytree(CHECKOUT, tmp_path / "repository", symlinks=True, ignore=ignored)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        call(*git, *step, cwd=folder)
    return folder


def install(repository, folder, source):
    """Returns the environment, and each file of the package with its digest."""
    folder.mkdir()
    call(sys.executable, "-m", "venv", "--without-pip", venv := folder / "venv", cwd=folder)
    # Borrows the locked dependencies. The editable install is a .pth hook, and is not borrowed.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, target = venv / "bin/python", f"git+{repository.as_uri()}"
    if source == "wheel":
        call(python, *PIP, "wheel", *OFFLINE, repository, cwd=folder)
        (target,) = folder.glob("*.whl")
    call(
        python, *PIP, "install", "--ignore-installed", "--no-compile", *OFFLINE, target, cwd=folder
    )
    return venv, {
        path.relative_to(site): own for path, own in tree_digest(site / "vitrail").items()
    }


def test_a_copy_from_a_wheel_or_from_git_runs_init_and_run(repository, tmp_path):
    (_, from_git), (venv, files) = (
        install(repository, tmp_path / own, own) for own in ("git", "wheel")
    )
    assert from_git == files
    shutil.rmtree(repository)
    where = "import vitrail, vitrail.project.code as c; print(vitrail.__file__, c.code_version())"
    location, version = call(venv / "bin/python", "-c", where, cwd=tmp_path).split()
    assert location.startswith(str(venv))
    assert version == call(sys.executable, "-c", where, cwd=tmp_path).split()[1]

    call(venv / "bin/vitrail", "init", "project", cwd=tmp_path)
    configure(tmp_path / "project", **QUICK)
    run = json.loads(call(venv / "bin/vitrail", "--json", "run", cwd=tmp_path / "project"))
    assert (run["promoted"], run["synthetic"]) == (True, True)
    assert (tmp_path / "project/.vitrail/prefect/prefect.db").exists()


def test_the_demo_is_promoted_and_then_raises_an_alert(tmp_path):
    demo = json.loads(call(BIN / "vitrail", "--json", "demo", "demo", cwd=tmp_path))
    assert (demo["verdict"], demo["promoted"], demo["synthetic"]) == ("pass", True, True)
    assert demo["usual"]["alerts"] == []
    status = json.loads(call(BIN / "vitrail", "--json", "status", cwd=tmp_path / "demo"))
    assert {alert["kind"] for alert in status["alerts"]} >= {"image", "acquisition"}


def test_the_lock_pins_versions_and_holds_no_url():
    lines = (CHECKOUT / "requirements.lock").read_text().splitlines()
    assert len(lines) > 100
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []


def test_a_terminated_run_leaves_no_server_behind(released):
    configure(project := released, train={"steps": 3000})
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    command = [BIN / "vitrail", "--json", "run"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project, env=env, start_new_session=True, **pipes) as run:
        next(line for line in run.stderr if "training" in line)
        run.terminate()
        out, _ = run.communicate(timeout=120)  # a live server would hold the pipes open
    assert (run.returncode, json.loads(out)) == (130, {"error": "interrupted"})
    assert vitrail(project, "status").json["stale"] == ["train", "evaluate", "gate"]
