"""Join events to the rows of a table: find each one's prediction time, and add its columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from vitrail.data.events.cells import (
    DAY,
    HOUR,
    HOURS,
    ZONED,
    clash,
    is_whole_day,
    mistaken_for_hours,
    numbers_in,
    times_in,
)
from vitrail.data.events.cutting import Timelines, Unsure
from vitrail.data.events.gathering import Events, is_nearly_a_number
from vitrail.data.groups import blank, is_a_date, numbers
from vitrail.data.names import is_age
from vitrail.data.numerals import BadCell
from vitrail.data.tables import find_column, no_such_column
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.records.codes import under
from vitrail.records.history import AGE, EVENT, Codebook, History, RecordRecipe
from vitrail.stats.scored import Codes, Floats
from vitrail.text import group_key, loose_id, some

_MOST_BANDS = 10  # so few values such as `40-49` are meant as categories


@dataclass(frozen=True)
class Joined:
    """The first three have one item for each row."""

    histories: list[History]
    taken: Floats  # its image's hours before the prediction time: negative if later, or NaN
    timeless: Any  # it should have a prediction time, and its cell is blank
    later: Callable[[], Iterator[History]]
    recipe: RecordRecipe
    doubts: Json


class Columns:
    """Reads a table's columns. Its times must be of a sort with `clocks`."""

    def __init__(self, table: pd.DataFrame, missing: Sequence[str], clocks: frozenset[str]) -> None:
        self.table, self.missing, self.clocks = table, missing, clocks
        self.source, self.worded = table.attrs["source"], set[str]()

    def parsed(self, name: str, key: str, parse: Callable[[Any], Any]) -> Any:
        if (column := find_column(self.table, name)) is None:
            raise InputError(no_such_column(self.table, name, key))
        cells = self.table[column]
        try:
            return parse(pa.array(cells.mask(blank(cells, self.missing), "").tolist()))
        except BadCell as bad:
            raise bad.among(cells, self.source) from None

    def times(self, name: str, key: str) -> Floats:
        times = self.parsed(name, key, times_in)
        self.clocks |= times.clocks
        if why := clash(self.clocks):
            raise InputError(
                f"{self.source}: column `{name}`, with the times that it is set against: {why}. "
                "Write them all alike."
            )
        if other := mistaken_for_hours(times.seconds, times.clocks):
            raise InputError(
                f"{self.source}: column `{name}` seems to hold {other}, which would be taken for "
                "hours. Write dates, such as 2020-01-31."
            )
        return np.asarray(times.seconds)

    def inputs(self, names: Sequence[str]) -> Iterator[tuple[pd.Series, Floats]]:
        """For each column, every row's code, which is blank if it has none, and value."""
        if not any(find_column(self.table, name) for name in names):
            return  # no table came with the case, as opposed to a misspelt column
        for name in names:
            values = self.parsed(name, "data.inputs", numbers_in)
            cells = self.table[find_column(self.table, name)]
            if is_age(name):
                values = numbers(name, cells).to_numpy()
            # A date could identify someone, so only that there is one is kept.
            words = {c: "given" if is_a_date(c) else group_key(c) for c in cells[np.isnan(values)]}
            if np.isfinite(values).any() or len(words) > _MOST_BANDS:
                self.worded |= {name for own in words.values() if is_nearly_a_number(f"/{own}")}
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
    timelines, owners = (
        Timelines.of(events, "patient", recipe.ignore),
        _places(patients, events.names["patient"]),
    )
    _require_own_ids(rows, "patient", patients[owners == 0], events.strangers - set(patients))
    cases, named = np.zeros(len(table), np.intp), len(events.names["case"]) > 1
    if column and named:
        cases = _places(table[column], events.names["case"])
        _require_own_ids(
            rows, "case", table[column][cases == 0], set(events.names["case"]) - set(table[column])
        )
    names = pd.Series(patients.index.astype(str), patients.index)
    groups = pd.factorize(
        patients + "\n" + (names if bags is None else bags.mask(bags == "", names))
    )[0]
    repeats = (pd.Series(groups).groupby(owners).transform("nunique") > 1).to_numpy() & (owners > 0)
    recipe = _resolved(recipe, table, events, timelines.dated)
    if (own_clocks := named and not timelines.dated) or recipe.by_case:
        _require_cases(rows, recipe, cases)
    if own_clocks:
        timelines, owners = Timelines.of(events, "case", recipe.ignore), cases
    if not timelines.dated and timelines.visits_start_afresh():
        raise InputError(
            "data.events: a patient's visits overlap from their start, so each seems to count its "
            "hours from its own 0, and later visits would pass for early events. Give each visit a "
            "row and name its column in data.case, or write dates. If the visits do share one "
            "clock, remove their column."
        )
    if repeats.any() and not (
        own_clocks or recipe.by_case or recipe.start or isinstance(recipe.until, str)
    ):
        raise InputError(
            f"{rows.source}: row {some(table.index[repeats].tolist(), 3)}: a patient has several "
            "cases, so each needs its own prediction time, or it would see the later ones. Give "
            "data.until a column of times, or give data.start the column that its hours count from."
        )
    taken = rows.times(recipe.taken, "data.taken") if recipe.taken else np.full(len(table), np.nan)
    stated = recipe.until if isinstance(recipe.until, str) else recipe.start
    hours = 0 if isinstance(recipe.until, str) else recipe.until
    if stated:
        moments = rows.times(stated, "data.start" if recipe.start else "data.until")
    elif hours is None:
        moments = timelines.last(owners)
    elif timelines.dated:
        moments = timelines.first_of_cases(cases) if recipe.by_case else timelines.first(owners)
    else:
        moments = np.zeros(len(table))
    moments = moments + (hours or 0) * HOUR
    if (differs := pd.Series(moments).groupby(groups).transform("nunique").to_numpy() > 1).any():
        raise InputError(
            f"{rows.source}: row {some(table.index[differs].tolist(), 3)}: expected one prediction "
            "time for the rows of a bag, found several. Correct them."
        )
    unsure = _unsure(recipe, rows.clocks, moments)
    before = np.where(unsure(taken, moments - taken), -HOUR, moments - taken)
    histories = _histories(rows, recipe, timelines, owners, moments, unsure)
    if bags is not None:
        ranks = {"late": before < 0, "hours": before, "digest": [own.digest() for own in histories]}
        ranked = pd.DataFrame(ranks).sort_values(list(ranks)).index.to_series()
        histories = [histories[n] for n in ranked.groupby(groups[ranked]).first()[groups]]
    return Joined(
        histories,
        before / HOUR,
        np.isnan(moments) & bool(stated),
        lambda: timelines.later(owners, moments),
        recipe,
        {"unplaced": timelines.undated + events.nameless, **_doubts(events, recipe, rows)},
    )


