"""A path template such as `{fold}/{filename.stem}.png`: fill it from rows, or read rows off it."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vitrail.data.buckets import BucketPath
from vitrail.data.tables import Incomplete, find_column, no_such_column
from vitrail.errors import InputError
from vitrail.text import some

_PLACEHOLDER = re.compile(r"\{([^{}]+?)(\.stem|\.first|\.last)?\}")
EXTENSION = re.compile(r"(?i)(?:\.nii\.gz|\.[a-z][a-z0-9]{0,4})$")
_WILDCARD = re.compile(r"(\*\*/|\*)")
_ENDS = {".first": "([^/]+?)", ".last": "([^/]+)"}
_WILDCARDS = {"**/": "(?:[^/]*/)*", "*": "[^/]*"}


class PathTemplate:
    """A placeholder that is no column matches any name on disk, and becomes a column."""

    def __init__(self, template: str, key: str = "data.image") -> None:
        # With no placeholder or wildcard, the text can only be meant as a column of paths.
        self.key, self.plain = (
            key,
            (plain := not _PLACEHOLDER.search(template) and "*" not in template),
        )
        template = f"{{{template}}}" if plain else template
        pieces = _PLACEHOLDER.split(template.replace("\\", "/").removeprefix("./").rstrip("/"))
        self.literals: list[str] = pieces[::3]
        self.names: list[str] = pieces[1::3]
        self.stems = [option == ".stem" for option in pieces[2::3]]
        parts = [_WILDCARD.split(literal) for literal in self.literals]
        regex = ["".join(_WILDCARDS.get(p) or re.escape(p) for p in part) for part in parts]
        # In `a_b_c`, `{x}_*` can end at the first `_` or the last. Before a dot, it is the last.
        ends = [
            option if option in _ENDS else ".last" * literal.startswith(".")
            for option, literal in zip(pieces[2::3], self.literals[1:], strict=True)
        ]
        self._readings = [
            re.compile(
                regex[0]
                + "".join(_ENDS[e or usual] + r for e, r in zip(ends, regex[1:], strict=True))
            )
            for usual in _ENDS
        ]
        wild = ["".join(p if p in _WILDCARDS else glob.escape(p) for p in part) for part in parts]
        self._glob = re.sub(r"(?:^|(?<=/))(\*\*/)|\*+", lambda m: m[1] or "*", "?*".join(wild))

    def locate(self, table: pd.DataFrame, root: Path) -> tuple[list[str], dict[str, list[str]]]:
        """Each row's path from `root`, and the captured columns."""
        known: dict[int, list[str]] = {}
        for place, name in enumerate(self.names):
            if (column := find_column(table, name)) is not None:
                cells = [cell.replace("\\", "/") for cell in table[column].tolist()]
                known[place] = [EXTENSION.sub("", c) for c in cells] if self.stems[place] else cells
        if not known:
            name = self.names[0] if self.names else "*"
            raise Incomplete({name: no_such_column(table, name, self.key)})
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
                        f"{table.attrs['source']}: row {number}: expected {self.key} to match one "
                        f"file, found {some(list(matches))}. Make the template more exact."
                    )
                for paths[at], values in matches.items():
                    row.update(values)
        return paths, {self.names[place]: [row.get(place, "") for row in rows] for place in free}

    def rows_of(self, files: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        """A row for each file that matches, or whose folder does, and the files that do not."""
        rows, unmatched = {}, []
        for file in files:
            path = file if self._captures(file) else file.rpartition("/")[0]
            match self._captures(path):
                case [values]:
                    rows[path] = dict(zip(self.names, values, strict=True))
                case [first, last]:
                    at = next(n for n, value in enumerate(first) if value != last[n])
                    name = self.names[at]
                    raise InputError(
                        f"params.yaml: data.image: in {path}, `{name}` could be `{first[at]}` or "
                        f"`{last[at]}`. Write {{{name}.first}} or {{{name}.last}} to say which."
                    )
                case _:
                    unmatched.append(file)
        return pd.DataFrame(list(rows.values()), index=list(rows), dtype=str), unmatched

    def _captures(self, path: str) -> list[tuple[str, ...]]:
        matches = (reading.fullmatch(path) for reading in self._readings)
        return list(dict.fromkeys(match.groups() for match in matches if match))

    def _fill(self, values: dict[int, str]) -> str:
        rest = enumerate(self.literals[1:])
        return self.literals[0] + "".join(values.get(place, "*") + text for place, text in rest)

    def _search(
        self, root: Path, known: list[int]
    ) -> dict[tuple[str, ...], dict[str, dict[int, str]]]:
        found: dict[tuple[str, ...], dict[str, dict[int, str]]] = defaultdict(dict)
        if isinstance(root, BucketPath):
            paths = root.below()
        else:  # not Path.glob: the template may be absolute
            paths = glob.glob(self._glob, root_dir=root, recursive=True)  # noqa: PTH207
        for path in sorted(paths):
            for captured in self._captures(path):
                values = dict(enumerate(captured))
                found[tuple(_composed(values[place]) for place in known)][path] = values
        return found


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters
