"""Ids and labels that may not mean what they were taken to mean."""

import re
from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.data.groups import blank
from vitrail.text import counted, fold, some


def find_doubtful_ids(data: Audited) -> Iterator[Finding]:
    column, ids = data.config.patient_column, data.inventory.rows.patient
    if column is None:
        return
    alike = data.cases.groupby("namesakes").patient.transform("nunique") > 1
    if alike.any():
        sets = sorted(
            " and ".join(sorted(set(same))) for _, same in ids[alike].groupby(data.cases.namesakes)
        )
        parted = (data.used.groupby("namesakes").side.nunique() > 1).any()
        message = (
            f"Some ids in `{column}` differ only in letter case or leading zeros: {some(sets, 3)}. "
            f"They count as different patients, {'some on two sides' if parted else 'on one side'} "
            "of the split. If they are one person, give them one id."
        )
        yield finding("quality", "warn", ["alike ids"], message, [column])
    placeholders = ids[blank(ids, data.config.missing) & (ids != "")]
    if len(placeholders):
        message = (
            f"In {counted(len(placeholders), 'row')} `{column}` is {some(placeholders.unique())}, "
            "which is taken as a patient's id. If it means not known, those images may show "
            "patients on other sides of the split: leave them out with data.exclude."
        )
        yield finding("quality", "warn", ["placeholder ids"], message, [column])


def find_swallowed_labels(data: Audited) -> Iterator[Finding]:
    """`COVID-19, ARDS` is not `COVID-19`, so under `"*": other` it becomes a negative."""
    renamed = {fold(old): new for old, new in data.config.label_map.items()}
    if (rest := renamed.pop("*", None)) is None:
        return
    labels = data.inventory.rows.label[data.used.index]
    classes = data.store.kind.strata(data.used.target).rename(columns=fold)
    for old, new in renamed.items():
        if new is None:
            continue
        without = labels[~classes[fold(new)]] if fold(new) in classes else labels
        mention = re.compile(rf"(?<!\w){re.escape(old)}(?!\w)")
        swallowed = {
            label: count
            for label, count in without.value_counts().sort_index().items()
            if fold(label) not in renamed and mention.search(fold(label))
        }
        if swallowed:
            listed = some([f"`{label}` ({count})" for label, count in swallowed.items()])
            message = (
                f"`*` in data.label_map gives `{rest}` to labels that mention `{old}`, in "
                f"{counted(sum(swallowed.values()), 'row')}: {listed}. Give each its own key."
            )
            yield finding("label_noise", "warn", ["*", old], message, [data.config.label])
