"""Files with identical pixels."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.text import some


def find_duplicates(data: Audited) -> Iterator[Finding]:
    readable = data.cases[data.cases.pixels != ""]
    for pixels, copies in readable[readable.pixels.duplicated(keep=False)].groupby("pixels"):
        patients, labels = copies.patient.nunique(), len(set(copies.target) - {""})
        message = f"{len(copies)} files have identical pixels: {some(sorted(copies.image))}."
        if patients > 1:
            message += f" They are listed under {patients} patients; check whose image it is."
        if labels > 1:
            message += " Their labels differ; correct the wrong one."
        if len(set(copies.side) - {""}) == 1:
            message += " They are used on one side of the split only."
        harmless = patients == 1 and labels <= 1
        yield finding(
            "duplicate", "info" if harmless else "warn", [pixels], message, files=copies.image
        )
