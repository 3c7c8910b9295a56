"""Line plots, as coordinates in a box that is 100 high."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vitrail.files import Json
from vitrail.stats.detection import FALSE_ALARMS

_DIAGONAL = ((0, 0), (1, 1))


@dataclass
class Plot:
    title: str
    x_label: str
    y_label: str
    x_most: float = 1
    y_most: float = 1
    y_least: float = 0
    width: int = 100
    x_least: float = 0
    x_ends: tuple[str, str] | None = None  # in place of numbers
    note: str = ""  # how to read it
    lines: list[Json] = field(default_factory=list)

    def add(self, style: str, points: Iterable[Sequence[float]], name: str = "") -> "Plot":
        """`style` is a class of the page's CSS."""
        height = self.y_most - self.y_least or 1
        placed = [
            (
                self.width * (x - self.x_least) / (self.x_most - self.x_least or 1),
                100 * (self.y_most - y) / height,
            )
            for x, y in points
        ]
        text = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
        self.lines.append({"style": style, "points": text, "name": name})
        return self


def _described(about: Json) -> Plot:
    plot = Plot(**{key: value for key, value in about.items() if key != "lines"})
    for line in about["lines"]:
        plot.add(*line)
    return plot


def _roc(curves: Json) -> Plot:
    plot = Plot("ROC", "1 - specificity", "sensitivity")
    return plot.add("guide", _DIAGONAL).add("first", curves["roc"])


def _calibration(curves: Json) -> Plot:
    plot = Plot("Calibration", "predicted probability", "observed share").add("guide", _DIAGONAL)
    plot.note = "Calibrated scores lie on the diagonal."
    for own in curves["calibration"]:
        plot.add("whisker", [(own["score"], own["low"]), (own["score"], own["high"])])
        plot.add("dot", [(own["score"], own["value"])] * 2)
    return plot


def _decision(curves: Json) -> Plot:
    risks, top = curves["decision"], math.ceil(100 * curves["prevalence"] / 2) / 50
    plot = Plot("Decision curve", "risk at which one would act", "net benefit", y_most=top)
    plot.note = (
        "Acting on the model helps at the risks where its net benefit is above zero and above that "
        "of acting on everyone."
    )
    band = [(r["risk"], r["low"]) for r in risks] + [(r["risk"], r["high"]) for r in risks[::-1]]
    plot.add("band", band).add("first", [(r["risk"], r["value"]) for r in risks], "the model")
    return plot.add("second", [(r["risk"], r["everyone"]) for r in risks], "act on everyone")


def _precision(curves: Json) -> Plot:
    return Plot("Precision at IoU 0.5", "recall", "precision").add("first", curves["precision"])


def _froc(curves: Json) -> Plot:
    plot = Plot("FROC", "false alarms an image", "sensitivity", FALSE_ALARMS[-1])
    return plot.add("first", curves["froc"])


_STANDARD = {
    "roc": _roc,
    "calibration": _calibration,
    "decision": _decision,
    "precision": _precision,
    "froc": _froc,
}


def of_class(curves: Json) -> list[Plot]:
    """The standard curves that a kind gave, and then any `plots` that it describes itself."""
    standard = [draw(curves) for name, draw in _STANDARD.items() if name in curves]
    return [*standard, *map(_described, curves.get("plots", []))]


def deletion(explanations: Json) -> Plot:
    shares = explanations["deleted"]
    plot = Plot("Deletion curves", "share taken out", "score", shares[-1])
    for method, style in zip(explanations["methods"], ("first", "second", "third"), strict=False):
        style = "guide" if method["name"] == "random" else style
        plot.add(style, zip(shares, method["curve"], strict=True), method["name"])
    return plot
