"""What a check is given, and what it returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.data.inventory import Inventory
from vitrail.data.store import Contents
from vitrail.files import sha256_json
from vitrail.problem.config import Audit, Data

Severity = Literal["block", "warn", "info"]  # only what makes results wrong blocks
SEVERITIES = get_args(Severity)


@dataclass(frozen=True)
class Audited:
    # The store's and the split's columns, with `image`: in the store's order, by manifest row.
    cases: pd.DataFrame
    contents: Contents
    inventory: Inventory
    config: Data
    settings: Audit

    @cached_property
    def used(self) -> pd.DataFrame:
        return self.cases[self.cases.side != ""]

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        """A number for each used case's patient. Those who share an image count as one."""
        return np.asarray(pd.factorize(self.used.unit)[0])

    @cached_property
    def classes(self) -> pd.DataFrame:
        return self.contents.kind.strata(self.used.target)

    @cached_property
    def pictured(self) -> "Audited":
        """Without the cases that are used though they have no image."""
        return replace(self, cases=self.cases[(self.cases.source != "") | (self.cases.side == "")])

    def thinned(self, most: int) -> "Audited":
        return replace(self, cases=self.used[:: 1 + len(self.used) // most])

    @cached_property
    def images(self) -> tuple[pd.DataFrame, NDArray[Any]]:
        """What was measured in each used case's image, and its thumbnail."""
        arrays, thumbnails = self.contents.readings.of(self.used.source)
        return arrays.set_axis(self.used.index), thumbnails

    @property
    def formats(self) -> tuple[pd.Series, pd.Series]:
        """In words, each used case's image's size, and whether it is in colour."""
        arrays = self.images[0]
        return (
            arrays.native_shape.map(lambda shape: " by ".join(map(str, shape))),
            arrays["shape"].map(lambda shape: "grey" if shape[-1] == 1 else "colour"),
        )


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    severity: Severity
    size: int  # the rows concerned
    effect: float | None  # from 0 to 1, where a count does not say how strong it is
    message: str
    action: str
    columns: list[str]
    files: list[str]
    covers: list[str]  # of a leak across sides: what accepting it accepts, as pseudonyms


def finding(
    kind: str,
    severity: Severity,
    about: Iterable[str],
    size: int,
    message: str,
    action: str,
    columns: Iterable[str | None] = (),
    files: Iterable[str] = (),
    effect: float | None = None,
    placed: pd.DataFrame | None = None,
) -> Finding:
    """`about` says what the finding concerns, without counts, so that its id is stable."""
    return Finding(
        id=f"{kind}-{sha256_json(list(about))[:10]}",
        kind=kind,
        severity=severity,
        size=int(size),
        effect=None if effect is None else round(float(effect), 3),
        message=message,
        action=action,
        columns=list(filter(None, columns)),
        files=list(filter(None, files)),
        covers=[] if placed is None else sorted(placed.case.str[:12] + " " + placed.side),
    )
