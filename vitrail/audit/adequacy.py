"""Whether the test set is large enough for the gates, worked out before any training."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import pandas as pd

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.store import group_column
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.stats.bootstrap import MIN_CLASS_PATIENTS, TAIL
from vitrail.stats.estimates import UNKNOWN
from vitrail.stats.ordering import reading_order
from vitrail.text import column_key, counted, fold, metric_name, some

POWER = 0.8
_CORRELATION = 0.7  # of two models' figures on the same patients
_NORMAL = NormalDist()
_ENLARGE = "Add patients, raise split.test before the first training, or plan for a waiver."


def tested_patients(data: Audited) -> Json:
    """Test patients with and without each class: overall, and in and outside each group."""
    tested = (data.used.side == "test").to_numpy()
    classes, patients = data.classes[tested], data.patients[tested]

    def support(cases: pd.Series) -> Json:
        own, who = classes[cases], patients[cases.to_numpy()]
        sides = {name: (has.to_numpy(), ~has.to_numpy()) for name, has in own.items()}
        counts = {name: [len(pd.unique(who[s])) for s in both] for name, both in sides.items()}
        return {"patients": len(pd.unique(who)), "cases": len(own), "classes": counts}

    groups: Json = {}
    for column in data.config.attributes:
        values = data.used[group_column(column)][tested]
        groups[column] = {
            value: [support(values == value), support(~values.isin([value, UNKNOWN]))]
            for value in sorted(set(data.used[group_column(column)]) - {UNKNOWN}, key=reading_order)
        }
    return {"everyone": support(pd.Series(True, index=classes.index)), "groups": groups}


def find_open_gates(support: Json, kind: Kind, policy: Json) -> Iterator[Finding]:
    """Each gate that a good model would more than now and then leave `insufficient`."""
    everyone, least = support["everyone"], policy["min_patients"]

    def level(metric: str) -> float:
        return (1 + float(policy["floor"].get(metric, 0.75))) / 2  # halfway from floor to perfect

    def foretold(gate: str) -> list[tuple[str, float]]:
        """The precision of other metrics depends on the model's thresholds or calibration."""
        return [pair for pair in policy[gate].items() if pair[0] in kind.foretold]

    def variance(metric: str, *parts: Json) -> float:
        needed = MIN_CLASS_PATIENTS if len(parts) > 1 else 1
        tables = [pd.DataFrame.from_dict(part["classes"], orient="index") for part in parts]
        usable = np.min([table.min(axis=1) for table in tables], axis=0) >= needed
        return sum(kind.expected_variance(metric, level(metric), t[usable]) for t in tables)

    if not kind.foretold and (tested := everyone["patients"] // len(kind.roles)) < least:
        message = (
            f"The gates need {least} test "
            f"{'patients' if len(kind.roles) == 1 else 'couples of patients'}, and "
            f"there are {tested}, so none can pass."
        )
        yield finding(
            "representation", "warn", ["gate", "patients"], everyone["cases"], message, _ENLARGE
        )
    for metric, floor in foretold("floor"):
        model = f"a model whose {metric_name(metric)} is {level(metric):.3g}"
        spread, margin = variance(metric, everyone), level(metric) - floor
        yield from _open("floor", metric, "warn", model, spread, margin, everyone, least)
    for metric, margin in foretold("non_inferiority"):
        spread = 2 * (1 - _CORRELATION) * variance(metric, everyone)
        model = "a later model that is as good as the champion"
        yield from _open("non_inferiority", metric, "info", model, spread, margin, everyone, least)
    for metric, limit in foretold("fairness"):
        for column, groups in support["groups"].items():
            small = {value: own for value, (own, _) in groups.items() if own["patients"] < least}
            for value, (own, rest) in groups.items():
                if value not in small:
                    spread, group = variance(metric, own, rest), (column, value)
                    model = f"a fair model whose {metric_name(metric)} is {level(metric):.3g}"
                    yield from _open(
                        "fairness", metric, "warn", model, spread, limit, own, 0, group
                    )
            if small:
                listed = some([f"{value} ({own['patients']})" for value, own in small.items()])
                yield finding(
                    "representation",
                    "warn",
                    ["not judged", metric, column_key(column)],
                    sum(own["cases"] for own in small.values()),
                    f"The fairness gate needs {least} test patients a group, so it will not judge "
                    f"`{column}` {listed}.",
                    "Add patients, or merge groups with data.bands.",
                    [column],
                )


def _open(
    gate: str,
    metric: str,
    severity: Severity,
    model: str,
    variance: float,
    margin: float,
    tested: Json,
    least: int,
    group: tuple[str, ...] = (),
) -> Iterator[Finding]:
    reach, patients = _NORMAL.inv_cdf(1 - TAIL), tested["patients"]
    measurable = 0 < variance < math.inf and margin > 0
    chance = _NORMAL.cdf(margin / math.sqrt(variance) - reach) if measurable else 0
    if patients < least:
        chance = 0
    if chance >= POWER:
        return
    action = _ENLARGE
    if measurable:
        needed = patients * variance * ((reach + _NORMAL.inv_cdf(POWER)) / margin) ** 2
        about = int(float(f"{max(needed, least, patients + 10):.2g}"))
        action = f"About {about:,} would make that {POWER:.0%}. {action}"
    yield finding(
        "representation",
        severity,
        ["gate", gate, metric, *map(fold, group)],
        tested["cases"],
        f"The test set is too small for the {gate} gate{' for ' * bool(group)}{' '.join(group)}: "
        f"with {counted(patients, 'test patient')}, {model} passes about {chance:.0%} of the time.",
        action,
        group[:1],
        effect=1 - chance,
    )
