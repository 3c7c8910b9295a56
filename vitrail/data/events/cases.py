"""Join events to the rows of a table: find each one's prediction time, and add its columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from vitrail.data.events.cells import DAY, HOUR, BadCell, clash, is_whole_day, numbers_in, times_in
from vitrail.data.events.cutting import Timelines
from vitrail.data.events.gathering import Events
from vitrail.data.groups import blank, is_a_date, numbers
from vitrail.data.names import is_age
from vitrail.data.tables import find_column, no_such_column
from vitrail.errors import InputError
from vitrail.records.history import AGE, EVENT, Codebook, History, RecordRecipe
from vitrail.stats.scored import Codes, Floats
from vitrail.text import group_key, loose_id, some


@dataclass(frozen=True)
class Joined:
    """Each has one item for each row."""

    histories: list[History]
    taken: Floats  # its image's hours before the prediction time: negative if later, or NaN
    timeless: Any  # it should have a prediction time, and its cell is blank
    later: Callable[[], Iterator[History]]
    undated: int


class Columns:
    """Reads a table's columns. Its times must be of a sort with `clocks`."""

    def __init__(self, table: pd.DataFrame, missing: Sequence[str], clocks: frozenset[str]) -> None:
        self.table, self.missing, self.clocks = table, missing, clocks
        self.source = table.attrs["source"]

    def parsed(self, name: str, key: str, parse: Callable[[Any], Any]) -> Any:
        if (column := find_column(self.table, name)) is None:
            raise InputError(no_such_column(self.table, name, key))
        cells = self.table[column]
        try:
            return parse(pa.array(cells.mask(blank(cells, self.missing), "").tolist()))
        except BadCell as bad:
            raise InputError(
                f"{self.source}: row {cells.index[bad.place]}, column `{column}`: expected "
                f"{bad.expected}, found `{cells.iloc[bad.place]}`. {bad.fix}"
            ) from None

    def times(self, name: str, key: str) -> Floats:
        times = self.parsed(name, key, times_in)
        self.clocks |= times.clocks
        if why := clash(self.clocks):
            raise InputError(
                f"{self.source}: column `{name}`, with the times that it is set against: {why}. "
                "Write them all alike."
            )
        return np.asarray(times.seconds)

    def inputs(self, names: Sequence[str]) -> Iterator[tuple[pd.Series, Floats]]:
        """For each column, every row's code, which is blank if it has none, and value."""
        comma = self.table.attrs.get("delimiter") == ";"
        if not any(find_column(self.table, name) for name in names):
            return  # no table came with the case, as opposed to a misspelt column
        for name in names:
            values = self.parsed(name, "data.inputs", lambda cells: numbers_in(cells, comma))
            cells = self.table[find_column(self.table, name)]
            if is_age(name):
                values = numbers(name, cells).to_numpy()
            # A date could identify someone, so only that there is one is kept.
            words = {c: "given" if is_a_date(c) else group_key(c) for c in cells[np.isnan(values)]}
            codes = (f"{name}/" + cells.map(words).astype(str)).where(np.isnan(values), name)
            yield codes.mask(blank(cells, self.missing), ""), values


