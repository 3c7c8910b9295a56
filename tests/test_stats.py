import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, norm
from sklearn import metrics

from vitrail.kinds.classification import Classification
from vitrail.stats.binary import ranking_metrics
from vitrail.stats.evaluation import estimate_all

BINARY = Classification(["well", "ill"], positive="ill")


def scored(truth, logits):
    outputs = torch.tensor(np.column_stack([np.zeros(len(truth)), logits]))
    return BINARY.scored(BINARY.results(outputs), pd.Series(np.where(truth, "ill", "well")))


def pick(estimates, role, name, **group):
    (found,) = [e for e in estimates if (e.role, e.name, e.group) == (role, name, group)]
    return found


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.floats(0.1, 9)), max_size=30))
def test_ranking_metrics_equal_scikit_learn_with_ties_and_weights(rows):
    truth, scores, weights = map(np.array, zip((True, 2, 1.0), (False, 3, 1.0), *rows, strict=True))
    auroc, auprc = ranking_metrics(truth, scores.astype(float), weights[:, None])
    assert auroc[0] == pytest.approx(metrics.roc_auc_score(truth, scores, sample_weight=weights))
    assert auprc[0] == pytest.approx(
        metrics.average_precision_score(truth, scores, sample_weight=weights)
    )


def test_macro_metrics_equal_scikit_learn():
    random, kind = np.random.default_rng(0), Classification(list("abc"))
    labels = pd.Series(random.choice(list("abc"), 200, p=[0.7, 0.2, 0.1]))
    results = kind.results(torch.tensor(kind.encode(labels) + random.normal(size=(200, 3))))
    estimates = estimate_all(kind.scored(results, labels), pd.Series(range(200)), {})
    auroc = metrics.roc_auc_score(labels, results.filter(like="p_"), multi_class="ovr")
    balanced = metrics.balanced_accuracy_score(labels, results.prediction)
    assert pick(estimates, "level", "auroc").value == pytest.approx(auroc)
    assert pick(estimates, "level", "balanced_accuracy").value == pytest.approx(balanced)


def test_copies_of_a_patient_add_no_certainty():
    random = np.random.default_rng(0)
    truth = np.arange(100) < 40
    logits = truth + random.normal(size=100)
    once, tenfold = (
        pick(
            estimate_all(
                scored(truth.repeat(n), logits.repeat(n)), pd.Series(np.arange(100).repeat(n)), {}
            ),
            "level",
            "auroc",
        )
        for n in (1, 10)
    )
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))
    assert (tenfold.patients, tenfold.cases) == (100, 1000)


def test_eight_of_eight_is_not_certainty():
    truth = np.arange(108) < 8
    estimates = estimate_all(scored(truth, truth * 2.0 - 1), pd.Series(range(108)), {})
    sensitivity = pick(estimates, "level", "sensitivity")
    assert (sensitivity.value, sensitivity.high) == (1, 1)
    assert sensitivity.low == pytest.approx(beta.ppf(0.025, 8.5, 0.5), abs=0.03)
    assert pick(estimates, "level", "auroc").low < 0.8


def test_intervals_cover_the_truth_with_correlated_images():
    random, covered = np.random.default_rng(0), 0
    for trial in range(200):
        patients = np.arange(120).repeat(random.integers(1, 5, 120))
        truth = patients < 50
        noise = 0.8 * random.normal(size=120)[patients] + 0.6 * random.normal(size=len(patients))
        logits = truth * np.sqrt(2) * norm.ppf(0.85) + noise
        estimates = estimate_all(scored(truth, logits), pd.Series(patients), {}, seed=trial)
        auroc = pick(estimates, "level", "auroc")
        covered += auroc.low <= 0.85 <= auroc.high
    assert 0.92 <= covered / 200 <= 0.99


def test_the_comparison_with_an_opponent_is_paired():
    random = np.random.default_rng(0)
    truth = np.arange(2000) < 1000
    logits = truth + random.normal(size=2000)
    rival = scored(truth, logits + random.normal(0, 0.05, 2000))
    estimates = estimate_all(scored(truth, logits), pd.Series(range(2000)), {}, rival)
    change, level = pick(estimates, "change", "auroc"), pick(estimates, "level", "auroc")
    assert change.high - change.low < (level.high - level.low) / 4


def test_a_group_is_compared_only_on_classes_that_both_sides_have():
    kind = Classification(list("abc"))
    labels = pd.Series(list("a" * 10 + "b" * 10 + "c" * 4 + "abc" * 10))
    sex = pd.Series(["f"] * 24 + ["m"] * 30)
    results = kind.results(torch.tensor(kind.encode(labels)))
    estimates = estimate_all(kind.scored(results, labels), pd.Series(range(54)), {"sex": sex})
    gap = pick(estimates, "gap", "auroc", sex="f")
    assert (list(gap.classes), gap.left_out, gap.value) == (["a", "b"], ["c"], 0)


def test_a_group_with_one_class_is_not_measurable():
    truth = np.arange(40) < 20
    site = pd.Series(np.where(np.arange(40) < 10, "x", "y"))
    estimates = estimate_all(scored(truth, truth * 1.0), pd.Series(range(40)), {"site": site})
    level = pick(estimates, "level", "auroc", site="x")
    assert (level.value, level.low, level.high) == (None, None, None)
