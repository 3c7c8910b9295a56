"""Fit boosted trees and a linear model to any pooled kind's loss.

How far to go is found on folds of the training patients, so the validation side stays unseen.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.fused.tabular import Linear, Trees
from vitrail.stats.scored import Floats
from vitrail.training.validation import deal_folds

_FOLDS, _LARGE = 4, 20_000  # cases, from which one fold is enough
_MOST_ROUNDS, _STRIDE, _PATIENCE = 3000, 20, 5
_PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1)
_MOST_CELLS = 100_000_000  # that the linear model is fitted on


@dataclass(frozen=True)
class Rows:
    kind: PooledKind
    table: NDArray[np.float32]
    cases: pd.DataFrame
    seed: int

    def folds(self) -> Iterator[Any]:
        """The cases that each holds out."""
        folds = deal_folds(self.kind, self.cases, _FOLDS, self.seed).to_numpy()
        return (folds == n for n in np.unique(folds)[: 1 if len(folds) > _LARGE else None])


def fit_trees(
    trees: Trees, rows: Rows, weights: Floats, extra: bool, seconds: float, rounds: int | None
) -> int:
    """`extra`: thresholds are drawn at random. Returns the rounds, which a replay is given."""
    import lightgbm

    kind, started = rows.kind, time.monotonic()
    encoded = torch.from_numpy(kind.encode(rows.cases.target))
    trees.start = start = kind.baseline(encoded).expand(kind.output_count()).clone()
    settings = {
        "objective": "none",
        "num_class": len(start),
        "learning_rate": 0.02 if len(encoded) <= _LARGE else 0.06,
        "num_leaves": 15 if len(encoded) <= _LARGE else 63,
        "min_data_in_leaf": int(np.clip(len(encoded) // 40, 2, 30)),
        "feature_fraction": min(1, max(0.2, 20 / rows.table.shape[1])),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 10,
        "max_bin": 63,
        "extra_trees": extra,
        "feature_pre_filter": False,
        "seed": rows.seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": torch.get_num_threads(),
        "verbose": -1,
    }
    whole = lightgbm.Dataset(rows.table, params=settings).construct()
    if not any(whole.feature_num_bin(n) > 1 for n in range(whole.num_feature())):
        return 0

    def outputs(found: Any) -> Tensor:
        return start + start.new_tensor(found).reshape(-1, len(start))

    def growing(kept: Any) -> Iterator[Any]:
        """The booster: at the start, and after each further stride."""
        booster = lightgbm.Booster(
            settings, whole if kept.all() else whole.subset(np.flatnonzero(kept).tolist())
        )
        truth, weight = encoded[kept], start.new_tensor(weights[kept])[:, None]

        def slopes(found: Any, _: Any) -> Any:
            own = outputs(found).requires_grad_()
            first = torch.autograd.grad(kind.loss(own, truth).sum(), own)[0]
            second = kind.curvature(own.detach(), truth) + 1e-6
            return tuple((weight * part).squeeze(1).numpy() for part in (first, second))

        while True:
            yield booster
            for _ in range(_STRIDE):
                booster.update(fobj=slopes)

    if rounds is None:
        folds = [
            (held, growing(~held), np.zeros((held.sum(), len(start)))) for held in rows.folds()
        ]
        losses: list[float] = []
        while len(losses) * _STRIDE <= _MOST_ROUNDS:
            losses.append(0)
            for held, boosters, found in folds:
                booster = next(boosters)
                if (done := (len(losses) - 2) * _STRIDE) >= 0:
                    found += booster.predict(rows.table[held], done, _STRIDE, True).reshape(
                        found.shape
                    )
                losses[-1] += kind.loss(outputs(found), encoded[held]).sum().item()
            late = time.monotonic() - started > seconds * len(folds) / (len(folds) + 1.6)
            if len(losses) > 1 and (late or len(losses) - np.argmin(losses) > _PATIENCE):
                break
        rounds = _STRIDE * max(1, round(1.2 * int(np.argmin(losses))))  # all cases can bear more
    boosters = growing(np.ones(len(encoded), bool))
    for _ in range(1 + rounds // _STRIDE):
        booster = next(boosters)
    text = booster.model_to_string().partition("\nparameters:")[
        0
    ]  # those name this machine's cores
    trees.text = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    return rounds


def fit_linear(linear: Linear, rows: Rows) -> None:
    """With a ridge penalty."""
    every = 1 + rows.table.size // _MOST_CELLS
    rows = Rows(rows.kind, rows.table[::every], rows.cases[::every], rows.seed)
    inputs, targets, kind = linear.inputs(rows.table).cpu(), rows.cases.target, rows.kind
    centre = inputs.mean(dim=0)
    inputs -= centre

    def fits(kept: Any) -> Iterator[nn.Linear]:
        """For each penalty in turn."""
        head, own = nn.Linear(len(centre), kind.output_count()), inputs[kept]
        kind.start_at(head, kind.baseline(inputs).expand(head.out_features).numpy())
        loss = kind.whole_loss(targets[kept])
        for penalty in _PENALTIES:
            _minimise(head, own, loss, penalty)
            yield head

    folds = [(fits(~held), held, kind.whole_loss(targets[held])) for held in rows.folds()]
    losses: list[float] = []
    while len(losses) < len(_PENALTIES) and sorted(losses, reverse=True) == losses:
        losses.append(sum(loss(next(heads)(inputs[held])).item() for heads, held, loss in folds))
    heads = fits(np.ones(len(inputs), bool))
    for _ in range(1 + int(np.argmin(losses))):
        head = next(heads)
    head.bias.data -= head.weight.data @ centre
    linear.head.load_state_dict(head.state_dict())


def _minimise(head: nn.Linear, inputs: Tensor, loss: Any, penalty: float) -> None:
    search = torch.optim.LBFGS(
        head.parameters(),
        max_iter=60,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Any:
        search.zero_grad()
        found = loss(head(inputs)) + penalty * head.weight.square().sum() / (2 * len(inputs))
        found.backward()
        return found

    search.step(closure)
