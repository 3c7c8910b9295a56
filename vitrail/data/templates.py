"""A path template such as `{fold}/{filename.stem}.png`: fill it from rows, or read rows off it."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from vitrail.data.tables import Incomplete, find_column, no_such_column
from vitrail.errors import InputError
from vitrail.text import some

_PLACEHOLDER = re.compile(r"\{([^{}]+?)(\.stem)?\}")
_WILDCARD = re.compile(r"(\*\*/|\*)")
_WILDCARDS = {"**/": "(?:[^/]*/)*", "*": "[^/]*"}


class PathTemplate:
    """A placeholder that is no column matches any name on disk, and becomes a column."""

    def __init__(self, template: str) -> None:
        # With no placeholder or wildcard, the text can only be meant as a column of paths.
        plain = not _PLACEHOLDER.search(template) and "*" not in template
        template = f"{{{template}}}" if plain else template
        pieces = _PLACEHOLDER.split(template.replace("\\", "/").removeprefix("./").rstrip("/"))
        self.literals: list[str] = pieces[::3]
        self.names: list[str] = pieces[1::3]
        self.stems = [bool(stem) for stem in pieces[2::3]]
        parts = [_WILDCARD.split(literal) for literal in self.literals]
        regex = ["".join(_WILDCARDS.get(p) or re.escape(p) for p in part) for part in parts]
        self._pattern = re.compile("([^/]+)".join(regex))
        wild = ["".join(p if p in _WILDCARDS else glob.escape(p) for p in part) for part in parts]
        self._glob = re.sub(r"(?:^|(?<=/))(\*\*/)|\*+", lambda m: m[1] or "*", "?*".join(wild))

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
            name = self.names[0] if self.names else "*"
            raise Incomplete({name: no_such_column(table, name, "data.image")})
        rows = [dict(zip(known, cells, strict=True)) for cells in zip(*known.values(), strict=True)]
        # With its cell blank, `images/{file}` would name the whole folder.
        paths = [self._fill(row) if all(row.values()) else "" for row in rows]
        free = [place for place in range(len(self.names)) if place not in known]
        if free or "*" in "".join(self.literals):
            on_disk = self._search(root, list(known))
            for at, (number, row) in enumerate(zip(table.index, rows, strict=True)):
                matches = on_disk.get(tuple(map(_composed, row.values())), {})
                if len(matches) > 1:
                    raise InputError(
                        f"{table.attrs['source']}: row {number}: expected data.image to match one "
                        f"file, found {some(list(matches))}. Make the template more exact."
                    )
                for paths[at], values in matches.items():
                    row.update(values)
        return paths, {self.names[place]: [row.get(place, "") for row in rows] for place in free}

    def rows_of(self, files: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        """A row for each file that matches, or whose folder does, and the files that do not."""
        rows, unmatched = {}, []
        for file in files:
            folder = file.rpartition("/")[0]
            if match := self._pattern.fullmatch(file) or self._pattern.fullmatch(folder):
                rows[match[0]] = dict(zip(self.names, match.groups(), strict=True))
            else:
                unmatched.append(file)
        return pd.DataFrame(list(rows.values()), index=list(rows), dtype=str), unmatched

    def _fill(self, values: dict[int, str]) -> str:
        rest = enumerate(self.literals[1:])
        return self.literals[0] + "".join(values.get(place, "*") + text for place, text in rest)

    def _search(
        self, root: Path, known: list[int]
    ) -> dict[tuple[str, ...], dict[str, dict[int, str]]]:
        found: dict[tuple[str, ...], dict[str, dict[int, str]]] = defaultdict(dict)
        # Not Path.glob: the template may be absolute.
        for path in sorted(glob.iglob(self._glob, root_dir=root, recursive=True)):  # noqa: PTH207
            if match := self._pattern.fullmatch(path):
                values = dict(enumerate(match.groups()))
                found[tuple(_composed(values[place]) for place in known)][path] = values
        return found


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters
