"""The lead's evaluation: estimates over all sites' test cases, from their summaries."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vitrail.federation.grid import Grid, SiteLost
from vitrail.files import Json
from vitrail.models.bundle import FILES
from vitrail.problem.federation import SITE
from vitrail.stats.estimates import BY_GROUP, OVERALL, Engine, Estimate
from vitrail.stats.measuring import Measured
from vitrail.stats.pooling import added, pooled
from vitrail.stats.scored import Codes, Flags, Scored
from vitrail.text import column_key, group_key


class _AcrossSites(Engine):
    """Where the engine has a row for each case, this has one for each of an attribute's values."""

    def __init__(
        self, grid: Grid, sites: list[str], scored: Scored, column: str, values: list[str]
    ) -> None:
        super().__init__(scored, np.arange(len(values)))
        self._grid, self._sites, self._about = grid, sites, {"column": column, "values": values}

    def _measure(self, scored: Scored, cells: Codes, unions: Flags | None = None) -> list[Measured]:
        members = np.eye(cells.max() + 1, dtype=bool) if unions is None else unions
        sets = members[:, cells] & (cells >= 0)
        about: Json = self._about | {"model": int(scored is not self.scored), "sets": sets}

        def ask(what: str, **more: Any) -> Any:
            return added([*self._grid.ask(what, self._sites, about=about, **more).values()])

        sums = ask("sums")
        return pooled(scored, sums, ask("moves", totals=sums["totals"]))


def estimate_across(
    grid: Grid, bundles: Sequence[Path], scored: Sequence[Scored], attributes: list[str]
) -> tuple[list[Estimate], Json]:
    """For the candidate and any opponent, of which `scored` are the lead's own results.

    Also says, by site that took part, what it tested on.
    """
    grid.admit(len(grid.nodes))
    files = [{name: np.fromfile(own / name, np.uint8) for name in FILES} for own in bundles]
    groups = grid.ask("examine", grid.present, every=False, bundles=files)
    while True:
        with suppress(SiteLost):
            sites = [name for name in grid.present if name in groups]
            estimates = _estimates(grid, {name: groups[name] for name in sites}, scored, attributes)
            return estimates, {
                name: {
                    "cases": (own := grid.described[name])["cases"]["test"],
                    "patients": own["patients"]["test"],
                    **{key: own[key] for key in ("data_version", "synthetic", "accepted")},
                }
                for name in sites
            }


def _estimates(
    grid: Grid, groups: Json, scored: Sequence[Scored], attributes: list[str]
) -> list[Estimate]:
    own, rival, *_ = (*scored, None)
    assert own
    sites = sorted(groups, key=lambda name: name != grid.federation.lead)
    estimates = list(_AcrossSites(grid, sites, own, "", [""]).overall(OVERALL, rival))
    for name in [*attributes, SITE]:
        # Of two spellings, the lead's is kept.
        spelt = {group_key(v): v for site in sites[::-1] for v in groups[site][column_key(name)]}
        engine = _AcrossSites(grid, sites, own, column_key(name), values := [*spelt.values()])
        estimates += engine.by_group(name, pd.Series(values), BY_GROUP, rival)
    return estimates
