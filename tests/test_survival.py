import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import brier_score_loss, mean_absolute_error, r2_score, roc_auc_score

from vitrail.errors import InputError
from vitrail.kinds.base import TargetRules
from vitrail.kinds.follow_up import read_follow_up
from vitrail.kinds.prognosis import Prognosis
from vitrail.kinds.prognosis.survival import Survival
from vitrail.kinds.records import Outcome
from vitrail.stats.estimates import Engine
from vitrail.stats.survival import ScoredSurvival, at_horizon, concordance, kaplan_meier

FOLLOWED = {"time": "days", "event": "died"}


def cohort(count, seed=0, censoring=2.0):
    """Times, events, the true risk by time 1, and when the event would have come."""
    random = np.random.default_rng(seed)
    hazard = np.exp(random.normal(size=count)) / 2
    true, lost = random.exponential(1 / hazard), random.exponential(censoring, count)
    return np.minimum(true, lost), true <= lost, 1 - np.exp(-hazard), true


def levels(scored, patients):
    return {own.name: own for own in Engine(scored, patients).overall(["level"])}


@given(
    st.lists(
        st.tuples(st.integers(0, 6), st.booleans(), st.integers(0, 9), st.integers(1, 3)),
        min_size=2,
    )
)
def test_the_c_index_is_that_of_lifelines_with_ties_and_weights(rows):
    times, events, risks, weights = map(
        np.array, zip(*rows, (0, True, 5, 1), (9, False, 5, 1), strict=True)
    )
    expected = concordance_index(*(own.repeat(weights) for own in (times, -risks, events)))
    assert concordance(times, events, risks, weights[:, None].astype(float)) == pytest.approx(
        expected
    )


def test_kaplan_meier_is_that_of_lifelines():
    times, events, _, _ = cohort(200)
    times, at = times.round(1), np.array([0, 0.5, 1, 2])
    expected = KaplanMeierFitter().fit(times, events).predict(at)
    assert kaplan_meier(times, events, np.ones(200), at) == pytest.approx(expected.to_numpy())


def test_censoring_does_not_move_the_figures_at_the_horizon():
    times, events, risks, true = cohort(40_000, censoring=1)
    found = at_horizon(times, events, risks, np.ones((len(times), 1)), 1)
    assert found["auroc"] == pytest.approx(roc_auc_score(true <= 1, risks), abs=0.006)
    assert found["brier"] == pytest.approx(brier_score_loss(true <= 1, risks), abs=0.004)
    assert found["calibration_error"] < 0.015
    assert (
        at_horizon(times, events, risks / 2, np.ones((len(times), 1)), 1)["calibration_error"]
        > 0.15
    )
    known = (times >= 1) | events  # leaving out the censored would overstate the risk
    assert (true[known] <= 1).mean() > (true <= 1).mean() + 0.1


def test_intervals_are_as_wide_as_samples_vary():
    def figures(seed):
        times, events, risks, _ = cohort(300, seed)
        return at_horizon(times, events, risks, np.ones((300, 1)), 1) | {
            "c_index": concordance(times, events, risks, np.ones((300, 1)))
        }

    samples = pd.DataFrame(map(figures, range(300))).map(np.ndarray.item)
    found = [
        levels(ScoredSurvival(("x",), *cohort(300, seed)[:3], 1), np.arange(300))
        for seed in range(4)
    ]
    for name in ("c_index", "auroc", "brier"):
        assert found[0][name].value == pytest.approx(samples[name][0])
        width = np.mean([own[name].high - own[name].low for own in found])
        assert width == pytest.approx(3.92 * samples[name].std(), rel=0.17)


def test_the_linear_model_minimises_coxs_partial_likelihood():
    times, events, risks, _ = cohort(150)
    table = pd.DataFrame({"x": np.log(-np.log1p(-risks)), "time": times, "event": events})
    reference = CoxPHFitter().fit(table, "time", "event")
    cells = table.time.astype(str) + "\t" + table.event.astype(str)
    loss = Survival([1]).whole_loss(read_follow_up(cells, TargetRules(columns=FOLLOWED)))
    outputs = torch.tensor(table[["x"]].to_numpy() * reference.params_["x"])
    assert -150 * loss(outputs).item() == pytest.approx(reference.log_likelihood_)


