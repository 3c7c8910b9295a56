"""`lineage` with 1,000 versions and a million predictions: python benchmarks/lineage.py PROJECT

The history is synthetic: the project's first promotion, and one prediction, many times over.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from vitrail.monitoring.log import PredictionLog
from vitrail.project import database
from vitrail.project.chain import LEDGER, next_entry
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger

VERSIONS, PREDICTIONS = 1000, 1_000_000


def fill(project):
    ledger, signer, last = read_ledger(project), load_key(project).signer, LEDGER.last(project)
    events = [
        ledger.events(name, 1)[0]
        for name in ("trained", "evaluated", "scored", "judged", "promoted")
    ]
    events.append({"event": "deployed", "challenger": None, "share": 0})
    rows, start = [], time.time() - 86_400 * VERSIONS
    for version in range(len(ledger.models) + 1, VERSIONS + 1):
        day = datetime.fromtimestamp(start + 86_400 * version, UTC).isoformat(timespec="seconds")
        own = {"version": version, "bundle": f"{version:064x}", "replaces": version - 1}
        for event in events:
            last = LEDGER.seal(next_entry(last, event | own) | {"time": day}, signer)
            rows.append(last._asdict())
    with database.transaction(project) as connection:
        connection.execute(database.ledger.insert(), rows)
    record = {"results": dict.fromkeys(map(str, range(30)), 1 / 3)}  # as large as a real one
    with PredictionLog(project) as log:
        for version in range(1, VERSIONS + 1):
            row = {"time": time.time(), "model": version, "role": "champion", "record": record}
            ids = [str(uuid.uuid4()) for _ in range(PREDICTIONS // VERSIONS)]
            log.add([row | {"id": id_, "patient": id_} for id_ in ids])
    return {
        "a version": "500",
        "a prediction": ids[0],
        "a date": rows[len(rows) // 2]["entry"].split('"time": "')[1][:10],
    }


def main(source):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        shutil.copytree(
            source.state, project.state, ignore=shutil.ignore_patterns("archive", "mlflow")
        )
        shutil.copy(source.params, project.params)
        for name, asked in fill(project).items():
            command, times = (
                [Path(sys.executable).with_name("vitrail"), "-C", folder, "lineage", asked],
                [],
            )
            for _ in range(5):
                started = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                times.append(time.perf_counter() - started)
            print(f"From {name}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main(Project.at(sys.argv[1]))
