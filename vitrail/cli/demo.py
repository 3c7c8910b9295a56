"""`demo`: the roadmap on a synthetic cohort, then an ordinary batch and a shifted one."""

import logging
from argparse import Namespace

from vitrail.cli.monitor import batch_summary
from vitrail.cli.reply import Reply
from vitrail.cli.run import run_pipeline
from vitrail.data.phantom import write_cohort
from vitrail.errors import CheckFailed, InputError
from vitrail.project.setup import create_project
from vitrail.steps import monitor

log = logging.getLogger(__name__)

_BATCH_PATIENTS = 150


def demo(args: Namespace) -> Reply:
    if args.folder.is_dir() and any(args.folder.iterdir()):
        raise InputError(f"{args.folder}: expected a new or empty folder. Choose another.")
    project, _ = create_project(args.folder)
    roadmap = run_pipeline(project, "roadmap")
    if not roadmap.data["promoted"]:
        return roadmap
    data, lines = dict(roadmap.data), list(roadmap.lines)
    batches = {"usual": "the usual sites", "shifted": "a new, brighter and noisier X-ray unit"}
    for seed, (name, origin) in enumerate(batches.items(), start=1):
        log.info("Monitoring a synthetic batch from %s.", origin)
        folder = project.root / "synthetic" / name
        write_cohort(folder, _BATCH_PATIENTS, seed, faults=False, shifted=name == "shifted")
        data[name] = monitor.check_batch(project, folder / "manifest.csv")
        monitor.record_alerts(project, data[name])
        lines += ["", f"A synthetic batch from {origin}:", *batch_summary(data[name]).lines]
    as_expected = data["shifted"]["alerts"] and not data["usual"]["alerts"]
    return Reply(data, lines, 0 if as_expected else CheckFailed.exit_code)
