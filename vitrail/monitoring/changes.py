"""How a delivery differs from the data before it."""

from collections.abc import Iterator

import pandas as pd

from vitrail.data.groups import blank, group_cells, numbers
from vitrail.data.inventory import Inventory
from vitrail.data.manifest import is_header
from vitrail.data.names import is_age
from vitrail.data.tables import find_column
from vitrail.data.templates import PathTemplate
from vitrail.files import Json
from vitrail.monitoring import drift
from vitrail.monitoring.features import MEASURES, Sample
from vitrail.problem.config import Data
from vitrail.text import counted, fold, quoted, some, usual_spellings

_MOST_CATEGORIES = 50
_LEAST_SHIFT, _FALSE_ALARM_RATE = 0.1, 0.01

Difference = tuple[str | None, str]  # a column, and what happened to it


def changes_between(last: Inventory, new: Inventory, arrays: pd.DataFrame, data: Data) -> Json:
    """`arrays` has the measures of both's images, as far as they are known."""
    shared = {name: old for name in new.cells if (old := find_column(last.cells, name)) is not None}
    before, now = last.cells[list(shared.values())].set_axis(shared, axis=1), new.cells[[*shared]]
    named = data.has_images or data.case is not None  # or nothing says which row is which
    unnamed = {"before": len(before), "now": len(now), "added": None, "removed": None}
    old_ids, new_ids = _row_ids(last, before, data), _row_ids(new, now, data)
    differences: list[Difference] = [
        *((name, f"`{name}` is a new column.") for name in new.cells if name not in shared),
        *(
            (name, f"The column `{name}` is gone.")
            for name in last.cells
            if name not in shared.values() and not is_header(name)
        ),
        *(_edits(last, new, old_ids, new_ids, shared) if named else []),
        *_new_values(last, new, before, now, data),
        *_shifts(last, new, before, now, arrays, data),
    ]
    # An export has many columns that no step reads, and a reader may not get past those.
    used = {
        find_column(new.cells, name)
        for name in (data.label, data.patient_column, *data.group_columns, *data.inputs)
        if name
    }
    differences.sort(key=lambda own: own[0] in new.cells and own[0] not in used)
    return {
        "cases": _turnover(old_ids, new_ids) if named else unnamed,
        "patients": (
            _turnover(last.rows.patient, new.rows.patient)
            if named or data.patient_column
            else unnamed
        ),
        "differences": [{"column": column, "message": text} for column, text in differences],
    }


def _row_ids(inventory: Inventory, cells: pd.DataFrame, data: Data) -> pd.Series:
    """From the columns that name the image, so that a table without its images matches too."""
    names = [data.case] if data.case else PathTemplate(data.image).names if data.image else []
    columns = [column for name in names if (column := find_column(cells, name))]
    if data.manifest is None or not columns:
        return inventory.rows.case
    return pd.util.hash_pandas_object(cells[columns], index=False)


def _turnover(before: pd.Series, now: pd.Series) -> Json:
    old, new = set(before.tolist()) - {""}, set(now.tolist()) - {""}
    return {"before": len(old), "now": len(new), "added": len(new - old), "removed": len(old - new)}


def _edits(
    last: Inventory, new: Inventory, old_ids: pd.Series, new_ids: pd.Series, shared: dict[str, str]
) -> Iterator[Difference]:
    """Of rows that both have."""
    row_of = pd.Series(old_ids.index, index=old_ids.tolist()).groupby(level=0).first()
    rows = new_ids.index[new_ids.isin(row_of.index)]
    earlier = row_of[new_ids[rows].tolist()]
    columns: list[tuple[str | None, pd.Series, pd.Series]] = [
        (name, last.cells[old], new.cells[name]) for name, old in shared.items()
    ]
    if last.has_images and new.has_images:
        columns.append((None, last.rows.source, new.rows.source))
    if last.records and new.records:
        columns.append(("the record", last.rows.record, new.rows.record))
    for name, before, now in columns:
        was, has = before.loc[earlier].set_axis(rows), now.loc[rows]
        changed = [row for row in rows[was != has] if fold(was[row]) != fold(has[row])]
        if changed:
            subject = f"`{name}`" if name else "The image"
            yield (
                name,
                f"{subject} changed in {counted(len(changed), 'known row')}: {some(changed)}.",
            )


def _new_values(
    last: Inventory, new: Inventory, before: pd.DataFrame, now: pd.DataFrame, data: Data
) -> Iterator[Difference]:
    for name in now:
        old, own = (cells[~blank(cells, data.missing)] for cells in (before[name], now[name]))
        was, has = 1 - len(old) / len(before), 1 - len(own) / len(now)
        is_label, lack = name == find_column(now, data.label), "is blank"
        if is_label and (last.rows.target != "").any():  # label_map may take labels away too
            was, has = ((part.rows.target == "").mean() for part in (last, new))
            lack = "is blank or means no label"
        if abs(has - was) >= max(_LEAST_SHIFT / 2, 3 * (was * (1 - was) / len(now)) ** 0.5):
            yield name, f"`{name}` {lack} in {has:.0%} of rows, and was in {was:.0%}."
        if is_label or (old.nunique() <= min(_MOST_CATEGORIES, len(old) / 5) and not is_age(name)):
            separator = (data.separator or "|") if is_label else "\0"
            known, found = (
                {fold(part): part for cell in cells.unique() for part in cell.split(separator)}
                for cells in (old, own)
            )
            if unseen := sorted(found[key] for key in found.keys() - known.keys()):
                yield name, f"`{name}` has new values: {quoted(unseen)}."


def _shifts(
    last: Inventory,
    new: Inventory,
    before: pd.DataFrame,
    now: pd.DataFrame,
    arrays: pd.DataFrame,
    data: Data,
) -> Iterator[Difference]:
    both = pd.concat([before, now], ignore_index=True)
    ids = {find_column(both, name) for name in (data.patient_column, data.case) if name}
    groups = group_cells(both, data)[0]
    features = {find_column(both, name): groups[name] for name in groups}
    for name in both.columns.difference([*features, *ids - {None}]):
        cells = both[name].mask(blank(both[name], data.missing), "unknown")
        if cells.nunique() <= _MOST_CATEGORIES:
            features[name] = cells.map(usual_spellings(cells.tolist()))
        elif numbers(name, cells[:1000]).notna().mean() > 0.5 and not before[name].is_unique:
            features[name] = numbers(name, cells)
    features.pop(label := find_column(both, data.label), None)
    sources = pd.concat([last.rows.source, new.rows.source])
    measures = arrays.reindex(sources)[MEASURES].set_axis(both.index).astype(float)
    table = pd.DataFrame(features | dict(measures.add_prefix("image_"))).add_prefix(":")
    if label:  # a kind of its own, so that the many other columns do not drown it
        targets = pd.concat([last.rows.target, new.rows.target], ignore_index=True)
        table[f"label:{label}"] = targets.mask(targets == "")
    old, own = (
        Sample(table[: len(before)], last.rows.patient),
        Sample(table[len(before) :], new.rows.patient),
    )
    for shift in drift.look(old, own, len(own), _LEAST_SHIFT, _FALSE_ALARM_RATE).alarms:
        yield shift.feature, f"`{shift.feature}` shifted by {shift.size:.2f}: {shift.detail}."
