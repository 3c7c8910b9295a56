"""Draft a suite from trusted data. It goes into git, so it quotes nothing that is one person's."""

import math
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from vitrail.data.groups import MAX_AGE
from vitrail.data.identifiers import identifying
from vitrail.data.inventory import Inventory
from vitrail.data.manifest import is_header
from vitrail.data.names import is_age, is_patient, is_unit
from vitrail.data.suite_table import suite_name
from vitrail.data.tables import find_column
from vitrail.files import Json
from vitrail.problem.config import Data
from vitrail.text import tidy

_MOST_VALUES, _LEAST_PATIENTS = 30, 5
_IMAGE_SHARE = 0.95  # single odd images are for the audit to point out
_FORMATS = ("slices", "rows", "columns", "channels", "spacing", "modality")
_LOOKS = ("brightness", "contrast", "sharpness")


def suggest_suite(table: pd.DataFrame, inventory: Inventory, data: Data) -> list[Json]:
    """Expectations that `table`, a suite table, meets with room to spare."""
    cells = inventory.cells
    ids = {find_column(cells, name) for name in (data.patient_column, data.case) if name}
    found = [_expect("table_row_count_to_be_between", "There are rows.", min_value=1)]
    for name in cells:
        if is_header(name) and name not in {find_column(cells, c) for c in data.group_columns}:
            continue
        column = table[suite_name(name, cells, data)]
        found.append(_filled(column))
        if name in ids or is_patient(name) or is_unit(name) or identifying(name, cells[name]):
            continue
        if name == find_column(cells, data.label):
            found += _labels(column, table.patient, data)
        else:
            found += _values(column, table.patient, 1)
    if inventory.has_images:
        for name in _FORMATS + _LOOKS:
            found += _values(table[f"image_{name}"], table.patient, _IMAGE_SHARE)
        found += (_median(table[f"image_{name}"].dropna()) for name in _LOOKS)
    return found


def _expect(type_: str, description: str, **kwargs: object) -> Json:
    if (mostly := kwargs.pop("mostly", 1)) != 1:
        description = f"{description[:-1]}, in at least {mostly:.1%} of rows."
        kwargs["mostly"] = mostly
    return {"type": f"expect_{type_}", "kwargs": kwargs, "description": description}


def _mostly(met: pd.Series, most: float = 1) -> float:
    """Room for twice the exceptions that were seen, and for chance."""
    share = 1 - met.mean()
    room = share and min(2 * share, share + 0.1) + 3 * math.sqrt(share * (1 - share) / len(met))
    return min(most, max(0, math.floor(1000 * (1 - room)) / 1000))


def _filled(column: pd.Series) -> Json:
    name, mostly = column.name, _mostly(column.notna())
    if mostly < 0.5:
        return _expect("column_to_exist", f"There is a column {name}.", column=name)
    text = f"{name} is filled in."
    return _expect("column_values_to_not_be_null", text, column=name, mostly=mostly)


def _in_set(column: pd.Series, values: list[object], mostly: float) -> Json:
    text = f"{column.name} has a known value."
    values = [
        int(v) if isinstance(v, float) and v.is_integer() else v for v in sorted(values, key=str)
    ]
    return _expect(
        "column_values_to_be_in_set", text, column=column.name, value_set=values, mostly=mostly
    )


def _common(values: pd.Series, patients: pd.Series) -> list[Any]:
    holders = patients[values.index].groupby(values.to_numpy()).nunique()
    return list(holders.index[holders >= _LEAST_PATIENTS].tolist())


def _labels(column: pd.Series, patients: pd.Series, data: Data) -> Iterator[Json]:
    known, separator = column.dropna(), data.separator or "|"
    if not any(separator in str(value) for value in known.unique()):
        if common := _common(known, patients):
            yield _in_set(column, common, _mostly(known.isin(common)))
        return
    parts = known.str.split(separator, regex=False).explode().map(tidy)
    names = _common(parts := parts[parts != ""], patients)
    mostly = _mostly(parts.isin(names).groupby(level=0).all())
    one = "|".join(re.escape(name).replace("\\ ", " +") for name in names)
    regex = rf"(?i)^(?:\s*(?:(?:{one})\s*)?(?:{re.escape(separator)}|$))+$"
    text = f"{column.name} lists only known findings."
    yield _expect(
        "column_values_to_match_regex", text, column=column.name, regex=regex, mostly=mostly
    )


def _values(column: pd.Series, patients: pd.Series, most: float) -> Iterator[Json]:
    known, name = column.dropna(), str(column.name)
    if known.empty:
        return
    numeric = is_numeric_dtype(known) and not is_bool_dtype(known)
    if numeric and (is_age(name) or known.nunique() > 10 or (known % 1 != 0).any()):
        if known.is_unique and (known % 1 == 0).all() and not is_age(name):
            return  # a running number
        if patients[known.index].nunique() < _LEAST_PATIENTS and not is_age(name):
            return  # a range around so few would give their values away, and fit nobody else
        low, high = (0, MAX_AGE) if is_age(name) else _range(known)
        yield _expect(
            "column_values_to_be_between",
            f"{name} is between {low:g} and {high:g}.",
            column=name,
            min_value=low,
            max_value=high,
            mostly=_mostly(known.between(low, high), most),
        )
    elif known.nunique() <= _MOST_VALUES:
        common = _common(known, patients)
        if (mostly := _mostly(known.isin(common), most)) >= 0.5:
            yield _in_set(column, common, mostly)


def _range(known: pd.Series) -> tuple[float, float]:
    room = (known.max() - known.min()) / 2 or abs(known.max()) / 10
    low = known.min() - room
    return _rounded(max(low, 0) if known.min() >= 0 else low, -1), _rounded(known.max() + room, 1)


def _median(known: pd.Series) -> Json:
    low, high = _rounded(known.quantile(0.1), -1), _rounded(known.quantile(0.9), 1)
    text = f"The median of {known.name} is between {low:g} and {high:g}."
    return _expect(
        "column_median_to_be_between", text, column=known.name, min_value=low, max_value=high
    )


def _rounded(value: float, way: int) -> float:
    """To two digits, up for `way` 1 and down for -1."""
    unit = 10 ** (math.floor(math.log10(abs(value) or 1)) - 1)
    rounded = float(f"{way * math.ceil(way * value / unit) * unit:.6g}")
    return int(rounded) if rounded.is_integer() else rounded
