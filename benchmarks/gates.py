"""How often intervals hold the truth, and what the gates answer, on synthetic scores.

python benchmarks/gates.py [--trials 2000] [--only PART_OF_A_NAME]

A patient has 1 to 4 images, whose scores correlate at 0.64. Each group has as many patients without
the finding as with it. True AUROC is 0.85, except in the first group or the candidate.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from vitrail.kinds.scored_labels import ScoredLabels
from vitrail.problem.config import Config
from vitrail.release.gates import judge
from vitrail.stats.estimates import Engine
from vitrail.stats.evaluation import Evaluation

AUROC, GROUPS = 0.85, 6
OFF = {"floor": {}, "non_inferiority": {}, "fairness": {}, "calibration": {}, "stress": {}}
DATA = {"root": ".", "patient": "id", "label": "label", "attributes": ["group"]}


def separation(auroc):
    return np.sqrt(2) * norm.ppf(auroc)


class Cohort:
    def __init__(self, positives, seed, groups=GROUPS):
        self.random, self.count = np.random.default_rng([seed, positives]), 2 * positives * groups
        self.patients = np.arange(self.count).repeat(self.random.integers(1, 5, self.count))
        self.truth, self.group = self.patients % 2 == 0, self.patients // (2 * positives)

    def noise(self):
        own = self.random.normal(size=self.count)[self.patients]
        return 0.8 * own + 0.6 * self.random.normal(size=len(own))

    def model(self, auroc, noise, metrics=("auroc",)):
        """Calibrated, and deciding at a half."""
        apart = separation(auroc)
        scores = 1 / (1 + np.exp(-apart * (self.truth * apart + noise - apart / 2)))
        columns = (own[:, None] for own in (self.truth, scores > 0.5, scores))
        return ScoredLabels(("finding",), *columns, metrics)


def verdicts(estimates, opponent=None, **gates):
    problem = {"name": "simulation", "kind": "classification"}
    policy = Config.model_validate({"problem": problem, "data": DATA, "gates": OFF | gates}).policy
    verdict = judge(Evaluation("new", opponent, None, "", True, estimates), policy)["verdict"]
    return {own: verdict == own for own in ("pass", "insufficient", "fail")}


def holds(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


def pick(estimates, role, grouped, name="auroc"):
    return [e for e in estimates if (e.role, bool(e.group), e.name) == (role, grouped, name)]


def fairness(positives, gap, seed):
    cohort = Cohort(positives, seed)
    auroc = np.where(cohort.group == 0, AUROC - gap, AUROC)
    engine = Engine(cohort.model(auroc, cohort.noise()), cohort.patients)
    found = list(
        engine.by_group(
            "group", pd.Series(cohort.group).astype(str), ["level", "firm level", "gap"]
        )
    )
    covered = {
        "group covered": holds(pick(found, "level", True)[1:], AUROC),
        "gap covered": holds(pick(found, "gap", True)[:1], -gap),
    }
    return covered | verdicts([*engine.overall(["level"]), *found], fairness={"auroc": 0.1})


def non_inferiority(positives, loss, seed):
    cohort = Cohort(positives // GROUPS, seed)
    noise = cohort.noise()
    champion = cohort.model(AUROC, noise)
    engine = Engine(cohort.model(AUROC - loss, 0.8 * noise + 0.6 * cohort.noise()), cohort.patients)
    found = list(engine.overall(["level", "change"], champion))
    found += engine.by_group(
        "group", pd.Series(cohort.group).astype(str), ["firm change"], champion
    )
    covered = {
        "overall covered": holds(pick(found, "level", False), AUROC - loss),
        "change covered": holds(pick(found, "change", False), -loss),
    }
    return covered | verdicts(found, "old", non_inferiority={"auroc": 0.02})


def true_values():
    """By integration over the two classes' scores."""
    apart, noise = separation(AUROC), norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    truth = np.repeat([1, 0], len(noise))
    scores = 1 / (1 + np.exp(-apart * (truth * apart + np.tile(noise, 2) - apart / 2)))
    found, false = (norm.sf(noise + shift) for shift in (0, apart))
    shares = dict.fromkeys(("balanced_accuracy", "sensitivity", "ppv"), norm.cdf(apart / 2))
    ranking = {"auroc": AUROC, "auprc": np.mean(found / (found + false))}
    return ranking | shares | {"brier": np.mean((truth - scores) ** 2), "calibration_error": 0}


def each_metric(positives, truths, seed):
    cohort = Cohort(positives, seed, groups=1)
    cohort.truth = (cohort.random.random(cohort.count) < 0.5)[cohort.patients]  # prevalence varies
    engine = Engine(cohort.model(AUROC, cohort.noise(), tuple(truths)), cohort.patients)
    return {e.name: holds([e], truths[e.name]) for e in engine.overall(["level"])}


def uneven(positives, seed):
    """Images a patient are log-normal, so a few patients have most of them."""
    cohort = Cohort(positives, seed, groups=1)
    sizes = np.ceil(cohort.random.lognormal(0.5, 1.5, cohort.count)).astype(int)
    cohort.patients = np.arange(cohort.count).repeat(sizes)
    cohort.truth = cohort.patients % 2 == 0
    level = Engine(cohort.model(AUROC, cohort.noise()), cohort.patients).overall(["level"])
    return {"overall covered": holds(level, AUROC)}


def rare_classes(positives, seed):
    cohort = Cohort(100, seed, groups=1)
    truth = np.column_stack([cohort.random.permutation(200) < n for n in positives])[
        cohort.patients
    ]

    def noise():
        return np.column_stack([cohort.noise() for _ in positives])

    def model(errors):
        scores, names = truth * separation(AUROC) + errors, tuple(map(str, range(len(positives))))
        return ScoredLabels(names, truth, truth, scores, ("auroc",))

    engine = Engine(model(errors := noise()), cohort.patients)
    level, change = engine.overall(["level", "change"], model(0.8 * errors + 0.6 * noise()))
    return {"overall covered": holds([level], AUROC), "change covered": holds([change], 0)}


def designs():
    for positives, gap in [(50, 0), (50, 0.1), (500, 0), (500, 0.1), (500, 0.2)]:
        yield (
            f"fairness, {positives} positives a group, gap {gap}",
            partial(fairness, positives, gap),
        )
    for positives, loss in [(60, 0), (300, 0.02), (3000, 0), (3000, 0.02), (3000, 0.04)]:
        name = f"non-inferiority, {positives} positives, loss {loss}"
        yield name, partial(non_inferiority, positives, loss)
    for positives in (8, 50, 300):
        yield (
            f"each metric, about {positives} positives",
            partial(each_metric, positives, true_values()),
        )
    yield "uneven patients, 40 positives", partial(uneven, 40)
    for positives in ([6, 8, 18, 30, 30, 40, 100], [1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 9, 15, 18]):
        name = f"{len(positives)} classes of {positives[0]} to {positives[-1]} positives"
        yield name, partial(rare_classes, positives)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    with ProcessPoolExecutor(os.cpu_count(), initializer=threadpool_limits, initargs=(1,)) as pool:
        for name, trial in designs():
            if args.only in name:
                rates = pd.DataFrame(pool.map(trial, range(args.trials), chunksize=25)).mean()
                print(f"{name}:", ", ".join(f"{k} {v:.1%}" for k, v in rates.items()), flush=True)
