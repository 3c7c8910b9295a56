"""The stratified patient-level split. Once a patient or an image has a side, it keeps it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from vitrail.errors import InputError
from vitrail.files import read_record, write_bytes, write_record
from vitrail.kinds.base import Kind
from vitrail.problem.config import Split

FORMAT = 1
SIDES = ("train", "validation", "test")  # in a conflict the earlier wins, which keeps test clean
BRIDGE = "copy of an image on another side"

# Recorded sides are keyed by a patient's pseudonym or by an image's pixel digest.
Recorded = Mapping[str, str]


def split_cases(cases: pd.DataFrame, kind: Kind, config: Split, recorded: Recorded) -> pd.DataFrame:
    """For each case: `side`, or why it is `excluded`; its `unit`; any `earlier` side it left.

    A unit is a patient, or several who share an image or all but share an id. A split that the
    manifest supplies is taken as it is, leaks included, for the audit to judge.
    """
    supplied = bool((cases.supplied_side != "").any())
    reasons = {
        "file not found": cases.source == "",
        "unreadable file": cases.pixels == "",
        "no label": cases.target == "",
        "no patient": cases.patient == "",
        "no side in the supplied split": supplied & (cases.supplied_side == ""),
    }
    excluded = pd.Series(np.select(list(reasons.values()), list(reasons), ""), dtype=str)
    usable = cases[excluded == ""]
    if usable.empty:
        raise InputError("No case has an image, a label and a patient. Run `vitrail validate`.")
    # A copy without a label is not used, but it still shows that two ids are one person.
    usable = usable.assign(unit=_units(cases[(cases.pixels != "") & (cases.patient != "")]))
    shares = [1 - config.validation - config.test, config.validation, config.test]
    if not supplied:
        sides = _assign(usable, kind, shares, config.seed, recorded)
    else:
        sides = usable.supplied_side.copy()
        if set(sides) == {"train", "test"}:
            training = usable[sides == "train"]
            kept = {key: side for key, side in recorded.items() if side != "test"}
            sides[training.index] = _assign(training, kind, [*shares[:2], 0], config.seed, kept)
    excluded[sides.index[sides == ""]] = BRIDGE
    if empty := [side for side in SIDES if side not in set(sides)]:
        raise InputError(
            f"Expected patients on every side of the split, found none for {' or '.join(empty)} "
            f"among {usable.patient.nunique()}. Check data.patient and data.split, or add patients."
        )
    earlier = pd.Series("", index=sides.index, dtype=str)
    for key in ("pixels", "patient"):
        before = usable[key].map(recorded).astype(object)
        earlier = earlier.mask(before.notna() & (before != sides) & (sides != ""), before)
    table = pd.DataFrame({"case": cases.case, "side": sides, "earlier": earlier}).fillna("")
    return table.astype(str).assign(
        excluded=excluded, unit=usable.unit.reindex(cases.index, fill_value=-1)
    )


def _units(cases: pd.DataFrame) -> pd.Series:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    person, image = pd.factorize(cases.namesakes)[0], pd.factorize(cases.pixels)[0] + len(cases)
    links = coo_array((np.ones(len(cases)), (person, image)), shape=(2 * len(cases),) * 2)
    units = pd.factorize(connected_components(links, directed=False)[1][person])[0]
    return pd.Series(units, index=cases.index)


def _assign(
    cases: pd.DataFrame, kind: Kind, shares: list[float], seed: int, recorded: Recorded
) -> pd.Series:
    rank = {key: SIDES.index(side) for key, side in recorded.items()}
    of_patient, of_image = (cases[key].map(rank).astype(float) for key in ("patient", "pixels"))
    # A new patient follows their own known images, then anyone known who shares an image.
    side = of_patient.fillna(of_image.groupby(cases.patient).transform("min"))
    side = side.fillna(side.groupby(cases.unit).transform("min"))
    unit_sides = _deal(cases, side, kind.strata(cases.target), shares, seed)
    side = side.fillna(cases.unit.map(unit_sides))
    image_side = of_image.fillna(side.groupby(cases.pixels).transform("min"))
    return side.map(dict(enumerate(SIDES))).where(side == image_side, "")


def _deal(
    cases: pd.DataFrame, known: pd.Series, strata: pd.DataFrame, shares: list[float], seed: int
) -> pd.Series:
    """Iterative stratification (Sechidis et al., 2011) of units, rarest stratum first."""
    units = strata.groupby(cases.unit).any()
    has = np.column_stack([units, ~units.any(axis=1)])
    totals = has.sum(axis=0)
    rarest = np.where(has, totals, np.inf).argmin(axis=1)
    sides = np.array(known.groupby(cases.unit).min())
    # Drawn from pixels, not ids: every copy of a data set gets the same split for the same seed.
    first_images = cases.pixels.groupby(cases.unit).first().tolist()
    lots = [hashlib.sha256(f"{seed}:{digest}".encode()).hexdigest() for digest in first_images]
    dealt = np.array([has[sides == side].sum(axis=0) for side in range(len(SIDES))])
    wanted = np.divide(shares, sum(shares))
    for unit in np.lexsort((lots, rarest, totals[rarest])):
        if np.isnan(sides[unit]):
            counts = dealt[:, rarest[unit]]
            sides[unit] = side = (wanted * (counts.sum() + 1) - counts).argmax()
            dealt[side] += has[unit]
    return pd.Series(sides, index=units.index)


def spanning(cases: pd.DataFrame, key: str) -> pd.DataFrame:
    """The cases whose `key`, `patient` or `pixels`, is on more than one side."""
    used = cases[cases.side != ""]
    return used[used.groupby(key).side.transform("nunique") > 1]


def sides_to_record(cases: pd.DataFrame) -> dict[str, str]:
    """Nothing from a leaky split: it will be blocked, and must stay open to correction."""
    keys = ("patient", "pixels")
    if (cases.earlier != "").any() or any(len(spanning(cases, key)) for key in keys):
        return {}
    used = cases[cases.side != ""]
    return {k: s for key in keys for k, s in zip(used[key], used.side, strict=True)}


def save_split(table: pd.DataFrame, folder: Path) -> None:
    write_bytes(folder / "split.parquet", table.to_parquet())
    counts = {side: int((table.side == side).sum()) for side in SIDES}
    write_record(folder / "split.json", FORMAT, {"cases": counts})


def load_split(cases: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The store's cases, with the columns of the split."""
    read_record(folder / "split.json", FORMAT)
    return cases.merge(pd.read_parquet(folder / "split.parquet"), on="case", validate="1:1")
