"""Lay a history's tokens out as the sequence that a design reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.records.design import Design
from vitrail.records.history import HOURS_A_YEAR
from vitrail.records.summaries import Summary, visit_times
from vitrail.records.tokens import FIRST_GAP, TOKEN, VISIT_END, VISIT_START, Tokeniser

ABOUT = ("hours", "age", "visit", "within", "gap", "stay")
AT_HEAD = -1


@dataclass(frozen=True)
class Sequence:
    """Each place in it is the sum of one or more items."""

    codes: NDArray[Any]  # of each item
    values: NDArray[Any]  # (items, features), with NaN for none
    slots: NDArray[Any]  # each item's place, or AT_HEAD
    about: NDArray[np.float32]  # (places, ABOUT)
    signals: NDArray[np.float32] | None  # for each signal a row of scores, and one of their places


def sequence_of(
    tokens: NDArray[Any], summary: Summary, tokeniser: Tokeniser, design: Design
) -> Sequence:
    signals = None
    if design.signals and tokeniser.signals:
        signals = _on_a_grid(tokens, tokeniser)
        tokens = tokens[~np.isin(tokens["code"], tokeniser.signals)]
    if design.tokens == "codes":
        codes, features = summary.codes[: design.length], summary.features[: design.length]
        about = np.zeros((len(codes), len(ABOUT)), np.float32)
        return Sequence(codes, features, np.arange(len(codes)), about, signals)
    ages = tokens["value"][tokens["code"] == tokeniser.age]
    static, timed = tokens[tokens["visit"] == 0][: design.length], tokens[tokens["visit"] > 0]
    if design.tokens == "visits":
        items, slots, about = _by_visit(timed, tokeniser, design)
    else:
        items, about = _by_event(timed, design)
        slots = np.arange(len(items))
    leading = np.full(len(static), AT_HEAD)
    if design.static == "first" and len(static):
        leading = np.arange(len(static)) * (design.tokens == "events")
        places = max(leading[-1] + 1, design.streams)
        slots, about = slots + places, np.pad(about, ((places, 0), (0, 0)))
    about[:, 1] = ages[-1] - about[:, 0] / HOURS_A_YEAR if len(ages) else np.nan
    codes, scores = (np.r_[static[name], items[name]] for name in ("code", "z"))
    return Sequence(codes, scores[:, None], np.r_[leading, slots], about, signals)


def _visits(tokens: NDArray[Any]) -> tuple[Any, Any, NDArray[np.float32]]:
    """Where each starts, each token's visit, and `ABOUT` for each visit."""
    starts, gaps, stays = visit_times(tokens)
    about = np.zeros((len(starts), len(ABOUT)), np.float32)
    about[:, 0], about[:, 2] = tokens["hours"][starts], 1 + np.arange(len(starts))
    about[:, 4], about[:, 5] = np.nan_to_num(gaps).clip(0), stays
    return starts, np.searchsorted(starts, np.arange(len(tokens)), "right") - 1, about


def _by_visit(tokens: NDArray[Any], tokeniser: Tokeniser, design: Design) -> tuple[Any, Any, Any]:
    _, visits, about = _visits(tokens)
    dropped, streams = max(0, len(about) - design.length), max(1, design.streams)
    tokens, visits, about = tokens[visits >= dropped], visits[visits >= dropped], about[dropped:]
    about[:, 2] -= dropped
    stream = tokeniser.vocabularies[tokens["code"]].clip(max=streams - 1)
    return tokens, (visits - dropped) * streams + stream, about.repeat(streams, axis=0)


def _by_event(tokens: NDArray[Any], design: Design) -> tuple[Any, Any]:
    tokens = tokens[-design.length :]
    starts, visits, by_visit = _visits(tokens)
    about = by_visit[visits]
    about[:, 0], about[:, 3] = tokens["hours"], np.arange(len(tokens)) - starts[visits]
    days, every = by_visit[1:, 4] // 24, np.ones(len(starts), int)
    gaps = FIRST_GAP + np.select(
        [days < 28, days < 365], [days // 7, 3 + (days // 30).clip(1, 11)], 15
    )
    # Where they go, their codes, and their visits. At one place they come in this order.
    marks = [
        *[(np.r_[starts[1:], len(tokens)], VISIT_END * every, by_visit)] * (design.marks != "none"),
        *[(starts[1:], gaps, by_visit[1:])] * design.gaps,
        *[(starts, VISIT_START * every, by_visit)] * (design.marks == "bounds"),
    ]
    if marks and len(tokens):
        places, codes, rows = map(np.concatenate, zip(*marks, strict=True))
        added = np.zeros(len(places), TOKEN)
        added["code"], added["z"] = codes, np.nan
        tokens, about = np.insert(tokens, places, added), np.insert(about, places, rows, axis=0)
    return tokens[-design.length :], about[-design.length :]


def _on_a_grid(tokens: NDArray[Any], tokeniser: Tokeniser) -> NDArray[np.float32]:
    """Means over even steps, from `span` hours back to the prediction time."""
    steps, rows = tokeniser.signal_steps, []
    for code in tokeniser.signals:
        own = tokens[(tokens["code"] == code) & (tokens["hours"] <= tokeniser.span)]
        own = own[~np.isnan(own["z"])]
        places = (steps * (1 - own["hours"] / tokeniser.span)).astype(int).clip(0, steps - 1)
        counts = np.bincount(places, minlength=steps)
        rows += [np.bincount(places, own["z"], steps) / counts.clip(1), counts > 0]
    return np.array(rows, np.float32)
