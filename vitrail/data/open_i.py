"""The Indiana University chest X-ray collection, as Open-i gives it out: one XML file a report."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from defusedxml import ElementTree

from vitrail.data.tables import MAX_BYTES
from vitrail.errors import InputError


def is_collection(path: Path) -> bool:
    if not isinstance(path, Path):  # in a bucket
        return False
    return path.name.lower().endswith((".tgz", ".tar.gz")) or path.name == "ecgen-radiology"


def read_collection(path: Path) -> pd.DataFrame:
    """A row for each image, or for a report that has none: `report`, `image`, `text`, `mesh`."""
    rows = []
    for name, content in sorted(_files(path)):
        root = _parsed(f"{path}: {name}", content)
        report = next((own.get("id") for own in root.iter("uId")), Path(name).stem)
        tags = "|".join(own.text.strip() for own in root.iter("major") if own.text)
        for image in [own.get("id") for own in root.iter("parentImage")] or [""]:
            rows.append([report, image, _text(root), tags])
    if not rows:
        raise InputError(f"{path}: expected Open-i's XML reports, found none. Check the path.")
    columns = ["report", "image", "text", "mesh"]
    table = pd.DataFrame(rows, range(1, len(rows) + 1), columns, dtype=str)
    table.attrs["source"] = str(path)
    return table


def report_in(name: object, content: bytes) -> str:
    return _text(_parsed(name, content))


def _text(root: Any) -> str:
    return "\n".join(f"{own.get('Label')}: {own.text or ''}" for own in root.iter("AbstractText"))


def _parsed(name: object, content: bytes) -> Any:
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{name}: expected XML, but {error}. Get the file again.") from None
    if root.find(".//AbstractText") is None:
        raise InputError(f"{name}: expected a report of Open-i, found other XML. Save it as text.")
    return root


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        yield from ((own.name, own.read_bytes()) for own in path.glob("[!.]*.xml"))
        return
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.offset_data + member.size > MAX_BYTES:
                    raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes.")
                name = Path(member.name).name
                if (
                    name.endswith(".xml")
                    and name[0] != "."
                    and (own := archive.extractfile(member))
                ):
                    yield name, own.read()
    except (OSError, EOFError, tarfile.TarError) as error:
        raise InputError(f"{path}: expected an archive of reports, but {error}.") from None