def _resolved(
    recipe: RecordRecipe, table: pd.DataFrame, events: Events, dated: bool
) -> RecordRecipe:
    """With all that this export settles, so that a later case is read the same way without it."""
    if isinstance(recipe.until, float | int) and dated and not (recipe.start or recipe.by_case):
        start = events.start if find_column(table, events.start) else None
        by_case = (
            not start and len(events.names["case"]) > 1 and bool(find_column(table, recipe.case))
        )
        recipe = replace(recipe, start=start, by_case=by_case)
    below = filter(
        under(recipe.ignore, events.parents), sorted(events.parents) if recipe.ignore else []
    )
    return replace(recipe, ignore=list(dict.fromkeys([*recipe.ignore, *below])))


def _unsure(recipe: RecordRecipe, clocks: frozenset[str], moments: Floats) -> Unsure:
    """A date with no hour counts once its day is surely past, or if it is the stated date."""
    if recipe.until is None or HOURS in clocks:
        return lambda times, _: np.zeros(len(times), bool)
    least = 0.001 if isinstance(recipe.until, str) or not recipe.until else 0
    # West of Greenwich a day ends up to 12 hours later.
    west = ZONED in clocks and not (is_whole_day(moments) | np.isnan(moments)).all()
    most = 1.5 * DAY if west else DAY
    return lambda times, seconds: is_whole_day(times) & (seconds >= least) & (seconds < most)


def _doubts(events: Events, recipe: RecordRecipe, rows: Columns) -> Json:
    """Settings that match nothing, and codes or columns whose text is nearly a number."""
    codes = events.names["code"]
    idle = [
        k
        for k in recipe.ignore[:100]
        if k not in (*events.parents, AGE) and not any(map(under([k], events.parents), codes))
    ]
    return {"idle": idle, "worded": sorted(events.worded | rows.worded)}


def _require_cases(rows: Columns, recipe: RecordRecipe, cases: Codes) -> None:
    if not cases.any():
        raise InputError(
            f"{rows.source}: hours count from each case's own start, so expected "
            f"`{recipe.case or 'case'}` to be both here and in the events, found no match. Add it "
            "to both, and name it in data.case."
        )


def _places(ids: pd.Series, names: Sequence[str]) -> Codes:
    return np.asarray(pd.Index(names).get_indexer(ids).clip(0), np.intp)


def _require_own_ids(rows: Columns, role: str, lacking: pd.Series, unclaimed: set[str]) -> None:
    """A spreadsheet may have made `007` into `7`. That one would seem to have no events."""
    ids = {loose_id(id_): id_ for id_ in lacking.unique() if id_}
    for other in sorted(unclaimed) if ids else []:
        if own := ids.get(loose_id(other)):
            raise InputError(
                f"{rows.source}: row {lacking.eq(own).idxmax()}: the {role} `{own}` has no "
                f"events, and `{other}` has. Write the ids alike in both files."
            )


def _histories(
    rows: Columns,
    recipe: RecordRecipe,
    timelines: Timelines,
    owners: Codes,
    moments: Floats,
    unsure: Unsure,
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
    events, cases = timelines.until(owners, moments, unsure)
    starts = np.searchsorted(cases, np.arange(len(owners)))
    events = np.insert(events, np.repeat(starts, given.sum(axis=1)), fixed[given])
    starts[1:] += given.sum(axis=1).cumsum()[:-1]
    return [History(own, book) for own in np.split(events, starts[1:])]
