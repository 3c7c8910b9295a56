"""The record of an evaluation."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.files import Json, read_record, write_record
from vitrail.stats.estimates import Estimate, Role

FORMAT = 1


@dataclass(frozen=True)
class Evaluation:
    """What the gates read: counts, estimates and replicates, and no row of any patient."""

    candidate: str  # hashes of bundles, or of tables of predictions
    opponent: str | None
    not_comparable: str | None  # why the opponent could not be scored on this test set
    data_version: str
    synthetic: bool
    estimates: list[Estimate]
    # curves, operating_points, sets, slices, explanations, latency, external and left_out
    details: Json = field(default_factory=dict)
    has_model: bool = True

    def select(self, role: Role, name: str | None = None) -> list[Estimate]:
        return [e for e in self.estimates if e.role == role and name in (None, e.name)]

    def headline(self) -> list[Estimate]:
        return [estimate for estimate in self.select("level") if not estimate.group]

    def parts(self) -> tuple[Json, NDArray[Any]]:
        """A record, and the replicates."""
        kept = [n for n, estimate in enumerate(self.estimates) if estimate.replicates is not None]
        record = vars(self) | {"estimates": [e.summary() for e in self.estimates]}
        return record | {"replicated": kept}, np.array([self.estimates[n].replicates for n in kept])

    def save(self, folder: Path) -> None:
        record, replicates = self.parts()
        np.save(folder / "replicates.npy", replicates)
        write_record(folder / "evaluation.json", FORMAT, record)

    @classmethod
    def load(cls, folder: Path) -> "Evaluation":
        record = read_record(folder / "evaluation.json", FORMAT)
        return cls.of_parts(record, np.load(folder / "replicates.npy"))

    @classmethod
    def of_parts(cls, record: Json, replicates: NDArray[Any]) -> "Evaluation":
        rows = dict(zip(record.pop("replicated"), replicates, strict=True))
        summaries = enumerate(record.pop("estimates"))
        return cls(
            **record, estimates=[Estimate(**e, replicates=rows.get(n)) for n, e in summaries]
        )
