import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, norm
from sklearn import metrics
from sklearn.calibration import calibration_curve

from vitrail.kinds.base import Goals
from vitrail.kinds.classification import Classification
from vitrail.kinds.multilabel import Multilabel
from vitrail.stats import bootstrap, estimates, levels
from vitrail.stats.curves import curves
from vitrail.stats.estimates import Engine, estimate_all
from vitrail.stats.slices import worst_slices

BINARY = Classification(["well", "ill"], positive="ill")
APART = np.sqrt(2) * norm.ppf(0.85)


def results_of(logits, kind=BINARY):
    return kind.results(torch.tensor(np.column_stack([np.zeros(len(logits)), logits])))


def labels_of(truth):
    return pd.Series(np.where(truth, "ill", "well"))


def scored(truth, logits):
    return BINARY.scored(results_of(logits), labels_of(truth))


def pick(found, role, name, **group):
    (own,) = [e for e in found if (e.role, e.name, e.group) == (role, name, group)]
    return own


def calibrated(count, seed=0, prevalence=0.5):
    random = np.random.default_rng(seed)
    truth = random.random(count) < prevalence
    odds = np.log(prevalence / (1 - prevalence))
    return truth, APART * (truth * APART + random.normal(size=count) - APART / 2) + odds


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3), st.floats(0.1, 9)), max_size=40))
def test_every_metric_equals_scikit_learn_with_ties_and_weights(rows):
    truth, logits, weights = map(
        np.array, zip((True, 2, 1.0), (False, -1, 1.0), *rows, strict=True)
    )
    own = scored(truth, logits)
    found, scores, called = (
        own.measure(own.tally(0).total(weights=weights)),
        own.scores[:, 0],
        own.decided[:, 0],
    )
    expected = {
        "auroc": metrics.roc_auc_score(truth, scores, sample_weight=weights),
        "auprc": metrics.average_precision_score(truth, scores, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called, sample_weight=weights),
        "sensitivity": metrics.recall_score(truth, called, sample_weight=weights),
        "specificity": metrics.recall_score(~truth, ~called, sample_weight=weights),
        "ppv": metrics.precision_score(truth, called, sample_weight=weights),
        "npv": metrics.precision_score(~truth, ~called, sample_weight=weights),
        "brier": metrics.brier_score_loss(truth, scores, sample_weight=weights),
    }
    assert {name: found[name].item() for name in expected} == pytest.approx(expected, abs=1e-9)


def test_groups_and_intersections_equal_scikit_learn_on_many_rows(monkeypatch):
    monkeypatch.setattr(estimates, "_AT_ONCE", 2)  # so that groups come in several batches
    truth, logits = calibrated(5000)
    random, scores = np.random.default_rng(1), results_of(logits).p_ill
    groups = {
        k: pd.Series(random.choice([*v, "unknown"], 5000))
        for k, v in (("sex", "fm"), ("site", "abcx"))
    }
    found = estimate_all(scored(truth, logits), pd.Series(range(5000)), groups)

    def auroc(rows):
        return metrics.roc_auc_score(truth[rows], scores[rows])

    both, rest = (groups["sex"] == "f") & (groups["site"] == "x"), groups["site"].isin(list("abc"))
    assert pick(found, "level", "auroc", sex="f", site="x").value == pytest.approx(auroc(both))
    gap = pick(found, "gap", "auroc", site="x").value
    assert gap == pytest.approx(auroc(groups["site"] == "x") - auroc(rest))
    assert len([e for e in found if e.name == "auroc" and len(e.group) == 2]) == 8
    observed, predicted = calibration_curve(truth, scores, n_bins=10)
    error = np.average(np.abs(observed - predicted), weights=np.histogram(scores, 10, (0, 1))[0])
    assert pick(found, "level", "calibration_error").value == pytest.approx(error)


def test_macro_metrics_equal_scikit_learn():
    random, kind = np.random.default_rng(0), Classification(list("abc"))
    labels = pd.Series(random.choice(list("abc"), 200, p=[0.7, 0.2, 0.1]))
    results = kind.results(torch.tensor(kind.encode(labels) + random.normal(size=(200, 3))))
    found = estimate_all(kind.scored(results, labels), pd.Series(range(200)), {})
    scores = results.filter(like="p_")
    expected = {
        "auroc": metrics.roc_auc_score(labels, scores, multi_class="ovr"),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, results.prediction),
        "ppv": metrics.precision_score(labels, results.prediction, average="macro"),
        "brier": metrics.brier_score_loss(labels, scores),
    }
    assert {name: pick(found, "level", name).value for name in expected} == pytest.approx(expected)


