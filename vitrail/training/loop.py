"""The training loop. Its schedule follows the clock or the step count, whichever ends first."""

import math
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.models.device import has_bf16
from vitrail.progress import progress
from vitrail.training.augment import augment
from vitrail.training.recipe import Recipe

MAX_EPOCHS = 40  # of a timed run: small data is memorised by then, however much time is left
_MIN_STEP_LIMIT = 300
_LEAST_SHARE = 0.5  # of max_minutes
_WARM_UP = 0.1
_HEAD_RATE = 10  # new layers learn this much faster than pretrained ones
_WEIGHT_DECAY = 0.05
_CURVE_POINTS = 40
_CHECKS = (0.4, 0.6, 0.8, 1.0)  # shares of the schedule after which the model is validated

Curves = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class Fitted:
    steps: int
    best_step: int
    images_per_second: float


def fit(
    network: nn.Module,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    images: Tensor,
    targets: Tensor,
    validate: Callable[[], tuple[float, dict[str, float]]],
    recipe: Recipe,
    deadline: float,
    curves: Curves,
) -> Fitted:
    """Train until `deadline` (of `time.monotonic`), and leave the best weights in `network`.

    `validate` gives the score that the weights are chosen on, and values for the curves.
    """
    device = next(network.parameters()).device
    batch_size = min(recipe.batch_size, len(images))
    limit = recipe.steps or max(_MIN_STEP_LIMIT, MAX_EPOCHS * len(images) // batch_size)
    optimiser = _optimiser(network, recipe)
    generator = torch.Generator(device).manual_seed(recipe.seed)
    precision = torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device))

    started = time.monotonic()
    if recipe.max_minutes:  # a slow start must not leave the model untrained
        deadline = max(deadline, started + _LEAST_SHARE * 60 * recipe.max_minutes)
    checks, checking = list(_CHECKS), 0.0
    best: tuple[float, int, dict[str, Tensor]] | None = None
    losses: list[Tensor] = []
    done, points = 0.0, 0
    with progress("training", 100) as bar:
        for step, chosen in enumerate(_batches(images, batch_size, recipe.seed), start=1):
            rate = _rate(max(done, 0.5 / limit))
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate
            network.train()
            batch = augment(images[chosen].to(device), recipe.mirror, generator)
            with precision:
                outputs = network(batch)
            loss = loss_of(outputs.float(), targets[chosen].to(device))
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.detach())

            # Time for the last validation is held back once the first has shown what it costs.
            reserve = checking / max(1, len(_CHECKS) - len(checks))
            by_clock = (time.monotonic() - started) / max(deadline - reserve - started, 1e-9)
            done = min(1.0, max(done, step / limit, by_clock))
            if int(done * _CURVE_POINTS) > points:  # reading the loss waits for the device
                points, mean = int(done * _CURVE_POINTS), torch.stack(losses).mean().item()
                if not math.isfinite(mean):
                    raise InputError(
                        f"Training diverged by step {step}: the loss is not a number. "
                        f"Lower train.learning_rate from {recipe.learning_rate:g}."
                    )
                losses.clear()
                curves(step, {"train_loss": mean, "learning_rate": recipe.learning_rate * rate})
                bar.set_postfix_str(f"loss {mean:.3f}", refresh=False)
                bar.update(100 * done - bar.n)
            if done >= checks[0]:
                checks = [share for share in checks if share > done]
                before = time.monotonic()
                with precision:
                    score, values = validate()
                curves(step, values)
                if best is None or not score < best[0]:
                    best = score, step, deepcopy(network.state_dict())
                checking += time.monotonic() - before
                if not checks:
                    break
    assert best is not None
    network.load_state_dict(best[2])
    return Fitted(step, best[1], step * batch_size / (time.monotonic() - started - checking))


def _rate(done: float) -> float:
    """Linear warm-up, then cosine decay to zero."""
    if done < _WARM_UP:
        return done / _WARM_UP
    return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


def _batches(images: Tensor, batch_size: int, seed: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        order = torch.randperm(len(images), generator=generator).to(images.device)
        yield from order[: len(images) // batch_size * batch_size].split(batch_size)


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        peak = recipe.learning_rate * (_HEAD_RATE if ".head" in name else 1)
        exempt = parameter.ndim < 2 or name.endswith(("pos_embed", "_token"))
        groups.setdefault((peak, 0 if exempt else _WEIGHT_DECAY), []).append(parameter)
    settings = [{"params": p, "peak": k[0], "weight_decay": k[1]} for k, p in groups.items()]
    return torch.optim.AdamW(settings, fused=True)
