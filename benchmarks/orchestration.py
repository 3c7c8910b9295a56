"""What users wait for besides the work: python benchmarks/orchestration.py

On a small synthetic project, with `vitrail up` running. Medians of several runs.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ruamel.yaml import YAML

from vitrail.data.phantom import write_cohort

VITRAIL = Path(sys.executable).with_name("vitrail")


def timed(folder, *args):
    started = time.perf_counter()
    done = subprocess.run([VITRAIL, "-C", folder, *args], capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr
    return time.perf_counter() - started, done.stdout


def new_project(folder, cohort):
    timed(folder.parent, "init", folder)
    params = (yaml := YAML(typ="safe")).load(folder / "params.yaml")
    params["data"]["manifest"] = str(cohort / "manifest.csv")
    params["train"] = {"steps": 6, "image_size": 32}
    yaml.dump(params, folder / "params.yaml")
    return folder


def main(root):
    write_cohort(cohort := root / "cohort", 300)
    host = new_project(root / "host", cohort)
    command = [VITRAIL, "-C", host, "up", "--prefect-port=0", "--mlflow-port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as up:
        os.environ["PREFECT_API_URL"] = up.stderr.readline().split()[1] + "/api"
        time.sleep(10)  # the worker is still starting
        added = []
        for n in range(3):
            # `gate` does the same nine steps without Prefect.
            bare = timed(new_project(root / f"bare-{n}", cohort), "gate")[0]
            seconds, reply = timed(
                project := new_project(root / f"flow-{n}", cohort), "--json", "run"
            )
            assert {own["status"] for own in json.loads(reply)["stages"]} == {"ran"}
            added.append(seconds - bare)
        print(f"Prefect adds {statistics.median(added):.1f} s to a roadmap of {bare:.0f} s")
        for args in (["--help"], ["status"], ["run"]):
            seconds = statistics.median(timed(project, *args)[0] for _ in range(5))
            print(f"{args[0]}: {seconds:.2f} s")
        up.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
