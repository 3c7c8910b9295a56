"""The speed and memory of evaluation, on synthetic scores in 6 groups.

python benchmarks/evaluation.py peer PYTHON    beside Fairlearn, which that interpreter must have
python benchmarks/evaluation.py table ROWS     the whole command `vitrail gate --predictions`
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def scores(rows, per_patient=1):
    random = np.random.default_rng(0)
    patient = np.arange(rows) // per_patient
    label = (random.random(rows) < 0.3)[patient].astype(int)
    score = 1 / (1 + np.exp(-(1.47 * (1.47 * label + random.normal(size=rows)) - 1.93)))
    site = np.array(list("ABCDEF"))[random.integers(0, 6, rows)][patient]
    return pd.DataFrame({"patient": patient, "label": label, "score": score, "site": site})


def with_fairlearn():
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import roc_auc_score

    table, started = scores(20_000), time.perf_counter()
    frame = MetricFrame(
        metrics=roc_auc_score,
        y_true=table.label,
        y_pred=table.score,
        sensitive_features=table.site,
        n_boot=2000,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )
    print(time.perf_counter() - started, *(own["A"] for own in frame.by_group_ci))


def with_vitrail(metrics):
    from scipy import sparse  # noqa: F401 (imports are off the clock for both)

    from vitrail.kinds.scored_labels import ScoredLabels
    from vitrail.stats import bootstrap
    from vitrail.stats.estimates import estimate_all

    bootstrap._weights.cache_clear()
    table, started = scores(20_000), time.perf_counter()
    score = table[["score"]].to_numpy()
    scored = ScoredLabels(("1",), table[["label"]].to_numpy(bool), score > 0.5, score, metrics)
    found = estimate_all(scored, table.patient, {"site": table.site})
    first = next(e for e in found if e.group)
    return time.perf_counter() - started, first.low, first.high


def peer(python):
    from vitrail.kinds.labels import LabelKind

    out = subprocess.run(
        [python, __file__, "fairlearn"], capture_output=True, text=True, check=True
    )
    theirs = tuple(map(float, out.stdout.split()))
    results = {"Fairlearn, AUROC": theirs}
    for name, metrics in (("AUROC", ("auroc",)), ("all 9 metrics", LabelKind.metrics)):
        results[f"vitrail, {name}"] = sorted(with_vitrail(metrics) for _ in range(3))[1]
    for name, (seconds, low, high) in results.items():
        print(
            f"{name}: {seconds:.2f} s, {theirs[0] / seconds:.0f}x; site A {low:.4f} to {high:.4f}"
        )


def table(rows):
    with tempfile.TemporaryDirectory() as folder:
        own = scores(int(rows), per_patient=2)
        own = own.assign(sex=np.where(own.patient % 2, "F", "M"), age=own.patient * 7 % 71 + 18)
        own.assign(patient="P" + own.patient.astype(str)).to_csv(f"{folder}/t.csv", index=False)
        Path(folder, "params.yaml").write_text("data: {attributes: [site, sex, age]}")
        command = ["vitrail", "-C", folder, "gate", "--predictions", "t.csv", "--report", "t.html"]
        started = time.perf_counter()
        verdict = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()[0]
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"{int(rows):,} rows: {time.perf_counter() - started:.1f} s, {memory:.2f} GiB. {verdict}")


if __name__ == "__main__":
    {"peer": peer, "table": table, "fairlearn": with_fairlearn}[sys.argv[1]](*sys.argv[2:])
