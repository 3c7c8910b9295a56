"""The default training and prediction, beside plain timm code (plain.py), on a CPU.

python benchmarks/training.py ham MINUTES [--runs 3] [--peer SIZE]   seeds on ham10000
python benchmarks/training.py splits MINUTES [--runs 5]              covid-cxr, nih-cxr14-1000
python benchmarks/training.py predict MINUTES                        all of ham10000's files
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from roadmap import timed
from sklearn.metrics import roc_auc_score

from vitrail.project.layout import Project
from vitrail.steps.prepare import cases_with_sides, open_store

SHARED = Path(__file__).resolve().parent.parent.parent / "shared" / "data"
PLAIN = [sys.executable, Path(__file__).resolve().with_name("plain.py")]
HAM = {
    "manifest": "ham10000/HAM10000_metadata.csv",
    "image": "images/{image_id}.jpg",
    "patient": "lesion_id",
    "label": "dx",
    "attributes": ["sex", "age"],
}
SMALL = [
    {
        "manifest": "covid-cxr/metadata.csv",
        "image": "images/{filename}",
        "patient": "patientid",
        "label": "finding",
        "label_map": {"COVID-19": "1", "COVID-19, ARDS": "1", "todo": None, "*": "0"},
    },
    {
        "manifest": "nih-cxr14-1000/Data_Entry_2017.csv",
        "image": "{fold}/{class}/{Image Index}",
        "patient": "Patient ID",
        "label": "class",
    },
]


def ours(project, data, minutes, seed=0, split=0):
    """Test AUROC, balanced accuracy, and the seconds of the train step."""
    params = {
        "problem": {"name": "benchmark", "kind": "classification"},
        "data": data | {"manifest": str(SHARED / data["manifest"])},
        "split": {"seed": split},
        "train": {"max_minutes": minutes, "seed": seed},
    }
    (project / "params.yaml").write_text(json.dumps(params))
    out, _ = timed(project, "sh", "-c", "vitrail --json evaluate 2>log")
    overall = {m["name"]: m["value"] for m in json.loads(out)["metrics"] if not m["group"]}
    seconds = float(re.search(r"train +ran +([\d.]+)", (project / "log").read_text())[1])
    return overall["auroc"], overall["balanced_accuracy"], seconds


def rows_of(project, data):
    opened = Project.at(project)
    names = pd.read_parquet(opened.artifact("scan") / "rows.parquet").drop_duplicates("source")
    cases = cases_with_sides(opened, open_store(opened)).merge(names[["source", "image"]])
    return cases.assign(path=[(SHARED / data["manifest"]).parent / name for name in cases.image])


def theirs(project, data, minutes, size):
    rows_of(project, data)[["path", "target", "side"]].to_csv(project / "rows.csv")
    out, _ = timed(project, *PLAIN, "train", "rows.csv", str(60 * minutes), str(size))
    return tuple(map(float, out.split()))


def show(name, figures):
    labels = ("AUROC", "balanced accuracy", "seconds")
    print(name, *(f"{k} {v:.3f}" for k, v in zip(labels, figures, strict=False)), flush=True)


def ham(project, args):
    runs = []
    for seed in range(args.runs or 3):
        runs.append(ours(project, HAM, args.minutes, seed))
        show(f"seed {seed}:", runs[-1])
    show("median:", map(statistics.median, zip(*runs, strict=True)))
    if args.peer:
        show(f"plain at {args.peer} px:", theirs(project, HAM, args.minutes, args.peer))


def splits(folder, args):
    for data in SMALL:
        runs = []
        for split in range(args.runs or 5):
            project = Path(tempfile.mkdtemp(dir=folder))
            auroc, _, seconds = ours(project, data, args.minutes, split=split)
            runs.append((auroc, theirs(project, data, args.minutes, 224)[0]))
            print(
                f"  vitrail {auroc:.3f} in {seconds:.0f} s, plain {runs[-1][1]:.3f}",
                flush=True,
            )
        print("{}: vitrail {:.3f}, plain {:.3f}".format(data["manifest"], *np.mean(runs, axis=0)))


def predict(project, args):
    ours(project, HAM, args.minutes)
    folder, bundle = SHARED / "ham10000/images", project / "artifacts/train/bundle"
    own = timed(project, "vitrail", "predict", folder, "--out", "a.csv", "--model", "1")[1]
    plain = timed(project, *PLAIN, "predict", bundle, folder, "b.npy")[1]
    print(f"vitrail {own:.1f} s, plain {plain:.1f} s: {plain / own:.1f}x")
    table, rows = pd.read_csv(project / "a.csv"), rows_of(project, HAM)
    truth = table.input.map(rows[rows.side == "test"].groupby(rows.path.astype(str)).target.first())
    for name, scores in (
        ("vitrail", table.filter(regex="^p_")),
        ("plain", np.load(project / "b.npy")),
    ):
        auroc = roc_auc_score(truth.dropna(), np.asarray(scores)[truth.notna()], multi_class="ovr")
        print(f"{name}: test AUROC {auroc:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ham", "splits", "predict"])
    parser.add_argument("minutes", type=float)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--peer", type=int, metavar="SIZE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"ham": ham, "splits": splits, "predict": predict}[arguments.part](Path(scratch), arguments)
