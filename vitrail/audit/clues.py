"""Turn a column of any sort into yes-or-no features, each with a phrase that says what it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from vitrail.data.groups import blank, numbers
from vitrail.stats.association import one_hot
from vitrail.stats.scored import Codes, Flags
from vitrail.text import usual_spellings

_MOST_CATEGORIES, _MOST_BINS = 30, 20
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


@dataclass(frozen=True)
class Clues:
    features: Any  # sparse, (cases, features)
    names: list[str]  # each completes "where it ..."
    codes: Codes  # each case's value or, for a number, its bin
    are_categories: bool = False

    def only(self, kept: Flags) -> "Clues":
        return replace(self, features=self.features[:, kept], names=[*compress(self.names, kept)])


def categories(cells: pd.Series) -> Clues:
    codes, values = pd.factorize(cells, sort=True)
    names = [f"is `{value[:60]}`" if value else "is blank" for value in values.tolist()]
    return Clues(one_hot(codes), names, codes, are_categories=len(values) <= _MOST_CATEGORIES)


def clues_of(column: str, cells: pd.Series, missing: Sequence[str]) -> Clues:
    if cells.nunique() <= _MOST_CATEGORIES:
        return categories(
            cells.map(usual_spellings(cells.tolist())).mask(blank(cells, missing), "")
        )
    sample = cells[:: 1 + len(cells) // 500]
    if numbers(column, sample[~blank(sample, missing)]).notna().mean() > 0.9:
        return thresholds(numbers(column, cells).mask(blank(cells, missing)).to_numpy())
    return _words(cells)


def thresholds(values: Any) -> Clues:
    known = ~np.isnan(values)
    bins = int(np.clip(known.sum() // 15, 2, _MOST_BINS))
    edges = np.unique(np.quantile(values[known], np.arange(1, bins) / bins, method="higher"))
    flags = np.column_stack([values[:, None] < edges, values[:, None] >= edges, ~known])
    names = [f"is {how} {edge:.6g}" for how in ("below", "at least") for edge in edges]
    codes = np.where(known, np.searchsorted(edges, values, "right"), len(edges) + 1)
    return Clues(sparse.csr_array(flags, dtype=float), [*names, "is blank"], codes)


def _words(cells: pd.Series) -> Clues:
    """Whole values, and the words in them."""
    codes, distinct = pd.factorize(cells.str.lower())
    places: dict[str, int] = {}
    found = [
        [places.setdefault(clue, len(places)) for clue in dict.fromkeys(_clues_in(text))]
        for text in distinct.tolist()
    ]
    starts = np.cumsum([0, *map(len, found)])
    table = sparse.csr_array((np.ones(starts[-1]), np.concatenate(found), starts))
    return Clues(table[codes], list(places), codes)


def _clues_in(text: str) -> Iterator[str]:
    before = ""
    for place, token in enumerate(_TOKEN.findall(text), start=1):
        if not token.isdigit():
            yield f"has `{token}`"
        elif before.isalpha():  # a digit means something only in its place, as in CONTRAST_1
            yield f"has `{token}` after `{before}`"
        else:
            yield f"has `{token}` as part {place}"
        before = token
    yield f"is `{text[:60]}`" if text else "is blank"
