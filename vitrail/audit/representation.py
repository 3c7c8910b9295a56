"""Who and what is in the data, and where there is too little."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.groups import band_names
from vitrail.data.split import SIDES
from vitrail.data.store import group_column
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.estimates import UNKNOWN
from vitrail.stats.ordering import reading_order
from vitrail.text import column_key, counted, fold, quoted, some

SMALL_SHARE = 0.05
_FEW_PATIENTS = 20  # in an intersection
_DEPARTURE = 0.8  # the smaller of two shares over the larger
_KIND = "representation"


def _by_side(data: Audited, flags: pd.DataFrame) -> dict[str, dict[str, int]]:
    """For each column of `flags`, the patients with such a case on each side, and in all."""
    patient, sides = pd.factorize(data.used.patient)[0], data.used.side
    masks = {side: (sides == side).to_numpy() for side in SIDES} | {"all": True}
    return {
        name: {side: len(pd.unique(patient[has.to_numpy() & on])) for side, on in masks.items()}
        for name, has in flags.items()
    }


def group_flags(data: Audited, column: str) -> pd.DataFrame:
    flags = pd.get_dummies(data.used[group_column(column)])
    return flags[sorted(flags, key=reading_order)]


def patient_counts(data: Audited) -> Json:
    """Patients on each side: overall, by class, and by each attribute."""
    return _by_side(data, data.used[[]].assign(everyone=True)) | {
        "classes": _by_side(data, data.classes),
        "groups": {c: _by_side(data, group_flags(data, c)) for c in data.config.attributes},
    }


def _known_patients(data: Audited, columns: list[str]) -> pd.Series:
    """Patients in each combination of known values of `columns`."""
    names = [group_column(column) for column in columns]
    known = data.used[(data.used[names] != UNKNOWN).all(axis=1)]
    return known.groupby(names).patient.nunique()


def intersections(data: Audited) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for first, second in combinations(data.config.attributes, 2):
        table = _known_patients(data, [first, second]).unstack(fill_value=0)
        if min(table.shape) > 1:
            rows, columns = (sorted(axis, key=reading_order) for axis in table.axes)
            yield first, second, table.loc[rows, columns]


def find_thin_classes(data: Audited) -> Iterator[Finding]:
    thin = {
        name: f"`{name}` ({patients['train']} and {patients['test']})"
        for name, patients in _by_side(data, data.classes).items()
        if min(patients["train"], patients["test"]) < MIN_CLASS_PATIENTS
    }
    if thin:
        yield finding(
            _KIND,
            "warn",
            ["classes"],
            data.classes[list(thin)].any(axis=1).sum(),
            f"A class needs {MIN_CLASS_PATIENTS} patients for training and as many for testing. "
            f"These have fewer: {some(list(thin.values()), 20)}.",
            "Add patients, or merge or drop such classes with data.label_map.",
            [data.config.label],
        )


def find_thin_groups(data: Audited) -> Iterator[Finding]:
    total = data.used.patient.nunique()
    for column in data.config.group_columns:
        counts, groups = _known_patients(data, [column]), data.used[group_column(column)]
        # With many groups each is small, so the bar is also well below an even share.
        thin = counts[counts < total * min(SMALL_SHARE, 0.5 / max(1, len(counts)))]
        about = ["group", column_key(column)]
        if column not in data.config.attributes:
            if len(thin):
                listed = some([f"{name} ({count})" for name, count in thin.items()])
                message = f"Few patients have these values of `{column}`: {listed}."
                action = "Do not count on the model for them."
                size = groups.isin(thin.index).sum()
                yield finding(_KIND, "info", about, size, message, action, [column])
        elif len(counts) < 2:
            message = f"`{column}` has {counted(len(counts), 'known value')}: none to compare."
            action = "Fill it in, or remove it from data.attributes."
            yield finding(_KIND, "warn", about, len(groups), message, action, [column])
        else:
            for name, count in thin.items():
                yield finding(
                    _KIND,
                    "warn",
                    [*about, fold(name)],
                    (groups == name).sum(),
                    f"{column} {name} has {count:,} of {total:,} patients ({count / total:.1%}).",
                    "Add patients, or leave the group out of the intended use.",
                    [column],
                )


def find_thin_intersections(data: Audited) -> Iterator[Finding]:
    for first, second, table in intersections(data):
        found = table.stack()
        expected = np.outer(table.sum(axis=1), table.sum()).ravel() / found.sum()
        scarce = (found < expected / 2) & (expected - found > 3 * np.sqrt(expected))
        thin = scarce | (found < _FEW_PATIENTS)
        if not thin.any():
            continue
        cells = pd.DataFrame({"found": found, "expected": expected, "scarce": scarce})[thin]
        cells = cells.sort_values(["scarce", "found"], ascending=[False, True])
        listed = [
            f"{' & '.join(cell.Index)} has {cell.found:,}"
            + (f" where about {cell.expected:,.0f} would be in proportion" if cell.scarce else "")
            for cell in cells.itertuples()
        ]
        groups = data.used.set_index([group_column(first), group_column(second)]).index
        yield finding(
            _KIND,
            "warn" if scarce.any() else "info",
            ["intersection", *sorted(map(column_key, (first, second)))],
            groups.isin(cells.index).sum(),
            f"`{first}` and `{second}` have combinations with few patients: {some(listed, 4)}.",
            "Add such patients, or state that the model is not shown to work for them.",
            [first, second],
        )


def against_reference(data: Audited) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Each entry of audit.reference: its columns, and by group `patients`, `share`, `wanted`."""
    known = {column_key(column): column for column in data.config.group_columns}
    for key, shares in data.settings.reference.items():
        columns = [known.get(column_key(name), "") for name in key.split("&")]
        if not all(columns):
            raise InputError(
                f"params.yaml: audit.reference: expected columns of data.attributes or "
                f"data.acquisition ({quoted(known.values())}), found `{key}`. Add it to one."
            )
        counts = _known_patients(data, columns)
        values = counts.index.to_frame().to_numpy().tolist()
        by_name = dict(zip((tuple(map(fold, v)) for v in values), counts.tolist(), strict=True))
        groups = [tuple(map(fold, name.split("&", len(columns) - 1))) for name in shares]
        for place, column in enumerate(columns):
            _check_names(data, column, {(*group, "")[min(place, len(group))] for group in groups})
        patients, total = [by_name.get(group, 0) for group in groups], counts.sum()
        table = pd.DataFrame({"wanted": shares}).assign(patients=patients, total=total)
        yield columns, table.assign(share=table.patients / max(1, total))


