import hashlib
import io
import json
import os
import shutil
import socket
import sqlite3
import sys
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML
from shapes import CODES, DENSE, NAMES, write_scenes

from vitrail.cli.main import main
from vitrail.project.layout import Project
from vitrail.steps.prepare import cases_with_sides, open_store

CHECKOUT = Path(__file__).parent.parent
SHARED = CHECKOUT.parent / "shared" / "data"
BIN = Path(sys.executable).parent

# A few steps of a very small ViT, under gates that any model clears: these tests are about the
# machinery. The demo's test is the one that needs a good model.
QUICK = {
    "train": {"model": "test_vit", "pretrained": False, "image_size": 32, "batch_size": 16}
    | {"steps": 6, "max_minutes": None},
    "evaluation": {"stress_cases": 12, "explained_cases": 6},
    "gates": {
        "floor": {"auroc": 0.05},
        "non_inferiority": {"auroc": 0.9},
        "fairness": {"auroc": 0.9},
        "min_patients": 10,
    },
}
PRETRAINED = {"model": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "pretrained": True}


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


@dataclass
class Result:
    code: int
    json: dict
    text: str

    def with_status(self, status):
        return [stage["name"] for stage in self.json["stages"] if stage["status"] == status]


def vitrail(folder, *args, as_json=True):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main(["-C", str(folder), *["--json"] * as_json, *map(str, args)])
    return Result(
        code, json.loads(out.getvalue()) if as_json else {}, err.getvalue() + out.getvalue()
    )


def configure(folder, **sections):
    yaml = YAML(typ="safe")
    params = yaml.load(folder / "params.yaml")
    for name, values in sections.items():
        params[name] = params.get(name, {}) | values
    yaml.dump(params, folder / "params.yaml")


def make_project(folder, cohort):
    assert vitrail(folder.parent, "init", folder).code == 0
    shutil.copytree(cohort, folder / "export")
    configure(folder, data={"manifest": "export/manifest.csv", "bands": {"age": [50]}}, **QUICK)
    return folder


def read_manifest(folder):
    return pd.read_csv(folder / "export/manifest.csv", dtype=str, keep_default_na=False)


def write_manifest(folder, table):
    table.to_csv(folder / "export/manifest.csv", index=False)


def cases_of(folder):
    """The split's cases, each with the path and patient id that the manifest gave it."""
    project = Project.at(folder)
    rows = pd.read_parquet(project.artifact("scan") / "rows.parquet").drop_duplicates("source")
    names = rows[["source", "image", "patient"]].rename(columns={"patient": "patient_id"})
    return cases_with_sides(project, open_store(project)).merge(names, on="source")


def query(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def mlflow_client(folder):
    import mlflow

    uri = f"sqlite:///{folder}/.vitrail/mlflow.db"
    return mlflow.MlflowClient(uri, uri)


def aliases(folder):
    found = mlflow_client(folder).get_registered_model("synthetic-chest").aliases
    return {alias: int(version) for alias, version in found.items()}


def findings(result, kind=None, severity=None):
    return [
        finding
        for finding in result.json["findings"]
        if kind in (None, finding["kind"]) and severity in (None, finding["severity"])
    ]


def new_project(folder, kind="classification", **data):
    folder.mkdir()
    params = {"problem": {"name": "test", "kind": kind}, "data": data}
    YAML(typ="safe").dump(params, folder / "params.yaml")
    return folder


def watch_files(monkeypatch, module):
    """A list that collects whatever `module` hands to `map_files`."""
    seen, map_files = [], module.map_files
    monkeypatch.setattr(module, "map_files", lambda *a: seen.extend(a[2]) or map_files(*a))
    return seen


def tree_digest(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def scenes_project(folder, kind, count=80, **data):
    own, metric = DENSE[kind]
    where = {"manifest": "export/manifest.csv", "image": "images/{name}.png", "patient": "patient"}
    names = (
        {"label_map": dict(zip(map(str, CODES), NAMES, strict=True))}
        if "mask" in own.get("label", "")
        else {}
    )
    new_project(folder, kind, **where | {"attributes": ["sex"]} | own | names | data)
    write_scenes(folder / "export", count)
    limits = {"floor": {metric: 0.01}, "non_inferiority": {metric: 0.9}, "fairness": {metric: 0.9}}
    configure(
        folder,
        split={"test": 0.35},
        train={
            "steps": {"segmentation": 40, "reconstruction": 8}.get(kind, 20),
            "image_size": 64,
            "pretrained": False,
        },
        evaluation={"stress_cases": 3},
        gates=limits | {"min_patients": 5, "ceiling": {}},
    )
    return folder
