"""What a check is given, and what it returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import pandas as pd

from vitrail.data.inventory import Inventory
from vitrail.data.store import Store
from vitrail.files import sha256_json
from vitrail.problem.config import Data

Severity = Literal["block", "warn", "info"]  # only what makes results wrong blocks
SEVERITIES = get_args(Severity)


@dataclass(frozen=True)
class Audited:
    cases: pd.DataFrame  # the store's and the split's columns, with `image`, by manifest row
    store: Store
    inventory: Inventory
    config: Data

    @property
    def used(self) -> pd.DataFrame:
        return self.cases[self.cases.side != ""]


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    severity: Severity
    columns: list[str]
    files: list[str]
    message: str


def finding(
    kind: str,
    severity: Severity,
    about: Iterable[str],
    message: str,
    columns: Iterable[str | None] = (),
    files: Iterable[str] = (),
) -> Finding:
    """`about` says what the finding concerns, without counts, so that its id is stable."""
    id_ = f"{kind}-{sha256_json(list(about))[:10]}"
    return Finding(id_, kind, severity, [c for c in columns if c], sorted(files), message)
