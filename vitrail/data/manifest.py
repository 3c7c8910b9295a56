"""Give the columns of a manifest the roles that params.yaml names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vitrail.data.tables import find_column, no_such_column, read_table
from vitrail.data.templates import PathTemplate
from vitrail.errors import InputError
from vitrail.problem.config import Data
from vitrail.text import fold


@dataclass(frozen=True)
class Manifest:
    table: pd.DataFrame  # the user's columns, and those captured from paths
    images: pd.Series  # each row's path from `root`
    root: Path

    def column(self, name: str | None) -> pd.Series | None:
        found = find_column(self.table, name) if name else None
        return None if found is None else self.table[found]

    def require(self, named: dict[str, str]) -> None:
        """Check that each column, given with the key that names it, exists."""
        absent = [name for name in named if self.column(name) is None]
        if absent:
            raise InputError("\n".join(no_such_column(self.table, n, named[n]) for n in absent))

    def without(self, exclude: dict[str, list[str]]) -> "Manifest":
        kept = pd.Series(True, index=self.table.index)
        for name, values in exclude.items():
            if (cells := self.column(name)) is not None:
                unwanted = set(map(fold, values))
                kept &= ~cells.isin([cell for cell in cells.unique() if fold(cell) in unwanted])
        return Manifest(self.table[kept], self.images[kept], self.root)


def named_columns(data: Data) -> dict[str, str]:
    """Each column that the config names, with its key."""
    roles: dict[str, Sequence[str | None]] = {
        "patient": [data.patient_column],
        "label": [data.label],
        "case": [data.case],
        "split": [data.split],
        "attributes": data.attributes,
        "acquisition": data.acquisition,
        "exclude": list(data.exclude),
    }
    return {name: f"data.{key}" for key, names in roles.items() for name in names if name}


def source_paths(data: Data, project_root: Path) -> tuple[Path, Path]:
    """The project's own manifest, and the folder where its image paths start."""
    manifest = project_root / Path(data.manifest).expanduser()
    return manifest, project_root / Path(data.root).expanduser() if data.root else manifest.parent


def read_manifest(path: Path, data: Data, roots: list[Path]) -> Manifest:
    """Read the manifest at `path`, whose images lie under the first of `roots` that has any."""
    template = PathTemplate(data.image)
    table = read_table(path, [*template.names, *named_columns(data)])
    tried = []
    for root in roots:
        images, captured = template.locate(table, root)
        if any((root / image).is_file() for image in images):
            paths = pd.Series(images, index=table.index, dtype=str)
            return Manifest(table.assign(**captured), paths, root)
        tried.append(str(root / images[0]))
    unknown = [no_such_column(table, name, "data.image") for name in captured]
    raise InputError(
        "\n".join(
            [
                f"{path}: row {table.index[0]}: expected an image at {' or '.join(tried)}, found "
                "none there or for any other row. Check data.image and data.root in params.yaml.",
                *unknown,
            ]
        )
    )
