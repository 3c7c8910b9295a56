"""Columns and file names that give the label away, or offer a shortcut to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from vitrail.audit.clues import Clues, categories, clues_of
from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.names import is_acquisition, is_attribute
from vitrail.data.store import group_column
from vitrail.data.suite_table import header_fields
from vitrail.data.templates import PathTemplate
from vitrail.stats.association import associate, held_out_correlation, patients_with
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.text import column_key, counted, percent

# For each column. One that is known to be about the person or the device gets the first.
_EXPECTED_ALARMS, _OTHER_ALARMS = 0.02, 0.001
LEAK_CORRELATION = 0.7
LEAK_COVERAGE = 0.2  # of a class, by values that as good as guarantee it
_EXCEPTIONS = 0.05  # of those that chance would give such values
_NOTABLE_GAP, _LARGE_GAP = 0.1, 0.2
FILE_NAME = "the file's path"
_NEVER_READ = "Never let a model read it. If it shows how cases were picked, the images may too."
_REMOVE = "Remove it from data.inputs or data.text, unless it is known before the label is."


@dataclass(frozen=True)
class _Evidence:
    name: str
    clues: Clues
    pairs: pd.DataFrame  # of a feature and a class
    classes: pd.DataFrame

    def beyond_chance(self, false_alarm_rate: float) -> pd.DataFrame:
        tests = max(1, len(self.clues.names) * self.classes.shape[1])
        return self.pairs[self.pairs.z >= NormalDist().inv_cdf(1 - false_alarm_rate / tests)]

    def example(self, pair: Any) -> str:
        return (
            f"where it {self.clues.names[int(pair.feature)]} ({counted(int(pair.cases), 'row')}), "
            f"{percent(pair.precision)} are {self.classes.columns[int(pair.class_)]}, against "
            f"{percent(pair.elsewhere)} elsewhere"
        )


def _weigh(data: Audited, classes: pd.DataFrame, name: str, clues: Clues) -> _Evidence:
    clues = clues.only(patients_with(clues.features, data.patients) >= MIN_CLASS_PATIENTS)
    pairs = associate(clues.features, classes.to_numpy(), data.patients, least_gap=0.02)
    return _Evidence(name, clues, pairs, classes)


def find_giveaways(data: Audited) -> Iterator[Finding]:
    yield from _in_columns(data)
    if data.inventory.has_images:
        yield from _in_files(data.pictured)


def _passed_over(data: Audited) -> set[str]:
    config = data.config
    report = config.text if config.text_columns == [config.text] else None  # it has its own check
    roles = (*config.truth.values(), report, config.patient_column, config.split)
    read = config.read_by(data.contents.kind)
    return {column_key(name) for name in roles if name} - set(map(column_key, read))


def _in_columns(data: Audited) -> Iterator[Finding]:
    classes, config, passed_over = testable_classes(data), data.config, _passed_over(data)
    declared = {column_key(name): name for name in config.group_columns}
    for name, cells in data.inventory.cells.loc[data.used.index].items():
        if column_key(name) in passed_over or not classes.shape[1]:
            continue
        evidence = _weigh(data, classes, name, clues_of(name, cells, config.missing))
        verdict: tuple[Severity, str] = "warn", _NEVER_READ
        if column_key(name) in map(column_key, config.read_by(data.contents.kind)):
            verdict = "block", _REMOVE
        leaks = list(_leak(data, evidence, [column_key(name)], f"`{name}`", *verdict, [name]))
        yield from leaks
        if own := declared.get(column_key(name)):
            evidence = _weigh(data, classes, name, categories(data.used[group_column(own)]))
        if own or is_acquisition(name) or is_attribute(name):
            yield from _shortcut(data, evidence, True, _EXPECTED_ALARMS)
        elif not leaks and evidence.clues.are_categories:
            yield from _shortcut(data, evidence, False, _OTHER_ALARMS)


def _in_files(data: Audited) -> Iterator[Finding]:
    if not (classes := testable_classes(data)).shape[1]:
        return
    severity: Severity = "info" if _label_is_in_path(data) else "warn"
    action = "No model here sees a path. Rename the files before a reader or a vendor does."
    clues, subject = clues_of("", data.used.image, []), FILE_NAME.capitalize()
    yield from leak_in(data, classes, clues, subject, [column_key(FILE_NAME)], severity, action, [])
    known = _passed_over(data) | set(map(column_key, data.config.group_columns))
    for name, cells in _formats(data).items():
        if column_key(name) not in known:
            yield from _shortcut(
                data, _weigh(data, classes, name, categories(cells)), True, _OTHER_ALARMS
            )


def tells_all(data: Audited, classes: pd.DataFrame, clues: Clues) -> bool:
    found = held_out_correlation(clues.codes, classes.to_numpy(), data.patients)
    return bool(found.max() >= LEAK_CORRELATION)


def leak_in(
    data: Audited,
    classes: pd.DataFrame,
    clues: Clues,
    subject: str,
    about: list[str],
    severity: Severity,
    action: str,
    columns: list[str],
) -> Iterator[Finding]:
    return _leak(
        data, _weigh(data, classes, subject, clues), about, subject, severity, action, columns
    )


def testable_classes(data: Audited) -> pd.DataFrame:
    classes = data.classes.rename(columns="`{}`".format)
    classes["without any finding"] = ~classes.any(axis=1)
    inside, outside = (
        patients_with(sparse.csr_array(flags.to_numpy(float)), data.patients)
        for flags in (classes, ~classes)
    )
    return classes.loc[:, np.minimum(inside, outside) >= MIN_CLASS_PATIENTS]


def _formats(data: Audited) -> pd.DataFrame:
    """Traces of the device that no column may record."""
    sizes, colours = data.formats
    return header_fields(data.images[0]).assign(image_size=sizes, image_channels=colours)


def _leak(
    data: Audited,
    evidence: _Evidence,
    about: list[str],
    subject: str,
    severity: Severity,
    action: str,
    columns: list[str],
) -> Iterator[Finding]:
    pairs, truth = evidence.beyond_chance(_OTHER_ALARMS), evidence.classes.to_numpy()
    pure = pairs[1 - pairs.precision <= _EXCEPTIONS * (1 - truth.mean(axis=0)[pairs.class_])]
    given = np.zeros(truth.shape, dtype=bool)
    for class_, own in pure.groupby("class_"):
        given[:, class_] = evidence.clues.features[:, own.feature.to_numpy()].sum(axis=1) > 0
    coverage = (given & truth).sum(axis=0) / truth.sum(axis=0)
    # Many rare values, such as diagnosis codes, can tell the label with none of them proving it.
    overall = held_out_correlation(evidence.clues.codes, truth, data.patients)
    overall *= np.minimum(truth.sum(axis=0), (~truth).sum(axis=0)) >= 2 * MIN_CLASS_PATIENTS
    if coverage.max() >= LEAK_COVERAGE:
        telling = pure[coverage[pure.class_] >= LEAK_COVERAGE]
        how = evidence.example(telling.loc[telling.cases.idxmax()])
        size, effect = given.any(axis=1).sum(), coverage.max()
    elif pairs.phi.max() >= LEAK_CORRELATION:
        best = pairs.loc[pairs.phi.idxmax()]
        how, size, effect = evidence.example(best), best.cases, best.phi
    elif overall.max() >= LEAK_CORRELATION:
        class_, effect = overall.argmax(), overall.max()
        how = f"it tells who is {evidence.classes.columns[class_]}, with correlation {effect:.2f}"
        size = truth[:, class_].sum()
    else:
        return
    message = f"{subject} gives the label away: {how}."
    yield finding("label_leak", severity, about, size, message, action, columns, effect=effect)


def _label_is_in_path(data: Audited) -> bool:
    names = PathTemplate(data.config.image or "{folder}").names
    return column_key(data.config.label or "") in map(column_key, names)


def _shortcut(
    data: Audited, evidence: _Evidence, visible: bool, false_alarm_rate: float
) -> Iterator[Finding]:
    """`visible`: the column is about the person or the device, so the pixels may well show it."""
    pairs, name = evidence.beyond_chance(false_alarm_rate), evidence.name
    if not pairs.gap.max() >= (_NOTABLE_GAP if visible else _LARGE_GAP):
        return
    best = pairs.loc[pairs.gap.idxmax()]
    action = (
        "A model may learn this in place of the disease. Balance the classes across its values, "
        "or judge the model within each by listing it in data.attributes."
    )
    if column_key(name) in map(column_key, data.config.attributes):
        action = "If that is not so in practice, rebalance. The fairness gate compares its groups."
    elif not visible:
        action = "If it is about how the images were taken, add it to data.acquisition."
    yield finding(
        "shortcut",
        "warn" if visible and best.gap >= _LARGE_GAP else "info",
        ["label", column_key(name)],
        best.cases,
        f"`{name}` predicts the label: {evidence.example(best)}.",
        action,
        [name],
        effect=best.gap,
    )
