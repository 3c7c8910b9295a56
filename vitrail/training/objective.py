"""What the loop minimises, and the supervised case of it."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from vitrail.data.store import group_column
from vitrail.kinds.base import Kind
from vitrail.models.backbone import has_patch_tokens
from vitrail.models.network import Network
from vitrail.stats.binary import Floats
from vitrail.training.augment import DRAWS, TokenDrop, augment, patches_kept
from vitrail.training.feed import Batch
from vitrail.training.plan import Plan
from vitrail.training.team import Team

DROP_UNTIL = 0.85  # of the schedule; the rest shows whole images, as prediction will
_SMALLEST_GROUP = 20  # a smaller one is weighted as if it had this many cases
_DRO_RATE, _DRO_MEMORY = 0.02, 0.95


class Objective(nn.Module):
    """`forward(batch, done)` gives the mean loss. `done` is the share of the schedule."""

    views = 1

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__()
        self.network, self.plan, self.patches = network, plan, 0
        if has_patch_tokens(encoder := network.encoder):
            encoder.patch_drop = TokenDrop(encoder.num_prefix_tokens)
            self.patches = encoder.patch_embed.num_patches

    @property
    def draws(self) -> int:
        return self.views * (DRAWS + self.patches)

    def view(self, batch: Batch, dropped: float, which: int = 0, crop: float = 0) -> Tensor:
        """Augmented frames. The encoder's next pass leaves out a share of their patches."""
        noise = batch.noise.chunk(self.views, dim=1)[which]
        if self.patches:
            kept = patches_kept(noise[:, DRAWS:], dropped) if dropped else None
            self.network.encoder.patch_drop.kept = kept
        with torch.autocast(noise.device.type, enabled=False):  # bf16 cannot place a pixel
            return augment(batch.frames, noise[:, :DRAWS], self.plan, crop)

    def stepped(self, done: float, team: Team) -> None:
        """Called after each update of the weights."""


def group_codes(table: pd.DataFrame, attributes: list[str]) -> Any:
    """A number for each combination of attributes."""
    return table.groupby([group_column(name) for name in attributes]).ngroup().to_numpy()


def sampling_weights(table: pd.DataFrame, kind: Kind, plan: Plan, attributes: list[str]) -> Floats:
    """A case is drawn by its rarest class and, if groups are to count alike, by its group."""
    strata = kind.strata(table.target).to_numpy()
    has = np.column_stack([strata, ~strata.any(axis=1)])
    weights = np.where(has, has.sum(axis=0), np.inf).min(axis=1) ** -plan.balance
    if plan.groups != "none":
        codes = group_codes(table, attributes)
        sizes = np.bincount(codes)
        weights *= (np.minimum(1, sizes / _SMALLEST_GROUP) / np.bincount(codes, weights))[codes]
    return np.asarray(weights / weights.mean())


class Supervised(Objective):
    targets: Tensor

    def __init__(self, network: Network, plan: Plan, kind: Kind, table: pd.DataFrame) -> None:
        super().__init__(network, plan)
        self.kind = kind
        targets = torch.from_numpy(kind.encode(table.target))
        self.register_buffer("targets", targets, persistent=False)

    def losses(self, batch: Batch, done: float) -> Tensor:
        network, targets = self.network, self.targets[batch.cases]
        if batch.frames.ndim == 2:
            return self.kind.loss(network.decide(batch.frames, batch.owners, len(targets)), targets)
        frames = self.view(batch, self.plan.token_drop * (done < DROP_UNTIL))
        if not self.plan.mixup:
            return self.kind.loss(network(frames, batch.owners, len(targets)), targets)
        # Mixup (Zhang et al., 2018), with neighbours as partners so that no process needs another.
        partners = (torch.arange(len(frames), device=frames.device) ^ 1).clamp(max=len(frames) - 1)
        share = batch.noise[:, DRAWS - 1] ** (1 / self.plan.mixup) / 2
        outputs = network(
            frames.lerp(frames[partners], share.view(-1, 1, 1, 1)), batch.owners, len(targets)
        )
        return self.kind.loss(outputs, targets).lerp(
            self.kind.loss(outputs, targets[partners]), share
        )

    def forward(self, batch: Batch, done: float) -> Tensor:
        return self.losses(batch, done).mean()


class GroupRobust(Supervised):
    """Group DRO (Sagawa et al., 2020): weight moves to the groups whose loss is highest."""

    groups: Tensor
    drawn: Tensor
    emphasis: Tensor  # the logarithm of each group's weight, less that of how often it is drawn
    running: Tensor  # (2, groups): decayed sums of losses, and of cases

    def __init__(
        self,
        network: Network,
        plan: Plan,
        kind: Kind,
        table: pd.DataFrame,
        codes: Any,
        weights: Any,
    ) -> None:
        super().__init__(network, plan, kind, table)
        drawn = torch.from_numpy(np.bincount(codes, weights) / weights.sum()).float()
        self.register_buffer("groups", torch.tensor(codes), persistent=False)
        self.register_buffer("drawn", drawn, persistent=False)
        self.register_buffer("emphasis", torch.zeros_like(drawn))
        self.register_buffer("running", torch.zeros(2, len(drawn)))
        self._seen: list[Tensor] = []

    def forward(self, batch: Batch, done: float) -> Tensor:
        losses, groups = self.losses(batch, done), self.groups[batch.cases]
        seen = torch.stack([losses.detach(), torch.ones_like(losses)])
        self._seen.append(torch.zeros_like(self.running).index_add(1, groups, seen))
        weights = self.emphasis.exp()
        return (losses * weights[groups] / (weights * self.drawn).sum()).mean()

    def stepped(self, done: float, team: Team) -> None:
        self.running.mul_(_DRO_MEMORY).add_(team.add_up(torch.stack(self._seen).sum(dim=0)))
        self._seen.clear()
        overall = self.running[0].sum() / self.running[1].sum()
        # A group that was seldom seen is taken to be like the rest.
        excess = (self.running[0] + 5 * overall) / (self.running[1] + 5) - overall
        self.emphasis.add_(_DRO_RATE * excess / overall.clamp(min=0.05)).clamp_(-2, 2)
