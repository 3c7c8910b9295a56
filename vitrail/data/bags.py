"""Several rows that get one prediction, such as the views of one study."""

import pandas as pd


def one_row_each(cases: pd.DataFrame) -> pd.DataFrame:
    """The first row of each bag, with the `sources` of all. A row with no bag is one by itself.

    An image's reference, if it has one, follows it.
    """
    key = cases.bag.mask(cases.bag == "", cases.case) + cases.patient + cases.get("side", "")
    sources: dict[str, list[str]] = {}
    references = cases.reference.tolist() if "reference" in cases else [""] * len(cases)
    for name, source, twin in zip(key.tolist(), cases.source.tolist(), references, strict=True):
        sources.setdefault(name, []).extend([source, twin] if twin else [source])
    return cases[~key.duplicated()].assign(sources=list(sources.values())).reset_index(drop=True)
