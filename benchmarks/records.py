"""The figures of `records` and `prognosis`.

python benchmarks/records.py folds DATA      # PhysioNet 2012, five folds, beside boosted trees
python benchmarks/records.py survival DATA   # its Survival column, beside lifelines
python benchmarks/records.py presets DATA    # every preset, on the MIMIC-IV demo
python benchmarks/records.py fusion DATA     # HAM10000, with and without age, sex and site
python benchmarks/records.py gaps            # synthetic: only the gaps between visits tell
python benchmarks/records.py reach           # synthetic: only an event 4,000 back tells
python benchmarks/records.py tokens          # synthetic: ten million events

DATA is the folder that holds the public data sets.
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

CHECKOUT = Path(__file__).parent.parent
sys.path.insert(0, str(CHECKOUT / "tests"))


def vitrail(folder, *args):
    command = [sys.executable, "-m", "vitrail", "-C", folder, "--json", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def project(folder, example, root, **changes):
    text = (CHECKOUT / "examples" / example / "params.yaml").read_text()
    params = YAML(typ="safe").load(text.replace("../../../shared/data", str(root.absolute())))
    for name, values in changes.items():
        params[name] = params.get(name, {}) | values
    folder.mkdir(exist_ok=True)
    YAML(typ="safe").dump(params, folder / "params.yaml")
    return folder


def summary_features(root):
    """Written without vitrail, as such baselines usually are."""
    lines = []
    with tarfile.open(root / "physionet2012/set-a.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            rows = archive.extractfile(member).read().decode().split()[2:]
            lines += [f"{Path(member.name).stem},{row}" for row in rows]
    events = pd.read_csv(io.StringIO("\n".join(lines)), names=["id", "time", "code", "value"])
    events = events[events.value != -1].assign(hour=events.time.str[:2].astype(int))
    by_code = events.groupby(["id", "code"])
    values = by_code.value.agg(["count", "first", "last", "min", "max", "mean", "std", "sum"])
    return values.assign(
        hour=by_code.hour.last(), change=values["last"] - values["first"]
    ).unstack()


def by_member(folder):
    """The test AUROC of each part of the trained model."""
    from sklearn.metrics import roc_auc_score

    from vitrail.data.bags import one_row_each
    from vitrail.models.predictor import load_predictor
    from vitrail.project.layout import Project
    from vitrail.release.registry import trained_bundle
    from vitrail.steps.prepare import cases_with_sides, open_store

    own = Project.at(folder)
    store, predictor = open_store(own), load_predictor(trained_bundle(own))
    test = one_row_each(cases_with_sides(own, store).query("side == 'test'"))
    records, members = list(map(predictor.prepare, store.inputs_of(test))), predictor.members
    outputs = members.by_member(records)[0]
    outputs["one network"] = members.through(members.networks[:1], records)[0]
    return {k: roc_auc_score(test.target == "1", v[:, 1] - v[:, 0]) for k, v in outputs.items()}


def folds(args, scratch):
    import lightgbm
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold

    outcomes = pd.read_csv(args.data / "physionet2012/Outcomes-a.txt")
    features, died = (
        summary_features(args.data).loc[outcomes.RecordID].to_numpy(),
        outcomes.iloc[:, -1],
    )
    peers = {
        "scikit-learn's boosted trees": HistGradientBoostingClassifier(
            learning_rate=0.02,
            max_iter=400,
            max_leaf_nodes=15,
            min_samples_leaf=30,
            l2_regularization=10,
            max_features=0.2,
            random_state=0,
        ),
        "LightGBM": lightgbm.LGBMClassifier(
            learning_rate=0.02,
            n_estimators=400,
            num_leaves=15,
            min_child_samples=30,
            reg_lambda=10,
            colsample_bytree=0.2,
            subsample=0.8,
            subsample_freq=1,
            verbose=-1,
        ),
    }
    rows = []
    for n, (train, test) in enumerate(
        StratifiedKFold(5, shuffle=True, random_state=0).split(features, died)
    ):
        manifest = scratch / f"{n}.csv"
        outcomes.assign(fold=np.where(outcomes.index.isin(test), "test", "train")).to_csv(
            manifest, index=False
        )
        where = {
            "manifest": str(manifest),
            "root": str(args.data.absolute() / "physionet2012"),
            "split": "fold",
        }
        folder = project(
            scratch / str(n), "physionet2012", args.data, data=where, train=json.loads(args.train)
        )
        started = time.monotonic()
        row = {
            "ensemble": vitrail(folder, "evaluate")["metrics"][0]["value"],
            "seconds": time.monotonic() - started,
        }
        for name, peer in peers.items():
            varies = pd.DataFrame(features[train]).nunique().to_numpy() > 1
            scores = peer.fit(features[train][:, varies], died[train]).predict_proba(
                features[test][:, varies]
            )[:, 1]
            row[name] = roc_auc_score(died[test], scores)
        rows.append(row | by_member(folder))
        print(rows[-1], flush=True)
    print(pd.DataFrame(rows).agg(["mean", "std"]).T.round(4))


def survival(args, scratch):
    from lifelines.utils import concordance_index

    folder = project(scratch, "physionet2012-survival", args.data)
    for own in vitrail(folder, "evaluate")["metrics"]:
        if not own["group"]:
            print(own)
    print(
        json.loads((folder / "artifacts/evaluate/evaluation.json").read_text())["details"][
            "yardsticks"
        ]
    )
    cases = pd.read_parquet(folder / "artifacts/evaluate/cases.parquet")
    times, ends = cases.target.str.split(expand=True).T.to_numpy()
    print("lifelines:", concordance_index(times.astype(float), -cases.risk, ends == "event"))


def show(result):
    for arm in result["arms"]:
        print(
            f"{arm['arm']:40} {arm['value']:.3f} ({arm['low']:.3f} to {arm['high']:.3f}), "
            f"{arm['steps']} steps"
        )


def each_of(models):
    return [part for name in models for part in ("--model", name)]


def presets(args, scratch):
    from vitrail.records.design import MODELS

    folder = project(scratch, "mimic-iv-demo", args.data, split={"validation": 0.25})
    show(vitrail(folder, "compare", "models", "--minutes", 0.15, *each_of(MODELS)))


def fusion(args, scratch):
    """Each arm is a whole run, scored on the same test patients."""
    for name, inputs in (
        ("image alone", []),
        ("with age, sex and site", ["age", "sex", "localization"]),
    ):
        kind = {"kind": "prognosis" if inputs else "classification"}
        own = {"problem": kind, "data": {"inputs": inputs}, "train": {"max_minutes": args.minutes}}
        folder = project(
            scratch, "ham10000-fused", args.data, evaluation={"stress_cases": 0}, **own
        )
        print(name, vitrail(folder, "evaluate")["metrics"][0], flush=True)


def synthetic(scratch, write, models, minutes):
    from histories import records_project

    folder = records_project(scratch / "project", write, split={"validation": 0.3, "test": 0.1})
    for finding in vitrail_audit(folder):
        vitrail(folder, "accept", finding, "--by", "benchmark", "--reason", "It is planted.")
    show(vitrail(folder, "compare", "models", "--minutes", minutes, *each_of(models)))


def vitrail_audit(folder):
    command = [sys.executable, "-m", "vitrail", "-C", folder, "--json", "audit"]
    findings = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
    return [own["id"] for own in findings if own["severity"] == "block"]


def gaps(args, scratch):
    from histories import write_gaps

    from vitrail.records.design import PRESETS

    synthetic(scratch, lambda folder: write_gaps(folder, 1000), PRESETS, 0.3)


def reach(args, scratch):
    from histories import write_needle

    synthetic(
        scratch, lambda folder: write_needle(folder, 400, 4000), ["behrt", "hi_behrt"], args.minutes
    )


def tokens(args, scratch):
    subprocess.run([sys.executable, __file__, "write_events", scratch], check=True)
    from vitrail.data.digests import Cache
    from vitrail.data.inventory import take_inventory
    from vitrail.data.manifest import own_manifest
    from vitrail.problem.config import Data
    from vitrail.records.packing import unpack
    from vitrail.records.tokens import Tokeniser

    data = Data(
        manifest="patients.csv", events="events.csv", patient="patient", label="died", until="seen"
    )
    started = time.monotonic()
    inventory = take_inventory(
        own_manifest(data, scratch),
        data,
        data.kind_for("records"),
        Cache(scratch, False),
        lambda _, ids: pd.Series(False, ids.index),
    )
    read, histories = time.monotonic(), list(unpack(inventory.records).histories.values())
    count = sum(map(len, Tokeniser.fit(histories, np.arange(len(histories)))(histories)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{count:,} tokens: {read - started:.1f} s to read and cut, "
        f"{time.monotonic() - started:.1f} s in all, {peak:.2f} GiB"
    )


def write_events(args, scratch):
    """A CSV file in no order: 100,000 patients, 5,000 codes, times to the second over ten years."""
    import pyarrow
    import pyarrow.csv

    random, count = np.random.default_rng(0), 10_000_000
    ids, codes = (
        np.array([f"{kind}{n:06}" for n in range(size)], object)
        for kind, size in (("P", 100_000), ("lab/", 5000))
    )
    chosen = (random.zipf(1.2, count) - 1) % len(codes)
    columns = {
        "patient": ids[random.integers(len(ids), size=count)],
        "time": np.datetime64("2010-01-01", "s") + random.integers(3650 * 86400, size=count),
        "code": codes[chosen],
        "value": pyarrow.array(random.lognormal(3, 1, count).round(2), mask=chosen % 2 == 1),
    }
    pyarrow.csv.write_csv(pyarrow.table(columns), args.data / "events.csv")
    patients = {"patient": ids, "seen": "2020-01-01", "died": random.integers(2, size=len(ids))}
    pd.DataFrame(patients).to_csv(args.data / "patients.csv", index=False)


if __name__ == "__main__":
    studies = (folds, survival, presets, fusion, gaps, reach, tokens, write_events)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=[own.__name__ for own in studies])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--train", default="{}", help="keys of `train`, as JSON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[arguments.study](arguments, Path(folder))
