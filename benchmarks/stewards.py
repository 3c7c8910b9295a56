"""Time what a data steward waits for.

    python benchmarks/stewards.py images --peer PYTHON   images a second, beside CleanVision
    python benchmarks/stewards.py table                  the 112,120-row NIH table
    python benchmarks/stewards.py scale                  10,000 and 100,000 synthetic images

PYTHON is an interpreter that has CleanVision. Each timing is of a fresh process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

SHARED = Path(__file__).parent.parent.parent / "shared" / "data"
SETS = ["ham10000/images", "covid-cxr/images", "nih-cxr14-1000", "bccd/JPEGImages"]

# Both time the work alone, after their imports, from a folder to the flagged files.
OURS = """
import sys, time
from pathlib import Path
import numpy as np
from vitrail.audit.oddities import oddities
from vitrail.data.digests import Cache, digest_sources
from vitrail.imaging.image import DecodeRecipe
from vitrail.data.listing import list_files
from vitrail.data.readings import take_readings
started, root = time.perf_counter(), Path(sys.argv[1])
files = list_files(root)[0]
sources = digest_sources(root, files, Cache(root, writable=False))
found = take_readings({s: root / f for s, f in zip(sources, files)}, DecodeRecipe(512))
rows, columns = np.array([shape[:2] for shape in found.arrays["shape"]]).T
oddities(found.arrays.assign(rows=rows, columns=columns), found.thumbnails)
print(len(files) / (time.perf_counter() - started))
"""
PEER = """
import os, sys, time
from cleanvision import Imagelab
started, lab = time.perf_counter(), Imagelab(data_path=sys.argv[1], verbose=False)
lab.find_issues(verbose=False, n_jobs=os.cpu_count())
print(len(lab.issues) / (time.perf_counter() - started))
"""


def rate(python, code, folder):
    env = os.environ | {"TQDM_DISABLE": "1"}
    return float(subprocess.check_output([python, "-c", code, folder], env=env).split()[-1])


def images(peer):
    with tempfile.TemporaryDirectory() as large:
        for path in sorted((SHARED / SETS[1]).iterdir())[:150]:
            grey = cv2.resize(cv2.imread(path, 0), (1024, 1024), interpolation=cv2.INTER_CUBIC)
            cv2.imwrite(Path(large, f"{path.stem}.png"), grey)
        folders = {name: SHARED / name for name in SETS} | {"1024 px PNG": large}
        for name, folder in folders.items():
            runs = [(rate(sys.executable, OURS, folder), rate(peer, PEER, folder)) for _ in "123"]
            ours, theirs = map(statistics.median, zip(*runs, strict=True))
            print(f"{name}: vitrail {ours:.0f}/s, CleanVision {theirs:.0f}/s, {ours / theirs:.1f}x")


def vitrail(project, *args):
    """The reply, the seconds, and the peak memory in GiB."""
    command, started = (
        [sys.executable, "-m", "vitrail", "--json", *map(str, args)],
        time.monotonic(),
    )
    with subprocess.Popen(command, cwd=project, stdout=-1, stderr=subprocess.DEVNULL) as process:
        reply = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 2**20
    if "error" in reply:
        sys.exit(reply["error"])
    return reply, time.monotonic() - started, peak


def table(_):
    manifest = SHARED / "nih-cxr14-manifest/Data_Entry_2017.csv.gz"
    for command in ("validate", "audit"):
        runs = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as project:
                vitrail(project, "init", "--manifest", manifest)
                runs.append(vitrail(project, command)[1])
        print(f"{command}, from a new project: {statistics.median(runs):.1f} s")


def write_images(export, numbers):
    for number in numbers:
        random = np.random.default_rng(number)
        layers = [cv2.resize(random.normal(size=(n, n)), (128, 128)) / n**0.5 for n in (4, 12, 48)]
        path = export / str(number % 3) / f"{number // 4}_{number % 4}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(path, (128 + 90 * sum(layers)).clip(0, 255).astype(np.uint8))


def scale(_):
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            export, project = Path(folder, "export"), Path(folder, "project")
            write_images(export, range(count))
            vitrail(folder, "init", project, "--manifest", export)
            reply, seconds, peak = vitrail(project, "audit")
            pairs = sum(found["kind"] == "duplicate" for found in reply["findings"])
            print(f"{count:,} images: {seconds:.0f} s, {peak:.1f} GiB, {pairs} false duplicates")
            sides, arrays = state(project)
            write_images(export, range(count, count + count // 100))
            _, seconds, peak = vitrail(project, "audit")
            now, grown = state(project)
            moved = (now[sides.index] != sides).sum()
            decoded = (~grown.isin(set(arrays))).sum()
            print(f"  1% more: {seconds:.0f} s, {peak:.1f} GiB, {decoded} decoded, {moved} moved")


def state(project):
    """Each case's side, and each image's shard. A decoded image lands in a new shard."""
    sides = pd.read_parquet(project / "artifacts/split/split.parquet").set_index("case").side
    return sides, pd.read_parquet(project / "artifacts/ingest/arrays.parquet").shard


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["images", "table", "scale"])
    parser.add_argument("--peer", default=sys.executable)
    args = parser.parse_args()
    {"images": images, "table": table, "scale": scale}[args.part](args.peer)