def test_copies_of_a_patient_add_no_certainty():
    truth, logits = calibrated(100)
    once, tenfold = (
        next(
            Engine(scored(truth.repeat(n), logits.repeat(n)), np.arange(100).repeat(n)).overall(
                ["level"]
            )
        )
        for n in (1, 10)
    )
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high), abs=1e-4)
    assert (tenfold.patients, tenfold.cases) == (100, 1000)


@pytest.mark.parametrize(("prevalence", "stretch"), [(0.5, 0), (0.02, 0), (0.3, 4)])
def test_the_short_cuts_for_large_tables_leave_intervals_as_they_are(
    monkeypatch, prevalence, stretch
):
    truth, logits = calibrated(8000, prevalence=prevalence)

    def widths():
        found = Engine(scored(truth, logits + stretch * truth), np.arange(8000)).overall(["level"])
        return [e.high - e.low for e in found][:5]

    coarse = widths()
    monkeypatch.setattr(levels, "_COARSE", 10**6)
    assert coarse == pytest.approx(exact := widths(), rel=0.03)
    monkeypatch.setattr(bootstrap, "MAX_UNITS", 2000)
    assert widths() == pytest.approx(exact, rel=0.12)


@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_a_small_site_whose_scores_lie_apart_keeps_its_interval(monkeypatch, shift):
    truth, logits = calibrated(20_000)
    site = pd.Series(np.where(np.arange(20_000) < 80, "new", "old"))

    def widths():
        engine = Engine(scored(truth, logits + shift * (site == "new")), np.arange(20_000))
        return [
            e.high - e.low
            for e in engine.by_group("site", site, ["level", "gap"])
            if e.name == "auroc"
        ]

    coarse = widths()
    monkeypatch.setattr(levels, "_COARSE", 10**6)
    assert coarse == pytest.approx(widths(), rel=0.04)


def test_overconfidence_is_not_diluted_by_many_classes():
    kind, random = Classification(list("abcdefghij")), np.random.default_rng(0)
    called = random.integers(0, 10, 3000)
    truth = np.where(
        random.random(3000) < 0.6, called, (called + random.integers(1, 10, 3000)) % 10
    )
    results = kind.results(torch.tensor(20 * np.eye(10)[called]))
    found = Engine(
        kind.scored(results, pd.Series(np.array(kind.classes)[truth])), np.arange(3000)
    ).overall(["level"])
    assert pick(found, "level", "calibration_error").value == pytest.approx(
        np.mean(truth != called)
    )


def test_eight_of_eight_is_not_certainty():
    truth = np.arange(108) < 8
    own = scored(truth, truth * 20.0 - 10)
    found = estimate_all(own, pd.Series(range(108)), {}, own)
    sensitivity = pick(found, "level", "sensitivity")
    assert (sensitivity.value, sensitivity.high) == (1, 1)
    assert sensitivity.low == pytest.approx(beta.ppf(0.025, 8.5, 0.5), abs=0.03)
    assert pick(found, "level", "auroc").low < 0.8
    assert pick(found, "change", "auroc").low < -0.1
    assert all(e.high - e.low > 0.015 for e in found)


def test_intervals_cover_the_truth_with_correlated_images():
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        patients = np.arange(120).repeat(random.integers(1, 5, 120))
        truth = patients < 60
        noise = 0.8 * random.normal(size=120)[patients] + 0.6 * random.normal(size=len(patients))
        found = list(
            Engine(scored(truth, APART * (truth * APART + noise - APART / 2)), patients).overall(
                ["level"]
            )
        )
        auroc, error = pick(found, "level", "auroc"), pick(found, "level", "calibration_error")
        covered.append([auroc.low <= 0.85 <= auroc.high, error.low == 0])
    auroc, calibration = np.mean(covered, axis=0)
    assert 0.92 <= auroc <= 0.985
    assert calibration >= 0.93  # although the estimate is never near 0


def test_the_comparison_with_an_opponent_is_paired():
    truth, logits = calibrated(2000)
    rival = scored(truth, logits + np.random.default_rng(1).normal(0, 0.05, 2000))
    found = estimate_all(scored(truth, logits), pd.Series(range(2000)), {}, rival)
    change, level = pick(found, "change", "auroc"), pick(found, "level", "auroc")
    assert change.high - change.low < (level.high - level.low) / 4


def test_a_group_is_compared_only_on_classes_that_both_sides_have():
    kind = Classification(list("abc"))
    labels = pd.Series(list("a" * 10 + "b" * 10 + "c" * 4 + "abc" * 10))
    sex = pd.Series(["f"] * 24 + ["m"] * 30)
    results = kind.results(torch.tensor(kind.encode(labels)))
    found = estimate_all(kind.scored(results, labels), pd.Series(range(54)), {"sex": sex})
    gap = pick(found, "gap", "auroc", sex="f")
    assert (list(gap.classes), gap.left_out, gap.value) == (["a", "b"], {"c": 4}, 0)


