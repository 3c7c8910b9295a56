"""How far yes-or-no features of cases tell their classes, with the patient as the unit."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from vitrail.stats.scored import Codes, Flags, Floats


def one_hot(codes: Codes) -> Any:
    """Sparse, (cases, values)."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def patients_with(features: Any, patients: Codes) -> NDArray[np.intp]:
    return np.asarray(((one_hot(patients).T @ features) > 0).sum(axis=0))


def associate(features: Any, truth: Flags, patients: Codes, least_gap: float) -> pd.DataFrame:
    """Each pair of a feature and a class whose `gap` is at least `least_gap`.

    `gap` is the feature's share of the class less its share of the other cases (Youden's J),
    `precision` the class's share of the feature, `phi` their correlation, and `z` a score test.
    """
    cases, having, members = len(truth), features.sum(axis=0), truth.sum(axis=0)
    both = features.T @ truth.astype(np.float64)
    gaps = both / members - (having[:, None] - both) / (cases - members)
    feature, class_ = np.nonzero(gaps >= least_gap)
    gap, has, belongs = gaps[feature, class_], having[feature], members[class_]
    z = np.zeros(len(gap))
    for one in np.unique(class_):
        own = class_ == one
        z[own] = _score_test(features[:, feature[own]], truth[:, one], patients)
    columns = {
        "feature": feature,
        "class_": class_,
        "cases": has.astype(int),
        "precision": both[feature, class_] / has,
        "elsewhere": (belongs - both[feature, class_]) / (cases - has),
        "gap": gap,
        "phi": gap * np.sqrt(belongs * (cases - belongs) / (has * (cases - has))),
        "z": z,
    }
    return pd.DataFrame(columns)


def _score_test(features: Any, truth: Flags, patients: Codes) -> Floats:
    """With a cluster-robust variance. Weights keep one much-imaged patient from deciding."""
    weights = np.bincount(patients)[patients] ** -0.5
    shares, prevalence = weights @ features / weights.sum(), np.average(truth, weights=weights)
    residuals = one_hot(patients).T * (weights * (truth - prevalence))
    joint, alone = residuals @ features, residuals.sum(axis=1)
    robust = (joint**2).sum(axis=0) - 2 * shares * (alone @ joint) + shares**2 * (alone @ alone)
    # For a rare feature and a rare class, the robust variance alone is far too small.
    independent = weights @ weights * shares * (1 - shares) * prevalence * (1 - prevalence)
    return np.asarray(joint.sum(axis=0) / np.sqrt(np.maximum(robust, independent)))


def held_out_correlation(codes: Codes, truth: Flags, patients: Codes) -> Floats:
    """For each class, the phi of guessing it from the other patients who have the same value."""
    own = pd.factorize(codes * (patients.max() + 1) + patients)[0]
    signs = np.where(truth, 1.0, -1.0)
    votes = (one_hot(codes).T @ signs)[codes] - (one_hot(own).T @ signs)[own]
    guessed = votes > 0
    guess, real, both = guessed.mean(axis=0), truth.mean(axis=0), (guessed & truth).mean(axis=0)
    spread = np.sqrt(guess * (1 - guess) * real * (1 - real))
    return np.asarray((both - guess * real) / np.where(spread > 0, spread, np.inf))
