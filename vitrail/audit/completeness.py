"""Rows that were left out, and values that could not be used."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.groups import blank
from vitrail.data.store import group_column
from vitrail.stats.evaluation import UNKNOWN
from vitrail.text import counted, fold, some


def find_missing(data: Audited) -> Iterator[Finding]:
    for reason, cases in data.cases[data.cases.excluded != ""].groupby("excluded"):
        problems = cases.source.map(data.store.arrays.problem).fillna("")
        named = [
            f"{image} ({problem})" if problem else image
            for image, problem in sorted(zip(cases.image, problems, strict=True))
        ]
        message = f"{counted(len(cases), 'row')} left out, {reason}: {some(named, 3)}."
        for column in data.config.attributes:
            counts = cases[group_column(column)].value_counts().sort_index()
            message += f" By {column}: {some([f'{k} ({n})' for k, n in counts.items()], 8)}."
        yield finding("missing", "warn", [reason], message, files=cases.image)
    if data.inventory.excluded:
        message = f"{counted(data.inventory.excluded, 'row')} left out by data.exclude."
        yield finding("missing", "info", ["excluded"], message, data.config.exclude)
    for setting in data.inventory.unmatched:
        message = f"params.yaml has `{setting}`, but no row has that value. Check its spelling."
        yield finding("missing", "warn", [setting], message)


def find_unusable_values(data: Audited) -> Iterator[Finding]:
    for column in data.config.group_columns:
        cells = data.inventory.column(column)
        empty = blank(cells, data.config.missing)
        if empty.any():
            message = (
                f"`{column}` is blank or unknown in {empty.sum():,} of {len(cells):,} rows. "
                "They form the group `unknown`."
            )
            severity: Severity = "warn" if empty.mean() > 0.1 else "info"
            yield finding("missing", severity, ["blank", fold(column)], message, [column])
        odd = cells[~empty & (data.cases[group_column(column)] == UNKNOWN)]
        if len(odd):
            listed = some([f"`{cell}` in row {row}" for row, cell in odd.items()], 3)
            message = (
                f"`{column}` is not a plausible number in {counted(len(odd), 'row')}: {listed}. "
                "They count as `unknown` until corrected."
            )
            yield finding("quality", "warn", [fold(column)], message, [column])
