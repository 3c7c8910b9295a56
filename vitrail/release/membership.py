"""Membership inference: whether a classifier's scores tell who it was trained on."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import logit

from vitrail.data.store import Store
from vitrail.kinds.labels import LabelKind
from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.models.pooled_predictor import PooledPredictor
from vitrail.release.assessment import Tested
from vitrail.stats.estimates import Engine, Estimate
from vitrail.stats.scored import Codes, Flags, Floats
from vitrail.text import MEMBERSHIP

_MOST_MEMBERS = 2000  # patients
_FOLDS = 5
_TREES = {
    "objective": "binary",
    "num_leaves": 6,
    "min_data_in_leaf": 30,
    "num_threads": 1,
    "verbose": -1,
}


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
    return strongest_attack(truth, chances, cases.unit, (cases.side == "train").to_numpy())


def strongest_attack(truth: Flags, chances: Floats, patients: pd.Series, known: Flags) -> Estimate:
    """Of two: a good fit speaks for membership, or any fit that is usual for members does."""
    margins = logit(chances.clip(1e-15, 1 - 1e-15)) * np.where(truth, 1, -1)
    # Some labels are easy for everyone, so each is compared with its like.
    has, lacks = (pd.DataFrame(margins).where(own) for own in (truth, ~truth))

    def of_its_labels(of: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.Series:
        return of(has).mean(axis=1).fillna(of(lacks).mean(axis=1))

    ranks = of_its_labels(lambda own: (own.rank() - 0.5) / own.count())
    signs = np.c_[ranks, of_its_labels(lambda own: own - own.median()), margins.min(axis=1)]
    guesses = {"ranked": ranks, "learnt": _learnt(signs, pd.factorize(patients)[0], known)}
    table = pd.DataFrame(guesses | {"known": known}).groupby(patients.to_numpy()).mean()
    inside = table[["known"]].to_numpy() > 0

    def success(name: str) -> Estimate:
        scored = ScoredLabels(("trained on",), inside, inside, table[[name]].to_numpy(), ("auroc",))
        return next(Engine(scored, table.index).overall(["attack"]))

    return replace(max(map(success, guesses), key=lambda own: own.value or 0), name=MEMBERSHIP)


def _learnt(signs: Floats, patients: Codes, known: Flags) -> Floats:
    """A model that has its cases by heart gives them all about one margin, and not the widest.

    Each patient is guessed by trees that were fitted to other patients.
    """
    import lightgbm

    folds = np.random.default_rng(0).permutation(patients.max() + 1) % _FOLDS
    guesses = np.zeros(len(known))
    for held_out in (folds[patients] == fold for fold in range(_FOLDS)):
        if held_out.any() and 0 < (share := known[~held_out].mean()) < 1:
            trees = lightgbm.train(_TREES, lightgbm.Dataset(signs[~held_out], known[~held_out]), 60)
            guesses[held_out] = trees.predict(signs[held_out], raw_score=True) - logit(share)
    return guesses
