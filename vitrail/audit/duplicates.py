"""Identical images, near-copies, and rows that are listed twice."""

from collections.abc import Iterator

import pandas as pd

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.inventory import Inventory
from vitrail.data.split import linked
from vitrail.text import counted, some


def find_duplicates(data: Audited) -> Iterator[Finding]:
    repeated = data.cases[data.cases["copies"].duplicated(keep=False)]
    repeated = repeated.assign(patient_id=data.inventory.rows.patient[repeated.index]).sort_values(
        "image"
    )
    # The boxes of a cropped copy must differ, so there only the classes are compared.
    reframed = repeated.groupby("copies").pixels.transform("nunique") > 1
    repeated["target"] = repeated.target.mask(
        reframed, repeated.target.map(data.contents.kind.in_words)
    )
    pairs = data.contents.readings.pairs
    group_of = dict(zip(repeated.pixels, repeated["copies"], strict=True))
    links_of = dict(iter(pairs.assign(group=pairs["first"].map(group_of)).groupby("group")))
    found = [
        _group(data, same, [pixels], "have identical pixels", 1)
        for pixels, same in repeated[repeated.pixels.duplicated(keep=False)].groupby("pixels")
    ]
    for name, alike in repeated.groupby("copies"):
        if alike.pixels.nunique() > 1 and (links := links_of.get(name)) is not None:
            how = ", ".join(sorted(set(links.change) - {""}))
            what = f"are near-copies of one image{f' ({how})' if how else ''}"
            found.append(_group(data, alike, ["near", name], what, links.similarity.min()))
    yield from sorted(found, key=lambda one: (-one.size, one.files))

    labelled = repeated[repeated.target != ""]
    torn = labelled[labelled.groupby("copies").target.transform("nunique") > 1]
    if len(torn):
        yield finding(
            "label_noise",
            "warn",
            ["copies"],
            len(torn),
            f"Copies of {counted(torn['copies'].nunique(), 'image')} have different labels.",
            "Have each read again, and correct the wrong label.",
            [data.config.label],
            torn.sort_values("copies", kind="stable").image,
        )


def _group(
    data: Audited, files: pd.DataFrame, about: list[str], what: str, similarity: float
) -> Finding:
    patients = sorted(set(files.patient_id) - {""})
    labels_differ = len(set(files.target) - {""}) > 1
    message, actions = f"{len(files):,} files {what}: {some(files.image.tolist(), 4)}.", []
    if len(patients) > 1:
        named = f": {some(patients, 4)}" if data.config.patient_column else ""
        message += f" They are listed under {len(patients)} patients{named}."
        actions.append("Check whose image it is.")
    if labels_differ:
        message += " Their labels differ."
        actions.append("Correct the wrong label.")
    if len(set(files.side) - {""}) == 1:
        message += " They are used on one side of the split only."
    action = " ".join(actions) or "Remove the copies, unless the image should count again."
    severity: Severity = "warn" if actions else "info"
    return finding(
        "duplicate", severity, about, len(files), message, action, [], files.image, similarity
    )


def find_known_copies(data: Audited, last: Inventory) -> Iterator[Finding]:
    """Images of a delivery that the project has already, under another patient."""
    arrays, pairs = data.contents.readings.arrays, data.contents.readings.pairs
    known = last.rows.assign(pixels=last.rows.source.map(arrays.pixels)).dropna()
    known = known.assign(copies=linked(known.pixels.astype(str), pairs["first"], pairs["second"]))
    known = known[~known.image.isin(data.cases.image) | ~known.source.isin(data.cases.source)]
    new = data.cases.assign(patient=data.inventory.rows.patient)
    met = new.merge(known, on="copies", suffixes=("", "_known"))
    met = met[met.patient != met.patient_known].sort_values(["image", "image_known"])
    if len(met := met.drop_duplicates("image")):
        named = [f"{row.image} (of {row.image_known})" for row in met.itertuples()]
        yield finding(
            "duplicate",
            "warn",
            ["known"],
            len(met),
            f"The project has {counted(len(met), 'image')} of this delivery already, under another "
            f"patient: {some(named, 3)}.",
            "Check whose they are. If both stay, they will be kept on one side of the split.",
            files=met.image,
        )


def find_repeated_rows(data: Audited) -> Iterator[Finding]:
    cells = data.inventory.cells
    if not data.inventory.has_images and (again := cells.duplicated()).any():
        yield finding(
            "duplicate",
            "warn",
            ["rows"],
            again.sum(),
            f"Row {some(cells.index[again].tolist())}: the same in every cell as an earlier one.",
            "Remove them, unless they stand for different images.",
        )
