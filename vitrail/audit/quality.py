"""Poor images, and those in other units than the rest."""

from collections.abc import Iterator

import numpy as np

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.audit.oddities import oddities
from vitrail.text import counted, some

_POOR = {
    "blank": ("nearly blank", "Export them again, or leave them out with data.exclude."),
    "blurred": ("blurred", "Keep those that a reader would accept in practice."),
    "outlying": ("unlike the rest", "Check that they show what this data set is about."),
}


def find_poor_images(data: Audited) -> Iterator[Finding]:
    arrays, thumbnails = data.images
    rows, columns = np.array([shape[-3:-1] for shape in arrays["shape"]]).T
    odd = oddities(arrays.assign(rows=rows, columns=columns), thumbnails)
    odd = odd.sort_values("oddness", ascending=False, kind="stable")
    for sort, (phrase, action) in _POOR.items():
        if files := data.used.image[odd.index[odd[sort]]].tolist():
            verb = "is" if len(files) == 1 else "are"
            message = f"{counted(len(files), 'image')} {verb} {phrase}: {some(files, 3)}."
            yield finding("quality", "warn", [sort], len(files), message, action, files=files)


def find_mixed_formats(data: Audited) -> Iterator[Finding]:
    units = data.images[0].units
    if units.nunique() > 1:
        files = sorted(data.used.image[units == units.value_counts().idxmin()])
        message = (
            f"Some images are CT in Hounsfield units and some are not. The fewer are "
            f"{counted(len(files), 'image')}: {some(files, 3)}."
        )
        action = "data.window applies to CT alone, so they will look different. Export all alike."
        yield finding("quality", "warn", ["units"], len(files), message, action, files=files)
