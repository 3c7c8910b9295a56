"""Layers that read other tokens: the parts of the report writer and of KAD's query network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from timm.layers import Mlp
from torch import Tensor, nn

from vitrail.networks.attention import attend

HIDDEN = -1e4  # added to the score of a token that must not be read


@dataclass(frozen=True)
class Source:
    """Tokens as one attention reads them."""

    keys: Tensor  # (cases, tokens, width)
    values: Tensor
    bias: Tensor | None = None  # (cases or 1, heads or 1, queries or 1, tokens)


class Attention(nn.Module):
    def __init__(self, width: int, slots: int = 0) -> None:
        super().__init__()
        self.heads = max(1, width // 32)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.pair = nn.Linear(width, 2 * width)
        self.slots = nn.Parameter(torch.randn(1, slots, 2 * width) * 0.3) if slots else None

    def source(self, tokens: Tensor, bias: Tensor | None = None) -> Source:
        pairs = self.pair(tokens)
        if self.slots is not None:
            pairs = torch.cat([pairs, self.slots.to(pairs).expand(len(pairs), -1, -1)], dim=1)
            bias = bias if bias is None else nn.functional.pad(bias, (0, self.slots.shape[1]))
        keys, values = pairs.chunk(2, dim=-1)
        return Source(keys, values, bias)

    def forward(self, tokens: Tensor, source: Source) -> Tensor:
        """Several rows in turn may share one case's source, as the beams of a search do."""
        query = self.query(tokens).reshape(len(source.keys), -1, tokens.shape[-1])
        mixed: Tensor = self.out(attend(query, source.keys, source.values, self.heads, source.bias))
        return mixed.view(tokens.shape)

    def scores(self, tokens: Tensor, source: Source) -> Tensor:
        """(cases, heads, queries, tokens), before the softmax."""
        query = self.query(tokens).reshape(len(source.keys), -1, tokens.shape[-1])
        query, keys = (self._by_head(own) for own in (query, source.keys))
        scores: Tensor = query @ keys.mT * query.shape[-1] ** -0.5
        return scores if source.bias is None else scores + source.bias

    def nearest(self, tokens: Tensor, source: Source, count: int) -> Tensor:
        """As `forward`, of each query's best tokens alone."""
        scores = self.scores(tokens, source)
        least = scores.topk(min(count, scores.shape[-1]), sorted=False).values.amin(
            -1, keepdim=True
        )
        weights = scores.masked_fill(scores < least, -torch.inf).softmax(dim=-1)
        mixed: Tensor = self.out(
            (weights @ self._by_head(source.values)).transpose(1, 2).flatten(2)
        )
        return mixed.view(tokens.shape)

    def _by_head(self, tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, -1, (self.heads, -1)).transpose(1, 2)


class Layer(nn.Module):
    """Attention within the tokens, then to each of `sources`, then an MLP. All are pre-norm.

    Several sources share one attention, and each passes a gate of its own (Cornia et al., 2020).
    """

    def __init__(
        self, width: int, sources: int, dropout: float, within: bool = True, slots: int = 0
    ) -> None:
        super().__init__()
        self.within = Attention(width, slots) if within else None
        self.across = Attention(width) if sources else None
        self.gates = nn.ModuleList(
            nn.Linear(2 * width, width) for _ in range(sources * (sources > 1))
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(1 + within + bool(sources)))
        self.mlp, self.drop = Mlp(width, 2 * width), nn.Dropout(dropout)

    def forward(
        self,
        tokens: Tensor,
        sources: Sequence[Source] = (),
        bias: Tensor | None = None,
        cache: list[Tensor] | None = None,
    ) -> Tensor:
        """`cache` has the keys and values of earlier tokens, and is given those of these."""
        if self.within:
            own = self.within.source(normed := self.norms[1](tokens), bias)
            if cache is not None:
                new = (own.keys, own.values)
                cache[:] = (
                    [torch.cat(p, dim=1) for p in zip(cache, new, strict=True)] if cache else new
                )
                own = Source(cache[0], cache[1], bias)
            tokens = tokens + self.drop(self.within(normed, own))
        if self.across:
            normed = self.norms[-1](tokens)
            read = [self.across(normed, source) for source in sources]
            for n, gate in enumerate(self.gates):
                read[n] = (
                    read[n] * gate(torch.cat([normed, read[n]], -1)).sigmoid() * len(read) ** -0.5
                )
            tokens = tokens + self.drop(sum(read[1:], read[0]))
        mixed: Tensor = tokens + self.drop(self.mlp(self.norms[0](tokens)))
        return mixed