def test_a_group_with_one_class_is_not_measurable():
    truth = np.arange(40) < 20
    site = pd.Series(np.where(np.arange(40) < 10, "x", "y"))
    found = estimate_all(scored(truth, truth * 1.0), pd.Series(range(40)), {"site": site})
    level = pick(found, "level", "auroc", site="x")
    assert (level.value, level.low, level.high) == (None, None, None)


def test_curves_follow_their_definitions():
    truth, logits = calibrated(3000, prevalence=0.2)
    scores = results_of(logits).p_ill.to_numpy()
    found = curves(truth, scores, np.arange(3000))
    assert metrics.auc(*np.transpose(found["roc"])) == pytest.approx(
        metrics.roc_auc_score(truth, scores), abs=1e-3
    )
    assert [own["value"] for own in found["calibration"]] == pytest.approx(
        calibration_curve(truth, scores, n_bins=10)[0]
    )
    (point,) = [own for own in found["decision"] if own["risk"] == 0.25]
    assert point["value"] == pytest.approx(np.mean((scores >= 0.25) * np.where(truth, 1, -1 / 3)))
    assert point["low"] < point["value"] < point["high"]
    assert point["everyone"] == pytest.approx(np.mean(np.where(truth, 1, -1 / 3)))


@pytest.mark.parametrize("metric", ["sensitivity", "specificity"])
def test_an_operating_point_reaches_its_target_on_new_cases(metric):
    truth, logits = calibrated(20_000, seed=1000)
    reached = []
    for seed in range(100):
        held, own = calibrated(160, seed)
        kind = BINARY.aim(
            results_of(own), labels_of(held), np.arange(160), Goals(target={metric: 0.95})
        )
        right = (results_of(logits, kind).prediction == "ill") == truth
        reached.append(right[truth == (metric == "sensitivity")].mean())
    assert 0.945 <= np.mean(reached) <= 0.97


@pytest.mark.parametrize("kind", [Classification(list("abcd")), Multilabel(list("abcd"))])
def test_prediction_sets_cover_each_class_and_abstain_on_the_hard_cases(kind):
    def sample(count, seed):
        random = np.random.default_rng(seed)
        has = np.eye(4, dtype=bool)[random.choice(4, count, p=[0.8, 0.16, 0.02, 0.02])]
        outputs = 2.5 * (2.5 * has + random.normal(size=has.shape)) - 4 + np.log([8, 1.6, 0.2, 0.2])
        return torch.tensor(outputs), pd.Series(kind.targets_of(has)), np.arange(count)

    outputs, targets, patients = sample(4000, 100)
    reached = []
    for seed in range(20):
        held = sample(400, seed)
        aimed = kind.aim(kind.results(held[0]), *held[1:], Goals(coverage=0.9))
        results = aimed.results(outputs)
        possible = pd.DataFrame({name: results.possible.str.contains(name) for name in "abcd"})
        reached.append(possible[kind.strata(targets)].astype(float).mean())
    assert np.mean(reached, axis=0).min() > 0.88
    sets = aimed.goals_met(results, targets, patients)["sets"]
    assert sets["coverage"]["c"]["value"] == pytest.approx(reached[-1]["c"])
    assert sets["abstains"]["value"] == pytest.approx(results.abstain.mean())
    assert sets["right_when_answering"]["low"] > sets["right_when_abstaining"]["high"]


@pytest.mark.parametrize("planted", [True, False])
def test_the_slice_search_confirms_only_a_real_weakness(planted):
    truth, logits = calibrated(6000)
    random = np.random.default_rng(1)
    features = pd.DataFrame({name: random.choice(list("xyz"), 6000) for name in "abcdef"})
    weak = planted & (features.b == "y").to_numpy() & (features.e == "z").to_numpy()
    logits = np.where(weak, random.normal(size=6000), logits)
    found = worst_slices(
        lambda rows: scored(truth[rows], logits[rows]), pd.Series(range(6000)), features, "auroc"
    )
    confirmed = [own["group"] for own in found if own["confirmed"]]
    assert found
    assert confirmed[:1] == [{"b": "y", "e": "z"}] * planted


def test_a_target_costs_a_flawless_model_nothing():
    truth, logits = calibrated(400)
    results = results_of(logits + 16 * truth - 8)
    for metric in ("sensitivity", "specificity"):
        kind = BINARY.aim(results, labels_of(truth), np.arange(400), Goals(target={metric: 0.8}))
        assert kind.revised(results).prediction.equals(labels_of(truth))
