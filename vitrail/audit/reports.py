"""Findings about reports. No message quotes one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.audit.giveaways import LEAK_COVERAGE
from vitrail.data.split import spanning
from vitrail.language.extraction import extractor_of, stated
from vitrail.language.words import GAP, words_of
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS
from vitrail.text import counted, fold, percent, some

_MOST_SHARING, _LEAST_WORDS = 3, 20  # what more patients share, or is shorter, is a template
_UNREAD = 0.5  # of the reports


def _texts(data: Audited) -> pd.Series:
    texts = data.inventory.rows.text[data.used.index]
    return texts[texts != ""]


def find_copied_reports(data: Audited) -> Iterator[Finding]:
    if data.config.target_rules.generated or not len(texts := _texts(data)):
        return
    keys = texts.map(
        {text: " ".join(filter(str.isalnum, words_of(text))) for text in texts.unique()}
    )
    cases = data.used.loc[texts.index].assign(report=keys)
    shared, extract = spanning(cases, "report"), extractor_of(data.config.target_rules.vocabulary)
    rare = shared.groupby("report").unit.transform("nunique") <= _MOST_SHARING
    long = shared.report.str.count(" ") >= _LEAST_WORDS
    copied = shared[
        rare & long & np.array([bool(stated(extract(own))) for own in texts[shared.index]], bool)
    ]
    if len(copied):
        pairs = [
            " and ".join(map(str, sorted(own)[:2]))
            for own in copied.groupby("report").groups.values()
        ]
        yield finding(
            "split_leak",
            "warn",
            ["reports"],
            len(copied),
            f"Patients on different sides of the split share {counted(len(pairs), 'report')} with "
            f"findings, word for word (rows {some(sorted(pairs), 3)}).",
            "Check whether each is one study under two ids, and if so correct the ids.",
            data.config.text_columns,
            sorted(copied.image),
        )
    tested = cases.report[cases.side == "test"]
    if count := int(tested.isin(cases.report[cases.side == "train"]).sum()):
        yield finding(
            "duplicate",
            "info",
            ["reports"],
            count,
            f"{percent(count / len(tested))} of the test reports are in training, word for word.",
            "Templates raise BLEU and ROUGE-L for any model. Judge it on findings.",
            data.config.text_columns,
        )


def find_telling_reports(data: Audited) -> Iterator[Finding]:
    """Where the labels have another source than the text."""
    config, kind = data.config, data.contents.kind
    if not (config.label and len(texts := _texts(data))):
        return
    known, renamed = config.target_rules.vocabulary["findings"], config.label_map.items()
    entries = {fold(name): {"terms": [name]} | own for name, own in known.items()}
    telling = {}
    for name, has in data.classes.loc[texts.index].items():
        # The class goes by its own name, by the export's, and by the vocabulary's terms for either.
        names = [
            name,
            *(old for old, new in renamed if fold(new or "") == fold(name) and old != "*"),
        ]
        terms = [
            own for one in names for own in [one, *entries.get(fold(one), {}).get("terms", ())]
        ]
        extract = extractor_of({"findings": {name: {"terms": terms}}})
        names_it = texts.map(lambda text: bool(stated(extract(text))))  # noqa: B023
        inside, outside = names_it[has].mean(), names_it[~has].mean()
        if (names_it & has).sum() >= MIN_CLASS_PATIENTS and inside > max(
            LEAK_COVERAGE / 2, 1.5 * outside
        ):
            telling[name] = inside, outside, int((names_it & has).sum())
    if not telling:
        return
    listed = [
        f"`{k}` ({percent(a)}, against {percent(b)} of the rest)"
        for k, (a, b, _) in telling.items()
    ]
    severity: Severity = "warn" if kind.takes_text else "block"
    action = (
        "A model that learns from this text has seen these classes, so its figures for them are "
        "not zero-shot. To test that, list a class in data.unseen."
        if kind.takes_text
        else "Remove data.text, or cut the diagnosis out of it."
    )
    yield finding(
        "label_leak",
        severity,
        ["reports"],
        sum(count for _, _, count in telling.values()),
        f"The text gives the label away: it names its own class for {some(listed, 4)}.",
        action,
        config.text_columns,
        effect=max(inside for inside, _, _ in telling.values()),
    )


def find_faulty_reports(data: Audited) -> Iterator[Finding]:
    if not data.config.text or not len(texts := _texts(data)):
        return
    columns, extract = data.config.text_columns, extractor_of(data.config.target_rules.vocabulary)
    if lacking := len(data.used) - len(texts):
        message = f"{counted(lacking, 'row')} with a label and no report."
        action = "A model that learns from text passes over them, and is still tested on them."
        yield finding("missing", "warn", ["reports"], lacking, message, action, columns)
    if count := int(texts.str.contains(GAP, regex=False).sum()):
        yield finding(
            "identifier",
            "info",
            ["reports"],
            count,
            f"Identifiers, or their marks, are blanked in {counted(count, 'report')}.",
            "Patterns miss some, so treat the store as patient data. artifacts/scan has the "
            "manifest as it came.",
            columns,
        )
    unread = texts.map({text: not extract(text) for text in texts.unique()})
    if not data.config.label and unread.mean() > _UNREAD:
        yield finding(
            "label_noise",
            "warn",
            ["reports"],
            unread.sum(),
            f"{percent(unread.mean())} of the reports neither state nor deny any finding of the "
            f"vocabulary (row {some(sorted(unread.index[unread]), 3)}), and count as normal.",
            "Check that data.vocabulary suits their subject, and that they are in English.",
            columns,
        )
