"""Time every command, flow and endpoint, for every kind, on synthetic cohorts of two sizes.

    python benchmarks/everything.py [--kinds KIND ...] [--sizes small large] [--jobs N]

Each command is a process of its own, as a user would start it. Memory is the peak of its whole
process tree, with shared pages counted once. Training is held to a few steps from random weights,
since its time is a budget. A small cohort has 100 patients, and a large one ten times as many as
the tests use for its kind. A batch or delivery is a tenth of the cohort, and at least 40 other
patients. What does not depend on the kind is timed on classification. With `--jobs`, each job gets
its own cores.

Rows go to `--results` as they come. A kind and size that is complete there is not run again.
It needs Linux, the dev extra, and Orthanc for `fetch`.
"""

import argparse
import json
import multiprocessing
import os
import re
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import requests

CHECKOUT = Path(__file__).parent.parent
sys.path.insert(0, str(CHECKOUT / "tests"))

from helpers import BIN, configure, eventually, new_project  # noqa: E402
from histories import FORMS, write_clinic  # noqa: E402
from reported import write_reported  # noqa: E402
from servers import Orthanc  # noqa: E402
from shapes import CODES, DENSE, NAMES, write_scenes  # noqa: E402

from vitrail.data.phantom import write_cohort  # noqa: E402
from vitrail.kinds import KINDS  # noqa: E402

SEED, STEPS, REQUESTS = 71, 5, 20  # no test uses this seed or the next
ANY, DEMO, COMPLETE = "any kind", "demo", "complete"
SIZES = ("small", "large")
BY = ("--by", "benchmark", "--reason", "timing")
TOKEN = secrets.token_hex(16)


@dataclass(frozen=True)
class Cohort:
    write: Callable[[Path, int, int], None]  # a folder, how many patients, and a seed
    usual: int  # patients
    metric: str
    data: dict
    train: dict = field(default_factory=lambda: {"image_size": 64})
    manifest: str = "manifest.csv"


def phantoms(folder, count, seed):
    write_cohort(folder, count, seed, faults=False)


def scenes(folder, count, seed):
    write_scenes(folder, count, first=seed * 10**6)


def dense(kind):
    own, metric = DENSE[kind]
    if "mask" in own.get("label", ""):
        own = own | {"label_map": dict(zip(map(str, CODES), NAMES, strict=True))}
    return Cohort(scenes, 80, metric, {"image": "images/{name}.png"} | own)


PORTRAIT = {"image": "images/{patient}.png"}
CLINIC = {"events": "events.csv", "until": "seen", "inputs": ["age", "sex"]}
COHORTS = {
    "classification": Cohort(
        phantoms,
        300,
        "auroc",
        {"image": "images/{file}", "patient": "patient_id", "label": "finding"}
        | {"positive": "opacity", "attributes": ["sex", "age"], "acquisition": ["site"]},
    ),
    "multilabel": Cohort(
        write_reported, 300, "auroc", PORTRAIT | {"label": "drawn", "negative": "none"}
    ),
    **{kind: dense(kind) for kind in DENSE},
    "records": Cohort(write_clinic, 240, "auroc", CLINIC | {"label": "died"}, {}, "patients.csv"),
    "prognosis": Cohort(
        write_clinic,
        240,
        "c_index",
        CLINIC | PORTRAIT | FORMS["survival"][1],
        manifest="patients.csv",
    ),
    "image-text": Cohort(write_reported, 128, "auroc", PORTRAIT | {"text": "report"}),
    "report": Cohort(write_reported, 128, "f1", PORTRAIT | {"text": "report"}),
}


class Process:
    """A command, with the peak memory of it and its descendants."""

    def __init__(self, folder, args, scratch):
        self.out, self.err = (scratch / f"{secrets.token_hex(4)}.{end}" for end in ("out", "err"))
        self.started, self.peak, self._ended = time.monotonic(), 0, threading.Event()
        with self.out.open("w") as out, self.err.open("w") as err:
            command = [BIN / "vitrail", "--json", *map(str, args)]
            self.child = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        # Looking costs time, so a long command is looked at less often.
        while not self._ended.wait(min(0.05 + (time.monotonic() - self.started) / 20, 0.4)):
            with suppress(psutil.Error):
                tree = [own := psutil.Process(self.child.pid), *own.children(recursive=True)]
                self.peak = max(self.peak, sum(p.memory_full_info().pss for p in tree))

    def wait(self):
        self.child.wait()
        self._ended.set()
        if self.child.returncode not in (0, 3):  # 3 is a check that said no
            raise RuntimeError(f"{self.child.args[2:]}: {self.err.read_text()[-2000:]}")
        return json.loads(self.out.read_text())


