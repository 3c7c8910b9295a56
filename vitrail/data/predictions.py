"""A table of any model's predictions, with the truth. It needs no manifest and no images."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from vitrail.data.groups import blank, group_cells
from vitrail.data.ingest import MAX_GROUPS
from vitrail.data.numerals import as_meant
from vitrail.data.tables import find_column, read_table
from vitrail.errors import InputError
from vitrail.kinds.base import Kind, TargetRules
from vitrail.kinds.extracted import reports_in
from vitrail.problem.config import Data
from vitrail.text import counted, did_you_mean, fold, loose_id, some

_OWN_COLUMNS = ("patient", "label", "case", "score", "prediction")


@dataclass(frozen=True)
class Predictions:
    """The tables are indexed by the file's row numbers."""

    path: Path
    kind: Kind
    rows: pd.DataFrame  # patient, target and, if the file has it, case
    results: pd.DataFrame
    groups: pd.DataFrame
    unlabelled: int
    has_decisions: bool


def read_predictions(
    path: Path, data: Data, kind: type[Kind], threshold: float | None, grouped: bool = True
) -> Predictions:
    if not path.is_file():
        raise InputError(f"{path}: expected a table of predictions, found no such file.")
    table = read_table(path, [*_OWN_COLUMNS, *data.attributes])
    ids = ["patient", "case", data.patient_column, data.case]
    others = set(table) - {find_column(table, name) for name in data.group_columns}
    table = as_meant(table, data.missing, data.group_columns, ids, others)
    groups = _groups(table, data) if grouped else pd.DataFrame(index=table.index)
    table = _with_own_names(table, data)
    rules = _rules(data)
    truth = reports_in(table.label, rules.vocabulary) if kind.takes_text else table.label
    rows = table.filter(["patient", "case"]).assign(target=kind.read_targets(truth, rules))
    if not (labelled := rows.target != "").any():
        raise InputError(f"{path}: expected the truth in `label`, found only blanks. Fill it in.")
    if (
        (none := kind.no_label * bool(data.label))
        and not labelled.all()
        and not (rows.target == none).any()
    ):
        raise InputError(
            f"{path}: row {(~labelled).idxmax()}: the label is blank, which may mean no finding or "
            "not known. Write `none` where there is no finding and set data.negative to that, or "
            "remove the rows that are not known."
        )
    rows = rows[labelled]
    for column in rows.columns.drop("target"):
        if (empty := blank(rows[column], data.missing)).any():
            raise InputError(
                f"{path}: row {empty.idxmax()}, column `{column}`: expected an id, found "
                f"`{rows[column][empty.idxmax()]}`. Fill it in: intervals depend on whose image "
                "it is."
            )
    if "case" in rows and (again := rows.duplicated(["patient", "case"])).any():
        raise InputError(
            f"{path}: row {again.idxmax()}: expected each case once, found "
            f"`{rows.case[again.idxmax()]}` again. Remove the repeat."
        )
    fitted, results = kind.read_results(table[labelled], rows.target, rules, threshold)
    # Ids that a spreadsheet retyped are one person. Sorted, the rows' order changes no interval.
    rows = rows.assign(unit=_units(rows.patient)).sort_values(["unit", "target"], kind="stable")
    results = results.set_axis(table.index[labelled]).loc[rows.index]
    return Predictions(
        path,
        fitted,
        rows,
        results,
        groups.loc[rows.index],
        int((~labelled).sum()),
        "prediction" in table,
    )


def _units(ids: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(ids)
    loose = pd.factorize(pd.Series([loose_id(id_) for id_ in distinct.tolist()]), sort=True)[0]
    return pd.Series(loose[codes], index=ids.index)


def _with_own_names(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    """A table that was made from the manifest may have the manifest's names."""
    theirs = {"patient": data.patient_column, "label": data.label or data.text, "case": data.case}
    for name in _OWN_COLUMNS:
        if found := find_column(table, name) or find_column(table, theirs.get(name) or name):
            table = table.assign(**{name: table[found]})
        elif name == "patient" and data.patient_column is None:
            table = table.assign(patient=table.index.astype(str))
        elif name in ("patient", "label"):
            advice = " If every row is another person, number the rows in one." * (
                name == "patient"
            )
            raise InputError(
                f"{table.attrs['source']}: expected a column `{name}`, found "
                f"{some(list(table), 12)}.{did_you_mean(name, table)}{advice}"
            )
    return table


def _rules(data: Data) -> TargetRules:
    """Labels may be the export's own, or the classes that data.label_map makes of them."""
    mapped = set(map(fold, data.label_map))
    classes = {name: name for name in data.label_map.values() if name and fold(name) not in mapped}
    return replace(data.target_rules, label_map=classes | data.label_map)


def _groups(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    groups, source = group_cells(table, data)[0], table.attrs["source"]
    for column in data.attributes:
        if column not in groups:
            raise InputError(
                f"{source}: expected a column `{column}`, as data.attributes in params.yaml says, "
                f"found {some(list(table), 12)}. Add it, or remove it from data.attributes."
            )
        if (count := groups[column].nunique()) > MAX_GROUPS:
            raise InputError(
                f"{source}: expected at most {MAX_GROUPS} groups in `{column}`, found {count:,}. "
                "Name a coarser column in data.attributes."
            )
    return groups


def paired(own: Predictions, other: Predictions) -> pd.DataFrame:
    """The other table's results, for the rows of `own`."""
    key = ["patient", "case"] if "case" in own.rows and "case" in other.rows else ["patient"]
    keys = [pd.MultiIndex.from_frame(table.rows[key]) for table in (own, other)]
    for table, index in zip((own, other), keys, strict=True):
        if not index.is_unique:
            raise InputError(
                f"{table.path}: row {table.rows.index[index.duplicated()][0]}: this patient has "
                "several rows, so expected a column `case` in both tables to pair them by. Add it."
            )
    for (table, index), (lacking, theirs) in (
        ((own, keys[0]), (other, keys[1])),
        ((other, keys[1]), (own, keys[0])),
    ):
        if len(alone := table.rows.index[theirs.get_indexer(index) < 0]):
            raise InputError(
                f"{lacking.path}: expected the same labelled cases as {table.path}, found none for "
                f"its {counted(len(alone), 'row')} ({some(sorted(alone))}). Give both tables the "
                "same."
            )
    if not own.kind.comparable(other.kind):
        raise InputError(
            f"{other.path}: expected the classes of {own.path}, found others. Align them."
        )
    places = keys[1].get_indexer(keys[0])
    truths = (
        own.kind.strata(rows.target).to_numpy() for rows in (own.rows, other.rows.iloc[places])
    )
    if (differs := (next(truths) != next(truths)).any(axis=1)).any():
        raise InputError(
            f"{other.path}: row {other.rows.index[places][differs][0]}: expected the label that "
            f"{own.path} has in row {own.rows.index[differs][0]}, found another. Correct one."
        )
    return other.results.iloc[places].set_axis(own.rows.index)
