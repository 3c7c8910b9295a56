"""Stage 2: scan, ingest, validate, split and audit."""

import logging
from dataclasses import asdict

import pandas as pd

from vitrail.audit import run_audit
from vitrail.audit.findings import Audited
from vitrail.audit.representation import patient_counts
from vitrail.data import ingest as ingestion
from vitrail.data.inventory import Inventory, take_inventory
from vitrail.data.manifest import source_paths
from vitrail.data.split import load_split, save_split, sides_to_record, split_cases
from vitrail.data.store import Store
from vitrail.data.suite_table import suite_table
from vitrail.errors import CheckFailed
from vitrail.files import Json, read_record, sha256_json, write_bytes, write_record
from vitrail.kinds import KINDS
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data, Split
from vitrail.problem.suites import load_suites
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.sides import record_sides, recorded_sides
from vitrail.release.ledger import read_ledger
from vitrail.reports import REPORT, write_report
from vitrail.steps.define import step_config

log = logging.getLogger(__name__)

FORMAT = 1
SYNTHETIC_MANIFEST = "synthetic/manifest.csv"  # as the starter params.yaml has it


class DataRejected(CheckFailed):
    """A suite failed or a finding blocks. The step's result and report say which."""


def _settings(project: Project, step: str) -> tuple[Data, type[Kind]]:
    config = step_config(project, step)
    return Data.model_validate(config["data"]), KINDS[config["kind"]]


def open_store(project: Project) -> Store:
    return Store(project.artifact("ingest"))


def cases_with_sides(project: Project, store: Store) -> pd.DataFrame:
    return load_split(store.cases, project.artifact("split"))


def awaits_synthetic_cohort(project: Project, data: Data) -> bool:
    folder = (project.root / SYNTHETIC_MANIFEST).parent
    return data.manifest == SYNTHETIC_MANIFEST and not folder.exists()


def scan(project: Project) -> None:
    data, kind = _settings(project, "scan")
    if awaits_synthetic_cohort(project, data):
        from vitrail.data.phantom import write_cohort

        log.info("Generating the synthetic cohort that params.yaml points at.")
        write_cohort((project.root / SYNTHETIC_MANIFEST).parent)
    inventory = take_inventory(data, kind, project.root, project.digest_cache)
    for name, content in inventory.files().items():
        write_bytes(project.artifact("scan") / name, content)


def ingest(project: Project) -> None:
    data, kind = _settings(project, "ingest")
    inventory, root = Inventory.load(project.artifact("scan")), source_paths(data, project.root)[1]
    pseudonyms = load_key(project).pseudonyms
    ingestion.ingest(inventory, data, kind, root, pseudonyms, project.artifact("ingest"))


def validate(project: Project) -> None:
    from vitrail.backends.expectations import run_suites

    suites = load_suites(project.suites)
    inventory, store = Inventory.load(project.artifact("scan")), open_store(project)
    table = suite_table(inventory, store, _settings(project, "validate")[0])
    checks = run_suites(suites, table)
    failures = [check for check in checks if not check["success"]]
    unreadable = inventory.rows[~table.image_readable]
    problems = unreadable.source.map(store.arrays.problem).fillna("no such file")
    result = {
        "success": not failures,
        "cases": len(table),
        "patients": int(table.patient.nunique()),
        "failures": failures,
        "checks": checks,
        "unreadable": [f"{f}: {why}" for f, why in zip(unreadable.image, problems, strict=True)],
    }
    objections = [f"{failure['suite']}: {failure['message']}" for failure in failures]
    _conclude(project, "validate", store, result, objections)


def split(project: Project) -> None:
    config, store = step_config(project, "split"), open_store(project)
    # A model binds the sides for good. Before one exists, a change of plan starts afresh.
    supplied = store.cases.supplied_side.tolist() if any(store.cases.supplied_side) else None
    basis = sha256_json([config["split"], config["basis"], supplied])
    recorded = recorded_sides(project, basis, binding=bool(read_ledger(project).models))
    table = split_cases(store.cases, store.kind, Split.model_validate(config["split"]), recorded)
    sides = sides_to_record(store.cases.merge(table, on="case"))
    record_sides(project, {key: side for key, side in sides.items() if key not in recorded})
    save_split(table, project.artifact("split"))


def audit(project: Project) -> None:
    inventory, store = Inventory.load(project.artifact("scan")), open_store(project)
    names = inventory.rows[["image"]].assign(
        case=load_key(project).pseudonyms("case", inventory.case_ids())
    )
    cases = names.join(cases_with_sides(project, store).set_index("case"), on="case")
    audited = Audited(cases, store, inventory, _settings(project, "audit")[0])
    findings = run_audit(audited)
    result = {
        "findings": [asdict(finding) for finding in findings],
        "skipped": [],
        "cases": len(cases),
        "used": len(audited.used),
        "patients": patient_counts(audited),
    }
    objections = [f"{f.kind}: {f.message}" for f in findings if f.severity == "block"]
    _conclude(project, "audit", store, result, objections)


def _conclude(
    project: Project, step: str, store: Store, result: Json, objections: list[str]
) -> None:
    """Write a check's result and report, then stop the run or clear the data for what follows."""
    folder = project.artifact(step)
    result |= {"data_version": store.data_version, "synthetic": store.synthetic}
    write_record(folder / "result.json", FORMAT, result)
    write_report(folder, step, result)
    if objections:
        heading = f"`{step}` stopped the run. The report is {folder / REPORT}"
        raise DataRejected("\n  ".join([heading, *objections]))
    # Later steps depend on this alone, so a suite or finding that changes does not retrain.
    write_record(folder / "cleared.json", FORMAT, {"data_version": store.data_version})


def check_result(project: Project, step: str) -> Json:
    """The result of `validate` or `audit`, with the path of its report."""
    folder = project.artifact(step)
    return read_record(folder / "result.json", FORMAT) | {"report": str(folder / REPORT)}
