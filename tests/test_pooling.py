"""Estimates from several sites' summaries, beside those from their pooled cases."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from vitrail.federation.histograms import histograms, stand_ins
from vitrail.federation.testing import estimate_across
from vitrail.federation.witness import Witness
from vitrail.kinds.base import Goals
from vitrail.kinds.classification import Classification
from vitrail.kinds.multilabel import Multilabel
from vitrail.stats.estimates import estimate_all

KINDS = [Classification(["a", "b", "c"]), Multilabel(["a", "b", "c"])]


def cases_for(kind, count=1500):
    """Sites differ in prevalence, one lacks a class and a group, and patients have two cases."""
    random = np.random.default_rng(0)
    site = random.choice(3, count // 2, p=[0.5, 0.35, 0.15]).repeat(2)
    logits = 1.5 * random.normal(size=(count // 2, 3)).repeat(2, axis=0)
    logits += np.array([[0, 0, 0], [1.5, 0, -1], [0, 1, -30]])[site]
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    targets = kind.targets_of(kind.draw(chances[::2], random)).repeat(2)
    sex = np.where(site == 2, "female", random.choice(["female", "male", "unknown"], count))
    table = pd.DataFrame({"target": targets, "unit": np.arange(count) // 2, "sex": sex})
    table["site"] = np.array(["north", "south", "west"])[site]
    blurred = [np.exp(logits + random.normal(0, own, logits.shape)) for own in (0.5, 1)]
    return table, [own / own.sum(axis=1, keepdims=True) for own in blurred]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_summaries_give_the_pooled_estimates_and_intervals(kind):
    table, models = cases_for(kind)

    def scored(rows):
        return [kind.scored(kind.table_of(own[rows]), table.target[rows]) for own in models]

    witnesses = {
        name: Witness(
            scored(own.index),
            pd.factorize(own.unit)[0],
            {"": own.site.str[:0], "site": own.site, "sex": own.sex.str.upper() if n else own.sex},
            lambda column, n=n: 10 * n + len(column),
        )
        for n, (name, own) in enumerate(table.groupby("site"))
    }

    def ask(what, sites, every=True, bundles=None, **given):
        return {s: getattr(witnesses[s], what.replace("examine", "values"))(**given) for s in sites}

    about = {"cases": {"test": 0}, "patients": {"test": 0}, "data_version": "", "synthetic": True}
    grid = SimpleNamespace(
        admit=int,
        ask=ask,
        nodes=witnesses,
        present=list(witnesses),
        described=dict.fromkeys(witnesses, about),
        federation=SimpleNamespace(lead="north"),
    )
    own, rival = scored(table.index)
    found = estimate_across(grid, [], [own, rival], ["sex"])[0]
    pooled = estimate_all(own, table.unit, dict(table[["sex", "site"]]), rival)
    pooled = [e for e in pooled if len(e.group) < 2]
    assert len(found) == len(pooled) > 400
    widths = []
    for ours, theirs in zip(found, pooled, strict=True):
        for key in ("role", "name", "group", "patients", "cases", "classes", "left_out"):
            assert getattr(ours, key) == getattr(theirs, key)
        ranked = ours.name in ("auroc", "auprc")
        assert ours.value == pytest.approx(theirs.value, abs=3e-3 if ranked else 1e-9)
        if ours.value is not None and theirs.high - theirs.low > 1e-3:
            widths.append((ours.name, (ours.high - ours.low) / (theirs.high - theirs.low)))
    ratios = pd.DataFrame(widths).groupby(0)[1].agg(["min", "median", "max"])
    assert ratios["min"].drop("calibration_error").min() > 0.88, ratios
    assert ratios["median"].drop("calibration_error").between(0.97, 1.03).all(), ratios
    assert ratios["median"]["calibration_error"] > 0.97, ratios  # it may only be wider


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_thresholds_from_counts_are_those_from_the_cases(kind):
    table, (scores, _) = cases_for(kind)
    counts = {name: histograms(kind, scores[own.index], own) for name, own in table.groupby("site")}
    goals = Goals(coverage=0.9, target_class="b", target={"sensitivity": 0.9})
    ours, theirs = (
        kind.aim(kind.table_of(own), cases.target, pd.factorize(cases.unit)[0], goals)
        for cases, own in (stand_ins(kind, counts), (table, scores))
    )
    assert ours.floors == pytest.approx(theirs.floors, rel=0.02)
    assert ours.cutoffs == pytest.approx(theirs.cutoffs, rel=0.02)
