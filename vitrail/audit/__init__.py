"""The data audit. A check is a function from the audited data to findings."""

from vitrail.audit.ambiguity import find_doubtful_ids, find_swallowed_labels
from vitrail.audit.completeness import find_missing, find_unusable_values
from vitrail.audit.duplicates import find_duplicates
from vitrail.audit.findings import SEVERITIES, Audited, Finding
from vitrail.audit.leaks import find_split_leaks
from vitrail.audit.representation import find_thin_classes, find_thin_groups

CHECKS = (
    find_split_leaks,
    find_duplicates,
    find_doubtful_ids,
    find_swallowed_labels,
    find_thin_classes,
    find_thin_groups,
    find_missing,
    find_unusable_values,
)


def run_audit(data: Audited) -> list[Finding]:
    findings = [finding for check in CHECKS for finding in check(data)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
