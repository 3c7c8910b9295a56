"""Who and what is in the data, and where there is too little."""

from collections.abc import Iterator

import pandas as pd

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.groups import reading_order
from vitrail.data.split import SIDES
from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.stats.evaluation import UNKNOWN
from vitrail.text import counted, fold, some

SMALL_SHARE = 0.05


def _patients(cases: pd.DataFrame) -> dict[str, int]:
    by_side = cases.groupby("side").patient.nunique()
    return {side: int(by_side.get(side, 0)) for side in SIDES} | {"all": cases.patient.nunique()}


def _by_class(data: Audited) -> dict[str, dict[str, int]]:
    used = data.used[["side", "patient", "target"]]
    return {name: _patients(used[has]) for name, has in data.store.kind.strata(used.target).items()}


def _by_group(data: Audited, column: str) -> dict[str, dict[str, int]]:
    counts = {name: _patients(cases) for name, cases in data.used.groupby(group_column(column))}
    return {name: counts[name] for name in sorted(counts, key=reading_order)}


def patient_counts(data: Audited) -> Json:
    """Patients on each side: overall, by class, and by each attribute."""
    return {
        "everyone": _patients(data.used),
        "classes": _by_class(data),
        "groups": {column: _by_group(data, column) for column in data.store.attributes},
    }


def find_thin_classes(data: Audited) -> Iterator[Finding]:
    for name, patients in _by_class(data).items():
        if min(patients["train"], patients["test"]) < MIN_CLASS_PATIENTS:
            message = (
                f"Class `{name}` has {counted(patients['train'], 'patient')} for training and "
                f"{patients['test']} for testing; each needs at least {MIN_CLASS_PATIENTS}. "
                "Add patients, or merge or drop the class with data.label_map."
            )
            about = ["class", fold(name)]
            yield finding("representation", "warn", about, message, [data.config.label])


def find_thin_groups(data: Audited) -> Iterator[Finding]:
    total = data.used.patient.nunique()
    for column in data.config.group_columns:
        counts = data.used.groupby(group_column(column)).patient.nunique()
        counts = counts.drop(UNKNOWN, errors="ignore")
        # With many groups each is small, so the bar is also well below an even share.
        thin = counts[counts < total * min(SMALL_SHARE, 0.5 / max(1, len(counts)))]
        about = ["group", fold(column)]
        if column not in data.config.attributes:
            if len(thin):
                listed = some([f"{name} ({count})" for name, count in thin.items()])
                message = f"Few patients have these values of `{column}`: {listed}."
                yield finding("representation", "info", about, message, [column])
        elif len(counts) < 2:
            message = (
                f"`{column}` has {counted(len(counts), 'known value')}, so no groups can be "
                "compared. Fill it in, or remove it from data.attributes."
            )
            yield finding("representation", "warn", about, message, [column])
        else:
            for name, count in thin.items():
                message = (
                    f"{column} {name} has {count:,} of {total:,} patients ({count / total:.1%}). "
                    "Add patients, or leave the group out of the intended use."
                )
                yield finding("representation", "warn", [*about, fold(name)], message, [column])