def test_calibration_undoes_a_wrong_scale():
    times, events, risks, _ = cohort(4000)
    targets = pd.Series(
        [f"{t} {'event' if e else 'censored'}" for t, e in zip(times, events, strict=True)]
    )
    outputs = torch.tensor(2.5 * np.log(-np.log1p(-risks)) + 3)[:, None]
    start = Survival([1]).initialise(torch.nn.Linear(1, 1), targets, None)
    for scale in (1, 1e-4):
        kind = start.calibrate(outputs * scale + 0.3, targets, balanced=False)
        assert np.abs(kind.results(outputs * scale + 0.3).risk - risks).mean() < 0.015
    # Held-out cases with no event leave everyone at the training side's risk.
    flat = start.calibrate(outputs[:60], pd.Series(["0.1 censored"] * 60), balanced=False)
    assert flat.results(outputs).risk.to_numpy() == pytest.approx(risks.mean(), abs=0.04)


def test_follow_up_as_people_record_it():
    def read(*cells, **rules):
        return read_follow_up(
            pd.Series(cells), TargetRules(**{"columns": FOLLOWED} | rules)
        ).tolist()

    assert read("12,5\tDead", "40.0\t0", "\t1", "3\tNA") == ["12.5 event", "40 censored", "", ""]
    assert read("5\t2", "6\t1", positive="2") == ["5 event", "6 censored"]
    only_deaths = {"columns": {"time": "Survival"}, "missing": ["-1"], "follow_up": 730.0}
    assert read("10", "-1", "900", **only_deaths) == ["10 event", "730 censored", "730 censored"]
    with pytest.raises(InputError, match=r"Row 1, column `days`: .* found `-1`.* data\.missing"):
        read("1\t1", "-1\t0")
    with pytest.raises(InputError, match=r"expected 1 or 0.* found 2\. Set data\.positive"):
        read("5\t2", "6\t1")


def test_an_outcome_by_a_horizon_is_refused_when_many_were_lost_before_it():
    rules = TargetRules(columns=FOLLOWED, horizons=[30])
    assert Outcome.read_targets(pd.Series(["30\t1", "31\t1", "30\t0"]), rules).tolist() == [
        "yes",
        "no",
        "no",
    ]
    with pytest.raises(InputError, match="33% of rows were followed for less"):
        Outcome.read_targets(pd.Series(["30\t1", "31\t1", "29\t0"]), rules)
    month, year = (
        Outcome.fit(pd.Series(["yes", "no"]), TargetRules(horizons=[own])) for own in (30, 365)
    )
    assert not month.comparable(year)
    with pytest.raises(InputError, match="followed for less"):
        year.read_later_targets(pd.Series(["3\t1", "40\t0"]), rules)


def fitted(cells, **columns):
    rules = TargetRules(columns=columns)
    targets = Prognosis.read_targets(pd.Series(cells), rules)
    return Prognosis.fit(targets[targets != ""], rules), targets


def test_regression_is_scored_as_scikit_learn_does_and_a_missed_visit_does_not_count():
    random = np.random.default_rng(0)
    truth = random.normal(1e4, 3, (80, 2)).round(2)
    values, known = truth + random.normal(0, 1, truth.shape), np.arange(80) % 4 > 0
    kind, targets = fitted(
        [f"{a}\t{b if k else 'NA'}" for (a, b), k in zip(truth, known, strict=True)], a="a", b="b"
    )
    found = levels(
        kind.scored(pd.DataFrame(values, columns=["value_a", "value_b"]), targets), np.arange(80)
    )
    for name, measure in (("r2", r2_score), ("mae", mean_absolute_error)):
        expected = (
            measure(truth[:, 0], values[:, 0]) + measure(truth[known, 1], values[known, 1])
        ) / 2
        assert found[name].value == pytest.approx(expected)
        assert 0 < found[name].high - found[name].low < 0.4


def test_a_trajectory_is_scored_on_the_visits_that_took_place():
    random = np.random.default_rng(0)
    truth, outputs = random.integers(2, size=(90, 2)), torch.tensor(random.normal(size=(90, 4)))
    known = np.arange(90) % 3 > 0
    kind, targets = fitted(
        [f"{a}\t{b if k else ''}" for (a, b), k in zip(truth, known, strict=True)], a="a", b="b"
    )
    results = kind.results(outputs)
    expected = roc_auc_score(truth[:, 0], results["a: p_1"]) + roc_auc_score(
        truth[known, 1], results["b: p_1"][known]
    )
    assert levels(kind.scored(results, targets), np.arange(90))["auroc"].value == pytest.approx(
        expected / 2
    )
    kind.loss(
        outputs.requires_grad_(), torch.tensor(kind.encode(targets)).double()
    ).sum().backward()
    assert (outputs.grad[:, 2:].abs().sum(dim=1) > 0).tolist() == known.tolist()