class Bench:
    """One project, of one kind and size."""

    def __init__(self, kind, size, scratch, results):
        self.kind, self.size, self.scratch, self.results = kind, size, scratch, results
        self.project, self.batch = scratch / "project", scratch / "batch"
        self.heading = kind

    def note(self, name, seconds=None, peak=None):
        row = {"kind": self.kind, "size": self.size, "heading": self.heading, "name": name}
        with self.results.open("a") as file:
            print(json.dumps(row | {"seconds": seconds, "peak": peak}), file=file)

    def time(self, name, *args, folder=None):
        """By default, `name` is the command too."""
        process = Process(folder or self.project, args or name.split(), self.scratch)
        reply = process.wait()
        self.note(name, time.monotonic() - process.started, process.peak)
        return reply

    @contextmanager
    def running(self, name, ready, *args):
        """Times it until it says what `ready` matches. Yields it, and the match."""
        process = Process(self.project, args, self.scratch)

        def said():
            if process.child.poll() is not None:
                raise RuntimeError(f"{name}: {process.err.read_text()[-2000:]}")
            return re.search(ready, process.err.read_text())

        try:
            found = eventually(said, 300)
            self.note(f"{name}, until ready", time.monotonic() - process.started, process.peak)
            yield process, found
        finally:
            process.child.send_signal(signal.SIGTERM)
            process.child.wait()
        process.wait()


