"""Every check, and the running of them."""

from collections.abc import Callable, Iterable

from vitrail.audit import (
    ambiguity,
    completeness,
    duplicates,
    giveaways,
    histories,
    images,
    leaks,
    privacy,
    quality,
    records,
    reports,
    representation,
    targets,
    triggers,
)
from vitrail.audit.findings import SEVERITIES, Audited, Finding

Check = Callable[[Audited], Iterable[Finding]]

TABLE_CHECKS: tuple[Check, ...] = (
    leaks.find_split_leaks,
    leaks.find_other_patient_ids,
    leaks.find_unused_splits,
    giveaways.find_giveaways,
    records.find_telling_codes,
    histories.find_faulty_histories,
    reports.find_copied_reports,
    reports.find_telling_reports,
    reports.find_faulty_reports,
    privacy.find_identifier_columns,
    ambiguity.find_doubtful_ids,
    ambiguity.find_swallowed_labels,
    ambiguity.find_misspelt_classes,
    representation.find_thin_classes,
    representation.find_thin_groups,
    representation.find_thin_intersections,
    representation.find_departures_from_reference,
    targets.find_misaligned_labels,
    targets.find_doubtful_targets,
    targets.find_unmatched_classes,
    targets.find_missing_label_files,
    completeness.find_missing,
    completeness.find_unusable_values,
    duplicates.find_repeated_rows,
)
IMAGE_CHECKS: dict[str, Check] = {
    "exact and near duplicates": duplicates.find_duplicates,
    "burned-in text": privacy.find_lettering,
    "image quality": quality.find_poor_images,
    "mixed units": quality.find_mixed_formats,
    "shortcuts and label errors seen in the pixels": images.probe_pixels,
    "repeated patches": triggers.find_triggers,
}


def _on_pictured(check: Check) -> Check:
    return lambda data: check(data.pictured)


def run_audit(data: Audited) -> tuple[list[Finding], list[str]]:
    """The findings, gravest first, and the checks that could not run."""
    checks, skipped = list(TABLE_CHECKS), []
    if data.inventory.has_images:
        checks += map(_on_pictured, IMAGE_CHECKS.values())
    else:
        skipped = list(IMAGE_CHECKS)
    if data.used.empty:
        checks, skipped = (
            [targets.find_misaligned_labels, completeness.find_missing],
            ["every check of rows in use"],
        )
    findings = [finding for check in checks for finding in check(data)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)), skipped
