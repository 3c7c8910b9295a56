"""Rows that were left out, and values that could not be used."""

from collections.abc import Iterator, Mapping

import pandas as pd

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.groups import blank
from vitrail.data.inventory import NO_CONSENT
from vitrail.data.split import BRIDGE
from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.stats.estimates import UNKNOWN
from vitrail.text import column_key, counted, some


def left_out(data: Audited) -> pd.DataFrame:
    """The quarantine list: each row that the export has and no model will use, with why."""
    cases = data.cases[data.cases.excluded != ""].sort_index()
    details = cases.source.map(data.contents.readings.arrays.problem).astype(str).fillna("")
    details = details.mask(details == "", cases.details)
    table = pd.DataFrame({"file": cases.image, "reason": cases.excluded, "details": details})
    return table.rename_axis("row").reset_index()


def exclusions(data: Audited) -> dict[str, Json]:
    """By reason: the number of `rows`, and their number in each of the `groups`."""
    found = dict(data.inventory.dropped)
    for reason, cases in data.cases[data.cases.excluded != ""].groupby("excluded"):
        groups = {
            column: cases[group_column(column)].value_counts().sort_index().to_dict()
            for column in data.config.attributes
        }
        found[reason] = {"rows": len(cases), "columns": [], "groups": groups}
    return found


def _by_group(groups: Mapping[str, Mapping[str, int]]) -> str:
    return "".join(
        f" By {column}: {some([f'{name} ({count:,})' for name, count in counts.items()], 8)}."
        for column, counts in groups.items()
    )


def find_missing(data: Audited) -> Iterator[Finding]:
    listed = left_out(data)
    for reason, gone in exclusions(data).items():
        own = listed[listed.reason == reason].sort_values("file")
        named = [
            (file or f"row {row}") + (f" ({details})" if details else "")
            for row, file, details in zip(own.row, own.file, own.details, strict=True)
        ]
        message = f"{counted(gone['rows'], 'row')} left out, {reason}"
        message += f"{f': {some(named, 3)}' if named else ''}.{_by_group(gone['groups'])}"
        action = "Check that no group loses more than its share."
        if reason == BRIDGE:
            action = "Check whose images they are. No patient is moved to make room for them."
        elif named:
            action = f"Mend them in the export. {action}"
        severity: Severity = "warn" if named or reason == NO_CONSENT else "info"
        yield finding(
            "missing", severity, [reason], gone["rows"], message, action, gone["columns"], own.file
        )
    for setting in data.inventory.unmatched:
        message = f"params.yaml has `{setting}`, but no row has that value."
        yield finding("missing", "warn", [setting], 0, message, "Check its spelling.")
    if files := data.inventory.unlisted:
        message = f"data.image does not match {counted(len(files), 'image')}: {some(files, 3)}."
        action = "If they belong to the data, widen the template."
        yield finding("missing", "warn", ["unlisted"], len(files), message, action, files=files)


def find_unusable_values(data: Audited) -> Iterator[Finding]:
    for column in data.config.group_columns:
        cells, key = data.inventory.column(column), column_key(column)
        empty = blank(cells, data.config.missing)
        if empty.any():
            yield finding(
                "missing",
                "warn" if empty.mean() > 0.1 else "info",
                ["blank", key],
                empty.sum(),
                f"`{column}` is blank or unknown in {empty.sum():,} of {len(cells):,} rows.",
                "Fill in what is known. The rest form the group `unknown`, which no gate judges.",
                [column],
            )
        odd = cells[~empty & (data.cases[group_column(column)].reindex(cells.index) == UNKNOWN)]
        if len(odd):
            listed = some([f"`{cell}` in row {row}" for row, cell in odd.items()], 3)
            message = f"`{column}` is not plausible in {counted(len(odd), 'row')}: {listed}."
            action = "Correct them. Until then they count as `unknown`."
            yield finding("quality", "warn", [key], len(odd), message, action, [column])
