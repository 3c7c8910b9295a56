"""`validate` and `audit`."""

from argparse import Namespace
from contextlib import suppress

from vitrail.cli.reply import Reply, failure
from vitrail.project.layout import Project
from vitrail.steps.prepare import DataRejected, check_result
from vitrail.steps.runner import journal, update
from vitrail.text import counted

_MOST_LINES = 20


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 0 else [*lines[:_MOST_LINES], f"... and {more:,} more in the report."]


def validate(args: Namespace) -> Reply:
    project = Project.at(".")
    with suppress(DataRejected):
        update(project, "validate")
    result = check_result(project, "validate")
    passed = len(result["checks"]) - len(result["failures"])
    lines = [
        f"{passed} of {counted(len(result['checks']), 'expectation')} met, on "
        f"{counted(result['cases'], 'case')} of {counted(result['patients'], 'patient')}.",
        *(f"failed  {fault['suite']}: {fault['message']}" for fault in result["failures"]),
        *_listed([f"unreadable  {file}" for file in result["unreadable"]]),
        f"Report: {result['report']}",
    ]
    return Reply(result, lines, 0 if result["success"] else DataRejected.exit_code)


def audit(args: Namespace) -> Reply:
    project, exit_code = Project.at("."), 0
    with journal() as steps:
        try:
            update(project, "audit")
        except DataRejected as error:
            exit_code = error.exit_code
            if steps[-1].name != "audit":
                skipped = {"findings": [], "skipped": ["every check, since a suite failed"]}
                return Reply(failure(error).data | skipped, [], exit_code)
    result = check_result(project, "audit")
    findings = result["findings"]
    lines = [
        f"{counted(len(findings), 'finding')}; {result['used']:,} of "
        f"{counted(result['cases'], 'case')} are in use.",
        *_listed([f"{f['severity']:<5}  {f['kind']}: {f['message']}" for f in findings]),
        f"Report: {result['report']}",
    ]
    return Reply(result, lines, exit_code)
