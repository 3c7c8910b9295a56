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
HELD_OUT = "synthesised, for a patient who is held out"
BRIDGE = "copy of an image on another side"

# Keyed by a patient's pseudonym, by that of ids like theirs, or by an image's pixel digest.
Recorded = Mapping[str, str]


def split_cases(cases: pd.DataFrame, kind: Kind, config: Split, recorded: Recorded) -> pd.DataFrame:
    """For each case: `side`, or why it is `excluded`; its `unit`; any `earlier` side it left.

    A unit is a patient, or several who share an image or a near-copy, or whose ids are all but
    equal. A supplied split is taken as it is, leaks included, for the audit to judge.
    """
    supplied = bool((cases.supplied_side != "").any())
    made = cases.get("synthesised", cases.case.str[:0]) != ""
    reasons = {
        "no label": cases.target == "",
        "no patient": cases.patient == "",
        "no side in the supplied split": supplied & (cases.supplied_side == "") & ~made,
    }
    excluded = pd.Series(np.select(list(reasons.values()), list(reasons), ""), dtype=str)
    excluded = excluded.mask(cases.problem != "", cases.problem)
    # A copy without a label is not used, but it still shows that two ids are one person.
    named = cases[cases.patient != ""]
    units = pd.factorize(linked(named.namesakes, named.namesakes, named.copies))[0]
    cases = cases.assign(unit=pd.Series(units, index=named.index))
    usable, extra = (cases[(excluded == "") & own].astype({"unit": int}) for own in (~made, made))
    shares = [1 - config.validation - config.test, config.validation, config.test]
    if not supplied and len(usable):
        sides = _assign(usable, kind, shares, config.seed, _known_sides(cases, recorded))
    else:
        sides = usable.supplied_side.copy()
        if set(sides) == {"train", "test"}:
            training = usable[sides == "train"]
            kept = {key: side for key, side in recorded.items() if side != "test"}
            known = _known_sides(cases, kept)
            sides[training.index] = _assign(training, kind, [*shares[:2], 0], config.seed, known)
    excluded[sides.index[sides == ""]] = BRIDGE
    if len(extra):
        held = extra.unit.isin(usable.unit[sides.isin(SIDES[1:])]) | extra.supplied_side.isin(
            SIDES[1:]
        )
        held |= _known_sides(cases, recorded).unit[extra.index] > 0
        excluded[extra.index[held]] = HELD_OUT
        usable = pd.concat([usable, extra[~held]])
        sides = sides.reindex(usable.index, fill_value="train")
    earlier = pd.Series("", index=sides.index, dtype=str)
    for key in ("pixels", "patient"):
        before = _look_up(usable[key], recorded)
        stayed = (before == sides).groupby(usable[key]).transform("any")
        earlier = earlier.mask(before.notna() & ~stayed & (sides != ""), before)
    table = pd.DataFrame({"case": cases.case, "side": sides, "earlier": earlier}).fillna("")
    return table.astype(str).assign(
        excluded=excluded, unit=usable.unit.reindex(cases.index, fill_value=-1)
    )


def require_every_side(table: pd.DataFrame) -> None:
    units = table.unit[table.side != ""].nunique()
    if not units:
        raise InputError(
            "No case has an image or a record, a label and a patient. Run `vitrail validate`."
        )
    if empty := [side for side in SIDES if not (table.side == side).any()]:
        raise InputError(
            f"Expected patients on every side of the split, found none for {' or '.join(empty)} "
            f"among {units} (those who share an image count as one). Check data.patient and "
            "data.split, or add patients."
        )


