"""Patients or images on more than one side of the split, today or over time."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.split import spanning
from vitrail.text import counted, some

_FIX = "Correct that column, or remove data.split and let vitrail split by patient."


def find_split_leaks(data: Audited) -> Iterator[Finding]:
    columns = [data.config.split, data.config.patient_column]
    for key, noun in (("patient", "patient"), ("pixels", "identical image")):
        if len(leaked := spanning(data.cases, key)):
            seen = leaked[key][leaked.side == "train"]
            tested = int((leaked[key].isin(seen) & (leaked.side == "test")).sum())
            message = (
                f"`{data.config.split}` puts {counted(leaked[key].nunique(), noun)} on more than "
                f"one side (row {some(sorted(leaked.index))}), which gives away "
                f"{counted(tested, 'test image')} in training. {_FIX}"
            )
            yield finding("split_leak", "block", [key], message, columns, leaked.image)
    if len(moved := data.cases[data.cases.earlier != ""]):
        message = (
            f"`{data.config.split}` moves {counted(moved.patient.nunique(), 'patient')} to another "
            f"side than earlier models had them on (row {some(sorted(moved.index))}), so a "
            f"champion could be tested on its own training data. {_FIX}"
        )
        yield finding("split_leak", "block", ["moved"], message, columns, moved.image)
