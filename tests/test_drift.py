import numpy as np
import pandas as pd
import pytest
from scipy import stats

from vitrail.kinds.classification import Classification
from vitrail.kinds.multilabel import Multilabel
from vitrail.monitoring import drift
from vitrail.monitoring.features import Sample
from vitrail.stats.shifts import Sides, compare_numbers, look_share

WEEKLY = 0.05 * look_share(1)


def sample(random, patients=150, repeats=1.0, **columns):
    """A patient's cases are all alike."""
    table = pd.DataFrame(
        {
            "image:x": random.normal(size=patients),
            "image:y": random.exponential(size=patients).round(),
            "acquisition:site": random.choice(list("abc"), patients, p=[0.6, 0.38, 0.02]),
        }
        | columns
    )
    who = np.arange(patients).repeat(random.geometric(1 / repeats, patients))
    return Sample(table.iloc[who], pd.Series(who))


def alarms(before, now, rate=WEEKLY, window=None):
    return drift.look(before, now, window or len(now), 0.1, rate).alarms


def test_the_looks_of_a_year_spend_no_more_than_the_whole_rate():
    shares = np.array([look_share(n) for n in range(1, 200_000)])
    assert (np.diff(shares) <= 0).all()
    assert 0.9 < shares.sum() < 1


def test_the_distance_and_the_rank_test_are_scipys():
    before, now = np.arange(300.0) % 41, np.arange(200.0) % 37 + 6
    size, p_value = compare_numbers(before, now, Sides(np.arange(300), np.arange(200)))
    assert size == pytest.approx(stats.ks_2samp(before, now, method="asymp").statistic)
    theirs = stats.mannwhitneyu(before, now, use_continuity=False).pvalue
    assert p_value == pytest.approx(2 * theirs, rel=0.03)  # one of two tests


@pytest.mark.parametrize("named", [True, False])
def test_repeated_patients_raise_no_more_false_alarms_than_allowed(named):
    random, count = np.random.default_rng(0), 0
    for _ in range(300):
        before, now = (sample(random, 80, repeats=5) for _ in range(2))
        now = now if named else Sample(now.features, pd.Series(range(len(now))), anonymous=True)
        count += bool(alarms(before, now, rate=0.05))
    assert count <= 15


def test_a_trivial_shift_in_a_huge_batch_is_no_alert():
    table, patients = pd.DataFrame({"image:x": np.linspace(0, 1, 50_000)}), pd.Series(range(50_000))
    found = drift.look(Sample(table, patients), Sample(table + 0.05, patients), 50_000, 0.1, 0.01)
    assert (found.shifts[0].p_value < 1e-9, found.alarms) == (True, [])


def test_a_wider_spread_about_the_same_middle_is_drift():
    random = np.random.default_rng(0)
    (found,) = alarms(
        sample(random, 400), sample(random, 200, **{"image:x": random.normal(0, 2.5, 200)})
    )
    assert found.feature == "x"


@pytest.mark.parametrize(
    ("before", "now", "grew"),
    [
        (["a"] * 100, ["a"] * 100, None),
        (["a", "b"] * 50, ["A ", "B"] * 50, None),
        (["male", "female"] * 50, ["M", "F"] * 50, None),
        (["a", "unknown"] * 50, ["a", None] * 50, None),
        (["a", "b"] * 50, [None] * 100, None),
        (["a"] * 100, ["a", "new"] * 50, "new"),
        (["a", "b"] * 50, ["a", "b", "unknown", "unknown"] * 25, "unknown"),
        ([f"a{n % 25}" for n in range(100)], [f"b{n % 25}" for n in range(100)], "b0"),
    ],
    ids=[
        "constant",
        "respelt",
        "as DICOM",
        "left out",
        "never sent",
        "new",
        "more blanks",
        "all replaced",
    ],
)
def test_each_change_in_categories_has_its_verdict(before, now, grew):
    samples = (
        Sample(pd.DataFrame({"acquisition:site": own}), pd.Series(range(100)))
        for own in (before, now)
    )
    assert [own.detail.split("`")[1] for own in alarms(*samples)] == [grew] * bool(grew)


def test_drift_at_one_small_site_is_found_and_the_ledger_is_not_told_its_name():
    random = np.random.default_rng(0)
    before, now = (
        sample(
            random, n, **{"acquisition:site": random.choice(["big", "annexe"], n, p=[0.92, 0.08])}
        )
        for n in (800, 800)
    )
    now.features.loc[now.features["acquisition:site"] == "annexe", "image:x"] += 2
    (found,) = alarms(before, now, window=200)
    alert = found.alert("salt")
    assert (alert["feature"], alert["group"]) == ("x", {"site": "annexe"})
    assert ("annexe" in alert["message"], "annexe" in alert["summary"]) == (True, False)


@pytest.mark.parametrize("kind", [Classification(list("abc")), Multilabel(list("abc"))])
def test_the_estimate_is_near_the_truth_while_scores_are_calibrated(kind):
    from sklearn.metrics import roc_auc_score

    random = np.random.default_rng(1)
    scores = random.dirichlet([0.5] * 3, 4000)
    truth = scores.cumsum(axis=1) > random.random((4000, 1))
    actual = roc_auc_score(np.eye(3)[truth.argmax(axis=1)], scores)
    assert kind.estimated(kind.table_of(scores)) == pytest.approx(actual, abs=0.01)
