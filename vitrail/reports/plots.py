"""Line plots, as coordinates in a box that is 100 high."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vitrail.files import Json
from vitrail.stats.detection import FALSE_ALARMS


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


def of_class(curves: Json) -> list[Plot]:
    if "plots" in curves:
        return list(map(_described, curves["plots"]))
    if "froc" in curves:
        return [
            Plot("Precision at IoU 0.5", "recall", "precision").add("first", curves["precision"]),
            Plot("FROC", "false alarms an image", "sensitivity", FALSE_ALARMS[-1]).add(
                "first", curves["froc"]
            ),
        ]
    diagonal, bins, risks = [(0, 0), (1, 1)], curves["calibration"], curves["decision"]
    roc = (
        Plot("ROC", "1 - specificity", "sensitivity")
        .add("guide", diagonal)
        .add("first", curves["roc"])
    )
    calibration = Plot("Calibration", "predicted probability", "observed share").add(
        "guide", diagonal
    )
    for own in bins:
        calibration.add("whisker", [(own["score"], own["low"]), (own["score"], own["high"])])
        calibration.add("dot", [(own["score"], own["value"])] * 2)
    top = math.ceil(100 * curves["prevalence"] / 2) / 50
    decision = Plot("Decision curve", "risk at which one would act", "net benefit", y_most=top)
    band = [(r["risk"], r["low"]) for r in risks] + [(r["risk"], r["high"]) for r in risks[::-1]]
    decision.add("band", band).add("first", [(r["risk"], r["value"]) for r in risks], "the model")
    decision.add("second", [(r["risk"], r["everyone"]) for r in risks], "act on everyone")
    return [roc, calibration, decision]


def deletion(explanations: Json) -> Plot:
    shares = explanations["deleted"]
    plot = Plot("Deletion curves", "share taken out", "score", shares[-1])
    for method, style in zip(explanations["methods"], ("first", "second", "third"), strict=False):
        style = "guide" if method["name"] == "random" else style
        plot.add(style, zip(shares, method["curve"], strict=True), method["name"])
    return plot
