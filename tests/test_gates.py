import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from test_stats import calibrated, scored

from vitrail.errors import InputError
from vitrail.kinds.classification import Classification
from vitrail.problem.config import Config
from vitrail.release.gates import judge
from vitrail.release.policy import looser
from vitrail.stats.estimates import estimate_all
from vitrail.stats.evaluation import Evaluation


def policy_of(attributes=("sex",), data=None, evaluation=None, **gates):
    data = {"root": ".", "patient": "id", "label": "y", "attributes": attributes, **(data or {})}
    sections = {"data": data, "gates": gates, "evaluation": evaluation}
    return Config.model_validate(
        {"problem": {"name": "x", "kind": "classification"}, **sections}
    ).policy


OFF = policy_of(floor={}, non_inferiority={}, fairness={}, calibration={}, stress={})


def evaluation(groups, opponent_auroc=None):
    """`groups` maps each name to its patients and its AUROC, which the sample all but has."""
    site = pd.Series([name for name, (count, _) in groups.items() for _ in range(count)])
    truth = np.arange(len(site)) % 2 == 0
    noise = np.concatenate(
        [norm.ppf((np.arange(n) // 2 + 0.5) / (n // 2)) for n, _ in groups.values()]
    )

    def model(auroc):
        return scored(truth, truth * np.sqrt(2) * norm.ppf(auroc) + noise)

    candidate = model(site.map({name: auroc for name, (_, auroc) in groups.items()}).to_numpy())
    opponent = opponent_auroc and model(opponent_auroc)
    estimates = estimate_all(candidate, pd.Series(range(len(site))), {"site": site}, opponent)
    return Evaluation("new", opponent and "old", None, "data", True, estimates)


@pytest.mark.parametrize(
    ("patients", "auroc", "verdict"),
    [
        (1000, 0.9, "pass"),
        (1000, 0.7, "fail"),
        (60, 0.85, "insufficient"),
        (20, 0.999, "insufficient"),
    ],
)
def test_floor(patients, auroc, verdict):
    assert (
        judge(evaluation({"a": (patients, auroc)}), OFF | {"floor": {"auroc": 0.8}})["verdict"]
        == verdict
    )


def test_the_patients_asked_for_would_settle_it():
    policy = OFF | {"floor": {"auroc": 0.8}}
    (gate,) = judge(evaluation({"a": (100, 0.84)}), policy)["gates"]
    assert (
        f"About {(more := gate['more_patients'])} more test patients would show a pass"
        in gate["message"]
    )
    assert (
        judge(evaluation({"a": (100 + more // 4 * 2, 0.84)}), policy)["verdict"] == "insufficient"
    )
    assert judge(evaluation({"a": (100 + more // 10 * 12, 0.84)}), policy)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("champion", "verdict"), [(0.85, "pass"), (0.87, "insufficient"), (0.92, "fail")]
)
def test_non_inferiority(champion, verdict):
    policy = OFF | {"non_inferiority": {"auroc": 0.02}}
    assert judge(evaluation({"a": (2000, 0.85)}, champion), policy)["verdict"] == verdict


def test_a_champion_that_cannot_be_scored_is_no_pass():
    estimates = evaluation({"a": (1000, 0.95)}).estimates
    other = Evaluation("new", "old", "other classes", "data", True, estimates)
    assert judge(other, OFF | {"non_inferiority": {"auroc": 0.5}})["verdict"] == "insufficient"


def test_fairness_names_the_group_that_falls_short_and_those_not_judged():
    groups = {"a": (1000, 0.95), "b": (1000, 0.7), "tiny": (10, 0.5), "unknown": (100, 0.5)}
    judgement = judge(evaluation(groups), OFF | {"fairness": {"auroc": 0.1}})
    assert judgement["verdict"] == "fail"
    assert {g["group"]["site"]: g["verdict"] for g in judgement["gates"]} == {
        "a": "pass",
        "b": "fail",
    }
    assert [item["group"]["site"] for item in judgement["not_judged"][:-1]] == ["tiny", "unknown"]
    assert "Its AUROC is 0.500" in judgement["not_judged"][1]["message"]
    assert judgement["not_judged"][-1]["name"] == "decisions"


@pytest.mark.parametrize(
    "groups",
    [{"a": (1000, 0.9)}, {"a": (20, 0.9), "b": (20, 0.9)}, {"unknown": (1000, 0.9)}],
    ids=["nobody-else", "all-small", "all-unknown"],
)
def test_fairness_that_could_not_be_checked_is_no_pass(groups):
    assert (
        judge(evaluation(groups), OFF | {"fairness": {"auroc": 0.9}})["verdict"] == "insufficient"
    )


def test_no_gate_is_no_pass():
    assert judge(evaluation({"a": (1000, 0.99)}), OFF)["verdict"] == "insufficient"


def perfect(classes, labels):
    kind, labels = Classification(list(classes)), pd.Series(list(labels))
    results = kind.results(torch.tensor(kind.encode(labels)))
    estimates = estimate_all(kind.scored(results, labels), pd.Series(range(len(labels))), {})
    return Evaluation("new", None, None, "data", True, estimates)


def test_an_untested_class_is_no_pass():
    judgement = judge(perfect("abc", "ab" * 100), OFF | {"floor": {"auroc": 0.5}})
    assert judgement["verdict"] == "insufficient"
    assert "cannot be measured for c" in judgement["gates"][-1]["message"]


def test_sensitivity_needs_to_know_the_positive_class():
    with pytest.raises(InputError, match=r"set data\.positive"):
        judge(perfect("ab", "ab" * 100), OFF | {"floor": {"sensitivity": 0.9}})


def test_the_unknown_are_not_a_group_to_compare_with():
    judgement = judge(
        evaluation({"a": (1000, 0.98), "unknown": (1000, 0.5)}), OFF | {"fairness": {"auroc": 0.1}}
    )
    assert judgement["verdict"] == "insufficient"


def test_rare_classes_cannot_carry_the_floor():
    kind, labels = Classification(list("abcdefg")), pd.Series(list("ab" * 300 + "cdefg" * 4))
    outputs = torch.tensor(kind.encode(labels))
    outputs[:600, :2] = 0.5  # the two common classes are not told apart
    estimates = estimate_all(kind.scored(kind.results(outputs), labels), pd.Series(range(620)), {})
    judgement = judge(
        Evaluation("new", None, None, "data", True, estimates), OFF | {"floor": {"auroc": 0.7}}
    )
    assert [gate["verdict"] for gate in judgement["gates"]] == ["pass", "fail"]


def answers(judgement):
    return {
        (gate["name"], *(gate["group"] or {}).values()): gate["verdict"]
        for gate in judgement["gates"]
    }


def test_a_group_that_got_worse_fails_a_model_that_is_better_overall():
    policy = OFF | {"non_inferiority": {"auroc": 0.02}}
    judgement = judge(evaluation({"a": (4000, 0.9), "b": (400, 0.72), "c": (6, 0.9)}, 0.85), policy)
    assert answers(judgement) == {
        ("non_inferiority",): "pass",
        ("group_regression", "b"): "fail",
        ("group_regression",): "pass",
    }
    assert "site c" in judgement["not_judged"][-1]["message"]
    assert judge(evaluation({"a": (4000, 0.9), "b": (40, 0.82)}, 0.85), policy)["verdict"] == "pass"


def test_the_worst_group_has_a_floor_and_says_whom_it_lacks():
    groups = {"a": (1000, 0.9), "b": (1000, 0.7), "c": (60, 0.85), "d": (8, 0.9)}
    judgement = judge(evaluation(groups), OFF | {"group_floor": {"auroc": 0.8}})
    assert list(answers(judgement).values()) == ["pass", "fail", "insufficient"]
    assert "more test patients in site c" in judgement["gates"][2]["message"]
    assert judgement["not_judged"][0]["group"] == {"site": "d"}


def shifted(count, shift, in_group=0.0):
    truth, logits = calibrated(count)
    site = pd.Series(["a", "b"] * (count // 2))
    own = scored(truth, logits + shift + in_group * (site == "b").to_numpy())
    return Evaluation(
        "new", None, None, "", True, estimate_all(own, pd.Series(range(count)), {"site": site})
    )


@pytest.mark.parametrize(
    ("count", "shift", "stated", "by_default"),
    [(2000, 0, "pass", "pass"), (2000, 1.5, "fail", "fail"), (60, 0, "insufficient", None)],
)
def test_calibration(count, shift, stated, by_default):
    own = shifted(count, shift)
    assert (
        answers(judge(own, policy_of(calibration={"calibration_error": 0.1})))["calibration",]
        == stated
    )
    default = judge(own, policy_of())
    assert answers(default).get(("calibration",)) == by_default
    assert ("calibration" in [item["name"] for item in default["not_judged"]]) == (
        by_default is None
    )


@pytest.mark.parametrize(
    ("metric", "in_group", "fails"),
    [("calibration_error", 1.5, "b"), ("sensitivity", -1.5, "b"), ("specificity", -1.5, "a")],
)
def test_fairness_in_other_metrics_names_the_group_that_is_worse_off(metric, in_group, fails):
    policy = OFF | {"fairness": {metric: 0.1}}
    assert judge(shifted(4000, 0), policy)["verdict"] == "pass"
    found = answers(judge(shifted(4000, 0, in_group), policy))
    assert [key for key, verdict in found.items() if verdict != "pass"] == [("fairness", fails)]


def test_a_score_that_is_no_number_passes_nothing():
    truth, logits = calibrated(2000)
    logits[7] = np.nan
    estimates = estimate_all(scored(truth, logits), pd.Series(range(2000)), {})
    for metric in ("auroc", "balanced_accuracy"):
        judgement = judge(
            Evaluation("new", None, None, "", True, estimates), OFF | {"floor": {metric: 0.1}}
        )
        assert judgement["verdict"] == "insufficient"


@pytest.mark.parametrize(("limit", "verdict"), [(50, "pass"), (41, "insufficient"), (30, "fail")])
def test_latency(limit, verdict):
    timed = {"latency": {"value": 40, "low": 38, "high": 44, "device": "a CPU"}}
    own = Evaluation("new", None, None, "", True, evaluation({"a": (100, 0.9)}).estimates, timed)
    assert answers(judge(own, OFF | {"latency_ms": limit}))["latency",] == verdict


def test_a_stress_test_that_is_asked_for_and_did_not_run_is_no_pass():
    judgement = judge(
        evaluation({"a": (1000, 0.95)}), OFF | {"floor": {"auroc": 0.5}, "stress": {"auroc": 0.1}}
    )
    assert judgement["verdict"] == "insufficient"


@pytest.mark.parametrize(
    ("strict", "lenient"),
    [
        ({}, {"floor": {"auroc": 0.7}}),
        ({}, {"floor": {"sensitivity": 0.9}}),
        ({}, {"fairness": {"auroc": 0.2}}),
        ({}, {"non_inferiority": {}}),
        ({}, {"attributes": ()}),
        ({"calibration": {"calibration_error": 0.1}}, {}),
        ({"group_floor": {"auroc": 0.7}}, {}),
        ({"latency_ms": 10}, {"latency_ms": 20}),
        ({"evaluation": {"external": {"north": "x.csv"}}}, {}),
        ({}, {"evaluation": {"stress_cases": 0}}),
    ],
)
def test_each_way_of_loosening_is_seen(strict, lenient):
    assert len(list(looser(policy_of(**lenient), policy_of(**strict)))) == 1
    assert not list(looser(policy_of(**strict), policy_of(**strict)))
    if lenient != {"floor": {"sensitivity": 0.9}}:
        assert not list(looser(policy_of(**strict), policy_of(**lenient)))


@pytest.mark.parametrize(
    "change",
    [
        {"min_patients": 500},
        {"data": {"bands": {"sex": [1]}}},
        {"data": {"missing": ["other"]}},
        {"data": {"exclude": {"Sex": ["other"]}}},
        {"data": {"positive": "well"}},
        {"evaluation": {"external": {"north": "kinder.csv"}}},
    ],
)
def test_changing_who_is_judged_counts_as_loosening(change):
    before = {"evaluation": {"external": {"north": "x.csv"}}}
    assert len(list(looser(policy_of(**before | change), policy_of(**before)))) == 1
    assert "other" not in str(policy_of(**change))


def test_failing_is_corrected_for_the_number_of_comparisons():
    policy, weak = OFF | {"group_floor": {"auroc": 0.8}}, {"a": (400, 0.74)}
    assert judge(evaluation(weak), policy)["verdict"] == "fail"
    among_many = judge(evaluation(weak | {f"b{n}": (40, 0.9) for n in range(30)}), policy)
    assert among_many["verdict"] == "insufficient"
    assert "among 31 comparisons it may be chance" in among_many["gates"][0]["message"]
