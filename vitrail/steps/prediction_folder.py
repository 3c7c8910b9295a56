"""The folder that `predict` fills, where a prediction is files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import pandas as pd

from vitrail.data.encode import ENDINGS
from vitrail.data.templates import EXTENSION
from vitrail.errors import InputError
from vitrail.files import require_folder, scratch_in, sha256_file, sha256_json, write_bytes
from vitrail.project.layout import Project

TABLE = "predictions.csv"
_WRITTEN = ".written.csv"  # each file that `predict` left
_COLUMNS = ["file", "sha256", "inputs"]


class PredictionFolder:
    """It gathers the predictions of many runs. A file is replaced only by one of the same input."""

    def __init__(self, out: Path, cases: Mapping[object, list[str]], root: Path) -> None:
        self.out, self.stems = out, stems_of(cases, root)
        self._inputs = {TABLE: "all"} | {
            stem + ending: sha256_json([_place(root / name) for name in cases[row]])
            for row, stem in self.stems.items()
            for ending in ENDINGS
        }

    def check(self, project: Project, inputs: Sequence[Path]) -> None:
        out, place = self.out, self.out.resolve()
        if project.manages(out) or any(
            isinstance(own, Path)
            and (own.resolve().is_relative_to(place) or place.is_relative_to(own.resolve()))
            for own in inputs
        ):
            raise InputError(
                f"--out {out}: that lies among the input or the project's own files. Pick another "
                "folder."
            )
        require_folder(out)
        if out.exists() and any(out.iterdir()) and not (out / _WRITTEN).exists():
            raise InputError(
                f"--out {out}: has files that `predict` did not write. Pick a new folder."
            )
        self._check_replaced()

    def _written(self) -> pd.DataFrame:
        with suppress(OSError, ValueError):
            return pd.read_csv(self.out / _WRITTEN, usecols=_COLUMNS, dtype=str)[_COLUMNS]
        return pd.DataFrame(columns=_COLUMNS)

    def _check_replaced(self) -> None:
        written = set(self._written().itertuples(index=False, name=None))
        for name, inputs in self._inputs.items():
            if (path := self.out / name).exists() and (
                name,
                sha256_file(path),
                inputs,
            ) not in written:
                raise InputError(
                    f"{path}: this would be replaced, and it was edited or is of another input. "
                    "Move it, or pick a new --out."
                )

    @contextmanager
    def filling(self) -> Iterator[Path]:
        """Yields where to write files and their table. They move in if the block ends well."""
        self._note([])
        with scratch_in(self.out) as scratch:
            yield scratch
            self._check_replaced()
            if (self.out / TABLE).exists():
                _extend(scratch / TABLE, self.out / TABLE)
            made = {
                own.relative_to(scratch).as_posix(): own
                for own in scratch.rglob("*")
                if own.is_file()
            }
            self._note([(name, sha256_file(own), self._inputs[name]) for name, own in made.items()])
            for name in sorted(made, key=TABLE.__eq__):
                (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                made[name].replace(self.out / name)

    def _note(self, files: Sequence[tuple[str, str, str]]) -> None:
        listing = pd.concat([self._written(), pd.DataFrame(files, columns=_COLUMNS)])
        write_bytes(self.out / _WRITTEN, listing.drop_duplicates().to_csv(index=False).encode())


def _place(path: Path) -> str:
    return str(path.resolve() if isinstance(path, Path) else path)


def _extend(table: Path, earlier: Path) -> None:
    old, new = (pd.read_csv(own, dtype=str, keep_default_na=False) for own in (earlier, table))
    if "explanation" in new:  # those pictures have been replaced
        old = old.drop(columns="explanation", errors="ignore")
    rows = pd.concat([old[~old.output.isin(new.output)], new])
    write_bytes(table, rows.to_csv(index=False).encode())


def stems_of(cases: Mapping[object, list[str]], root: Path) -> dict[object, str]:
    """Each case's path in the folder, as its input's below the folder that all share."""
    paths = {
        row: [PurePosixPath(os.path.normpath(f"/{root.name or '_'}/{name}")) for name in own]
        for row, own in cases.items()
    }
    shared = PurePosixPath(os.path.commonpath([own[0].parent for own in paths.values()]))

    def stem(own: list[PurePosixPath], bare: bool) -> str:
        names = (EXTENSION.sub("", path.name) or path.name if bare else path.name for path in own)
        return str(own[0].parent.relative_to(shared) / "_to_".join(names))

    stems = pd.Series({row: stem(own, True) for row, own in paths.items()}, dtype=str)
    # `a.jpg` beside `a.png` keeps its extension, and a row that is listed again gets a number.
    alike = stems.str.casefold().duplicated(keep=False)
    stems[alike] = [stem(paths[row], False) for row in stems.index[alike]]
    repeat = stems.groupby(stems.str.casefold()).cumcount()
    return dict(stems.mask(repeat > 0, stems + " (" + (repeat + 1).astype(str) + ")"))
