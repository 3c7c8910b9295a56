"""Arrange an evaluation and its judgement for the model report."""

import math
from collections.abc import Iterable

from vitrail.data.groups import reading_order
from vitrail.files import Json
from vitrail.stats.evaluation import Estimate, Evaluation
from vitrail.text import group_name


def by_group(evaluation: Evaluation) -> dict[str, dict[str, Estimate]]:
    """Each group's estimates by metric, in the order in which to read them."""
    levels = evaluation.select("level")
    columns = list(dict.fromkeys(column for estimate in levels for column in estimate.group))

    def order(estimate: Estimate) -> list[object]:
        return [(columns.index(c), reading_order(value)) for c, value in estimate.group.items()]

    groups: dict[str, dict[str, Estimate]] = {}
    for estimate in sorted(levels, key=order):
        groups.setdefault(group_name(estimate.group), {})[estimate.name] = estimate
    return groups


def axis_start(lows: Iterable[float | None]) -> float:
    """Of a forest plot whose intervals begin at `lows`."""
    return math.floor(10 * min([0.5, *(low for low in lows if low is not None)])) / 10


def model_page(problem: Json, version: int, evaluation: Evaluation, judgement: Json) -> Json:
    metrics = [estimate.name for estimate in evaluation.headline()]
    classes: dict[str, dict[str, Estimate]] = {}
    for estimate in evaluation.select("class"):
        (name,) = [*estimate.classes, *estimate.left_out]
        classes.setdefault(name, {})[estimate.name] = estimate
    return judgement | {
        "problem": problem,
        "version": version,
        "metric_names": metrics,
        "groups": by_group(evaluation),
        "classes": classes,
        "axis_start": axis_start(e.low for e in evaluation.select("level", metrics[0])),
    }
