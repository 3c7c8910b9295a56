"""Findings from the pixels: attributes that show, and labels that seem wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from vitrail.audit import probe
from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.store import group_column
from vitrail.stats.binary import weighted_auroc
from vitrail.stats.estimates import UNKNOWN
from vitrail.stats.power import auroc_variance
from vitrail.text import column_key, counted, some

_LEAST_PATIENTS, _MOST_VALUES = 15, 10
_VISIBLE, _PLAIN = 0.65, 0.8  # AUROCs, three standard errors below the estimate


def probe_pixels(data: Audited) -> Iterator[Finding]:
    if data.patients.max() + 1 >= 2 * _LEAST_PATIENTS:
        features = probe.features(data.images[1])
        yield from _visible_groups(data, features)
        yield from _doubtful_labels(data, features)


def _visible_groups(data: Audited, features: Any) -> Iterator[Finding]:
    truths, sizes = {}, {}
    for column in data.config.group_columns:
        groups = data.used[group_column(column)]
        for value in groups.value_counts().index.drop(UNKNOWN, errors="ignore")[:_MOST_VALUES]:
            inside = (groups == value).to_numpy()
            patients = [len(np.unique(data.patients[side])) for side in (inside, ~inside)]
            if min(patients) >= _LEAST_PATIENTS:
                truths[column, value], sizes[column, value] = inside, np.array(patients, float)
    if not truths:
        return
    scores = probe.held_out_scores(features, np.column_stack([*truths.values()]), data.patients)
    weights = 1 / np.bincount(data.patients)[data.patients]
    best: dict[str, tuple[float, float, str]] = {}
    for (key, truth), own in zip(truths.items(), scores.T, strict=True):
        auroc = weighted_auroc(truth, own, weights)
        low = auroc - 3 * abs(float(auroc_variance(auroc, *sizes[key]))) ** 0.5
        best[key[0]] = max(best.get(key[0], (0, 0, "")), (low, auroc, key[1]))
    for column, (low, auroc, value) in best.items():
        if low >= _VISIBLE:
            yield finding(
                "shortcut",
                "warn" if low >= _PLAIN else "info",
                ["pixels", column_key(column)],
                truths[column, value].sum(),
                f"The pixels predict `{column}`: a linear model on thumbnails tells `{value}` from "
                f"the rest with AUROC {auroc:.2f} on other patients.",
                "A model can use it wherever it goes with the label. Compare the model's results "
                "across its values.",
                [column],
                effect=auroc,
            )


def _doubtful_labels(data: Audited, features: Any) -> Iterator[Finding]:
    truth = data.classes.to_numpy()
    if not data.config.label:  # thumbnails say nothing of where a structure lies
        return
    exclusive = bool((truth.sum(axis=1) == 1).all())
    doubts = probe.doubtful_labels(features, truth, data.patients, exclusive).drop_duplicates("row")
    if not len(doubts):
        return
    files: pd.Series = data.used.image.iloc[doubts.row]
    named = [
        f"{file} ({'not ' * int(truth[row, column])}`{data.classes.columns[column]}`?)"
        for file, row, column in zip(files, doubts.row, doubts.column, strict=True)
    ]
    yield finding(
        "label_noise",
        "warn" if len(files) > 0.01 * len(truth) else "info",
        ["pixels"],
        len(files),
        f"The pixels speak against the label of {counted(len(files), 'image')}: {some(named, 3)}.",
        "Have them read again, blind to this guess. Hard cases are flagged too, so dropping them "
        "would flatter the model.",
        [data.config.label],
        files,
    )
