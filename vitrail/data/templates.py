"""Fill a path template such as `{fold}/{filename.stem}.png` from the rows of a table."""

import glob
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from vitrail.data.tables import find_column, no_such_column
from vitrail.errors import InputError
from vitrail.text import some

_PLACEHOLDER = re.compile(r"\{([^{}]+?)(\.stem)?\}")


class PathTemplate:
    """A placeholder that is no column matches any name on disk, and becomes a column."""

    def __init__(self, template: str) -> None:
        # With no placeholder, the text can only be meant as a column of paths.
        template = template if _PLACEHOLDER.search(template) else f"{{{template}}}"
        pieces = _PLACEHOLDER.split(template.replace("\\", "/").removeprefix("./"))
        self.literals: list[str] = pieces[::3]
        self.names: list[str] = pieces[1::3]
        self.stems = [bool(stem) for stem in pieces[2::3]]

    def locate(self, table: pd.DataFrame, root: Path) -> tuple[list[str], dict[str, list[str]]]:
        """Each row's path from `root`, and the captured columns."""
        known: dict[int, list[str]] = {}
        for place, name in enumerate(self.names):
            if (column := find_column(table, name)) is not None:
                cells = [cell.replace("\\", "/") for cell in table[column].tolist()]
                known[place] = (
                    [PurePosixPath(c).stem for c in cells] if self.stems[place] else cells
                )
        if not known:
            raise InputError(no_such_column(table, self.names[0], "data.image"))
        rows = [dict(zip(known, cells, strict=True)) for cells in zip(*known.values(), strict=True)]
        free = [place for place in range(len(self.names)) if place not in known]
        if free:
            on_disk = self._search(root, list(known))
            for number, row in zip(table.index, rows, strict=True):
                matches = on_disk.get(tuple(map(_composed, row.values())), [])
                if len(matches) > 1:
                    raise InputError(
                        f"{table.attrs['source']}: row {number}: expected data.image to match one "
                        f"file, found {some([self._fill(match) for match in matches])}. "
                        "Make the template more exact."
                    )
                row.update(matches[0] if matches else {})
        captured = {self.names[place]: [row.get(place, "") for row in rows] for place in free}
        return [self._fill(row) for row in rows], captured

    def _fill(self, values: dict[int, str]) -> str:
        rest = enumerate(self.literals[1:])
        return self.literals[0] + "".join(values.get(place, "*") + text for place, text in rest)

    def _search(self, root: Path, known: list[int]) -> dict[tuple[str, ...], list[dict[int, str]]]:
        pattern = re.compile("([^/]+)".join(map(re.escape, self.literals)))
        found = defaultdict(list)
        wildcard = re.sub(r"\*+", "*", "*".join(map(glob.escape, self.literals)))
        for path in sorted(glob.iglob(wildcard, root_dir=root)):  # noqa: PTH207 (may be absolute)
            if match := pattern.fullmatch(path):
                values = dict(enumerate(match.groups()))
                found[tuple(_composed(values[place]) for place in known)].append(values)
        return found


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters
