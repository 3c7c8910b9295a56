"""What a model card shows of a labelling model, beyond its metrics."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vitrail.files import Json
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.stats.curves import curves, shares
from vitrail.stats.scored import Codes

if TYPE_CHECKING:
    from vitrail.kinds.labels import LabelKind

MOST_CURVES = 20  # of the commonest classes


def class_curves(scored: ScoredLabels, patients: Codes) -> dict[str, Json]:
    sizes = scored.truth.sum(axis=0)
    return {
        scored.classes[n]: curves(scored.truth[:, n], scored.scores[:, n], patients)
        for n in np.sort(np.argsort(-sizes, kind="stable")[:MOST_CURVES])
        if 0 < sizes[n] < len(patients)
    }


def operating_points(
    kind: "LabelKind", results: pd.DataFrame, targets: pd.Series, patients: Codes
) -> list[Json]:
    """What each threshold that was set for a target gives on these cases."""
    truth, points = kind.strata(targets), []
    for name, threshold in kind.cutoffs.items():
        has, called = truth[name].to_numpy(), results[f"p_{name}"].to_numpy() >= threshold
        right = np.broadcast_to((has == called)[:, None], (len(has), 4))
        among = np.column_stack([has, ~has, called, ~called])
        found = shares(["sensitivity", "specificity", "ppv", "npv"], right, among, patients)
        points.append(
            {"class": name, "threshold": threshold, "target": kind.goals["target"], **found}
        )
    return points


def prediction_sets(
    kind: "LabelKind", results: pd.DataFrame, targets: pd.Series, patients: Codes
) -> Json:
    """How often a class that is there was left possible, and how the model does when it answers."""
    truth, decided = kind.strata(targets).to_numpy(), kind.strata(results.prediction).to_numpy()
    possible = kind.possible(kind.scores_in(results), decided)
    abstains, right = results.abstain.to_numpy(), (truth == decided).all(axis=1)
    columns = {
        "abstains": (abstains, np.ones_like(right)),
        "right_when_answering": (right, ~abstains),
        "right_when_abstaining": (right, abstains),
    }
    values, among = map(np.column_stack, zip(*columns.values(), strict=True))
    return {
        "target": kind.goals["coverage"],
        "coverage": shares(list(kind.classes), possible, truth, patients),
        "mean_size": float(possible.sum(axis=1).mean()),
        **shares(list(columns), values, among, patients),
    }
