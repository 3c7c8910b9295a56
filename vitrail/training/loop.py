"""The training loop: one for every objective, device and number of processes."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.networks.device import computing
from vitrail.progress import progress
from vitrail.training.feed import Batch, Feed
from vitrail.training.graph import GraphedStep
from vitrail.training.journal import Journal
from vitrail.training.objective import DROP_UNTIL, Objective
from vitrail.training.optimiser import Optimiser, rate_at
from vitrail.training.pace import Pace

log = logging.getLogger(__name__)

_POINTS, _MOST_STEPS_APART = 40, 500  # at a point, the weights are checked and may be saved
_LEAST_STEPS_APART = {"cpu": 1, "cuda": 30}  # a GPU stands still at a point
_MOST_RECOVERIES = 3
_COPY_SHARE = 0.01  # of a GPU's memory, for the weights; up to seven times that is kept
_NOISE = 0.005  # an earlier checkpoint must be better by this, since later ones usually are

Curves = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class Validation:
    run: Callable[[], tuple[dict[str, float], Any]]  # figures with a `score`, and outputs
    share_of_step: float = 0  # about what it costs, in steps
    seconds: float = 0  # or in time


class Loop:
    def __init__(
        self, name: str, objective: Objective, feed: Feed, journal: Journal, curves: Curves
    ) -> None:
        self.name, self.feed, self.journal, self.curves = name, feed, journal, curves
        self.team, self.plan = feed.team, objective.plan
        self.objective = objective.to(self.team.device)
        self.optimiser = Optimiser(objective)
        self.model = self.team.share(
            _compiled(objective, self.plan.compile), objective.uses_all_weights
        )
        self.graph = GraphedStep(self.optimiser.parameters)
        alone_on_gpu = self.team.device.type == "cuda" and self.team.size == 1
        self.graph.possible = alone_on_gpu and feed.even and objective.replayable
        self.state: Json = {"recoveries": 0, "parts": 1, "best": None, "working": 0.0}

    def run(self, pace: Pace, validation: Validation | None) -> Json:
        """Leaves the best weights in the objective. Returns what was reached."""
        if saved := self.team.agree(self.journal.read(self.name)):
            self.state = saved["state"]
            pace = Pace(pace.steps, saved["seconds"], pace.replay, saved["realised"])
            if pace.done < 1:
                log.info("  Resuming %s at step %s.", self.name, len(pace.realised))
                self._restore(saved["weights"])
        if pace.done < 1:
            self.advance(pace, validation)
        best, steps = self.state["best"], len(pace.realised)
        self.objective.load_state_dict(best["weights"])
        return {key: best[key] for key in ("figures", "outputs")} | {
            "steps": steps,
            "best_step": best["step"],
            "cases_per_second": steps * self.feed.size / self.state["working"],
            "recoveries": self.state["recoveries"],
            "schedule": pace.realised,
        }

    def advance(self, pace: Pace, validation: Validation | None) -> None:
        """As far as the pace goes. Leaves the latest weights in the objective."""
        try:
            self._train(pace, validation)
        except RuntimeError as error:
            if _is_out_of_memory(error):
                raise self._no_room() from None
            raise
        finally:
            self.graph.forget()

    def _train(self, pace: Pace, validation: Validation | None) -> None:
        self.objective.train()
        good, losses, since = self._snapshot(learnt=pace.done > 0), [], time.monotonic()
        reserve, start = 0.0, len(pace.realised)
        with progress(self.name, 100) as bar:
            for step, batch in enumerate(self.feed.batches(start), start=start + 1):
                before = pace.done
                rate = rate_at(before) / 2 ** self.state["recoveries"]
                losses.append(self._step(batch, step, before, rate))
                done = self.team.agree(pace.after_step(reserve))
                pace.realised.append(done)
                check = any(before < share <= done for share in [*self.plan.checks, 1])
                at_point = int(done * _POINTS) > int(before * _POINTS)
                at_point &= len(losses) >= _LEAST_STEPS_APART[self.team.device.type]
                if not (check or at_point or done >= pace.until or step % _MOST_STEPS_APART == 0):
                    continue
                # Only here does the host wait for the device.
                loss, steps = torch.stack(losses).mean().item(), len(losses)
                seconds = time.monotonic() - since
                self.state["working"] += seconds
                if validation and step > start + steps:
                    reserve = validation.seconds + validation.share_of_step * seconds / steps
                if not (sound := nn.utils.get_total_norm(self.optimiser.parameters).isfinite()):
                    self._recover(good, step, done)
                self.curves(
                    step, {"train_loss": loss, "learning_rate": self.plan.learning_rate * rate}
                )
                if check:
                    self._check(step, validation)
                good = (
                    None if done >= pace.until else self._snapshot(learnt=True) if sound else good
                )
                if done >= 1 or self.journal.due:
                    progress_ = {"seconds": pace.seconds, "realised": pace.realised}
                    self.journal.write(
                        self.name, progress_ | {"state": self.state, "weights": good}
                    )
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update(100 * done - bar.n)
                losses, since = [], time.monotonic()
                if done >= pace.until:
                    return

    def _step(self, batch: Batch, step: int, done: float, rate: float) -> Tensor:
        late = bool(self.plan.token_drop) and done >= DROP_UNTIL
        while True:
            # Dropout, too, must repeat in a resumed run.
            torch.default_generator.manual_seed(
                hash((self.feed.seed, step, self.team.rank)) % 2**32
            )
            try:
                loss = self.graph(partial(self._gradients, done=done, late=late), batch, late)
                break
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
            self._make_room(batch)
        self.optimiser.step(rate)
        self.objective.stepped(done, self.team)
        return loss

    def _gradients(self, batch: Batch, done: float, late: bool) -> Tensor:
        losses = []
        for part in batch.split(self.state["parts"]):
            # The last steps show every patch, and are too few to pay for compiling that shape.
            with (
                computing(self.team.device, self.plan.precision),
                _eager(late and self.plan.compile),
            ):
                loss = self.model(part, done) * (len(part.ends) / len(batch.ends))
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _make_room(self, batch: Batch) -> None:
        self.objective.zero_grad()
        self.graph.forget()
        torch.cuda.empty_cache()
        # The other processes are half-way through exchanging gradients, and cannot start again.
        most = len(batch.ends) // self.objective.least_cases
        if self.state["parts"] >= most or self.team.size > 1:
            raise self._no_room()
        self.state["parts"] = min(most, 2 * self.state["parts"])
        log.info("  Out of memory. Going on with each batch in %s parts.", self.state["parts"])

    def _no_room(self) -> InputError:
        return InputError(
            f"Training ran out of memory on {self.team.device}, at {self.plan.image_size} px. "
            "Lower train.image_size or train.batch_size, or use a smaller train.model."
        )

    def _recover(self, good: Any, step: int, done: float) -> None:
        self.state["recoveries"] += 1
        if self.state["recoveries"] > _MOST_RECOVERIES or (done >= 1 and not good["learnt"]):
            raise InputError(
                f"Training diverged by step {step}: the weights are not numbers, even at a lower "
                f"rate. Set train.learning_rate below {self.plan.learning_rate / 8:.2g}, or "
                "train.precision to float32."
            )
        log.warning("  Training diverged by step %s. Going back, at half the rate.", step)
        self._restore(deepcopy(good))

    def _check(self, step: int, validation: Validation | None) -> None:
        figures: dict[str, float] = {}
        outputs = None
        if validation:
            with _eager(self.plan.compile):  # too short to pay for a compilation
                figures, outputs = self.team.agree(validation.run())
            self.objective.train()
            self.curves(step, {f"validation_{name}": value for name, value in figures.items()})
        best, score = self.state["best"], figures.get("score", math.nan)
        if best is None or not score < best["top"] - _NOISE:
            weights = self._copied(self.objective.state_dict())
            top = score if best is None or not best["top"] > score else best["top"]
            own = {"step": step, "figures": figures, "outputs": outputs, "weights": weights}
            self.state["best"] = own | {"top": top}

    def _snapshot(self, learnt: bool) -> Any:
        state = {"objective": self.objective.state_dict(), "optimiser": self.optimiser.state()}
        return self._copied(state) | {"learnt": learnt}

    def _copied(self, state: Any) -> Any:
        """A copy to the host takes as long as several steps, so a roomy GPU keeps its own."""
        device, size = self.team.device, sum(p.nbytes for p in self.objective.parameters())
        room = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory
        device = device if size < _COPY_SHARE * room else torch.device("cpu")
        return tree_map_only(Tensor, lambda tensor: tensor.to(device, copy=True), state)

    def _restore(self, snapshot: Any) -> None:
        self.objective.load_state_dict(snapshot["objective"])
        self.optimiser.restore(snapshot["optimiser"])


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _compiled(objective: Objective, wanted: bool) -> Objective:
    """Blocks are all alike, so compiling one compiles all."""
    for module in objective.network.encoder.modules():
        if wanted and type(module).__name__.endswith(("Block", "Bottleneck")):
            module.compile()
    return objective


def _eager(wanted: bool) -> Any:
    return torch.compiler.set_stance("force_eager") if wanted else nullcontext()