def _check_names(data: Audited, column: str, names: set[str]) -> None:
    """`F` for `female` would read as a group that the data lacks."""
    edges = data.contents.bands[column]
    known = band_names(edges) if edges else sorted(set(data.used[group_column(column)]))
    strange = names - set(map(fold, known))
    if strange and (edges or strange == names or "" in strange):
        raise InputError(
            f"params.yaml: audit.reference: expected groups of `{column}` ({quoted(known, 10)}), "
            f"found {quoted(sorted(strange))}. Rename them, or set bands with data.bands."
        )


def find_departures_from_reference(data: Audited) -> Iterator[Finding]:
    for columns, table in against_reference(data):
        for group in table.itertuples():
            low, high = sorted([group.share, group.wanted])
            error = np.sqrt(group.wanted * (1 - group.wanted) / max(1, group.total))
            if low < _DEPARTURE * high and high - low > 2.5 * error:
                under = group.share < group.wanted
                yield finding(
                    _KIND,
                    "warn" if under else "info",
                    ["reference", *map(column_key, columns), fold(group.Index)],
                    abs(round(group.wanted * group.total) - group.patients),
                    f"{' & '.join(columns)} {group.Index} is {group.share:.1%} of patients, "
                    f"against {group.wanted:.1%} of the reference population.",
                    "Add such patients." if under else "Overall figures lean towards this group.",
                    columns,
                    effect=high - low,
                )
