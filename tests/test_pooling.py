"""Estimates from several sites' summaries, beside those from their pooled cases."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from vitrail.federation.histograms import histograms, stand_ins
from vitrail.federation.testing import estimate_across
from vitrail.federation.witness import Witness
from vitrail.kinds.base import Goals
from vitrail.kinds.classification import Classification
from vitrail.kinds.multilabel import Multilabel
from vitrail.stats.estimates import estimate_all

RANKING = {"auroc": roc_auc_score, "auprc": average_precision_score}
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


def both_ways(kind, table, models):
    """Pairs of estimates: from the sites' summaries, and from the pooled cases."""

    def scored(rows):
        return [kind.scored(kind.table_of(own[rows]), table.target[rows]) for own in models]

    witnesses = {
        name: Witness(
            scored(own.index),
            pd.factorize(own.unit)[0],
            {
                "": own.site.str[:0],
                "site": own.site,
                "sex": own.sex.replace("female", "F" if n else "female"),
            },
            lambda column, n=n: 10 * n + len(column),
        )
        for n, (name, own) in enumerate(table.groupby("site"))
    }

    def ask(what, sites, every=True, bundles=None, **given):
        return {s: getattr(witnesses[s], what.replace("examine", "values"))(**given) for s in sites}

    about = defaultdict(lambda: {"test": 0})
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
    return list(zip(found, pooled, strict=True))


def widths(pairs):
    rows = [(a.name, (a.high - a.low) / (b.high - b.low)) for a, b in pairs if b.high != b.low]
    return pd.DataFrame(rows).groupby(0)[1].agg(["min", "median"])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_summaries_give_the_pooled_estimates_and_rank_within_sites(kind):
    table, models = cases_for(kind)
    alike, checked = [], 0
    for ours, theirs in both_ways(kind, table, models):
        for key in ("role", "name", "group", "patients", "cases"):
            assert getattr(ours, key) == getattr(theirs, key)
        if ours.name not in RANKING or ("site" in ours.group and ours.role != "gap"):
            assert (ours.classes, ours.left_out) == (theirs.classes, theirs.left_out)
            assert ours.value == pytest.approx(theirs.value, abs=1e-9)
            alike.append((ours, theirs))
        elif ours.role == "class":
            (name,), rows = ours.classes, table.sex == ours.group.get("sex", table.sex)
            own = table.assign(has=kind.strata(table.target)[name])[rows]
            own["score"] = models[0][rows, kind.classes.index(name)]
            sites = [part for _, part in own.groupby("site") if part.has.any()]
            values = [RANKING[ours.name](part.has, part.score) for part in sites]
            assert ours.value == pytest.approx(
                np.average(values, weights=[p.has.sum() for p in sites])
            )
            checked += 1
    assert checked == 24
    ratios = widths(alike)
    assert ratios["min"].drop("calibration_error").min() > 0.88, ratios
    assert ratios["median"].drop("calibration_error").between(0.97, 1.03).all(), ratios
    assert ratios["median"]["calibration_error"] > 0.97, ratios  # it may only be wider


def test_where_sites_are_alike_so_are_the_rankings_and_their_intervals():
    table, models = cases_for(KINDS[0])
    table["site"] = np.array(["north", "south", "west"])[table.unit % 3]
    pairs = [own for own in both_ways(KINDS[0], table, models) if own[0].name in RANKING]
    assert np.median([abs(ours.value - theirs.value) for ours, theirs in pairs]) < 0.003
    assert widths(pairs)["median"].between(0.95, 1.05).all()
    assert widths(pairs)["min"].min() > 0.8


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
