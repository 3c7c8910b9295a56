"""Findings about masks, boxes and other label files."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.annotations import MISALIGNED
from vitrail.text import counted, some


def find_misaligned_labels(data: Audited) -> Iterator[Finding]:
    """One such file casts doubt on how all were exported, so leaving it out is not enough."""
    if len(cases := data.cases[data.cases.problem == MISALIGNED].sort_values("image")):
        files = data.inventory.rows.label[cases.index]
        named = [f"{file} ({why})" for file, why in zip(files, cases.details, strict=True)]
        yield finding(
            "quality",
            "block",
            ["geometry"],
            len(cases),
            f"The label's geometry is not the image's in {counted(len(cases), 'row')}: "
            f"{some(named, 3)}.",
            "Export them again on the image's grid. Accepting this leaves those rows out.",
            files=cases.image,
            placed=cases,
        )


def find_doubtful_targets(data: Audited) -> Iterator[Finding]:
    for doubt in data.contents.kind.doubts(data.used.target):
        if files := sorted(data.used.image[doubt.rows]):
            message = doubt.message.format(rows=f"{counted(len(files), 'row')} ({some(files, 3)})")
            yield finding(
                "quality",
                doubt.severity,
                [doubt.about],
                len(files),
                message,
                doubt.action,
                files=files,
            )
