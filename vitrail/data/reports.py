"""Each row's report: from a column, a file or a template, cut to its findings and de-identified."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vitrail.data import open_i
from vitrail.data.groups import blank
from vitrail.data.identifiers import NAMES, NUMBERS, identifying
from vitrail.data.manifest import Manifest, is_report_path
from vitrail.data.parallel import map_files
from vitrail.data.tables import text_of
from vitrail.data.templates import PathTemplate
from vitrail.errors import InputError
from vitrail.kinds.labels import label_names
from vitrail.language.extraction import extractor_of
from vitrail.language.identifiers import redacted
from vitrail.language.sections import observed
from vitrail.problem.config import Data
from vitrail.text import column_key

MAX_CHARACTERS = 100_000
_AT_ONCE = 500


def read_reports(manifest: Manifest, data: Data) -> pd.Series:
    """Blank where there is none."""
    index = manifest.table.index
    if not data.text:
        return pd.Series("", index, str)
    cells = _cells(manifest, data)
    paths = [is_report_path(cell) for cell in cells if cell]
    if (in_files := sum(paths) > len(paths) / 2) and not all(paths):
        row = next(
            n for n, cell in zip(index, cells, strict=True) if cell and not is_report_path(cell)
        )
        raise InputError(
            f"{manifest.table.attrs['source']}: row {row}: expected a report's path in data.text, "
            "as the other rows have, found other text. Correct it, or blank it."
        )
    keeps = extractor_of(data.target_rules.vocabulary).is_clinical
    rows = list(zip(index, cells, _own_identifiers(manifest, data), strict=True))

    def clean(start: int) -> list[str]:
        texts = []
        for row, cell, known in rows[start : start + _AT_ONCE]:
            text = _file(manifest.root / cell) if cell and in_files else cell
            if len(text) > MAX_CHARACTERS:
                raise InputError(
                    f"{manifest.table.attrs['source']}: row {row}: expected a report of at most "
                    f"{MAX_CHARACTERS:,} characters, found more. Check data.text."
                )
            text = redacted(observed(text), keeps, known)
            texts.append(text if any(map(str.isalpha, text)) else "")
        return texts

    parts = map_files("reports", clean, range(0, len(rows), _AT_ONCE))
    texts = pd.Series([text for part in parts for text in part], index, str)
    if in_files and any(cells) and not any(texts):
        raise InputError(
            f"params.yaml: data.text: expected a report at {manifest.root / max(cells)}, found "
            "none there or for any other row. Give a path like data.image."
        )
    return texts


def _cells(manifest: Manifest, data: Data) -> list[str]:
    assert data.text
    if is_report_path(data.text):
        return PathTemplate(data.text, "data.text").locate(manifest.table, manifest.root)[0]
    manifest.require(dict.fromkeys(data.text_columns, "data.text"))
    columns = {name: _known(manifest, name, data) for name in data.text_columns}
    if data.text_columns == [data.text]:
        return list(columns[data.text])
    # A phrase whose cell is blank is left out.
    phrases = [
        re.split(r"\{([^{}]+)\}", own) for own in re.split(r"(?=, )|(?<=[.\n])\s", data.text)
    ]

    def filled(row: int) -> str:
        kept = [own for own in phrases if all(columns[name][row] for name in own[1::2])]
        if all(len(own) == 1 for own in kept):
            return ""
        texts = (
            "".join(columns[p][row] if n % 2 else p for n, p in enumerate(own)) for own in kept
        )
        return " ".join(texts).replace(". , ", ", ").replace(" , ", ", ").removeprefix(", ")

    return list(map(filled, range(len(manifest.table))))


def _known(manifest: Manifest, name: str, data: Data) -> Sequence[str]:
    cells = manifest.column(name)
    assert cells is not None
    if column_key(name) != column_key(data.label or ""):
        return list(cells.mask(blank(cells, data.missing), ""))
    pieces = [cell.split(data.separator or "|") for cell in cells.tolist()]
    names = label_names([piece for own in pieces for piece in own], data.target_rules)
    return [" and ".join(filter(None, map(names.get, own))) for own in pieces]


def _own_identifiers(manifest: Manifest, data: Data) -> list[tuple[str, ...]]:
    """What the table has of each row's names and numbers."""
    ids = {column_key(name) for name in (data.patient_column, data.case) if name}
    texts = set(map(column_key, data.text_columns))
    columns = [
        cells.tolist()
        for name, cells in manifest.table.items()
        if column_key(name) not in texts
        and (column_key(name) in ids or identifying(name, cells) in (NAMES, NUMBERS))
    ]
    return [
        tuple(cell for cell in own if len(cell) < 80) for own in zip(*columns, strict=True)
    ] or [()] * len(manifest.table)


def _file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(4 * MAX_CHARACTERS + 4)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise InputError(
            f"{path}: expected a report, as data.text says: {error.strerror}."
        ) from None
    if path.suffix.lower() == ".xml":
        return open_i.report_in(path, content)
    return text_of(path, content, "plain text")
