"""Identifiers in the table and in the pixels. No message quotes one."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.groups import blank
from vitrail.data.identifiers import DIRECT, identifying
from vitrail.data.lettering import LIKELY
from vitrail.data.manifest import is_header
from vitrail.data.suite_table import header_fields
from vitrail.text import column_key, counted, some


def find_identifier_columns(data: Audited) -> Iterator[Finding]:
    for name, cells in data.inventory.cells.items():
        if is_header(name) or not (sort := identifying(name, cells)):
            continue
        yield finding(
            "identifier",
            "warn" if sort in DIRECT else "info",
            [column_key(name)],
            (~blank(cells, data.config.missing)).sum(),
            f"`{name}` seems to hold {sort}, which could identify a patient.",
            "The store leaves it out, but artifacts/scan and a DVC remote have the whole table. "
            "Remove it from the export if those should not.",
            [name],
        )


def find_lettering(data: Audited) -> Iterator[Finding]:
    arrays = data.images[0]
    declared = header_fields(arrays).get("dicom:BurnedInAnnotation", "") == "YES"
    scores = arrays.lettering[(arrays.lettering >= LIKELY) | declared]
    files = data.used.image[scores.sort_values(ascending=False, kind="stable").index].tolist()
    if files:
        yield finding(
            "identifier",
            "warn",
            ["burned-in text"],
            len(files),
            f"Burned-in text is likely in {counted(len(files), 'image')}: {some(files, 3)}.",
            "Look at them, and mask or crop any text. The store keeps their pixels, a name "
            "included, and a model can learn from text.",
            files=files,
        )
