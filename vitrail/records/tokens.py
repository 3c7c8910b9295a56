"""The one way from histories to tokens. It is fitted on training patients, and holds none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from vitrail.records.codes import ancestors_of, code_key, line_of, vocabulary_of
from vitrail.records.history import AGE, Codebook, History, joined
from vitrail.stats.scored import Codes
from vitrail.text import column_key

# `z` is the value's rank among its code's, as a normal score. `visit` is 0 for what has no time.
TOKEN = np.dtype([("code", "i4"), ("hours", "f4"), ("z", "f4"), ("value", "f4"), ("visit", "i4")])
GAPS = (*(f"{n} weeks" for n in range(4)), *(f"{n} months" for n in range(1, 12)), "a long time")
SPECIAL = tuple(
    f"({name})" for name in ("none", "rare code", "mask", "start", "end", "visits", *GAPS)
)
UNKNOWN, MASK, VISIT_START, VISIT_END, VISITS, FIRST_GAP = range(1, 7)
LEAST_PATIENTS = 5  # a rarer code cannot be learnt, and its name could identify someone
MOST_CODES, MOST_SIGNALS, MOST_SIGNAL_STEPS = 20_000, 16, 8192
_SIGNAL_FROM = 256  # values of one code in a usual history
_MOST_KNOTS = 100
_WEEK, _AT_ONCE = 168, 2_000_000  # hours; events


@dataclass(frozen=True)
class Tokeniser:
    names: Sequence[str]  # `SPECIAL`, then the codes with values, then the rest: commonest first
    parents: Mapping[str, str]
    scales: Mapping[str, Any]  # by code: values, and the score of each
    span: float  # the hours that a usual history covers
    rarity: Sequence[float]  # of each code among the events; 1 is usual
    signals: Sequence[int] = ()  # codes that are measured densely
    signal_steps: int = 0
    _known: Any = field(default_factory=WeakKeyDictionary, init=False, repr=False, compare=False)

    @classmethod
    def fit(cls, histories: Sequence[History], patients: Codes) -> "Tokeniser":
        book, (events, owners) = histories[0].book, joined(histories)
        names, counts, own = _counted(book, events["code"], patients[owners])
        valued = np.flatnonzero(~np.isnan(events["value"]))
        codes, scales, dense = own[events["code"][valued]], {}, {}
        for code, places in _by_code(codes):
            places = valued[places]
            if (count := len(np.unique(patients[owners[places]]))) >= LEAST_PATIENTS:
                scales[names[code]] = _scale(events["value"][places], count)
                sizes = np.unique(owners[places], return_counts=True)[1]
                dense[names[code]] = float(np.median(sizes))
        ranked = sorted(
            np.flatnonzero(counts >= LEAST_PATIENTS).tolist(),
            key=lambda n: (names[n] not in scales, -counts[n], code_key(names[n])),
        )
        kept = [*SPECIAL, *(names[n] for n in ranked[:MOST_CODES])]
        signals = [n for n, name in enumerate(kept) if dense.get(name, 0) >= _SIGNAL_FROM]
        signals = signals[:MOST_SIGNALS]
        most = max((dense[kept[n]] for n in signals), default=0)
        oldest = pd.Series(events["hours"]).groupby(owners).max()
        return cls(
            names=kept,
            parents=_above_all(book, set(kept)),
            scales={name: scales[name] for name in kept if name in scales},
            span=float(f"{np.nan_to_num(oldest[oldest > 0].median(), nan=1):.2g}"),
            rarity=[1.0] * len(SPECIAL)
            + _rarity(own[events["code"]], len(names))[ranked[:MOST_CODES]].tolist(),
            signals=signals,
            signal_steps=min(MOST_SIGNAL_STEPS, 2 ** int(np.ceil(np.log2(max(1, most))))),
        )

    @property
    def visit_hours(self) -> float:
        """Events with no named visit share one if they fall in the same period of this length."""
        return 24 if self.span > _WEEK else self.span / 48

    @cached_property
    def places(self) -> dict[str, int]:
        return {code_key(name): n for n, name in enumerate(self.names) if n >= len(SPECIAL)}

    @cached_property
    def age(self) -> int:
        """The code of the patient's age in years, or 0."""
        named = (n for n, name in enumerate(self.names) if name in self.scales and _is_age(name))
        return next(named, 0)

    def above(self, code: str) -> list[int]:
        """The ancestors that it knows, from the nearest."""
        known = (self.places.get(code_key(own)) for own in ancestors_of(code, self.parents))
        return list(filter(None, known))

    @cached_property
    def vocabularies(self) -> NDArray[np.intp]:
        """For each code, a number that is the lower the commoner its vocabulary is."""
        named = [vocabulary_of(name).casefold() for name in self.names[len(SPECIAL) :]]
        return np.pad(pd.factorize(pd.Series(named, dtype=str))[0], (len(SPECIAL), 0))

    def _lookup(self, book: Codebook) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """For each of its codes: the token, or that of an ancestor, and whether it is its own."""
        if book not in self._known:
            own = [self.places.get(code_key(name), 0) for name in book.names]
            near = [
                n or [*self.above(name), UNKNOWN][0]
                for n, name in zip(own, book.names, strict=True)
            ]
            self._known[book] = np.array(near, np.int32), np.array(own) > 0
        return self._known[book]  # type: ignore[no-any-return]

    def __call__(self, histories: Sequence[History]) -> list[NDArray[Any]]:
        """Arrays of `TOKEN`."""
        parts = np.cumsum([len(own.events) for own in histories]) // _AT_ONCE
        runs = groupby(zip(parts, histories, strict=True), lambda own: (own[0], own[1].book))
        return [own for _, run in runs for own in self._tokens([history for _, history in run])]

    def _tokens(self, histories: list[History]) -> list[NDArray[Any]]:
        (events, owners), (near, exact) = joined(histories), self._lookup(histories[0].book)
        tokens = np.empty(len(events), TOKEN)
        tokens["code"], tokens["hours"] = near[events["code"]], events["hours"]
        # An ancestor's values may be in other units.
        tokens["value"] = np.where(exact[events["code"]], events["value"], np.nan)
        scores, valued = np.full(len(events), np.nan), np.flatnonzero(~np.isnan(tokens["value"]))
        for code, places in _by_code(tokens["code"][valued]):
            if scale := self.scales.get(self.names[code]):
                scores[valued[places]] = np.interp(tokens["value"][valued[places]], *scale)
        tokens["z"] = scores
        timed, starts = (
            ~np.isnan(events["hours"]),
            np.searchsorted(owners, np.arange(len(histories))),
        )
        periods = np.where(
            events["visit"] > 0, -events["visit"], events["hours"] // self.visit_hours
        )
        new = timed & ((np.diff(periods, prepend=np.nan) != 0) | (np.diff(owners, prepend=-1) != 0))
        visits = np.r_[0, new.cumsum()]
        tokens["visit"] = visits[1:] - visits[starts][owners]
        return np.split(tokens, starts[1:])

    def as_json(self) -> dict[str, Any]:
        return {k: getattr(self, k) for k, own in self.__dataclass_fields__.items() if own.init}


