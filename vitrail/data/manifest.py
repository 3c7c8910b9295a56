"""An export as rows: from a table or from a folder, with the columns that params.yaml names."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from vitrail.data import open_i
from vitrail.data.buckets import BucketPath, located
from vitrail.data.decode import dicom_keyword
from vitrail.data.digests import Cache, read_headers
from vitrail.data.listing import list_files
from vitrail.data.numerals import as_meant
from vitrail.data.tables import Incomplete, find_column, no_such_column, read_table
from vitrail.data.templates import PathTemplate
from vitrail.errors import InputError
from vitrail.problem.config import Data
from vitrail.text import fold, some

DICOM = "dicom:"


@dataclass(frozen=True)
class Manifest:
    """Indexed by the table's row numbers or, for a folder, by path."""

    table: pd.DataFrame  # the user's columns, and those from paths and headers
    images: pd.Series  # each row's path from `root`; all blank if there are no images
    root: Path
    unlisted: Sequence[str] = ()  # images of a folder that data.image does not match
    events: Path | None = None
    hierarchy: Path | None = None
    # For prediction, by row: its `history`, when its image was `taken`, `untimely` and a `name`.
    records: pd.DataFrame | None = None

    def column(self, name: str | None) -> pd.Series | None:
        found = find_column(self.table, name) if name else None
        return None if found is None else self.table[found]

    def require(self, named: dict[str, str]) -> None:
        """Check that each column, given with the key that names it, exists."""
        if absent := [name for name in named if self.column(name) is None]:
            raise Incomplete({n: no_such_column(self.table, n, named[n]) for n in absent})

    def select(self, rows: pd.Series | pd.Index) -> "Manifest":
        return replace(self, table=self.table.loc[rows], images=self.images.loc[rows])

    def without(self, exclude: dict[str, list[str]]) -> "Manifest":
        kept = pd.Series(True, index=self.table.index)
        for name, values in exclude.items():
            if (cells := self.column(name)) is not None:
                unwanted = set(map(fold, values))
                kept &= ~cells.isin([cell for cell in cells.unique() if fold(cell) in unwanted])
        return self.select(kept)

    def with_headers(self, names: Iterable[str], cache: Cache) -> "Manifest":
        """Add those of `names` that are `dicom:` columns."""
        wanted = [name for name in names if is_header(name) and self.column(name) is None]
        keywords = sorted({dicom_keyword(name.partition(":")[2].strip()) for name in wanted})
        if not keywords or not any(self.images):
            return self
        fields = read_headers(self.root, self.images.tolist(), keywords, cache)
        added = fields.add_prefix(DICOM).set_axis(self.table.index)
        return replace(self, table=self.table.assign(**added))


def label_paths(manifest: Manifest, template: str | None) -> pd.Series:
    """Each row's label file. A plain name that is no column is one file for all rows."""
    paths: list[str] | str = ""
    if template and any(manifest.images):
        own = PathTemplate(template, "data.label")
        is_file = own.plain and manifest.column(template) is None
        paths = template if is_file else own.locate(manifest.table, manifest.root)[0]
    return pd.Series(paths, manifest.table.index, str)


def is_report_path(text: str) -> bool:
    return text.lower().endswith((".txt", ".xml"))


def is_header(column: str) -> bool:
    return fold(column).startswith(DICOM)


def is_from_events(column: str) -> bool:
    return fold(column).startswith("events:")


def named_columns(data: Data) -> dict[str, str]:
    """Each column that the config names, with its key."""
    roles: dict[str, Sequence[str | None]] = {
        "patient": [data.patient_column],
        **{role: [column] for role, column in data.truth.items() if column not in data.visits},
        "visits": data.visits,
        "until": [data.until if isinstance(data.until, str) else None],
        "start": [data.start],
        "taken": [data.taken],
        "case": [data.case],
        "bag": [data.bag],
        "split": [data.split],
        "synthesised": [data.synthesised],
        "attributes": data.attributes,
        "acquisition": data.acquisition,
        "inputs": data.inputs,
        "text": [] if is_report_path(data.text or "") else data.text_columns,
        "exclude": list(data.exclude),
        "consent": list(data.consent or {}),
    }
    return {name: f"data.{key}" for key, names in roles.items() for name in names if name}


