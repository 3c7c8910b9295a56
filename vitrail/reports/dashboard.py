"""The monitor's timelines."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from vitrail.files import Json
from vitrail.release.ledger import Ledger
from vitrail.reports.plots import Plot
from vitrail.stats.scored import RANGES
from vitrail.text import group_name, metric_name

_KINDS = ("scores", "embedding", "image", "record", "population", "acquisition")
_MOST_GAPS, _MOST_EVENTS = 12, 200


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


class _Timeline:
    """Looks stand evenly apart, so that a busy hour and a quiet month can both be read."""

    def __init__(self, looks: Sequence[Json]) -> None:
        self.looks = sorted(looks, key=lambda look: look["summary"]["until"])
        self.summaries = [look["summary"] for look in self.looks]

    def plot(self, title: str, label: str, least: float = 0, most: float = 1) -> Plot:
        plot = Plot(title, "UTC", label, len(self.looks), most, least, width=200)
        first, last = (_moment(self.summaries[end]["until"]) for end in (0, -1))
        plot.x_ends = (first, last)
        for n in range(1, len(self.looks)):
            if self.looks[n]["model"] != self.looks[n - 1]["model"]:
                plot.add("guide", [(n, least), (n, most)])
        return plot

    def line(self, plot: Plot, style: str, values: Iterable[float | None], name: str = "") -> None:
        points = [(n + 0.5, value) for n, value in enumerate(values) if value is not None]
        plot.add(style, points, name * bool(points))
        for point in points if len(points) < 60 else []:
            plot.add(f"{style} point", [point] * 2)

    def intervals(self, plot: Plot, figures: Sequence[Json | None], name: str = "") -> None:
        for n, own in enumerate(figures):
            if own and own["value"] is not None:
                plot.add("whisker", [(n + 0.5, own["low"]), (n + 0.5, own["high"])])
        self.line(plot, "first", [own["value"] if own else None for own in figures], name)

    def limit(self, plot: Plot, value: float | None, name: str) -> None:
        if value is not None:
            plot.add("guide", [(0, value), (len(self.looks), value)], name)


def dashboard(
    looks: list[Json], ledger: Ledger, version: int, metric: str, min_shift: float
) -> Json:
    windows, reviews = (
        _Timeline([x for x in looks if x["sort"] == s]) for s in ("drift", "labels")
    )
    policy = ledger.judgements[version]["policy"]
    shown = ("promoted", "rolled_back", "deployed", "alert", "accepted")
    events = [entry for entry in ledger.entries if entry["event"] in shown][::-1][:_MOST_EVENTS]
    return {
        "drift_plots": [p for kind in _KINDS if (p := _drift(windows, kind, min_shift))],
        "performance_plots": _performance(windows, metric, policy) if windows.looks else [],
        "fairness_plots": _fairness(reviews, policy),
        "tested": next(m for m in ledger.judgements[version]["metrics"] if m["name"] == metric),
        "events": events,
    }


def _drift(windows: _Timeline, kind: str, min_shift: float) -> Plot | None:
    sizes = [
        max((size for own, _, size in summary["shifts"] if own == kind), default=None)
        for summary in windows.summaries
    ]
    if all(size is None for size in sizes):
        return None
    plot = windows.plot(kind.capitalize(), "largest shift")
    windows.limit(plot, min_shift, "least for an alert")
    windows.line(plot, "first", sizes)
    name = "alert"
    for n, (size, summary) in enumerate(zip(sizes, windows.summaries, strict=True)):
        if any(alert["kind"] == kind for alert in summary["alerts"]):
            plot.add("alarm", [(n + 0.5, size or 0)] * 2, name)
            name = ""
    return plot


def _performance(windows: _Timeline, metric: str, policy: Json) -> list[Plot]:
    estimates, measured = ([own[k] for own in windows.summaries] for k in ("estimate", "measured"))
    lows = [*estimates, *(own and own["low"] for own in measured), policy["floor"].get(metric)]
    least = 0.5 * all(low is None or low >= 0.5 for low in lows)
    level = windows.plot(metric_name(metric), "in each window", least)
    windows.limit(level, policy["floor"].get(metric), "floor")
    windows.line(level, "second", estimates, "estimated, without labels")
    windows.intervals(level, measured, "measured")
    doubt = windows.plot("Cases in doubt", "share")
    for style, key in (("first", "abstains"), ("second", "unfamiliar")):
        windows.line(doubt, style, [own[key] for own in windows.summaries], key)
    return [level, doubt] if metric not in RANGES else [doubt]


def _fairness(reviews: _Timeline, policy: Json) -> list[Plot]:
    series: dict[tuple[str, str], list[Json | None]] = {}
    for n, summary in enumerate(reviews.summaries):
        for gap in summary["gaps"]:
            if gap["value"] is not None:
                key = gap["name"], group_name(gap["group"])
                series.setdefault(key, [None] * len(reviews.looks))[n] = gap
    worst = sorted(series, key=lambda key: [*filter(None, series[key])][-1]["value"])
    plots = []
    for metric, group in worst[:_MOST_GAPS]:
        figures = series[metric, group]
        reach = max(max(-own["low"], own["high"]) for own in filter(None, figures))
        reach = (
            next(most for most in (0.2, 0.5, 1) if reach <= most)
            if reach <= 1
            else math.ceil(reach)
        )
        plots.append(reviews.plot(group, f"{metric_name(metric)} less the rest's", -reach, reach))
        limit = policy["fairness"].get(metric)
        reviews.limit(plots[-1], limit and -limit, "limit")
        reviews.intervals(plots[-1], figures)
    return plots
