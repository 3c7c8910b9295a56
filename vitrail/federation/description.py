"""What a site tells the lead of its data, and whether that fits the lead's own."""

from dataclasses import asdict

import pandas as pd

from vitrail.data.bags import one_row_each
from vitrail.data.groups import UNNAMED, without_rare_names
from vitrail.data.split import SIDES
from vitrail.data.store import Store, group_column
from vitrail.files import Json
from vitrail.stats.estimates import UNKNOWN
from vitrail.text import column_key, fold, group_key, quoted

_ALIKE = {
    "code": "vitrail's version",
    "federation": "`federation`",
    "kind": "problem.kind",
    "decoding": "data.max_side or data.tiles",
    "ct_window": "data.window",
    "bag": "data.bag",
    "stacks": "the sort of image (single or a stack)",
    "attributes": "data.attributes",
}


def describe(store: Store, cases: pd.DataFrame, config: Json) -> Json:
    """`cases` are the store's, with their sides, and `config` is that of the train step."""
    table = one_row_each(cases[cases.side != ""])
    training = table[table.side == "train"]
    strata = store.kind.strata(training.target)
    return {
        **{key: config[key] for key in ("code", "ct_window")},
        "federation": {key: config["federation"][key] for key in ("sites", "lead", "aggregate")},
        "kind": store.kind.name,
        "decoding": asdict(store.recipe),
        "bag": bool(config["bag"]),
        "stacks": len(store.arrays["shape"][training.source.iloc[0]]) == 4,
        "attributes": sorted(map(column_key, store.attributes)),
        "bands": {column_key(name): store.bands[name] for name in store.attributes},
        "groups": {
            column: sorted({*map(group_key, own.unique())} - {UNKNOWN, UNNAMED})
            for column, own in groups_of(store, table).items()
        },
        "classes": strata.sum().to_dict(),  # each one's training cases
        "cases": {side: int((table.side == side).sum()) for side in SIDES},
        "patients": {side: table.unit[table.side == side].nunique() for side in SIDES},
        "data_version": store.data_version,
        "synthetic": store.synthetic,
    }


def fault_in(theirs: Json, ours: Json) -> str | None:
    for key, setting in _ALIKE.items():
        if theirs[key] != ours[key]:
            found = f" ({theirs[key]} there, {ours[key]} here)" * (key != "federation")
            return f"{setting} differs from the lead's{found}. Make them the same."
    for column, edges in theirs["bands"].items():
        if edges != ours["bands"][column]:
            return f"it has other bands of `{column}`. Give every site the same data.bands."
        here, there = ours["groups"][column], theirs["groups"][column]
        if not edges and here and len(there) > 1 and not {*here} & {*there}:
            return (
                f"its `{column}` has {quoted(there)}, and the lead's {quoted(here)}. Spell the "
                "groups alike or, if they do differ by site, move it to data.acquisition."
            )
    known = set(map(fold, ours["classes"]))
    if others := [name for name in theirs["classes"] if fold(name) not in known]:
        return (
            f"the lead has no class {quoted(others)}. Map or blank it there with data.label_map, "
            "or let a site lead that has every class."
        )
    return None


def groups_of(store: Store, cases: pd.DataFrame) -> dict[str, pd.Series]:
    """By attribute, each case's group. One with very few patients here is not named."""

    def named(groups: pd.Series) -> pd.Series:
        return without_rare_names(groups, cases.unit).mask(groups == UNKNOWN, UNKNOWN)

    return {column_key(name): named(cases[group_column(name)]) for name in store.attributes}
