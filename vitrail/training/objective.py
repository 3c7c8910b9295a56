"""What the loop minimises, and the supervised case of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.data.store import group_column
from vitrail.kinds.base import Kind
from vitrail.kinds.pooled import PooledKind
from vitrail.models.attacks import climbed
from vitrail.models.network import Network
from vitrail.networks.backbone import has_patch_tokens
from vitrail.stats.scored import Floats
from vitrail.training.augment import DRAWS, TokenDrop, augment, patches_kept
from vitrail.training.feed import Batch
from vitrail.training.plan import Plan
from vitrail.training.team import Team

DROP_UNTIL = 0.85  # of the schedule; the rest shows whole images, as prediction will
_SMALLEST_GROUP = 20  # a smaller one is weighted as if it had this many cases
_ANSWER_RATE, _UNMIXED = 0.4, 0.1
_ATTACK_WARM_UP = 0.3  # of the schedule
_DRO_RATE, _DRO_MEMORY = 0.02, 0.95


class Objective(nn.Module):
    """`forward(batch, done)` gives the mean loss. `done` is the share of the schedule.

    A GPU replays `forward` without Python, so it may change nothing but tensors, in place.
    """

    draws = 0  # random numbers that the feed gives it for each frame
    uses_all_weights = True  # in every step
    replayable = True  # it keeps to that
    least_cases = 1  # that go through together

    def __init__(self, network: Any, plan: Plan) -> None:
        super().__init__()
        self.network, self.plan = network, plan

    def matrices(self) -> set[Tensor]:
        """The weights that Muon may update."""
        return {own.weight for own in self.network.encoder.modules() if type(own) is nn.Linear}

    def slow_weights(self) -> set[Tensor]:
        """Pretrained ones outside the encoder, which learn at a fraction of its rate."""
        return set()

    def stepped(self, done: float, team: Team) -> None:
        """Called after each update of the weights."""


class CaseWise(Objective):
    def losses(self, batch: Batch, done: float) -> Tensor:
        """One for each case."""
        raise NotImplementedError

    def forward(self, batch: Batch, done: float) -> Tensor:
        return self.losses(batch, done).mean()


class OnViews(Objective):
    """Of a pooled network, which sees augmented frames."""

    views = 1
    network: Network

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__(network, plan)
        self.patches = 0
        if has_patch_tokens(encoder := network.encoder):
            encoder.patch_drop = TokenDrop(encoder.num_prefix_tokens)
            self.patches = encoder.patch_embed.num_patches
        self.draws = self.views * (DRAWS + self.patches)

    def view(self, batch: Batch, dropped: float, which: int = 0, crop: float = 0) -> Tensor:
        """Augmented frames. The encoder's next pass leaves out a share of their patches."""
        noise = batch.noise.chunk(self.views, dim=1)[which]
        if self.patches:
            kept = patches_kept(noise[:, DRAWS:], dropped) if dropped else None
            self.network.encoder.patch_drop.kept = kept
        with torch.autocast(noise.device.type, enabled=False):  # bf16 cannot place a pixel
            return augment(batch.frames, noise[:, :DRAWS], self.plan, crop)


def group_codes(table: pd.DataFrame, attributes: list[str]) -> Any:
    """A number for each combination of attributes."""
    return table.groupby([group_column(name) for name in attributes]).ngroup().to_numpy()


def sampling_weights(table: pd.DataFrame, kind: Kind, plan: Plan, attributes: list[str]) -> Floats:
    """A case is drawn by its rarest class and, if groups are to count alike, by its group."""
    strata = kind.strata(table.target).to_numpy()
    has = np.column_stack([strata, ~strata.any(axis=1)])
    weights = np.where(has, has.sum(axis=0), np.inf).min(axis=1) ** -(
        plan.balance * kind.rebalanced
    )
    if plan.groups != "none":
        codes = group_codes(table, attributes)
        sizes = np.bincount(codes)
        weights *= (np.minimum(1, sizes / _SMALLEST_GROUP) / np.bincount(codes, weights))[codes]
    return np.asarray(weights / weights.mean())


class EarlierAnswers(nn.Module):
    """Self-distillation: targets move towards a running mean of the model's answers for each case.

    That is temporal ensembling (Laine and Aila, 2017), with a weight that grows over the run.
    """

    answers: Tensor
    seen: Tensor  # in this step: the sum of each case's answers, and their number
    share: Tensor

    def __init__(self, targets: Tensor) -> None:
        super().__init__()
        self.register_buffer("answers", targets.clone())
        self.register_buffer("share", torch.zeros(()))
        self.register_buffer("seen", nn.functional.pad(0 * targets, (0, 1)), persistent=False)

    def soften(self, targets: Tensor, cases: Tensor) -> Tensor:
        return targets.lerp(self.answers[cases], self.share)

    def note(self, cases: Tensor, answers: Tensor, counts: Tensor) -> None:
        self.seen.index_add_(
            0, cases, nn.functional.pad(answers, (0, 1), value=1) * counts[:, None]
        )

    def stepped(self, share: float, team: Team) -> None:
        sums, counts = team.add_up(self.seen).tensor_split([-1], dim=1)
        self.answers.lerp_(sums / counts.clamp(min=1), _ANSWER_RATE * counts.sign())
        self.seen.zero_()
        self.share.fill_(share)