def has_signals(histories: Sequence[History]) -> bool:
    return bool(Tokeniser.fit(histories, np.arange(len(histories))).signals)


def _is_age(name: str) -> bool:
    return column_key(name) in (AGE, "patientage", "ageyears", "anchorage")


def _by_code(codes: NDArray[Any]) -> Iterator[tuple[int, Codes]]:
    yield from pd.Series(codes).groupby(codes).indices.items()


def _counted(book: Codebook, codes: Any, patients: Codes) -> tuple[list[str], Codes, Codes]:
    """Codes and their ancestors, the patients with each, and where each of the book's codes is."""
    from scipy import sparse

    places: dict[str, int] = {}
    names: dict[int, str] = {}
    own, lines = np.zeros(len(book.names), np.intp), []
    for code in np.flatnonzero(np.bincount(codes, minlength=1)).tolist():
        line = line_of(book.names[code], book.parents)
        found = [places.setdefault(code_key(name), len(places)) for name in line]
        names |= {n: name for n, name in zip(found, line, strict=True) if n not in names}
        own[code] = found[0]
        lines += [(code, n) for n in found]
    if not lines:
        return [], own[:0], own
    has = sparse.csr_array((np.ones(len(codes), bool), (patients, codes)))
    under = sparse.csr_array((np.ones(len(lines), bool), tuple(np.transpose(lines))))
    return list(names.values()), (has @ under).count_nonzero(axis=0), own


def _above_all(book: Codebook, kept: set[str]) -> dict[str, str]:
    """The stated parents that lead to a code in use. They are no patient's."""
    return {
        k: v for k, v in book.parents.items() if kept.intersection(ancestors_of(k, book.parents))
    }


def _rarity(codes: Codes, count: int) -> Any:
    surprise = np.log((len(codes) + 2) / (np.bincount(codes, minlength=count) + 1))
    return (surprise / (surprise[codes].mean() if len(codes) else 1)).clip(0.5, 3).round(1)


def _scale(values: NDArray[Any], patients: int) -> list[list[float]]:
    """Means of equal parts, so that no one patient's value is among them."""
    parts = np.array_split(np.sort(values), np.clip(patients // LEAST_PATIENTS, 2, _MOST_KNOTS))
    means = [float(f"{own.mean(dtype=float):.4g}") for own in parts]
    shares = pd.Series((np.arange(len(parts)) + 0.5) / len(parts)).groupby(means).mean()
    return [shares.index.tolist(), ndtri(shares.to_numpy()).round(3).tolist()]
