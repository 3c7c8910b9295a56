"""How often 95% intervals of macro AUROC hold the truth, on synthetic scores.

python benchmarks/intervals.py [TRIALS]
"""

import sys

import numpy as np
import pandas as pd
from scipy.stats import norm

from vitrail.kinds.labels import ScoredLabels
from vitrail.stats.evaluation import estimate_all

AUROC = 0.85
# Patients, then the positive patients of each class.
DESIGNS = {
    "1 class, 50 positives": (150, [50]),
    "1 class, 8 positives": (100, [8]),
    "7 classes, 6 to 100 positives": (200, [6, 8, 18, 30, 30, 40, 100]),
    "14 classes, 1 to 18 positives": (53, [1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 9, 15, 18]),
    "14 classes, 1 positive each": (53, [1] * 14),
}


def trial(count, positives, seed):
    """Two models of equal AUROC with scores correlated 0.8, on 1 to 4 images a patient."""
    random = np.random.default_rng([seed, 2])
    patients = np.arange(count).repeat(random.integers(1, 5, count))
    truth = np.column_stack([random.permutation(count) < n for n in positives])[patients]

    def noise():
        own = random.normal(size=(count, len(positives)))[patients]
        return 0.8 * own + 0.6 * random.normal(size=truth.shape)

    def model(errors):
        scores = truth * np.sqrt(2) * norm.ppf(AUROC) + errors
        return ScoredLabels(
            tuple(map(str, range(len(positives)))), truth, truth, scores, ("auroc",)
        )

    errors = noise()
    rival = model(0.8 * errors + 0.6 * noise())
    found = estimate_all(model(errors), pd.Series(patients), {}, rival, seed)
    level, change = (next(e for e in found if e.role == role) for role in ("level", "change"))
    return [
        level.low <= AUROC <= level.high,
        level.low > AUROC,
        change.low <= 0 <= change.high,
        change.low > 0,
    ]


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("design | AUROC covered | wholly above | paired difference covered | wholly above")
    for name, design in DESIGNS.items():
        rates = np.mean([trial(*design, seed) for seed in range(trials)], axis=0)
        print(name, *(f"{rate:.1%}" for rate in rates), sep=" | ", flush=True)
