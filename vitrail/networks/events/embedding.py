"""What is summed into each place of a sequence: its items, and where it lies in time."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag

from vitrail.networks.events.batch import EventBatch
from vitrail.records.design import Design
from vitrail.records.summaries import FEATURES, MEAN, OWN_SCALE
from vitrail.records.tokens import Tokeniser

_BINS, _MOST_ANCESTORS, _MOST_ORDER, _ODE_STEPS = 10, 6, 512, 4


def table(rows: int, width: int, spread: float = 0.3) -> nn.Embedding:
    layer = nn.Embedding(rows, width)
    nn.init.normal_(layer.weight, std=spread)
    return layer


class Items(nn.Module):
    """A code and its value."""

    types: Tensor
    rarity: Tensor
    lines: Tensor  # each code and its ancestors, padded with 0

    def __init__(self, tokeniser: Tokeniser, design: Design) -> None:
        super().__init__()
        self.design, count, width = design, len(tokeniser.names), design.width
        self.code, self.own = table(count, width), min(count, OWN_SCALE)
        if design.window:
            self.register_buffer("rarity", torch.tensor(tokeniser.rarity) ** 2, persistent=False)
        if design.types:
            self.register_buffer("types", torch.tensor(tokeniser.vocabularies), persistent=False)
            self.vocabulary = table(int(tokeniser.vocabularies.max()) + 1, width)
        if design.ancestors:
            lines = [[n, *tokeniser.above(name)] for n, name in enumerate(tokeniser.names)]
            padded = [(own + [0] * _MOST_ANCESTORS)[: 1 + _MOST_ANCESTORS] for own in lines]
            self.register_buffer("lines", torch.tensor(padded), persistent=False)
            self.match = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), nn.Linear(width, 1))
        self.features = 2 * (len(FEATURES) if design.tokens == "codes" else 1)
        if design.values == "bins":
            self.bin, self.own_bin = table(_BINS, width), table((self.own + 1) * _BINS, width, 0.1)
        if design.values == "projection" or design.tokens == "codes":
            spread = 0.03 if design.tokens == "codes" else 0.2
            self.projection = table((self.own + 1) * self.features, width, spread)
            self.shared = nn.Linear(self.features, width)
            self.shared.weight.data *= 0.3

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        design, own = self.design, codes.clamp(max=self.own)
        items: Tensor = self._over_ancestors(codes) if design.ancestors else self.code(codes)
        if design.window:  # among thousands, a rare event must stand out to be learnt from
            items = items * self.rarity[codes, None]
        if design.types:
            items = items + self.vocabulary(self.types[codes])
        if design.values == "bins":
            score = values[:, MEAN if design.tokens == "codes" else 0]
            bins = (_BINS * torch.special.ndtr(score.nan_to_num())).long().clamp(max=_BINS - 1)
            items = (
                items
                + (self.bin(bins) + self.own_bin(own * _BINS + bins)) * ~score.isnan()[:, None]
            )
        if hasattr(self, "projection"):
            if design.values != "projection":  # counts and times are left
                values = values.index_fill(1, torch.arange(MEAN, len(FEATURES)).to(codes), math.nan)
            # Too high and too low may both be bad.
            basis = torch.cat([values, values.abs() - 0.8], dim=1).nan_to_num()
            basis = dropout(basis, design.dropout, self.training)
            rows = own[:, None] * self.features + torch.arange(self.features, device=own.device)
            weights = self.projection.weight
            items = items + embedding_bag(rows, weights, mode="sum", per_sample_weights=basis)
            items = items + self.shared(basis)
        return items

    def _over_ancestors(self, codes: Tensor) -> Tensor:
        """As in GRAM (Choi et al., 2017)."""
        distinct, places = codes.unique(return_inverse=True)
        above = self.code(lines := self.lines[distinct])
        scores = self.match(torch.cat([above, above[:, :1].expand_as(above)], dim=2))
        scores = scores.masked_fill((lines == 0)[..., None], -1e4)
        return (scores.softmax(dim=1) * above).sum(dim=1)[places]  # type: ignore[no-any-return]

    def lasso(self) -> Tensor | float:
        """It drives to zero all weights of a feature that tells nothing."""
        if not (self.design.sparsity and hasattr(self, "projection")):
            return 0
        return (
            self.design.sparsity * (self.projection.weight.square().sum(dim=1) + 1e-8).sqrt().sum()
        )


class Waves(nn.Module):
    """Sines of a time's logarithm: fixed or, with a linear term, learnt (Time2Vec)."""

    def __init__(self, width: int, learnt: bool) -> None:
        super().__init__()
        rates = torch.logspace(-1, 0.7, width // 2).repeat(2)
        self.rates = nn.Parameter(rates, requires_grad=learnt)
        self.phases = nn.Parameter((torch.arange(width) >= width // 2) * math.pi / 2, learnt)
        self.learnt = learnt

    def forward(self, times: Tensor) -> Tensor:
        angles = times.nan_to_num().clamp(min=0).log1p()[..., None] * self.rates + self.phases
        return (
            torch.cat([angles[..., :1], angles[..., 1:].sin()], -1) if self.learnt else angles.sin()
        )


class _Flow(nn.Module):
    """A neural ODE, run by the midpoint rule for the logarithm of a duration."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.start = nn.Parameter(0.3 * torch.randn(width))
        self.slope = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))

    def forward(self, hours: Tensor) -> Tensor:
        step, state = (
            hours.log1p()[..., None] / (2 * _ODE_STEPS),
            self.start.expand(*hours.shape, -1),
        )
        for _ in range(_ODE_STEPS):
            state = state + step * self.slope(state + step / 2 * self.slope(state))
        return state


class Positions(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, width = design, design.width
        wanted = {
            "order": design.order and table(_MOST_ORDER, width, 0.1),
            "segments": design.segments and table(2, width, 0.1),
            "within": design.within and table(_MOST_ORDER, width, 0.1),
            "years": design.age == "embedding" and table(122, width, 0.1),
            "time": design.time == "position" and Waves(width, learnt=False),
            "gap": design.ode and _Flow(width),
            "stay": design.ode and _Flow(width),
        }
        self.added = nn.ModuleDict({name: own for name, own in wanted.items() if own})
        joined = [
            k for k, own in (("age", design.age), ("hours", design.time)) if own == "time2vec"
        ]
        self.joined = nn.ModuleDict({name: Waves(width, learnt=True) for name in joined})
        self.project = nn.Linear(width * (1 + len(joined)), width) if joined else None

    def forward(self, places: Tensor, batch: EventBatch) -> Tensor:
        visits = batch.column("visit").long()
        inputs = {
            "order": visits.clamp(max=_MOST_ORDER - 1),
            "segments": visits % 2,
            "within": batch.column("within").long().clamp(max=_MOST_ORDER - 1),
            "years": (batch.column("age") + 1).nan_to_num().long().clamp(0, 121),
            "time": batch.column("hours"),
        }
        for name, layer in self.added.items():
            places = places + layer(inputs[name] if name in inputs else batch.column(name))
        if self.project:
            waves = (layer(batch.column(name)) for name, layer in self.joined.items())
            places = self.project(torch.cat([places, *waves], dim=2))
        return places
