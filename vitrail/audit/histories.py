"""Histories that are amiss."""

from collections.abc import Iterator

from vitrail.audit.findings import Audited, Finding, finding
from vitrail.text import counted, quoted, some


def find_faulty_histories(data: Audited) -> Iterator[Finding]:
    if not (records := data.contents.records):
        return
    used, config = data.used, data.config
    if config.events and config.until is None:
        yield finding(
            "label_leak",
            "warn",
            ["no prediction time"],
            len(used),
            "There is no prediction time, so the model reads every event, even after the outcome.",
            "Set data.until, unless the export already ends where a prediction would be made.",
        )
    if undated := data.inventory.events["unplaced"]:
        yield finding(
            "missing",
            "warn",
            ["undated events"],
            undated,
            f"{counted(undated, 'event')} left out, for want of a time, a code, a patient or a "
            "case.",
            "Complete them. A `visit` that has a `discharge` event will do for a time. Put what "
            "always holds in the manifest, under data.inputs.",
        )
    for name in data.inventory.events["idle"]:
        message = f"params.yaml has `data.ignore: {name}`, but no event has such a code."
        yield finding("missing", "warn", ["ignore", name], 0, message, "Check its spelling.")
    if worded := data.inventory.events["worded"]:
        yield finding(
            "quality",
            "warn",
            ["worded values"],
            len(worded),
            "Values such as `<0.5` or `2 mg` are read as categories, and not as numbers: "
            f"{quoted(worded)}.",
            "If they are measurements, give the bare number, in one unit for each code.",
        )
    lacking = {
        "events by the prediction time": bool(config.events)
        & (used.record.map(lambda own: records.histories[own].timed) == 0),
        "image": data.inventory.has_images & (used.source == ""),
    }
    for what, rows in lacking.items():
        if rows.any():
            yield finding(
                "missing",
                "warn" if rows.mean() > 0.05 else "info",
                [f"no {what}"],
                rows.sum(),
                f"No {what} in {counted(rows.sum(), 'row')}: {some(sorted(used.index[rows]), 3)}.",
                "They are used with what they have. Check that the ids and paths are right.",
            )
    shared = used[
        used.patient.groupby(used.record.map(records.fingerprints)).transform("nunique") > 1
    ]
    if len(shared):
        yield finding(
            "duplicate",
            "warn",
            ["histories"],
            len(shared),
            f"Several patients have the very same events: row {some(sorted(shared.index))}.",
            "Check whose they are. Unless data.split says otherwise, they stay on one side.",
        )
