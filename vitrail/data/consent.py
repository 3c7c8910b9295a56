"""Which rows may be used."""

import re

import pandas as pd

from vitrail.data.names import is_date, words
from vitrail.data.tables import find_column
from vitrail.errors import InputError
from vitrail.text import BLANKS, NO, YES, fold, quoted

_CONSENT = {"consent", "consented"}
_PLAIN = _CONSENT | {"patient", "informed", "research", "has", "given", "status", "for", "to"}


def consent_rule(table: pd.DataFrame, stated: dict[str, list[str]] | None) -> dict[str, list[str]]:
    """The values that allow this use, by column. A consent column is never passed over unasked."""
    if stated is not None:
        return stated
    rule = {}
    for column in table.columns.unique():
        named = words(column)
        if is_date(column) or not (named & {*_CONSENT, "optout"} or {"opt", "out"} <= named):
            continue
        values = table[find_column(table, column)].unique()
        if not (named <= _PLAIN and set(map(fold, values)) <= YES | NO | BLANKS):
            raise InputError(
                f"{table.attrs['source']}: the column `{column}` seems to record consent, with "
                f"{quoted(sorted(values))}. Say which values allow this use, as in "
                f'`consent: {{"{column}": [VALUE]}}` under `data` in params.yaml, or write '
                "`consent: none` if it has no bearing."
            )
        rule[column] = sorted(YES)
    return rule


def allowed(table: pd.DataFrame, rule: dict[str, list[str]]) -> pd.Series:
    """A cell may list several uses. A blank allows none, unless the rule lists "" itself."""
    kept = pd.Series(True, index=table.index)
    for column, values in rule.items():
        cells, wanted = table[find_column(table, column)], set(map(fold, values))
        kept &= cells.isin([cell for cell in cells.unique() if _allows(cell, wanted)])
    return kept


def _allows(cell: str, wanted: set[str]) -> bool:
    uses = set(map(fold, re.split(r"[|;,]", cell))) - {""}
    return fold(cell) in wanted or bool(uses & wanted and not uses & NO)  # `yes; withdrawn`
