"""Several rows that get one prediction, such as the views of one study."""

import pandas as pd


def one_row_each(cases: pd.DataFrame) -> pd.DataFrame:
    """The first row of each bag, with the `sources` of all. A row with no bag is one by itself."""
    key = cases.bag.mask(cases.bag == "", cases.case) + cases.patient + cases.get("side", "")
    sources: dict[str, list[str]] = {}
    for name, source in zip(key.tolist(), cases.source.tolist(), strict=True):
        sources.setdefault(name, []).append(source)
    return cases[~key.duplicated()].assign(sources=list(sources.values())).reset_index(drop=True)