def linked(names: pd.Series, first: pd.Series, second: pd.Series) -> pd.Series:
    """For each of `names`, the least name that the links from `first` to `second` lead to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes, distinct = pd.factorize(pd.concat([names, first, second]), sort=True)
    own, *ends = np.split(codes, [len(names), len(names) + len(first)])
    links = coo_array((np.ones(len(first)), ends), shape=(len(distinct),) * 2)
    component = connected_components(links, directed=False)[1]
    least = np.unique(component, return_index=True)[1]
    return pd.Series(distinct[least[component[own]]], index=names.index)


def _look_up(keys: pd.Series, recorded: Recorded) -> pd.Series:
    return pd.Series(map(recorded.get, keys.tolist()), index=keys.index, dtype=str)


def _known_sides(cases: pd.DataFrame, recorded: Recorded) -> pd.DataFrame:
    """By patient, by image and by unit, as places in `SIDES`. Rows not in use today count too."""
    rank = {side: place for place, side in enumerate(SIDES)}
    patient, namesake, image = (
        _look_up(cases[key], recorded).map(rank).astype(float)
        for key in ("patient", "namesakes", "pixels")
    )
    patient, image = patient.fillna(namesake), image.groupby(cases.copies).transform("min")
    unit = np.fmin(patient, image).groupby(cases.unit).transform("min")
    return pd.DataFrame({"patient": patient, "image": image, "unit": unit})


def _assign(
    cases: pd.DataFrame, kind: Kind, shares: list[float], seed: int, known: pd.DataFrame
) -> pd.Series:
    of_patient, of_image, of_unit = (known[name][cases.index] for name in known)
    # A new patient follows their own known images, then anyone known who shares an image.
    side = of_patient.fillna(of_image.groupby(cases.patient).transform("min"))
    side = side.fillna(side.groupby(cases.unit).transform("min")).fillna(of_unit)
    unit_sides = _deal(cases, side, kind.strata(cases.target), shares, seed)
    side = side.fillna(cases.unit.map(unit_sides))
    image_side = of_image.fillna(side.groupby(cases.copies).transform("min"))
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
    drawn_from = cases.pixels.mask(cases.pixels == "", cases.get("record", ""))
    drawn_from = drawn_from.mask(drawn_from == "", cases.patient)
    first_images = drawn_from.groupby(cases.unit).first().tolist()
    lots = [hashlib.sha256(f"{seed}:{digest}".encode()).hexdigest() for digest in first_images]
    dealt = np.array([has[sides == side].sum(axis=0) for side in range(len(SIDES))])
    placed = np.array([(sides == side).sum() for side in range(len(SIDES))])
    wanted = np.divide(shares, sum(shares))
    for unit in np.lexsort((lots, rarest, totals[rarest])):
        if np.isnan(sides[unit]):
            own, overall = (wanted * (n.sum() + 1) - n for n in (dealt[:, rarest[unit]], placed))
            # Many small classes would all round the same way, so the whole has a say too.
            sides[unit] = side = (own + overall.clip(-5, 5) / 10 - (wanted == 0)).argmax()
            dealt[side] += has[unit]
            placed[side] += 1
    return pd.Series(sides, index=units.index)


def spanning(cases: pd.DataFrame, key: str) -> pd.DataFrame:
    """The cases whose `key`, such as `patient` or `copies`, is on more than one side."""
    used = cases[cases.side != ""]
    return used[used.groupby(key).side.transform("nunique") > 1]


def sides_to_record(cases: pd.DataFrame) -> dict[str, str]:
    """Nothing from a leaky split: it will be blocked, and must stay open to correction."""
    leaky = any(len(spanning(cases, key)) for key in ("patient", "copies"))
    return {} if leaky or (cases.earlier != "").any() else sides_in_use(cases)


def sides_in_use(cases: pd.DataFrame) -> dict[str, str]:
    """The side of each patient and image. Of several, the one nearest to training."""
    found: dict[str, str] = {}
    for side in reversed(SIDES):
        own = cases[cases.side == side]
        images = own.pixels[
            (own.copies != own.case) & (own.pixels != "")
        ]  # a blank one is nobody's
        found |= dict.fromkeys(pd.concat([own.patient, own.namesakes, images]).tolist(), side)
    return found


def save_split(table: pd.DataFrame, folder: Path) -> None:
    write_bytes(folder / "split.parquet", table.to_parquet())
    counts = {side: int((table.side == side).sum()) for side in SIDES}
    write_record(folder / "split.json", FORMAT, {"cases": counts})


def load_split(cases: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """The store's cases, with the columns of the split."""
    read_record(folder / "split.json", FORMAT)
    return cases.merge(pd.read_parquet(folder / "split.parquet"), on="case", validate="1:1")
