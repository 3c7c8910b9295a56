"""Arrange an evaluation and its judgement for the model card."""

import math
from collections.abc import Iterable
from operator import itemgetter

from vitrail.files import Json
from vitrail.reports import plots
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.ordering import in_reading_order
from vitrail.stats.scored import RANGES
from vitrail.text import MEMBERSHIP, group_name, some

# What a reader must know of a metric, wherever a card has it.
_CAVEATS = {
    "ppv": "PPV and NPV hold only at this test set's prevalence{}.",
    "calibration_error": "Chance adds to the calibration error of a small group, and its interval "
    "allows for that.",
}


def _prevalences(details: Json) -> str:
    """A federation's curves are of one site, and its PPV is of all."""
    curves = {} if "federation" in details else details["curves"]
    shares = [f"{k} {own['prevalence']:.1%}" for k, own in curves.items() if "prevalence" in own]
    return f" ({some(shares, 8)})" if shares else ""


def axis_ends(estimates: Iterable[Json]) -> tuple[float, float]:
    """Of a forest plot."""
    known = [own for own in estimates if own["value"] is not None]
    if known and known[0]["name"] in RANGES:
        return math.floor(min(own["low"] for own in known)), math.floor(
            max(own["high"] for own in known)
        ) + 1
    return math.floor(10 * min([0.5, *(own["low"] for own in known)])) / 10, 1.0


def card_context(evaluation: Evaluation, judgement: Json | None, problem: Json) -> Json:
    """All that a card shows and that never changes, as JSON."""
    return {
        "problem": problem,
        "judgement": judgement,
        "estimates": [e.summary() for e in evaluation.estimates if e.role != "firm level"],
        **{
            k: getattr(evaluation, k) for k in ("candidate", "data_version", "synthetic", "details")
        },
        "version": None,
        "pictures": [],
    }


def card_page(context: Json, datasheet: Json, standing: Json | None = None) -> Json:
    def rows(role: str, sizes: tuple[int, ...] = (0, 1)) -> dict[str, dict[str, Json]]:
        """By name of the row, and then by metric."""
        own = [e for e in context["estimates"] if e["role"] == role and len(e["group"]) in sizes]
        table: dict[str, dict[str, Json]] = {}
        for e in in_reading_order(own, itemgetter("group")):
            name = e["group"][role] if role in ("stress", "attack") else group_name(e["group"])
            if role == "class":
                class_ = next(iter(e["classes"] or e["left_out"]))
                name = f"{class_}, in {name}" if e["group"] else class_
            table.setdefault(name, {})[e["name"]] = e
        return table

    groups, details = rows("level"), context["details"]
    metrics = list(groups["everyone"])
    tables = {
        "groups": groups,
        "intersections": rows("level", (2,)),
        "classes": rows("class", (0,)),
        "classes_by_group": rows("class", (1,)),
        "external": rows("external"),
        "changes": rows("firm change") | rows("change"),
        "stress": rows("stress"),
        "attacks": rows("attack", (1,)),
        "membership": next((e for e in context["estimates"] if e["name"] == MEMBERSHIP), None),
    }
    return (
        context
        | tables
        | {
            "datasheet": datasheet,
            "standing": standing,
            "metric_names": metrics,
            "caveats": [
                _CAVEATS[name].format(_prevalences(details)) for name in metrics if name in _CAVEATS
            ],
            "axis_ends": lambda table: axis_ends(own[metrics[0]] for own in table.values()),
            "group_name": group_name,
            "plots": {name: plots.of_class(own) for name, own in details["curves"].items()},
            "deletion": details.get("explanations") and plots.deletion(details["explanations"]),
        }
    )
