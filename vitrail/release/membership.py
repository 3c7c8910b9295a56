"""Membership inference: whether a classifier's scores tell who it was trained on."""

from dataclasses import replace
from typing import cast

import pandas as pd

from vitrail.data.store import Store
from vitrail.kinds.labels import LabelKind
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.models.pooled_predictor import PooledPredictor
from vitrail.release.assessment import Tested
from vitrail.stats.estimates import Engine, Estimate
from vitrail.text import MEMBERSHIP

_MOST_MEMBERS = 2000  # patients


def membership(
    predictor: PooledPredictor, store: Store, sides: dict[str, pd.DataFrame], tested: Tested
) -> Estimate:
    """How well the fit of a patient's labels tells those trained on from those tested on."""
    kind, members = cast(LabelKind, predictor.kind), sides["train"].query("synthesised == ''")
    chosen = members.unit.drop_duplicates().sample(frac=1, random_state=0)[:_MOST_MEMBERS]
    members = members[members.unit.isin(chosen)]
    results = pd.concat([predictor.score(store.inputs_of(members)), tested.results])
    cases = pd.concat([members, sides["test"]], ignore_index=True)
    truth, chances = kind.strata(cases.target).to_numpy(), kind.scores_in(results)
    # Some labels are easy for everyone, so each is ranked among its like.
    has, lacks = (
        (own.rank() - 0.5) / own.count()
        for own in (pd.DataFrame(chances).where(truth), pd.DataFrame(-chances).where(~truth))
    )
    ranks = has.mean(axis=1).fillna(lacks.mean(axis=1))
    patients = cases.assign(rank=ranks).groupby("unit").agg({"rank": "mean", "side": "first"})
    known = (patients.side == "train").to_numpy()[:, None]
    scored = ScoredLabels(("trained on",), known, known, patients[["rank"]].to_numpy(), ("auroc",))
    return replace(next(Engine(scored, patients.index).overall(["attack"])), name=MEMBERSHIP)