def make_project(bench):
    cohort = COHORTS[bench.kind]
    where = {
        "manifest": f"../export/{cohort.manifest}",
        "patient": "patient",
        "attributes": ["sex"],
    }
    patients = 100 if bench.size == "small" else 10 * cohort.usual
    cohort.write(bench.scratch / "export", patients, SEED)
    cohort.write(bench.batch, max(40, patients // 10), SEED + 1)
    # Such a short training must not fail a gate, or there would be no champion to time.
    off = ("non_inferiority", "fairness", "group_floor", "lead", "ceiling", "calibration", "stress")
    configure(
        new_project(bench.project, bench.kind, **where | cohort.data),
        train={"steps": STEPS, "pretrained": False} | cohort.train,
        gates={name: {} for name in off}
        | {"floor": {cohort.metric: 0}, "min_patients": 5, "approval": "required"},
    )
    return bench.batch / cohort.manifest


def uploads(bench, manifest):
    """The files and fields of some requests."""
    data, table = COHORTS[bench.kind].data, pd.read_csv(manifest, dtype=str)[: REQUESTS + 1]
    rows, files = table.to_dict("records"), [[] for _ in table.index]
    for row, own in zip(rows, files, strict=True):
        if "events" in data:
            events = pd.read_csv(bench.batch / data["events"], dtype=str)
            own.append(events[events.patient == row["patient"]].to_csv(index=False).encode())
        if "image" in data:
            own.append((bench.batch / data["image"].format(**row)).read_bytes())
    if bench.kind == "registration":
        files = [own + files[n - 1] for n, own in enumerate(files)]
    fields = table.filter(["seen", "age", "sex"]).to_dict("records")
    return list(zip(files, fields, strict=True))


def endpoints(bench, manifest):
    """Returns the id of an answer."""
    first, *cases = uploads(bench, manifest)
    with (
        bench.running("serve", r"Serving at (\S+)", "serve", "--port", 0) as (process, found),
        requests.Session() as session,
    ):
        session.headers["Authorization"] = f"Bearer {TOKEN}"

        def call(name, path, asked, **more):
            seconds = []
            for files, fields in asked:
                parts, started = [("file", own) for own in files], time.monotonic()
                method = "POST" if files else "GET"
                reply = session.request(method, found[1] + path, data=fields | more, files=parts)
                seconds.append(time.monotonic() - started)
                if not reply.ok:
                    raise RuntimeError(f"{name}: {reply.text}")
            bench.note(name, statistics.median(seconds), process.peak)
            return reply

        call("POST /v1/predict, the first", "/v1/predict", [first])
        answer = call("POST /v1/predict", "/v1/predict", cases).json()
        call("POST /v1/predict, with a heat map", "/v1/predict", cases[:3], heat_map="true")
        if bench.kind == "classification":
            bench.heading = ANY
            for path in ("/", "/serve.js", "/openapi.json", "/healthz", "/metrics"):
                call(f"GET {path}", path, [([], {})] * REQUESTS)
            bench.heading = bench.kind
    return answer["id"]


def of_the_kind(bench, manifest):
    for stage in bench.time("run")["stages"]:
        if stage["name"] != "define":
            bench.note(f"run: its step {stage['name']}", stage["seconds"])
    bench.time("approve", "approve", 1, *BY)
    bench.time("audit --input", "audit", "--input", manifest)
    cases = manifest
    if bench.kind == "registration":
        images = sorted((bench.batch / "images").iterdir())
        pairs = pd.DataFrame({"moving": images, "fixed": np.roll(images, 1)})
        pairs.to_csv(cases := bench.batch / "pairs.csv", index=False)
    out = {"detection": "out.json"}.get(bench.kind, "out" if bench.kind in DENSE else "out.csv")
    bench.time("predict", "predict", cases, "--out", bench.scratch / out)
    bench.time("monitor --input", "monitor", "--input", cases)
    answer = endpoints(bench, manifest)
    if bench.kind == "image-text":
        image = min((bench.batch / "images").iterdir())
        bench.time("search --text", "search", "--text", "The heart is enlarged.")
        bench.time("search --text, again", "search", "--text", "There is a nodule.")
        bench.time("search --image", "search", "--image", image)
        bench.time("export an encoder", "export", "--out", bench.scratch / "e.safetensors")
    bench.time("verify")
    bench.time("reproduce", "reproduce", 1)
    bench.time("compare groups")
    return answer


def about_data(bench, manifest):
    export, image = bench.scratch / "export", min((bench.batch / "images").iterdir())
    bench.time("init", "init", bench.scratch / "empty")
    bench.time(
        "init --manifest", "init", bench.scratch / "new", "--manifest", export / manifest.name
    )
    bench.time("inspect", "inspect", image)
    bench.time("run, with nothing to do", "run")
    for command in ("status", "validate", "evaluate", "gate"):
        bench.time(command)
    finding = next(own for own in bench.time("audit")["findings"] if own["severity"] != "block")
    bench.time("accept", "accept", finding["id"], *BY)
    bench.time("validate --input", "validate", "--input", manifest)
    bench.time("step define")
    bench.time("predict, one image", "predict", image, "--out", bench.scratch / "one.csv")
    bench.time("export a model as ONNX", "export", "--out", bench.scratch / "model.onnx")
    bench.time("obfuscate", "obfuscate", manifest, "--out", bench.scratch / "scrambled")

    table = pd.read_csv(export / manifest.name)
    random, ill = np.random.default_rng(SEED), table.finding == "opacity"
    scores = table.assign(patient=table.patient_id, label=ill.astype(int))
    scores["score"] = 1 / (1 + np.exp(random.normal(1 - 2 * ill)))
    scores.to_csv(vendor := bench.scratch / "vendor.csv", index=False)
    configure(bench.project, data={"positive": "1"})
    for command in ("evaluate", "gate"):
        bench.time(f"{command} --predictions", command, "--predictions", vendor)
    configure(bench.project, data={"positive": "opacity"})


def in_operation(bench, manifest, answer):
    (labels := bench.scratch / "labels.csv").write_text(f"id,label\n{answer},clear\n")
    bench.time("monitor --labels", "monitor", "--labels", labels)
    bench.time("run monitor")
    export, more = bench.scratch / "export", pd.read_csv(manifest)
    table = pd.read_csv(export / manifest.name)
    for name in (more := more[: len(table) // 100]).file:
        shutil.copy(bench.batch / "images" / name, export / "images")
    pd.concat([table, more]).to_csv(export / manifest.name, index=False)
    bench.time("run prepare, with 1% more images", "run", "prepare")
    bench.time("run train")
    bench.time("run retrain, with only the gate to do", "run", "retrain")
    bench.time("approve, a second model", "approve", 2, *BY)
    bench.time("rollback", "rollback", *BY)
    configure(bench.project, problem={"limits": "For timing only."})
    bench.time("run define")
    for command in ("lineage", "diff 1 2", "accesses", "doctor"):
        bench.time(command)
    bench.time("export a pack", "export", "--out", pack := bench.scratch / "pack.zip")
    bench.time("verify a pack", "verify", pack)


def upkeep(bench):
    remote = [BIN / "dvc", "-q", "remote", "add", "-d", "store", bench.scratch / "remote"]
    subprocess.run(remote, cwd=bench.project, check=True, capture_output=True)
    bench.time("push")
    bench.time("push, with nothing new", "push")
    shutil.rmtree(bench.project / ".dvc/cache/files")
    bench.time("pull")
    bench.time("backup", "backup", "--out", backup := bench.scratch / "backup.tar")
    bench.time("restore", "restore", backup, bench.scratch / "restored", folder=bench.scratch)
    bench.time("gc", "gc", "--keep", 0, "--confirm")
    bench.time("patient", "patient", patient := f"SYNTHETIC-{SEED}-00001")
    bench.time("withdraw", "withdraw", patient, "--confirm", *BY)
    configure(bench.project, encryption={"keys": str(bench.scratch / "keys")})
    bench.time("rekey")
    caller = {"role": "radiologist", "site": "north", "purpose": "treatment"}
    configure(bench.project, serve={"access": {"allow": [caller]}})
    bench.time("token", "token", "caller", *(f"--{key}={own}" for key, own in caller.items()))
    bench.time("weights, already fetched", "weights")
    with Orthanc(bench.scratch / "pacs") as pacs:
        pacs.upload((bench.batch / "images").iterdir())
        configure(bench.project, hospital={"dicomweb": pacs.dicomweb, "cohort": {}})
        bench.time("fetch")
    with bench.running("up", "Ctrl-C", "up", "--prefect-port=0", "--mlflow-port=0"):
        bench.time("deploy")


def measure(task):
    """True if all of it ran."""
    kind, size, results = task
    with tempfile.TemporaryDirectory(prefix="vitrail-") as folder:
        bench = Bench(kind, size, Path(folder), results)
        os.environ.update(VITRAIL_TOKEN=TOKEN, VITRAIL_WITHDRAWALS=f"{folder}/withdrawals")
        try:
            if kind == DEMO:
                bench.time("demo, with a minute of training", "demo", "demo", folder=folder)
            else:
                answer = of_the_kind(bench, manifest := make_project(bench))
            if kind == "classification":
                bench.heading = ANY
                about_data(bench, manifest)
                in_operation(bench, manifest, answer)
                upkeep(bench)
        except Exception:
            print(f"{kind}, {size}: {traceback.format_exc()}", file=sys.stderr)
            return False
        bench.note(COMPLETE)
    return True


def take_cores(shares):
    os.sched_setaffinity(0, cores := shares.get())
    os.environ["OMP_NUM_THREADS"] = str(len(cores))


def saved(results):
    lines = results.read_text().splitlines() if results.exists() else []
    return [json.loads(line) for line in lines]


def cell(row):
    if row is None:
        return " | "
    seconds, peak = row["seconds"], row["peak"]
    took = f"{1000 * seconds:.1f} ms" if " /" in row["name"] else f"{seconds:.1f} s"
    return f"{took} | {f'{peak / 2**30:.2f}' if peak else ''}"


def print_table(rows, sizes):
    table = {}
    for row in sorted(rows, key=lambda row: [*COHORTS, ANY, DEMO].index(row["heading"])):
        if row["name"] != COMPLETE and row["size"] in sizes:
            table.setdefault((row["heading"], row["name"]), {})[row["size"]] = row
    print("| Kind | What |", *(f"{size.capitalize()} | GiB |" for size in sizes))
    print("|---" * (2 + 2 * len(sizes)) + "|")
    for (heading, name), own in table.items():
        print(f"| {heading} | {name} |", *(f"{cell(own.get(size))} |" for size in sizes))


def main():
    if missing := set(KINDS) - set(COHORTS):
        sys.exit(f"COHORTS lacks {', '.join(missing)}.")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kinds", nargs="+", choices=[*COHORTS, DEMO], default=[*COHORTS, DEMO])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build/everything.jsonl")
    args = parser.parse_args()
    (results := args.results.resolve()).parent.mkdir(parents=True, exist_ok=True)
    done = {(row["kind"], row["size"]) for row in saved(results) if row["name"] == COMPLETE}
    tasks = [
        (kind, size, results)
        for size in args.sizes
        for kind in args.kinds
        if (kind, size) not in done and (kind != DEMO or size == args.sizes[0])
    ]
    # The longest go first, so that the jobs end together.
    tasks.sort(key=lambda task: (task[0] != "classification", task[1] != "large"))
    cores, shares = sorted(os.sched_getaffinity(0)), multiprocessing.SimpleQueue()
    if not 0 < args.jobs <= len(cores):
        parser.error(f"--jobs: expected 1 to {len(cores)}")
    for job in range(args.jobs):
        shares.put(cores[job :: args.jobs])
    with multiprocessing.Pool(args.jobs, take_cores, [shares]) as pool:
        failures = list(pool.imap_unordered(measure, tasks)).count(False)
    print_table(saved(results), args.sizes)
    large = ", ".join(f"{kind} {10 * own.usual:,}" for kind, own in COHORTS.items())
    print(f"\nPatients in a large cohort: {large}.")
    print(f"Cores for each command: {len(cores) // args.jobs}. The demo has its own cohort.")
    sys.exit(f"{failures} did not finish. The causes are above." if failures else None)


if __name__ == "__main__":
    main()
