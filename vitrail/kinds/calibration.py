"""Fit a temperature, and an offset for each class, on held-out cases."""

import torch
from torch import Tensor

from vitrail.kinds.pooled import PooledKind

_MOST_RESCALING = 3  # of the logarithm of the temperature


def fit_calibration(
    kind: PooledKind, evidence: Tensor, truth: Tensor, base: Tensor
) -> tuple[float, list[float]]:
    """For logits of `evidence` / temperature + offsets. `base` has those of the training rates."""
    # Softened as in Platt scaling: a flawless validation set must not yield certainty.
    doubt = 2 / (len(truth) + 2)
    softened = truth * (1 - doubt) + doubt * (truth.sum(dim=0) + 0.5) / (len(truth) + 1)
    usual = kind.probabilities(torch.zeros_like(evidence[:1]) + base)
    # A briefly trained model may rank well with outputs that hardly vary.
    spread = evidence.std(dim=0, correction=0).max().clamp(1e-6, 1).item()
    unknowns = evidence.new_zeros(1 + evidence.shape[1], requires_grad=True)
    search = torch.optim.LBFGS([unknowns], max_iter=100, line_search_fn="strong_wolfe")

    def fitted() -> tuple[Tensor, Tensor]:
        temperature = spread * (_MOST_RESCALING * unknowns[0].tanh()).exp()
        return temperature, base - evidence.mean(dim=0) / temperature + unknowns[1:]

    def misfit() -> Tensor:
        search.zero_grad()
        temperature, offsets = fitted()
        logits = evidence / temperature + offsets
        # A class with few held-out cases keeps near the rate that it has in training.
        astray = (kind.probabilities(logits).mean(dim=0) / usual + 1e-12).log()
        loss = kind.loss(logits, softened).mean() + astray.square().sum() / len(truth)
        loss.backward()
        return loss

    search.step(misfit)
    temperature, offsets = fitted()
    return temperature.item(), offsets.tolist()
