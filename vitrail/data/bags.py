"""Several rows that get one prediction, such as the views of one study."""

import pandas as pd


def one_row_each(cases: pd.DataFrame) -> pd.DataFrame:
    """The first row of each bag, with the `sources` of all. A row with no bag is one by itself.

    An image's reference, if it has one, follows it. `times` says when each image was taken.
    """
    key = cases.bag.mask(cases.bag == "", cases.case) + cases.patient + cases.get("side", "")
    sources: dict[str, list[str]] = {name: [] for name in key.tolist()}
    times: dict[str, list[float]] = {name: [] for name in sources}
    own = cases.reindex(columns=["source", "reference", "taken"], fill_value="")
    for name, source, twin, taken in zip(
        key.tolist(), *(own[k].tolist() for k in own), strict=True
    ):
        if source:
            sources[name] += [source, twin] if twin else [source]
            times[name].append(float(taken or 0))
    firsts = cases[~key.duplicated()].reset_index(drop=True)
    return firsts.assign(sources=list(sources.values()), times=list(times.values()))