def _mixed(partners: Tensor, share: Tensor, values: Tensor) -> Tensor:
    return values.lerp(values[partners], share.view(-1, *[1] * (values.ndim - 1)))


class Supervised(OnViews, CaseWise):
    targets: Tensor

    def __init__(self, network: Network, plan: Plan, kind: PooledKind, table: pd.DataFrame) -> None:
        super().__init__(network, plan)
        self.kind, self.replayable = kind, self.replayable and not plan.adversarial
        targets = torch.from_numpy(kind.encode(table.target))
        self.register_buffer("targets", targets, persistent=False)
        self.earlier = EarlierAnswers(targets) if plan.distillation and kind.softens else None

    def losses(self, batch: Batch, done: float) -> Tensor:
        targets, mix = self.targets[batch.cases], None
        if batch.frames.ndim == 2:
            return self.case_losses(self.outputs(batch.frames, batch, None), targets)
        frames = self.view(batch, self.plan.token_drop * (done < DROP_UNTIL))
        share = targets.new_zeros(len(targets))
        if self.earlier:
            targets = self.earlier.soften(targets, batch.cases)
        if self.plan.mixup:
            # Zhang et al. (2018), with neighbours as partners so that no process needs another.
            partners = (torch.arange(len(frames), device=frames.device) ^ 1) % len(frames)
            share = batch.noise[:, DRAWS - 1] ** (1 / self.plan.mixup) / 2
            mix = partial(_mixed, partners, share)
            frames, targets = mix(frames), mix(targets)
        if self.plan.adversarial:
            frames = self._worse(frames, batch, targets, done)
        outputs = self.outputs(self.network.encode(frames), batch, mix)
        if self.earlier:
            self.earlier.note(
                batch.cases, self.kind.probabilities(outputs.detach()), share < _UNMIXED
            )
        return self.case_losses(outputs, targets)

    def _worse(self, frames: Tensor, batch: Batch, targets: Tensor, done: float) -> Tensor:
        """One step from a random start (Wong et al., 2020). It grows, or learning never starts."""

        def losses(own: Tensor) -> Tensor:
            return self.case_losses(self.outputs(self.network.encode(own), batch, None), targets)

        levels = self.plan.adversarial * min(1, done / _ATTACK_WARM_UP)
        start = (frames + levels * (2 * torch.rand_like(frames) - 1)).clamp(0, 255)
        return climbed(losses, frames, start, levels, 1.25 * levels)[0]

    def outputs(
        self, features: Tensor, batch: Batch, mix: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        return self.network.decide(features, batch.owners, len(batch.cases))

    def case_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.kind.loss(outputs, targets)

    def stepped(self, done: float, team: Team) -> None:
        if self.earlier:
            self.earlier.stepped(self.plan.distillation * done, team)


class GroupRobust(Objective):
    """Group DRO (Sagawa et al., 2020): weight moves to the groups whose loss is highest."""

    groups: Tensor
    drawn: Tensor
    emphasis: Tensor  # the logarithm of each group's weight, less that of how often it is drawn
    running: Tensor  # (2, groups): decayed sums of losses, and of cases
    seen: Tensor  # the same, in this step

    def __init__(self, inner: CaseWise, codes: Any, weights: Any) -> None:
        super().__init__(inner.network, inner.plan)
        self.inner, self.draws, self.uses_all_weights = inner, inner.draws, inner.uses_all_weights
        self.replayable, self.least_cases = inner.replayable, inner.least_cases
        drawn = torch.from_numpy(np.bincount(codes, weights) / weights.sum()).float()
        self.register_buffer("groups", torch.tensor(codes), persistent=False)
        self.register_buffer("drawn", drawn, persistent=False)
        self.register_buffer("emphasis", torch.zeros_like(drawn))
        self.register_buffer("running", torch.zeros(2, len(drawn)))
        self.register_buffer("seen", torch.zeros(2, len(drawn)), persistent=False)

    def matrices(self) -> set[Tensor]:
        return self.inner.matrices()

    def slow_weights(self) -> set[Tensor]:
        return self.inner.slow_weights()

    def forward(self, batch: Batch, done: float) -> Tensor:
        losses, groups = self.inner.losses(batch, done), self.groups[batch.cases]
        seen = torch.stack([losses.detach(), torch.ones_like(losses)])
        self.seen.index_add_(1, groups, seen)
        weights = self.emphasis.exp()
        return (losses * weights[groups] / (weights * self.drawn).sum()).mean()

    def stepped(self, done: float, team: Team) -> None:
        self.inner.stepped(done, team)
        self.running.mul_(_DRO_MEMORY).add_(team.add_up(self.seen))
        self.seen.zero_()
        overall = self.running[0].sum() / self.running[1].sum()
        # A group that was seldom seen is taken to be like the rest.
        excess = (self.running[0] + 5 * overall) / (self.running[1] + 5) - overall
        self.emphasis.add_(_DRO_RATE * excess / overall.clamp(min=0.05)).clamp_(-2, 2)
