"""`vitrail serve` beside `mlflow models serve`, on a project whose champion takes JPEG or PNG.

    python benchmarks/serving.py PROJECT [--seconds 10] [--requests 20000]

It works on a copy of the project. The callers run on the same cores as the servers.
"""

import argparse
import asyncio
import base64
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import pandas as pd
import psutil
import requests

from vitrail.data.ingest import paths_of
from vitrail.data.inventory import Inventory
from vitrail.data.manifest import source_paths
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger

BIN, TOKEN = Path(sys.executable).parent, "benchmark"


@contextmanager
def running(command, health, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"} | environment
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(
        [*command, "--port", str(port)], env=environment, start_new_session=True, **quiet
    )
    try:
        started = time.monotonic()
        while server.poll() is None:
            with suppress(OSError):
                if requests.get(f"http://127.0.0.1:{port}{health}", timeout=5).ok:
                    break
            time.sleep(0.1)
        yield port, psutil.Process(server.pid), time.monotonic() - started
    finally:
        os.killpg(server.pid, 9)


def raw(path, **content):
    own = requests.Request("POST", f"http://127.0.0.1{path}", **content).prepare()
    headers = {"Host": "127.0.0.1", "Authorization": f"Bearer {TOKEN}", **own.headers}
    lines = [f"POST {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + own.body


def load(port, messages, clients, seconds=1e9):
    """Each client sends its next request when the last is answered. Bare sockets cost least."""
    waiting, times, replies = iter(messages), [], []

    async def client(until):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for message in waiting:
            started = time.perf_counter()
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            assert head.startswith(b"HTTP/1.1 200"), body
            times.append(time.perf_counter() - started)
            replies.append(body)
            if started > until:
                break
        writer.close()

    async def everyone():
        await asyncio.gather(*(client(time.perf_counter() + seconds) for _ in range(clients)))

    started = time.perf_counter()
    asyncio.run(everyone())
    return len(times) / (time.perf_counter() - started), 1000 * statistics.median(times), replies


def measure(name, port, messages, seconds, start_up):
    load(port, cycle(messages), 16, 5)
    rounds = [[load(port, cycle(messages), n, seconds / 3) for n in (16, 1)] for _ in range(3)]
    rate = statistics.median(many[0] for many, _ in rounds)
    latency = statistics.median(one[1] for _, one in rounds)
    print(
        f"{name}: {rate:.0f} requests/s at 16 clients, median {latency:.1f} ms at 1, starts in "
        f"{start_up:.1f} s"
    )
    return rate, latency


def ours(project, files, expected, args):
    command = [BIN / "vitrail", "-C", project.root, "serve"]
    messages = [raw("/v1/predict", files={"file": own}) for own in files]
    with running(command, "/healthz", VITRAIL_TOKEN=TOKEN) as (port, process, start_up):
        figures = measure("vitrail", port, messages, args.seconds, start_up)
        scores = pd.DataFrame(json.loads(body)["scores"] for body in load(port, messages, 1)[2])
        difference = abs(scores.add_prefix("p_") - expected.filter(like="p_")).max(axis=None)
        print(f"  {len(scores)} test files: scores at most {difference:.1g} from evaluate's")
        if args.requests:
            before = process.memory_info().rss
            load(port, islice(cycle(messages), args.requests), 16)
            growth = process.memory_info().rss / before - 1
            print(f"  memory: {before >> 20} MiB, {growth:+.1%} after {args.requests:,} requests")
    return figures


def theirs(project, files, scratch, seconds):
    import mlflow
    from mlflow.types import ColSpec, Schema

    ledger = read_ledger(project)
    mlflow.pyfunc.save_model(
        scratch / "plain",
        python_model=str(Path(__file__).with_name("plain_pyfunc.py")),
        artifacts={"bundle": str(project.bundle(ledger.identity(ledger.champion)))},
        pip_requirements=[],
        signature=mlflow.models.ModelSignature(Schema([ColSpec("binary", "image")])),
    )
    records = ([{"image": base64.b64encode(own).decode()}] for own in files)
    messages = [raw("/invocations", json={"dataframe_records": own}) for own in records]
    command = [BIN / "mlflow", "models", "serve", "-m", scratch / "plain", "--env-manager", "local"]
    cores = str(len(os.sched_getaffinity(0)))
    set_ups = {
        "mlflow, defaults": ([], {}),
        "mlflow, a one-thread worker for each core": (
            ["--workers", cores],
            {"OMP_NUM_THREADS": "1"},
        ),
    }
    for name, (options, environment) in set_ups.items():
        with running(command + options, "/ping", **environment) as (port, _, start_up):
            yield name, measure(name, port, messages, seconds, start_up)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--alone", action="store_true", help="without the peer")
    args = parser.parse_args()
    source = Project.at(args.project)
    expected = pd.read_parquet(source.artifact("evaluate") / "cases.parquet")
    root = source_paths(load_config(source.params).data, source.root)[1]
    paths = paths_of(Inventory.load(source.artifact("scan")), root)
    files = [paths[digest].read_bytes() for digest in expected.source]
    with tempfile.TemporaryDirectory(dir=source.root.parent) as folder:
        project = Project(Path(folder, "project"))
        shutil.copytree(source.state, project.state)
        shutil.copy(source.params, project.params)
        rate, latency = ours(project, files, expected, args)
        peers = [] if args.alone else dict(theirs(project, files, Path(folder), args.seconds))
    for name in peers:
        print(
            f"Against {name}: {rate / peers[name][0]:.1f}x the rate, "
            f"{latency / peers[name][1]:.2f}x the latency"
        )


if __name__ == "__main__":
    main()
