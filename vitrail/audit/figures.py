"""The numbers and pictures that the audit's report and the datasheet show."""

import base64
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import pandas as pd

from vitrail.audit.completeness import exclusions
from vitrail.audit.findings import Audited, Finding
from vitrail.audit.representation import against_reference, group_flags, intersections
from vitrail.data.groups import blank
from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.imaging.image import Image

PICTURES_A_FINDING, _MOST_PICTURES, _PICTURE_SIDE = 12, 400, 160
_MOST_VALUES = 16


def figures(data: Audited) -> Json:
    cells = data.inventory.cells
    return {
        "exclusions": exclusions(data),
        "blanks": {name: blank(cells[name], data.config.missing).mean() for name in cells},
    } | (_of_used(data) if len(data.used) else {})


def _of_used(data: Audited) -> Json:
    return {
        "label_rates": {column: _label_rates(data, column) for column in data.config.group_columns},
        "intersections": {
            f"{first} and {second}": table.to_dict("index")
            for first, second, table in intersections(data)
        },
        "reference": {
            " & ".join(columns): table[["share", "wanted"]].to_dict("index")
            for columns, table in against_reference(data)
        },
    } | (_of_images(data.pictured) if data.inventory.has_images else {})


def _label_rates(data: Audited, column: str) -> Json:
    groups = data.used[group_column(column)]
    common = set(groups.value_counts().index[:_MOST_VALUES])
    classes = data.classes[data.classes.sum().nlargest(_MOST_VALUES).index]
    return {
        name: {"rows": int(inside.sum()), "rates": classes[inside].mean().to_dict()}
        for name, inside in group_flags(data, column).items()
        if name in common
    }


def _of_images(data: Audited) -> Json:
    arrays = data.images[0]

    def histogram(values: pd.Series) -> Json:
        counts, edges = np.histogram(values, bins=30, range=(0, max(values.max(), 1e-3)))
        return {"counts": counts.tolist(), "high": float(edges[-1])}

    sizes, colours = data.formats
    formats = {"size": sizes, "colour": colours, "modality": arrays.modality[arrays.modality != ""]}
    return {
        "histograms": {m: histogram(arrays[m]) for m in ("brightness", "contrast", "sharpness")},
        "formats": {name: values.value_counts()[:5].to_dict() for name, values in formats.items()},
    }


def pictures(data: Audited, findings: Sequence[Finding], load: Callable[[str], Image]) -> Json:
    """By file, a small JPEG and its row's details."""
    rows = data.inventory.rows
    cases = data.cases.assign(patient_id=rows.patient, label=rows.label)
    cases = cases[cases.pixels != ""].drop_duplicates("image").set_index("image")
    # Groups of copies can be many, and must not crowd out the rest.
    shown = sorted(
        (f for f in findings if f.kind != "missing"), key=lambda f: f.kind == "duplicate"
    )
    files = dict.fromkeys(file for found in shown for file in found.files[:PICTURES_A_FINDING])
    return {
        case.Index: {
            "jpeg": _jpeg(load(case.source)),
            "patient": case.patient_id if data.config.patient_column else "",
            "label": case.label,
            "side": case.side,
        }
        for case in cases.loc[[f for f in files if f in cases.index][:_MOST_PICTURES]].itertuples()
    }


def _jpeg(image: Image) -> str:
    shown = image.preview()
    scale = min(1, _PICTURE_SIDE / max(shown.shape[:2]))
    size = [max(1, round(side * scale)) for side in shown.shape[1::-1]]
    small = cv2.resize(shown[..., ::-1], size, interpolation=cv2.INTER_AREA)
    _, content = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return base64.b64encode(content.tobytes()).decode()
