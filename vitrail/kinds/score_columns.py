"""The probabilities in a table of predictions, as people save them."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.stats.scored import Floats
from vitrail.text import column_key, counted, fold, quoted, some, tidy

_ROUNDING = 1e-6


def class_columns(table: pd.DataFrame) -> dict[str, str]:
    """By class, its column `p_<class>`."""
    columns = [name for name in table if fold(name).startswith("p_")]
    if len(set(map(fold, columns))) < len(columns):
        raise InputError(
            f"{table.attrs['source']}: expected one column for each class, found "
            f"{quoted(columns, 12)}. Remove the repeated ones."
        )
    return {tidy(name.strip()[2:]): name for name in columns}


def classes_named(table: pd.DataFrame, labels: Collection[str]) -> set[str]:
    """The labels, and any class that only a column names."""
    found = {column_key(name): name for name in labels}
    return {*labels, *(found.get(column_key(name), name) for name in class_columns(table))}


def class_scores(table: pd.DataFrame, classes: Sequence[str]) -> Floats:
    found = {column_key(name): column for name, column in class_columns(table).items()}
    if absent := [f"p_{name}" for name in classes if column_key(name) not in found]:
        raise InputError(
            f"{table.attrs['source']}: expected a column of probabilities for each class in "
            f"`label`, found no {quoted(absent)} among {some(list(table), 12)}. Add or rename "
            "them. If a case can have several findings, set problem.kind to multilabel, and "
            "data.negative to the label that means none."
        )
    return np.column_stack([probabilities_in(table, found[column_key(name)]) for name in classes])


def probabilities_in(table: pd.DataFrame, column: str) -> Floats:
    cells = table[column]
    digits = cells.str.removesuffix("%").str.strip().str.replace(",", ".", regex=False)
    numeric = digits.str.fullmatch(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
    # Not to_numeric, which misreads a last digit, and so makes and breaks ties.
    values = digits.where(numeric).astype(float) / np.where(cells.str.endswith("%"), 100, 1)
    if len(bad := cells[~values.between(-_ROUNDING, 1 + _ROUNDING)]):
        fix = "Leaving out the cases that a model failed on would flatter it, so fill them in."
        if values[bad.index].notna().all():
            fix = "Divide percentages by 100, and turn logits into probabilities."
        raise InputError(
            f"{table.attrs['source']}: row {bad.index[0]}, column `{column}`: expected a "
            f"probability from 0 to 1, found `{bad.iloc[0]}` ({counted(len(bad), 'such row')}). "
            f"{fix}"
        )
    return np.asarray(values.clip(0, 1))
