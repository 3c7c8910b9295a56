"""Codes and values among the events that give the outcome away."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from vitrail.audit.clues import Clues, thresholds
from vitrail.audit.findings import Audited, Finding, Severity
from vitrail.audit.giveaways import LEAK_COVERAGE, leak_in, tells_all, testable_classes
from vitrail.records.codes import ancestors_of, code_key, line_of
from vitrail.records.history import joined
from vitrail.stats.association import one_hot

_MOST_VALUED, _MOST_CASES, _MOST_REPORTED = 300, 20_000, 20
_FIX = (
    "If it is recorded with or after the outcome, set an earlier data.until, or list it in "
    "data.ignore. If it truly comes first, accept this finding."
)


def find_telling_codes(data: Audited) -> Iterator[Finding]:
    # A truth that is read from later events cannot be among the earlier ones.
    if (
        not (data.config.events and (records := data.contents.records))
        or data.contents.kind.foresees
    ):
        return
    data = data.thinned(_MOST_CASES)
    if not (classes := testable_classes(data)).shape[1]:
        return
    events, owners = joined(map(records.histories.__getitem__, data.used.record))
    book, count, truth = records.book, len(data.used), classes.to_numpy()
    columns = set(map(code_key, data.config.inputs))  # those are checked as columns
    lines = [
        [] if code_key(k).partition("/")[0] in columns else line_of(k, book.parents)
        for k in book.names
    ]
    above, names = pd.factorize(pd.Series([name for line in lines for name in line], dtype=str))
    under = sparse.csr_array(
        (
            np.ones(len(above), bool),
            (np.repeat(np.arange(len(lines)), list(map(len, lines))), above),
        ),
        shape=(len(lines), len(names)),
    )
    has = sparse.csr_array(
        (np.ones(len(events), bool), (owners, events["code"])), shape=(count, len(lines))
    )
    has = (has @ under).tocsc().astype(float)

    def leak(subject: str, name: str, clues: Clues) -> list[Finding]:
        # That an extreme value all but settles the outcome is usual in medicine.
        severity: Severity = (
            "block" if clues.are_categories or tells_all(data, classes, clues) else "warn"
        )
        return list(
            leak_in(
                data,
                classes,
                clues,
                subject,
                ["code", code_key(name or subject)],
                severity,
                _FIX,
                [name],
            )
        )

    found: dict[str, list[Finding]] = {}
    # A code's presence, or its absence, must cover enough of a class to give it away.
    shares = has.T @ truth / truth.sum(axis=0)
    others = has.T @ ~truth / (~truth).sum(axis=0)
    gaps = np.abs(shares - others).max(axis=1, initial=0)
    for place in sorted(np.flatnonzero(gaps >= LEAK_COVERAGE * 0.9), key=lambda n: -len(names[n])):
        if not any(names[place] in ancestors_of(own, book.parents) for own in found):
            present = has[:, [place]].toarray()[:, 0].astype(np.intp)
            clues = Clues(one_hot(present), ["is absent", "is there"], present, True)
            if own := leak(f"The code `{names[place]}`", names[place], clues):
                found[names[place]] = own
    valued = pd.DataFrame(
        {"case": owners, "code": events["code"], "value": events["value"]}
    ).dropna()
    lasts = (
        valued.drop_duplicates(["case", "code"], keep="last")
        .set_index("case")
        .groupby("code")
        .value
    )
    for code in lasts.size().nlargest(_MOST_VALUED).index:
        if lines[code] and (name := book.names[code]) not in found:
            values = lasts.get_group(code).reindex(range(count)).to_numpy(float)
            found[name] = leak(f"The last value of `{name}`", name, thresholds(values))
    for name, values in _extents(events, owners, count).items():
        found[name] = leak(name, "", thresholds(values)) if not any(found.values()) else []
    yield from sorted(
        (own for some_ in found.values() for own in some_), key=lambda own: -(own.effect or 0)
    )[:_MOST_REPORTED]


def _extents(events: Any, owners: Any, count: int) -> dict[str, Any]:
    hours = pd.Series(events["hours"]).groupby(owners)
    found = {
        "The number of events": hours.count(),
        "The length of the history": hours.max(),
        "The time since the last event": hours.min(),
    }
    return {
        k: own.reindex(range(count)).to_numpy(float)
        for k, own in found.items()
        if own.nunique() > 1
    }
