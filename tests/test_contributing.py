"""The examples of CONTRIBUTING.md, added to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import CHECKOUT, configure, new_project

USE = """
import json
from pathlib import Path

import torch
from helpers import vitrail
from vitrail.kinds import restore_kind
from vitrail.problem.config import load_config
from vitrail.release.policy import looser

config = load_config(Path("params.yaml"))
laxer = load_config(Path("params.yaml"), {"gates": {"width": {"auroc": 0.9}}})
kind = restore_kind(config.kind(["0", "1", "2"]).record())
near_then_far, truth = torch.tensor([[0.0, 5, 0], [0, 0, 5]]), torch.tensor([[1.0, 0, 0]] * 2)
found = {
    "losses": kind.loss(near_then_far, truth).tolist(),
    "audit": vitrail(".", "audit").json,
    "gate": vitrail(".", "gate", "--predictions", "table.csv").json,
    "loosened": list(looser(laxer.policy, config.policy)),
}
Path("found.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(CHECKOUT / "vitrail", folder / "vitrail")
    guide = (CHECKOUT / "CONTRIBUTING.md").read_text()
    for language, name, text in re.findall(r"(?s)```(python|diff)\n# (\S+)\n(.*?)```", guide):
        if language == "diff":
            imported, before, entry = (f"{line[1:]}\n" for line in text.splitlines())
            text = imported + (folder / name).read_text().replace(before, before + entry)
        (folder / name).write_text(text)

    roles = {"manifest": "table.csv", "patient": "patient", "label": "label"}
    project = new_project(folder / "project", "grading", **roles)
    configure(project, gates={"width": {"auroc": 0.5, "balanced_accuracy": 0.01}})
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.dirichlet([1, 1, 1], 300), columns=["p_0", "p_1", "p_2"])
    table.assign(label=random.integers(0, 3, 300), patient=np.arange(300).clip(max=240)).to_csv(
        project / "table.csv", index=False
    )
    places = {"PYTHONPATH": os.pathsep.join([str(folder), str(CHECKOUT / "tests")])}
    places["VITRAIL_WITHDRAWALS"] = str(folder / "withdrawals")
    subprocess.run([sys.executable, "-c", USE], cwd=project, env=os.environ | places, check=True)
    return json.loads((project / "found.json").read_text())


def test_the_kind_is_known_to_config_and_bundles(found):
    near, far = found["losses"]
    assert far - near == pytest.approx(1, abs=0.05)


def test_the_audit_runs_the_check(found):
    messages = [own["message"] for own in found["audit"]["findings"]]
    assert "One patient has 20% of the rows." in messages


def test_the_gate_is_judged_and_its_loosening_is_seen(found):
    gates = [own for own in found["gate"]["gates"] if own["name"] == "width"]
    assert {own["metric"]: own["verdict"] for own in gates} == {
        "auroc": "pass",
        "balanced_accuracy": "insufficient",
    }
    assert found["loosened"] == ["gates.width.auroc went from 0.5 to 0.9"]
