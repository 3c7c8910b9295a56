"""The command as a process outside the checkout, with a temporary Prefect of its own."""

import json
import os
import re
import subprocess

import psutil
from helpers import BIN, CHECKOUT, configure, vitrail
from installs import call


def test_the_demo_is_promoted_and_then_raises_an_alert(tmp_path):
    demo = json.loads(call(BIN / "vitrail", "--json", "demo", "demo", cwd=tmp_path))
    assert (demo["verdict"], demo["promoted"], demo["synthetic"]) == ("pass", True, True)
    assert (tmp_path / "demo/.vitrail/prefect/prefect.db").exists()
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
        children = psutil.Process(run.pid).children()
        (server,) = (own for own in children if "--factory" in own.cmdline())
        run.terminate()
        out, _ = run.communicate(timeout=120)
    assert not server.is_running()
    assert (run.returncode, json.loads(out)) == (130, {"error": "interrupted"})
    assert vitrail(project, "status").json["stale"] == ["train", "evaluate", "gate"]
