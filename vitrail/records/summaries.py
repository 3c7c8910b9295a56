"""Each code's course in a history, as a few numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.records.tokens import TOKEN, VISITS

FEATURES = (
    *("count", "since last", "since first"),
    *("mean", "first", "last", "lowest", "highest", "spread", "recent", "change", "total"),
)
MEAN = FEATURES.index("mean")
OWN_SCALE = 256  # this many of the first codes have their own scales and weights
_IN_TABLE, _WITHOUT_VALUES = 1500, 2  # codes; the features that the later ones have
_AT_ONCE, _CLIP = 2000, 4  # histories; deviations


@dataclass(frozen=True)
class Summary:
    codes: NDArray[np.int32]
    features: NDArray[np.float32]  # (codes, FEATURES), standardised; NaN where there is none


def visit_times(tokens: NDArray[Any]) -> tuple[NDArray[np.intp], Any, Any]:
    """For each visit of one history: where it starts, the hours since the last, and its own."""
    starts = np.flatnonzero(np.diff(tokens["visit"], prepend=0))
    first, last = tokens["hours"][starts], tokens["hours"][np.r_[starts[1:], 0][: len(starts)] - 1]
    return starts, np.r_[np.nan, last[:-1]][: len(starts)] - first, first - last


def _with_visits(tokens: NDArray[Any]) -> bytes:
    """Each visit counts as an event too, whose value is the gap before it."""
    starts, gaps, _ = visit_times(tokens)
    visits = tokens[starts]
    visits["code"], visits["value"], visits["z"] = VISITS, np.nan, np.log1p(gaps.clip(0))
    return bytes(tokens.tobytes() + visits.tobytes())


def _raw(histories: Sequence[NDArray[Any]], span: float) -> tuple[Any, Any, Any]:
    """A row for each code of each history: the history's place, the code, and the features."""
    parts = list(map(_with_visits, histories))
    tokens = np.frombuffer(b"".join(parts), TOKEN)
    owners = np.repeat(np.arange(len(parts)), [len(own) // TOKEN.itemsize for own in parts])
    order = np.argsort(keys := owners << 32 | tokens["code"], kind="stable")
    tokens, keys = tokens[order], keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    features = np.full((len(starts), len(FEATURES)), np.nan, np.float32)
    if not len(starts):
        return starts, starts, features
    features[:, 0] = np.log1p(np.diff(starts, append=len(keys)))
    for column, extreme in ((1, np.fmin), (2, np.fmax)):
        features[:, column] = np.log1p(2 * extreme.reduceat(tokens["hours"], starts) / span)
    if (valued := ~np.isnan(tokens["z"])).any():
        own, firsts = tokens[valued], np.flatnonzero(np.diff(keys[valued], prepend=-1))
        z, sizes = own["z"].astype(float), np.diff(firsts, append=len(own))

        def total(values: Any) -> Any:
            return np.add.reduceat(values, firsts)

        weights = np.exp(-np.nan_to_num(6 * own["hours"].astype(float) / span).clip(max=500))
        mean, first, last = total(z) / sizes, z[firsts], z[firsts + sizes - 1]
        features[np.searchsorted(keys[starts], keys[valued][firsts]), MEAN:] = np.column_stack(
            [
                *(
                    mean,
                    first,
                    last,
                    np.minimum.reduceat(z, firsts),
                    np.maximum.reduceat(z, firsts),
                ),
                np.sqrt((total(z * z) / sizes - mean**2).clip(0)),
                *(total(weights * z) / total(weights), last - first),
                np.log1p(total(own["value"].astype(float)).clip(0)),
            ]
        )
    return keys[starts] >> 32, tokens["code"][starts], features


@dataclass(frozen=True)
class Summariser:
    span: float
    centres: Sequence[Sequence[float]]  # for each of the first codes, and then for all others
    spreads: Sequence[Sequence[float]]  # 0 for a feature that does not vary
    codes: int

    @classmethod
    def fit(cls, histories: Sequence[NDArray[Any]], span: float, codes: int) -> "Summariser":
        _, found, features = _raw(histories[:: 1 + len(histories) // (5 * _AT_ONCE)], span)
        by_code = pd.DataFrame(features, dtype=float).groupby(found.clip(max=OWN_SCALE))
        rows = range(min(codes, OWN_SCALE) + 1)
        centres, spreads = (own.reindex(rows).fillna(0) for own in (by_code.mean(), by_code.std()))
        return cls(
            span, centres.round(3).to_numpy().tolist(), spreads.round(3).to_numpy().tolist(), codes
        )

    @cached_property
    def _scales(self) -> tuple[Any, Any]:
        spreads = np.array(self.spreads, np.float32)
        return np.array(self.centres, np.float32), np.where(spreads > 0, spreads, np.inf)

    def __call__(self, histories: Sequence[NDArray[Any]]) -> list[Summary]:
        summaries: list[Summary] = []
        for start in range(0, len(histories), _AT_ONCE):
            owners, codes, features = _raw(some := histories[start : start + _AT_ONCE], self.span)
            centres, spreads = (own[codes.clip(max=OWN_SCALE)] for own in self._scales)
            features = ((features - centres) / spreads).clip(-_CLIP, _CLIP).astype(np.float32)
            ends = np.searchsorted(owners, np.arange(1, len(some)))
            summaries += map(Summary, np.split(codes, ends), np.split(features, ends))
        return summaries

    @cached_property
    def _columns(self) -> NDArray[np.intp]:
        """By code and feature, its column in `table`, or -1. The count says that it is there."""
        used = np.zeros((self.codes, len(FEATURES)), bool)
        used[:OWN_SCALE] = np.array(self.spreads[:-1]) > 0
        used[OWN_SCALE:_IN_TABLE, :_WITHOUT_VALUES] = used[:_IN_TABLE, 0] = True
        return np.where(used, used.cumsum().reshape(used.shape) - 1, -1)

    @property
    def counts(self) -> NDArray[np.intp]:
        """The columns of `table` that are NaN exactly where a code is absent."""
        return self._columns[:_IN_TABLE, 0]

    @property
    def width(self) -> int:
        return int(self._columns.max()) + 1

    def table(self, summaries: Sequence[Summary]) -> NDArray[np.float32]:
        table = np.full((len(summaries), self.width + 1), np.nan, np.float32)
        for row, own in zip(table, summaries, strict=True):
            row[self._columns[own.codes]] = own.features
        return table[:, :-1]
