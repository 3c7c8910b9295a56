"""Findings about masks, boxes and other label files."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.annotations import MISALIGNED
from vitrail.text import counted, fold, some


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
            named = some(files if all(files) else sorted(data.used.index[doubt.rows]), 3)
            message = doubt.message.format(rows=f"{counted(len(files), 'row')} ({named})")
            yield finding(
                "quality",
                doubt.severity,
                [doubt.about],
                len(files),
                message,
                doubt.action,
                files=files,
            )


def find_unmatched_classes(data: Audited) -> Iterator[Finding]:
    if not data.contents.kind.annotation:
        return
    found = sorted({name for own in data.cases.named.unique() for name in own.splitlines()})
    for key in sorted(set(map(fold, data.config.label_map)) - {"*", *map(fold, found)}):
        message = f"params.yaml has `data.label_map: {key}`, but no label file has that class."
        yield finding(
            "missing", "warn", [key], 0, message, f"The files have {some(found, 10) or 'none'}."
        )


def find_missing_label_files(data: Audited) -> Iterator[Finding]:
    """Tools that write one file for each image often write none for an image with no finding."""
    rows = data.inventory.rows
    if data.contents.kind.annotation and data.contents.kind.needs_label:
        files = sorted(rows.image[(rows.annotation == "") & (rows.source != "")])
        if files and not data.contents.kind.measures(data.used.target).objects.eq(0).any():
            yield finding(
                "missing",
                "warn",
                ["label files"],
                len(files),
                f"No label file is empty, and there is none for {counted(len(files), 'image')} "
                f"({some(files, 3)}).",
                "If they show nothing, give each an empty mask or an empty .txt file. Or else "
                "the model never sees a normal image.",
                files=files,
            )
