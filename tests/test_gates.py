import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from test_stats import scored

from vitrail.errors import InputError
from vitrail.kinds.classification import Classification
from vitrail.release.gates import judge
from vitrail.stats.evaluation import Evaluation, estimate_all

OFF = {"floor": {}, "non_inferiority": {}, "fairness": {}, "min_patients": 30}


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
    message = judge(evaluation({"a": (100, 0.84)}), policy)["gates"][0]["message"]
    more = int(re.search(r"About (\d+) more test patients would show a pass", message)[1])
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
    assert [item["group"]["site"] for item in judgement["not_judged"]] == ["tiny", "unknown"]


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