def join_events(
    table: pd.DataFrame,
    patients: pd.Series,
    bags: pd.Series | None,
    events: Events,
    recipe: RecordRecipe,
) -> Joined:
    """The rows of a bag share the history of the one whose image is the latest to count."""
    rows, column = Columns(table, recipe.missing, events.clocks), find_column(table, recipe.case)
    cases = _places(table[column], events.names["case"]) if column else np.zeros(len(table), int)
    timelines = Timelines.of(events, "patient", recipe.ignore)
    owners = _places(patients, events.names["patient"])
    names = (
        patients.index.astype(str)
        if bags is None
        else bags.mask(bags == "", bags.index.astype(str))
    )
    groups = pd.factorize(patients + "\n" + names)[0]
    repeats = (pd.Series(groups).groupby(owners).transform("nunique") > 1).to_numpy() & (owners > 0)
    if by_case := bool(cases.any() and not timelines.dated):  # each stay has a clock of its own
        timelines, owners = Timelines.of(events, "case", recipe.ignore), cases
    _require_own_ids(rows, patients, owners, events)
    start = recipe.start or (events.start if find_column(table, events.start) else None)
    taken = rows.times(recipe.taken, "data.taken") if recipe.taken else np.full(len(table), np.nan)
    if isinstance(recipe.until, str):
        moments = rows.times(recipe.until, "data.until")
    elif recipe.until is not None and start:
        moments = rows.times(start, "data.start") + recipe.until * HOUR
    elif repeats.any() and not by_case and not (cases.any() and recipe.until is not None):
        raise InputError(
            f"{rows.source}: row {some(table.index[repeats].tolist(), 3)}: a patient has several "
            "cases, so each needs its own prediction time, or it would see the later ones. Give "
            "data.until a column of times, or give data.start the column that its hours count from."
        )
    elif recipe.until is None:
        moments = np.fmax(
            timelines.last(owners), pd.Series(taken).groupby(groups).transform("max").to_numpy()
        )
    elif not timelines.dated:
        moments = np.full(len(table), recipe.until * HOUR)
    else:
        firsts = timelines.first_of_cases(cases) if cases.any() else timelines.first(owners)
        moments = firsts + recipe.until * HOUR
    stated = recipe.until is not None
    timeless = np.isnan(moments) & bool(isinstance(recipe.until, str) or (stated and start))
    before = moments - taken
    before[stated & timelines.dated & is_whole_day(taken) & (before > 0) & (before < DAY)] = -HOUR
    histories = _histories(rows, recipe, timelines, owners, moments, stated)
    recency = pd.Series(np.where(before >= 0, before, np.inf))
    if bags is not None:
        ranked = pd.DataFrame({"hours": recency, "digest": [own.digest() for own in histories]})
        ranked = ranked.sort_values(["hours", "digest"]).index.to_series()
        histories = [histories[n] for n in ranked.groupby(groups[ranked]).first()[groups]]
    return Joined(
        histories,
        before / HOUR,
        timeless,
        lambda: timelines.later(owners, moments),
        timelines.undated,
    )


def _places(ids: pd.Series, names: Sequence[str]) -> Codes:
    return np.asarray(pd.Index(names).get_indexer(ids).clip(0), np.intp)


def _require_own_ids(rows: Columns, patients: pd.Series, owners: Codes, events: Events) -> None:
    """A spreadsheet may have made `007` into `7`. That patient would seem to have no events."""
    lacking = {loose_id(id_): id_ for id_ in patients[owners == 0].unique() if id_}
    for other in sorted(events.strangers - set(patients)) if lacking else []:
        if own := lacking.get(loose_id(other)):
            raise InputError(
                f"{rows.source}: row {patients.eq(own).idxmax()}: the patient `{own}` has no "
                f"events, and `{other}` has. Write the ids alike in both files."
            )


def _histories(
    rows: Columns,
    recipe: RecordRecipe,
    timelines: Timelines,
    owners: Codes,
    moments: Floats,
    stated: bool,
) -> list[History]:
    columns, names = list(rows.inputs(recipe.inputs)), list(timelines.book.names)
    if not any(map(is_age, recipe.inputs)) and AGE not in recipe.ignore:
        ages = timelines.ages(owners, moments)
        columns.append((pd.Series(np.where(np.isnan(ages), "", AGE)), ages))
    known = {name: place for place, name in enumerate(names)}
    fixed: NDArray[Any] = np.zeros((len(owners), len(columns)), EVENT)
    fixed["hours"] = np.nan
    for place, (codes, values) in enumerate(columns):
        numbered = {code: known.setdefault(code, len(known)) for code in codes.unique()}
        fixed["code"][:, place], fixed["value"][:, place] = codes.map(numbered), values
    book, given = Codebook(list(known), timelines.book.parents), fixed["code"] > 0
    events, cases = timelines.until(owners, moments, stated)
    starts = np.searchsorted(cases, np.arange(len(owners)))
    events = np.insert(events, np.repeat(starts, given.sum(axis=1)), fixed[given])
    starts[1:] += given.sum(axis=1).cumsum()[:-1]
    return [History(own, book) for own in np.split(events, starts[1:])]
