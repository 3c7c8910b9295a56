"""How long each case was followed, and whether that ended in the event."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.kinds.base import TargetRules
from vitrail.kinds.columns import cells_of, numbers_of
from vitrail.stats.scored import Flags, Floats
from vitrail.text import NO, YES, fold, some

_HAPPENED = dict.fromkeys((*YES, "dead", "died", "deceased", "death", "event"), True)
_HAPPENED |= dict.fromkeys((*NO, "alive", "living", "survived", "censored"), False)


def read_follow_up(cells: pd.Series, rules: TargetRules) -> pd.Series:
    """Targets such as `12.5 event` and `40 censored`."""
    table = cells_of(cells, list(rules.columns), rules.missing)
    times = _times(table["time"], rules.columns["time"])
    ends = pd.Series(rules.follow_up, cells.index, float)
    if "follow_up" in table:
        ends = _times(table["follow_up"], rules.columns["follow_up"])
    events = _events(table["event"], rules) if "event" in table else times.notna().astype(float)
    # A later event is known only of those who had it, so it must not count as more follow-up.
    over = ends.notna() & ((times > ends) | (times.isna() & (events == 0)))
    times, events = times.mask(over, ends), events.mask(over, 0)
    words = times.map("{:.10g}".format) + events.map({1: " event", 0: " censored"}).astype(str)
    return words.where(times.notna() & events.notna(), "").astype(str)


def as_observed(rules: TargetRules) -> TargetRules:
    """For later labels. A recent case has not had the follow-up that the manifest's all had."""
    columns = {
        "time": rules.columns.get("time", "time"),
        "event": rules.columns.get("event", "event"),
    }
    return replace(rules, columns=columns, follow_up=None)


def follow_up_of(targets: pd.Series) -> tuple[Floats, Flags]:
    times = [float(own.partition(" ")[0] or "nan") for own in targets.tolist()]
    return np.array(times), targets.str.endswith("event").to_numpy(bool)


def _times(cells: pd.Series, column: str) -> pd.Series:
    times = numbers_of(cells, column)
    if (times < 0).any():
        row = (times < 0).idxmax()
        raise InputError(
            f"Row {row}, column `{column}`: expected a time of 0 or more, found `{cells[row]}`. If "
            "that means unknown, list it in data.missing."
        )
    return times


def _events(cells: pd.Series, rules: TargetRules) -> pd.Series:
    words = cells.map({cell: cell and fold(rules.rename(cell)) for cell in cells.unique()})
    if rules.positive:
        return (words == fold(rules.positive)).astype(float).mask(words == "")
    if len(unclear := cells[(words != "") & ~words.isin(_HAPPENED)]):
        raise InputError(
            f"Row {unclear.index[0]}, column `{rules.columns['event']}`: expected 1 or 0, yes or "
            f"no, or dead or alive, found {some(sorted(set(unclear)))}. Set data.positive to the "
            "value that means the event."
        )
    return words.map(_HAPPENED).astype(float)
