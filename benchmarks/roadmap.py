"""Run an example as a user would, time each command, and check what reruns after a change.

    python benchmarks/roadmap.py examples/ham10000 [--seed N] [--first-run-only]

The example's data is copied to a temporary folder, since one image gets edited.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import PIL.Image
import PIL.ImageOps
from ruamel.yaml import YAML

from vitrail.project.layout import Project
from vitrail.steps.prepare import cases_with_sides, open_store

ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def timed(folder, *command):
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stdout + done.stderr)
    return done.stdout, time.monotonic() - started


def vitrail(folder, *args):
    out, seconds = timed(folder, "vitrail", "--json", *args)
    return json.loads(out), seconds


def configure(folder, section, **values):
    yaml = YAML(typ="safe")
    params = yaml.load(folder / "params.yaml")
    params[section] = params.get(section, {}) | values
    yaml.dump(params, folder / "params.yaml")


def first_run(project):
    run, seconds = vitrail(project, "run")
    steps = ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in run["stages"])
    print(f"first run: {seconds:.0f} s ({steps}); verdict {run['verdict']}")
    for metric in run["metrics"]:
        print(
            "  {name} {value:.3f} ({low:.3f} to {high:.3f}), {patients} patients".format(**metric)
        )
    for gate in [*run["gates"], *run["not_judged"]]:
        print(f"  {gate.get('verdict', 'not judged')}: {gate['message']}")
    opened = Project.at(project)
    rows = pd.read_parquet(project / "artifacts/scan/rows.parquet")[["source", "image", "patient"]]
    cases = cases_with_sides(opened, open_store(opened)).drop(columns="patient")
    cases = cases[cases.side != ""].merge(rows, on="source")
    print("  patients on two sides:", (cases.groupby("patient").side.nunique() > 1).sum())
    return run, cases


def predictions(project, export, cases):
    tested = pd.read_parquet(project / "artifacts/evaluate/cases.parquet")
    tested = tested.merge(cases[["case", "image"]].drop_duplicates("case"), on="case")
    folder = project.parent / "test-files"
    folder.mkdir()
    for number, image in enumerate(tested.image):
        shutil.copy(export / image, folder / f"{number:07d}{Path(image).suffix}")
    _, seconds = vitrail(project, "predict", folder, "--out", "../p.csv", "--model", "@candidate")
    scores = pd.read_csv(project.parent / "p.csv").filter(regex="^p_")
    difference = (scores - tested[scores.columns]).abs().max().max()
    print(f"predict, {len(scores)} files: {seconds:.1f} s; largest difference {difference:.1e}")
    return folder


def reruns(project, name):
    twin = shutil.copytree(project, project.with_name(f"twin of {name}"))
    run, seconds = vitrail(project, "run")
    ours = [stage["name"] for stage in run["stages"] if stage["status"] == "ran"]
    out, dvc_seconds = timed(twin, "dvc", "repro")
    agree = re.findall(r"Running stage '(\w+)'", out) == ours
    print(
        f"{name}: {seconds:.1f} s, {' '.join(ours)}; dvc repro {dvc_seconds:.1f} s, same: {agree}"
    )


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-run-only", action="store_true")
    args = parser.parse_args()
    project = scratch / "project"
    project.mkdir()
    params = Path(shutil.copy(args.example / "params.yaml", project))
    manifest = args.example / YAML(typ="safe").load(params)["data"]["manifest"]
    export = shutil.copytree(manifest.parent, scratch / "export", copy_function=shutil.copyfile)
    configure(project, "data", manifest=str(export / manifest.name))
    configure(project, "train", seed=args.seed)
    run, cases = first_run(project)
    if args.first_run_only:
        return

    for command in (["vitrail", "run"], ["dvc", "repro"], ["vitrail", "status"], ["vitrail", "-h"]):
        seconds = statistics.median(timed(project, *command)[1] for _ in range(5))
        print(f"{' '.join(command)}, nothing stale: {seconds:.2f} s")
    test_files = predictions(project, export, cases)
    if run["verdict"] != "fail":
        vitrail(project, "approve", "1", "--by", "benchmark", "--reason", "to time monitor")
        drift, seconds = vitrail(project, "monitor", "--input", test_files)
        print(f"monitor, same files: {seconds:.1f} s, {len(drift['alerts'])} alerts")

    configure(project, "gates", floor={"auroc": 0.86})
    reruns(project, "a gate")
    configure(project, "train", learning_rate=1e-4)
    reruns(project, "the learning rate")
    edited = export / cases.image.iloc[0]
    PIL.ImageOps.mirror(PIL.Image.open(edited)).save(edited)
    reruns(project, "one image")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