def source_paths(data: Data, project_root: Path) -> tuple[Path, Path]:
    """The project's own manifest, or else its folder, and where its image paths start."""
    source = located(data.manifest or str(data.root), project_root)
    return source, located(data.root, project_root) if data.root else source.parent


def own_manifest(data: Data, project_root: Path) -> Manifest:
    source, root = source_paths(data, project_root)
    if data.manifest is None:
        return read_folder(root, data.image)
    manifest = locate_images(read_rows(source, data), data.image, root)
    if data.image and not any(present(manifest)):
        raise no_images(manifest, data, [root])
    return with_events(manifest, data, [root, project_root])


def with_events(manifest: Manifest, data: Data, roots: Sequence[Path]) -> Manifest:
    """Each file is taken from the first of `roots` that has it."""

    def found(name: str | None) -> Path | None:
        paths = [located(name, root) for root in roots] if name else []
        return next((own for own in paths if own.exists()), paths[0] if paths else None)

    return replace(manifest, events=found(data.events), hierarchy=found(data.hierarchy))


def names_classes(data: Data) -> bool:
    """If so, a label such as `1,200` is no number."""
    return bool(data.separator or data.label_map or data.positive)


def read_rows(path: Path, data: Data) -> pd.DataFrame:
    if open_i.is_collection(path):
        return open_i.read_collection(path)
    placeholders = PathTemplate(data.image).names if data.image else []
    table = read_table(path, [*placeholders, *named_columns(data)])
    paths = filter(None, (data.image, data.annotation, data.text))
    verbatim = [name for own in paths for name in PathTemplate(own).names]
    if data.label and names_classes(data):
        verbatim.append(data.label)
    times = [data.until if isinstance(data.until, str) else None, data.start, data.taken]
    numbers = [*data.truth.values(), *data.group_columns, *data.inputs, *times, data.split]
    excluded_by = [name for name in data.exclude if name not in numbers]
    ids = [data.patient_column, data.case, data.bag]
    return as_meant(table, data.missing, numbers, ids, [*verbatim, *excluded_by])


def locate_images(table: pd.DataFrame, template: str | None, root: Path) -> Manifest:
    images, captured = PathTemplate(template).locate(table, root) if template else ("", {})
    return Manifest(table.assign(**captured), pd.Series(images, index=table.index, dtype=str), root)


def present(manifest: Manifest) -> Iterable[bool]:
    # Unlike Path.exists, this does not raise on a cell that is too long for a path.
    exists: Any = BucketPath.exists if isinstance(manifest.root, BucketPath) else os.path.exists
    return (bool(image) and exists(manifest.root / image) for image in manifest.images.tolist())


def no_images(manifest: Manifest, data: Data, roots: list[Path]) -> InputError:
    table = manifest.table
    captured = [n for n in PathTemplate(str(data.image)).names if n in table and not any(table[n])]
    own = table.drop(columns=captured)
    tried = " or ".join(str(root / manifest.images.iloc[0]) for root in roots)
    first = (
        f"{table.attrs['source']}: row {table.index[0]}: expected an image at {tried}, found none "
        "there or for any other row. Check data.image and data.root in params.yaml."
    )
    return InputError("\n".join([first, *(no_such_column(own, n, "data.image") for n in captured)]))


def read_folder(root: Path, template: str | None) -> Manifest:
    """Without a template, every image is a row, with the columns `folder` and `file`."""
    if not root.is_dir():
        raise InputError(f"{root}: expected a folder of images, found none. Check the path.")
    files, _ = list_files(root)
    if not files:
        raise Incomplete({None: f"{root}: expected image files, found none. Check the path."})
    unlisted: list[str] = []
    if template is None:
        names = [f"/{file}".split("/")[-2:] for file in files]
        table = pd.DataFrame(names, index=files, columns=["folder", "file"], dtype=str)
    else:
        table, unlisted = PathTemplate(template).rows_of(files)
    if len(unlisted) == len(files):
        raise InputError(
            f"{root}: expected images at `{template}`, found only such as {some(files, 2)}. "
            "Correct data.image in params.yaml, or let `vitrail init --manifest` propose it."
        )
    table.attrs["source"] = str(root)
    return Manifest(table, table.index.to_series().astype(str), root, unlisted)
