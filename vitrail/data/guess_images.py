"""Work out the `data.image` template of an export."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from vitrail.data.decode import is_series
from vitrail.data.inventory import read_sides
from vitrail.data.templates import EXTENSION

_SAMPLE = 300
_NOT_IMAGES = re.compile(r"(?i)(?:^|[/_ -])(?:mask|label|seg|segmentation|annotation)s?(?:Tr)?[/_]")


def template_for_table(table: pd.DataFrame, root: Path, files: Sequence[str]) -> str | None:
    """From the column whose cells name most of `files`, which are paths from `root`."""
    folders = {file.rpartition("/")[0] for file in files} - {""}
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in [*files, *folders]:
        name = path.rpartition("/")[2]
        for key in {name, EXTENSION.sub("", name)}:
            by_name[key].append(path)
    best: tuple[tuple[int, bool], str | None] = (0, False), None
    for column in table.columns.drop_duplicates(keep=False):
        cells = [cell.replace("\\", "/") for cell in table[column].unique().tolist() if cell]
        cells = cells[:: 1 + len(cells) // _SAMPLE]
        if len(table) > 2 * table[column].nunique() or re.search("[{}]", column):
            continue  # an image has one row, and a class folder has many
        if cells and sum(map(os.path.isfile, map(root.joinpath, cells))) > len(cells) / 2:
            return f"{{{column}}}"
        for placeholder, names in ((column, cells), (f"{column}.stem", map(_stem, cells))):
            found = _surroundings(names, by_name, lambda p: p not in folders or is_series(root / p))
            score = len(found) * 100 // max(1, len(cells)), placeholder == column
            if score[0] >= 20 and score > best[0]:
                prefixes, suffixes = zip(*found, strict=True)
                suffix = suffixes[0] if len(set(suffixes)) == 1 else ".*"
                best = score, f"{folders_template(prefixes)}{{{placeholder}}}{suffix}"
    return best[1]


def _stem(cell: str) -> str:
    return EXTENSION.sub("", cell)


def _surroundings(
    names: Iterable[str], by_name: dict[str, list[str]], is_source: Callable[[str], bool]
) -> list[tuple[str, str]]:
    """For each name that is on disk, what stands before and after it in its path."""
    options = []
    for name in names:
        paths = [p for p in by_name.get(name.rpartition("/")[2], []) if name in p and is_source(p)]
        paths = [path for path in paths if not _NOT_IMAGES.search(path)] or paths
        if paths:
            options.append([path.rpartition(name)[::2] for path in paths])
    votes = Counter(option for own in options for option in own)
    return [max(own, key=votes.__getitem__) for own in options]


def folders_template(prefixes: Sequence[str]) -> str:
    """One template for folders such as `train/ill/` and `test/well/`."""
    parts = [prefix.split("/")[:-1] for prefix in sorted(set(prefixes))]
    if len(set(map(len, parts))) > 1:
        return "**/"
    levels: list[str] = []
    for names in zip(*parts, strict=True):
        if len(set(names)) == 1:
            levels.append(names[0])
        elif read_sides(pd.Series(names)).notna().all() and "{split}" not in levels:
            levels.append("{split}")
        else:
            count = sum(level.startswith("{folder") for level in levels)
            levels.append(f"{{folder{count + 1 if count else ''}}}")
    return "".join(f"{level}/" for level in levels)


def template_for_folder(files: Sequence[str]) -> str:
    files = [file for file in files if not _NOT_IMAGES.search(file)] or files
    folders = folders_template([file[: file.rfind("/") + 1] for file in files])
    # As in 00000001_003.png: names that start alike are most likely one patient's.
    starts = [re.match(r"([A-Za-z]*-?\d+)_[^_]+$", file.rpartition("/")[2]) for file in files]
    if all(starts) and len(files) / 100 < len({s[1] for s in starts if s}) < len(files):
        return f"{folders}{{patient}}_{{file}}"
    return f"{folders}{{file}}"
