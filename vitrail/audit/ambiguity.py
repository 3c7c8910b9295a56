"""Ids and labels that may not mean what they were taken to mean."""

import difflib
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
            "of the split."
        )
        action = "If they are one person, give them one id."
        yield finding("quality", "warn", ["alike ids"], alike.sum(), message, action, [column])
    placeholders = ids[blank(ids, data.config.missing) & (ids != "")]
    if len(placeholders):
        message = (
            f"In {counted(len(placeholders), 'row')} `{column}` is {some(placeholders.unique())}, "
            "which is taken as a patient's id."
        )
        action = (
            "If it means not known, those images may show patients on other sides of the split: "
            "leave them out with data.exclude."
        )
        size = len(placeholders)
        yield finding("quality", "warn", ["placeholder ids"], size, message, action, [column])


def find_swallowed_labels(data: Audited) -> Iterator[Finding]:
    """`COVID-19, ARDS` is not `COVID-19`, so under `"*": other` it becomes a negative."""
    renamed = {fold(old): new for old, new in data.config.label_map.items()}
    if (rest := renamed.pop("*", None)) is None or not data.config.label:
        return
    labels = data.inventory.rows.label[data.used.index]
    classes = data.classes.rename(columns=fold)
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
                f"{counted(size := sum(swallowed.values()), 'row')}: {listed}."
            )
            action, columns = "Give each its own key.", [data.config.label]
            yield finding("label_noise", "warn", ["*", old], size, message, action, columns)


def find_misspelt_classes(data: Audited) -> Iterator[Finding]:
    counts = data.classes.sum()
    for name, count in counts.items():
        common = {fold(other): other for other in counts.index[counts >= 10 * max(1, count)]}
        for near in difflib.get_close_matches(fold(name), common, n=1, cutoff=0.8):
            if re.findall(r"\d+", near) == re.findall(r"\d+", name):  # `grade 4` is no `grade 1`
                yield finding(
                    "label_noise",
                    "warn",
                    ["spelling", fold(name)],
                    count,
                    f"The rare class `{name}` is spelt much like `{common[near]}`.",
                    "If it is a slip, correct it, or join the two with data.label_map.",
                    [data.config.label],
                )
