"""Stage 2, as far as it judges data: validate and audit."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from vitrail.audit.findings import Audited, Finding
from vitrail.data.inventory import Inventory
from vitrail.data.split import load_split
from vitrail.data.store import Contents
from vitrail.errors import CheckFailed
from vitrail.files import Json, read_record, write_csv, write_record
from vitrail.imaging.image import Image
from vitrail.problem.config import Audit, Data
from vitrail.problem.suites import load_suites
from vitrail.project.key import Key, load_key
from vitrail.project.layout import Project
from vitrail.reports import REPORT, write_report
from vitrail.steps.define import step_config
from vitrail.steps.prepare import data_settings, open_store
from vitrail.steps.review import is_blocking, publish_audit

log = logging.getLogger(__name__)

FORMAT = 1


class DataRejected(CheckFailed):
    """A suite failed or a finding blocks. The step's result and report say which."""


@dataclass(frozen=True)
class Export:
    """The project's own data, or a delivery, once it has been read."""

    data: Data
    inventory: Inventory
    contents: Contents
    key: Key
    image: Callable[[str], Image]  # by source


def stored_export(project: Project, step: str) -> Export:
    store = open_store(project)
    return Export(
        data=data_settings(project, step)[0],
        inventory=Inventory.load(project.artifact("scan")),
        contents=store.contents(),
        key=load_key(project),
        image=lambda source: next(store.images([source])),
    )


def validation(project: Project, export: Export) -> Json:
    from vitrail.backends.expectations import run_suites
    from vitrail.data.suite_table import TARGET_COLUMNS, needs_images, suite_table, target_table

    inventory, arrays, kind = (
        export.inventory,
        export.contents.readings.arrays,
        export.contents.kind,
    )
    table = suite_table(inventory, arrays, export.data)
    if kind.annotation and inventory.has_images:
        names = export.key.pseudonyms("case", inventory.case_ids())
        cases = export.contents.cases.set_index("case").loc[names].set_axis(table.index)
        table = table.assign(**target_table(cases, kind))
    # The standard suites serve every kind, and each kind has only some of these.
    foreign = {*TARGET_COLUMNS, *["label"] * bool(kind.annotation or kind.foresees)} - set(table)
    suites = {
        path: suite.model_copy(
            update={
                "expectations": [
                    e for e in suite.expectations if e.kwargs.get("column") not in list(foreign)
                ]
            }
        )
        for path, suite in load_suites(project.suites).items()
    }
    checks = run_suites(suites, table, lambda name: needs_images(name) and not inventory.has_images)
    if all(check["success"] is None for check in checks):
        message = "Every expectation is about images, and there are none. Add one on the table."
        checks.append({"suite": "", "column": None, "success": False, "message": message})
    unreadable = inventory.rows[
        ~table.get("image_readable", pd.Series(True, table.index)).fillna(True)
    ]
    problems = unreadable.source.map(arrays.problem).astype(str).fillna("no such file")
    return {
        "success": all(check["success"] is not False for check in checks),
        "cases": len(table),
        "patients": inventory.rows.patient[inventory.rows.patient != ""].nunique(),
        "failures": [check for check in checks if check["success"] is False],
        "skipped": [check["message"] for check in checks if check["success"] is None],
        "checks": checks,
        "unreadable": [
            f"{file or f'row {row}'}: {why}"
            for (row, file), why in zip(unreadable.image.items(), problems, strict=True)
        ],
        "left_out": inventory.dropped,
        "data_version": export.contents.data_version,
        "synthetic": export.contents.synthetic,
    }


def validate(project: Project) -> None:
    result, folder = (
        validation(project, stored_export(project, "validate")),
        project.artifact("validate"),
    )
    write_record(folder / "result.json", FORMAT, result)
    write_report(folder / REPORT, "validate", result)
    objections = [f"{failure['suite']}: {failure['message']}" for failure in result["failures"]]
    _conclude(project, "validate", result | {"report": folder / REPORT}, objections, {})


def audited(export: Export, split: pd.DataFrame, settings: Audit) -> Audited:
    """`split` has the store's cases, with their sides."""
    rows = export.inventory.rows
    names = rows[["image"]].assign(row=rows.index)
    names.index = export.key.pseudonyms("case", export.inventory.case_ids())
    cases = split.join(names, on="case").set_index("row").rename_axis(None)
    return Audited(cases, export.contents, export.inventory, export.data, settings)


def audit_result(export: Export, data: Audited, more: Sequence[Finding] = ()) -> Json:
    """What follows from the data alone. `review` adds what follows from gates and the ledger."""
    from vitrail.audit.adequacy import tested_patients
    from vitrail.audit.checks import run_audit
    from vitrail.audit.figures import figures, pictures
    from vitrail.audit.representation import patient_counts

    findings, skipped = run_audit(data)
    findings += more
    return {
        "findings": [asdict(finding) for finding in findings],
        "skipped": skipped,
        "cases": len(data.cases),
        "used": len(data.used),
        "patients": patient_counts(data),
        "data_version": export.contents.data_version,
        "synthetic": export.contents.synthetic,
        "workings": {
            "kind": export.contents.kind.record(),
            "tested": tested_patients(data),
            "figures": figures(data),
            "pictures": pictures(data, findings, export.image),
        },
    }


def audit(project: Project) -> None:
    from vitrail.audit.completeness import left_out

    export, folder = stored_export(project, "audit"), project.artifact("audit")
    settings = Audit.model_validate(step_config(project, "audit")["audit"])
    data = audited(export, load_split(export.contents.cases, project.artifact("split")), settings)
    result = audit_result(export, data)
    write_record(folder / "result.json", FORMAT, result)
    write_csv(folder / "quarantine.csv", left_out(data))
    result = publish_audit(project, result, project.reports)
    grave = [found for found in result["findings"] if found["severity"] == "block"]
    objections = [f"{f['id']}: {f['message']} {f['action']}" for f in grave if is_blocking(f)]
    _conclude(project, "audit", result, objections, {"accepted": [f["id"] for f in grave]})
    if result["open_gates"]:
        log.info("  The test set may be too small for the gates. The audit's report says why.")


def _conclude(
    project: Project, step: str, result: Json, objections: list[str], terms: Json
) -> None:
    """Stop the run, or clear the data for what follows."""
    if objections:
        heading = f"`{step}` stopped the run. The report is {result['report']}"
        raise DataRejected("\n  ".join([heading, *objections]))
    # Later steps depend on this alone, so a suite or finding that changes does not retrain.
    cleared = {"data_version": result["data_version"], **terms}
    write_record(project.artifact(step) / "cleared.json", FORMAT, cleared)


def validation_result(project: Project) -> Json:
    folder = project.artifact("validate")
    return read_record(folder / "result.json", FORMAT) | {"report": str(folder / REPORT)}


def current_audit(project: Project) -> Json:
    """The last audit under today's gates and acceptances, with its pages brought up to date."""
    result = read_record(project.artifact("audit") / "result.json", FORMAT)
    return publish_audit(project, result, project.reports)


def accepted_blocks(project: Project, data_version: str) -> list[str] | None:
    """None unless the audit has cleared this version of the data."""
    path = project.artifact("audit") / "cleared.json"
    cleared = read_record(path, FORMAT) if path.exists() else {}
    return list(cleared["accepted"]) if cleared.get("data_version") == data_version else None
