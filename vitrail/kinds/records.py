"""What a patient's history foretells: an outcome, the next visit's codes, or values."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.classification import Classification
from vitrail.kinds.follow_up import as_observed, follow_up_of, read_follow_up
from vitrail.kinds.fused import FusedKind
from vitrail.kinds.labels import checked_classes
from vitrail.kinds.multilabel import Multilabel
from vitrail.kinds.values import Values
from vitrail.records.codes import code_key, line_of
from vitrail.records.history import Codebook, History
from vitrail.stats.survival import outcomes_by
from vitrail.text import fold, some

_MOST_LOST = 0.05  # of the rows, before the horizon
_LEAST_CASES, _MOST_CODES = 10, 100
_NONE = "(none of them)"


@dataclass(frozen=True)
class Outcome(FusedKind, Classification):
    name = "records"
    own_keys = (*FusedKind.own_keys, "time", "event", "follow_up", "horizon")

    horizon: float | None = None

    @classmethod
    def for_data(cls, keys: Collection[str]) -> type[Kind]:
        return NextCodes if "next_codes" in keys else Forecast if "forecast" in keys else cls

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        if ("label" in rules.columns) == ("time" in rules.columns and len(rules.horizons) == 1):
            raise ValueError(
                "expected `label`, the column with the outcome, or else `time`, `event` and one "
                "`horizon`, by which it must have happened."
            )
        if "label" in rules.columns and (rules.horizons or len(rules.columns) > 1):
            raise ValueError(
                "expected no `time`, `event` or `horizon` beside `label`. Remove them."
            )

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        if "time" not in rules.columns:
            return super().read_targets(cells, rules)
        followed = read_follow_up(cells, rules)
        outcomes = outcomes_by(*follow_up_of(followed), rules.horizons[0])
        targets = pd.Series(np.select(outcomes, ["yes", "no"], ""), cells.index, str)
        if (lost := (followed != "") & (targets == "")).mean() > _MOST_LOST:
            raise InputError(
                f"data.horizon: {lost.mean():.0%} of rows were followed for less (row "
                f"{some(cells.index[lost].tolist(), 3)}), and leaving them out would overstate the "
                "risk. Leave out all recent cases, shorten it, or use the kind `prognosis`."
            )
        return targets

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        kind = super().fit(targets, replace(rules, positive=None) if rules.horizons else rules)
        if len(kind.classes) == 2 and kind.positive is None:
            raise InputError(
                f"params.yaml: data.positive: expected which of {some(kind.classes)} the risk is "
                "about, found nothing. Add it."
            )
        return replace(kind, horizon=next(iter(rules.horizons), None))

    def truth_columns(self, stated: Mapping[str, str]) -> Sequence[str]:
        rules = TargetRules(columns=stated)
        return list((as_observed(rules) if self.horizon else rules).columns.values())

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        if self.horizon is None:
            return super().read_later_targets(cells, rules)
        return self.read_targets(cells, replace(as_observed(rules), horizons=[self.horizon]))

    def comparable(self, other: Kind) -> bool:
        return super().comparable(other) and getattr(other, "horizon", None) == self.horizon

    def write_predictions(self, inputs: Sequence[str], results: pd.DataFrame, out: Path) -> None:
        risk = results.filter([f"p_{self.positive}"]).set_axis(
            ["risk"] * bool(self.positive), axis=1
        )
        super().write_predictions(inputs, risk.join(results), out)


def _check_later(key: str, rules: TargetRules) -> None:
    if not rules.horizons or rules.columns:
        raise ValueError(
            f"expected `horizon`, in hours, and no `label` beside `{key}`, since the truth comes "
            "from the events after the prediction time."
        )


@dataclass(frozen=True)
class NextCodes(FusedKind, Multilabel):
    """Of the first visit to start after the prediction time. Without one, there is no truth."""

    name, form, foresees = "records", "next codes", True
    own_keys = (*FusedKind.own_keys, "next_codes", "horizon")
    unused_keys = (*Multilabel.unused_keys, "separator", "negative", "label_map")

    horizon: float = 0

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        _check_later("next_codes", rules)

    @classmethod
    def cells_from(cls, later: Iterable[History], rules: TargetRules) -> list[str]:
        patterns = [code_key(own) for own in rules.codes]

        @cache
        def classes(book: Codebook, code: int) -> set[str]:
            line = line_of(book.names[code], book.parents)
            found = ([own for own in line if fnmatchcase(code_key(own), one)] for one in patterns)
            return {min(own, key=len).replace("|", "/") for own in found if own}

        def cell(history: History) -> str:
            events = history.events[history.events["visit"] >= 0]
            if not len(events) or events["hours"][0] > max(rules.horizons):
                return ""
            visit = events["visit"] == events["visit"][0]
            visit &= (events["visit"] > 0) | (events["hours"] < events["hours"][0] + 24)
            codes = set(events["code"][visit].tolist())
            return (
                "|".join(sorted({n for own in codes for n in classes(history.book, own)})) or _NONE
            )

        return list(map(cell, later))

    @classmethod
    def read_targets(cls, cells: pd.Series, rules: TargetRules) -> pd.Series:
        def target(cell: str) -> str:
            names = {own.strip() for own in cell.split("|") if fold(own) not in (_NONE, "none", "")}
            return cell and json.dumps(sorted(names))

        return cells.map(target)

    @classmethod
    def fit(cls, targets: pd.Series, rules: TargetRules) -> Self:
        counts = Counter(name for target in targets.tolist() for name in json.loads(target))
        common = sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_CODES]
        if not (names := {n for n in common if _LEAST_CASES <= counts[n] < len(targets)}):
            raise InputError(
                f"params.yaml: data.next_codes: expected codes that {_LEAST_CASES} next visits "
                f"have and some lack, found none in {len(targets):,}. Check it, and data.horizon."
            )
        return cls(checked_classes(names, least=1), horizon=max(rules.horizons, default=0))

    def comparable(self, other: Kind) -> bool:
        return super().comparable(other) and getattr(other, "horizon", None) == self.horizon

    def read_later_targets(self, cells: pd.Series, rules: TargetRules) -> pd.Series:
        return self.read_targets(cells, rules)


@dataclass(frozen=True)
class Forecast(Values):
    """The mean of each code's values, from one horizon to the next."""

    name, form, foresees = "records", "forecast", True
    own_keys = (*FusedKind.own_keys, "forecast", "horizon")
    metrics: ClassVar[tuple[str, ...]] = ("r2", "relative_error")  # the codes' units differ

    @classmethod
    def check_data(cls, has_label: bool, rules: TargetRules) -> None:
        _check_later("forecast", rules)

    @classmethod
    def names_for(cls, rules: TargetRules) -> list[str]:
        return [f"{code} by {end:g} h" for code in rules.codes for end in sorted(rules.horizons)]

    @classmethod
    def cells_from(cls, later: Iterable[History], rules: TargetRules) -> list[str]:
        ends, wanted = sorted(rules.horizons), {code_key(k): n for n, k in enumerate(rules.codes)}
        size = len(ends) * len(rules.codes)

        @cache
        def places(book: Codebook) -> np.ndarray:
            return np.array([wanted.get(code_key(name), -1) for name in book.names])

        def cell(history: History) -> str:
            events = history.events[history.events["hours"] <= ends[-1]]
            events = events[
                (places(history.book)[events["code"]] >= 0) & ~np.isnan(events["value"])
            ]
            own = places(history.book)[events["code"]] * len(ends) + np.searchsorted(
                ends, events["hours"]
            )
            totals, counts = (np.bincount(own, w, size) for w in (events["value"], None))
            means = [f"{a / n:.6g}" if n else "" for a, n in zip(totals, counts, strict=True)]
            return "\t".join(means) if any(means) else ""

        return list(map(cell, later))

    def truth_columns(self, stated: Mapping[str, str]) -> Sequence[str]:
        return self.names
