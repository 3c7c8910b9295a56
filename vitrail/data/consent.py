"""Which rows may be used."""

import re
from collections.abc import Sequence

import pandas as pd

from vitrail.data.names import is_date, words
from vitrail.data.tables import Incomplete, find_column
from vitrail.errors import InputError
from vitrail.text import BLANKS, NO, YES, fold, quoted

_PLAIN = {"consent", "consented", "patient", "informed", "research", "has", "given", "status"}
_PLAIN |= {"for", "to"}
_ABOUT_CONSENT = re.compile(r"(?i)consent|withdrawn|withdrawal.?date|revok|(?<![a-z])opt(ed)?.?out")
_AGAINST = re.compile(r"\b(no|not|never|without|except|withdr\w*|revok\w*|refus\w*|opt\w*.?out)\b")


def consent_rule(table: pd.DataFrame, stated: dict[str, list[str]] | None) -> dict[str, list[str]]:
    """The values that allow this use, by column. A consent column is never passed over unasked."""
    if stated is not None:
        return stated
    rule = {}
    for column in table.columns.unique():
        named = words(column)
        only_says_when = is_date(column) and named <= {*_PLAIN, "date", "of"}
        if only_says_when or not _ABOUT_CONSENT.search(column):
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


def require_consent(before: Sequence[str], now: Sequence[str], stated: object) -> None:
    """An export that has lost its consent column must not bring back those who refused."""
    if before and not now and stated is None:
        message = (
            f"The last export had the consent column {quoted(before)}, and this one has none. "
            "Export it again, or write `consent: none` under `data` in params.yaml."
        )
        raise Incomplete({before[0]: message})


def allowed(table: pd.DataFrame, rule: dict[str, list[str]]) -> pd.Series:
    """A cell may list several uses. A blank allows none, unless the rule lists "" itself."""
    kept = pd.Series(True, index=table.index)
    for column, values in rule.items():
        cells, wanted = table[find_column(table, column)], set(map(fold, values))
        kept &= cells.isin([cell for cell in cells.unique() if _allows(cell, wanted)])
    return kept


def _allows(cell: str, wanted: set[str]) -> bool:
    uses = set(map(fold, re.split(r"[|;,]", cell))) - {""}
    if fold(cell) in wanted:
        return True
    # A yes with more to it is a condition. Among uses, a word against any counts against all.
    return bool(uses & (wanted - YES)) and not uses & NO and not _AGAINST.search(fold(cell))
