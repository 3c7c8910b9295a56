"""Join labels that arrive late to the predictions that they are about."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from vitrail.data.annotations import read_label_file
from vitrail.data.annotations.subject import Subject
from vitrail.data.manifest import names_classes
from vitrail.data.numerals import as_meant
from vitrail.data.tables import find_column, read_table
from vitrail.errors import InputError
from vitrail.files import Json, sha256_json
from vitrail.kinds.base import Kind
from vitrail.kinds.columns import as_one_cell
from vitrail.monitoring.log import KEYS, PredictionLog
from vitrail.problem.config import Data
from vitrail.project.key import Key
from vitrail.text import fold, quoted, some


def join_labels(
    log: PredictionLog,
    path: Path,
    data: Data,
    key: Key,
    kind_of: Callable[[int], Kind],
    champion: int,
    standing: bool,
) -> Json:
    """All of the table is entered, or none. A label replaces an earlier one; a blank does not.

    Of a `standing` table only changed rows count, so that it does not undo a correction.
    """
    truth = kind_of(champion).truth_columns(data.truth)
    table = read_table(path, [*KEYS, "label", *truth])
    classes = ["label", data.label] * names_classes(data)
    table = as_meant(table, data.missing, ["label", *truth], KEYS, ["image", *classes])
    columns = {name: own for name in KEYS if (own := find_column(table, name))}
    found_truth = [find_column(table, name) for name in truth]
    label = find_column(table, "label") if len(truth) < 2 else None
    if not label and truth and all(found_truth):
        label = ", ".join(truth)
        table = table.assign(**{label: as_one_cell([table[name] for name in found_truth])})
    if not columns or not label:
        wanted = quoted(truth, 12) if len(truth) > 1 else "the column `label`"
        raise InputError(
            f"{path}: expected {wanted} and one of `id`, `study` or `accession`, found "
            f"{some(list(table), 12)}. Rename them."
        )
    found, left = [], table
    for name, column in columns.items():  # a row goes by its most exact key that finds anything
        cells = left[column][left[column] != ""]
        keys = cells.map(fold) if name == "id" else key.pseudonyms(name, cells)
        rows = pd.DataFrame(log.find(name, keys.unique().tolist()), columns=_FOUND)
        found.append(keys.rename("key").rename_axis("row").reset_index().merge(rows, on="key"))
        left = left.drop(found[-1].row.unique())
    matches = pd.concat(found, ignore_index=True)
    images = find_column(table, "image")  # which a label file of several images needs
    matches["image"] = matches.row.map(table[images]) if images else ""
    changes: dict[int, str] = {}
    for model, own in matches.groupby("model"):
        given = _targets(path, own, table[label], kind_of(model), data, strict=model == champion)
        changed = given[given.new != given["standing" if standing else "target"]]
        changes |= dict(zip(changed.number.tolist(), changed.new.tolist(), strict=True))
    log.set_targets(changes, standing)
    return {"rows": len(table), "matched": len(table) - len(left), "new": len(changes)}


_FOUND = ["number", "model", "target", "standing", "record", "key"]


def _targets(
    path: Path, matches: pd.DataFrame, cells: pd.Series, kind: Kind, data: Data, strict: bool
) -> pd.DataFrame:
    """An older model may lack a class. Unless `strict`, those cases stay unlabelled."""
    given = cells[matches.row.unique()]
    if kind.annotation:
        matches, cells = (
            matches.assign(line=matches.row, row=matches.index),
            cells[matches.row].set_axis(matches.index),
        )
        given = _from_files(path, matches, cells, kind, data)
    targets = kind.read_later_targets(given, data.target_rules)
    if strict and targets.isna().any():
        row = targets.isna().idxmax()
        classes = list(kind.strata(targets[:0]))
        raise InputError(
            f"{path}: row {matches.line[row] if kind.annotation else row}, column `{cells.name}`: "
            f"expected one of {some(classes, 10)}, found "
            f"`{cells[row]}`. Correct it, or map it in data.label_map."
        )
    given = matches.assign(new=matches.row.map(targets.fillna(""))).query("new != ''")
    if len(mixed := given[given.groupby("number").new.transform("nunique") > 1]):
        rows = mixed.get("line", mixed.row)[mixed.number == mixed.number.iloc[0]].tolist()
        raise InputError(
            f"{path}: row {some(rows)}: expected one label for one prediction, found several. "
            "Keep the right one or, where a study's images differ, label them by `id`."
        )
    return given


def _from_files(
    path: Path, matches: pd.DataFrame, cells: pd.Series, kind: Kind, data: Data
) -> pd.Series:
    """Each cell is the path of a label file, from the table's folder."""
    targets = pd.Series("", cells.index, str)
    for match in matches[cells != ""].itertuples():
        grid, file = (
            kind.grid_of(match.record["results"]),
            path.parent / cells[match.Index].replace("\\", "/"),
        )
        image = Subject(match.image.replace("\\", "/"), grid, rules=data.target_rules)
        ((targets[match.Index], problem, details, _),) = read_label_file(file, [image], type(kind))
        if problem:
            raise InputError(
                f"{path}: row {match.line}: {file}: {problem} ({details}). Correct it, or blank "
                "the cell."
            )
    return targets


def unread_labels(salt: str, why: str) -> Json:
    """An alert."""
    summary = "The table in monitor.labels cannot be used."
    about = {"kind": "labels", "feature": "labels", "group": {}, "size": 1, "summary": summary}
    return about | {"id": f"labels-{sha256_json(salt)[:10]}", "message": f"{summary} {why}"}
