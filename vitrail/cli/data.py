"""`validate`, `audit` and `accept`."""

from argparse import Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.cli.decider import decider
from vitrail.cli.reply import Reply, failure
from vitrail.data.tables import Incomplete
from vitrail.errors import InputError
from vitrail.files import Json, require_folder
from vitrail.problem.suites import write_suggestion
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.reports import write_report
from vitrail.steps import checks, review
from vitrail.steps.checks import DataRejected
from vitrail.steps.runner import journal, update
from vitrail.text import counted

if TYPE_CHECKING:
    from vitrail.steps.delivery import Delivery

_MOST_LINES, _MOST_OF_A_KIND = 20, 4


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 0 else [*lines[:_MOST_LINES], f"... and {more:,} more in the report."]


def _receive(project: Project, args: Namespace) -> "Delivery | None":
    if args.input is None:
        if args.report:
            raise InputError("--report goes with --input. The project's own are in artifacts/.")
        return None
    from vitrail.steps.delivery import receive

    if args.report:
        require_folder(args.report)
        if project.manages(args.report):
            raise InputError(f"--report {args.report}: that is the project's own. Pick another.")
    return receive(project, args.input)


def _ending(result: Json) -> list[str]:
    lines = []
    if changes := result.get("changes"):
        lines.append("Against the project's own data:")
        for what in ("cases", "patients"):
            text = "{added:,} are new, and it lacks {removed:,} of the project's {before:,}"
            if changes[what]["added"] is None:
                text = "there were {before:,}. Set data.case to compare them one by one"
            lines.append(f"  {changes[what]['now']:,} {what}: {text.format(**changes[what])}.")
        lines += _listed([f"  {change['message']}" for change in changes["differences"]])
    pages = [
        f"{page.title()}: {result[page]}" for page in ("report", "datasheet") if result.get(page)
    ]
    return lines + (pages or ["For an HTML report, add --report DIR."])


def validate(args: Namespace) -> Reply:
    project = Project.at(".")
    try:
        delivery = _receive(project, args)
        if args.suggest:
            return _suggest(project, delivery)
        if delivery:
            report = args.report and args.report.resolve() / "validate.html"
            result = checks.validation(project, delivery.export)
            result |= {"changes": delivery.changes(), "report": report and str(report)}
            if report:
                write_report(report, "validate", result)
        else:
            with suppress(DataRejected):
                update(project, "validate")
            result = checks.validation_result(project)
    except Incomplete as error:
        faults = [{"column": column, "message": text} for column, text in error.faults.items()]
        data = failure(error).data | {
            "success": False,
            "cases": 0,
            "patients": 0,
            "failures": faults,
        }
        # A delivery has failed its check. With the project's own data, params.yaml may be at fault.
        return Reply(data, [], (DataRejected if args.input else InputError).exit_code)
    ran = len(result["checks"]) - len(result["skipped"])
    lines = [
        f"{ran - len(result['failures'])} of {counted(ran, 'expectation')} met, on "
        f"{counted(result['cases'], 'case')} of {counted(result['patients'], 'patient')}.",
        *(f"failed  {fault['suite']}: {fault['message']}" for fault in result["failures"]),
        *_listed([f"unreadable  {file}" for file in result["unreadable"]]),
        *(f"left out  {counted(v['rows'], 'row')}: {k}" for k, v in result["left_out"].items()),
    ]
    if result["skipped"]:
        lines.append(f"skipped  {counted(len(result['skipped']), 'expectation')} on images")
    return Reply(
        result, lines + _ending(result), 0 if result["success"] else DataRejected.exit_code
    )


def _suggest(project: Project, delivery: "Delivery | None") -> Reply:
    from vitrail.data.suggest import suggest_suite
    from vitrail.data.suite_table import suite_table

    if delivery is None:
        update(project, "ingest")
    export = delivery.export if delivery else checks.stored_export(project, "validate")
    table = suite_table(export.inventory, export.contents.readings.arrays, export.data)
    expectations = suggest_suite(table, export.inventory, export.data)
    path: Path = write_suggestion(project.suites, expectations)
    data = {"suite": str(path), "expectations": len(expectations), "cases": len(table)}
    line = (
        f"Drafted {counted(len(expectations), 'expectation')} from {counted(len(table), 'case')} "
        f"in {path}. They apply from now on: read them, and edit or delete any."
    )
    return Reply(data, [line])


def _own_audit(project: Project) -> Json:
    with journal() as steps, suppress(DataRejected):
        update(project, "audit")
    if steps[-1].name == "audit":
        return checks.current_audit(project)
    # A suite failed, and so no split is recorded. The steward still learns all else at once.
    from vitrail.steps.delivery import trial_audit

    result = trial_audit(project, checks.stored_export(project, "validate"))
    result["failures"] = checks.validation_result(project)["failures"]
    return review.publish_audit(project, result, project.reports)


def audit(args: Namespace) -> Reply:
    project = Project.at(".")
    if delivery := _receive(project, args):
        from vitrail.steps.delivery import trial_audit

        result = trial_audit(project, delivery.export, delivery.last)
        result["changes"] = delivery.changes()
        result = review.publish_audit(project, result, args.report and args.report.resolve())
    else:
        result = _own_audit(project)
    findings, failures = result["findings"], result.get("failures", [])
    lines = [
        f"{counted(len(findings), 'finding')}; {result['used']:,} of "
        f"{counted(result['cases'], 'case')} are in use.",
        *(f"failed {fault['suite']}: {fault['message']}" for fault in failures),
        *_finding_lines(findings),
    ]
    if result["skipped"]:
        lines.append(f"Skipped, for lack of usable images: {'; '.join(result['skipped'])}.")
    stopped = result["blocked"] or failures
    lines.append("No model may be built on this data as it is." if stopped else "Nothing blocks.")
    if delivery and not stopped:
        lines[-1] = "No finding blocks. The suites were not run: see `vitrail validate --input`."
    return Reply(result, lines + _ending(result), DataRejected.exit_code if stopped else 0)


def _finding_lines(findings: list[Json]) -> list[str]:
    lines: list[str] = []
    shown: Counter[str] = Counter()
    unshown: Counter[str] = Counter()
    for found in findings:
        kind, severity = found["kind"], found["severity"]
        if found["accepted"]:
            unshown["accepted"] += 1
        elif severity != "block" and shown[kind] >= _MOST_OF_A_KIND:
            unshown[kind] += 1
        else:
            shown[kind] += 1
            lines.append(f"{severity:<5}  {found['id']}: {found['message']}")
            lines += [f"       {found['action']}"] * (severity != "info")
    more = ", ".join(f"{count:,} {kind}" for kind, count in unshown.items())
    return lines + [f"More in the report: {more}."] * bool(more)


def accept(args: Namespace) -> Reply:
    project = Project.at(".")
    who = decider(args)
    alerts = read_ledger(project).alerts
    is_alert = args.id in [alert["id"] for alert in alerts]
    candidates = alerts if is_alert else _own_audit(project)["findings"]
    chosen = review.accept(project, candidates, args.id, who)
    data = {"accepted": chosen["id"], "champion": read_ledger(project).champion}
    return Reply(data, [f"Accepted {chosen['id']}: {chosen['message']}"])
