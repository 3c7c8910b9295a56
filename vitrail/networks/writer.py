"""The one encoder-decoder from patches to words. The named report models are its options."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vitrail.language.design import Writing
from vitrail.networks.attention import Places, centres
from vitrail.networks.decoding import HIDDEN, Attention, Layer, Source

Cache = list[list[Tensor]]  # for each decoder layer


@dataclass(frozen=True)
class Context:
    """All that the decoder reads of some cases. It is the same for every word."""

    sources: list[list[Source]]  # for each layer
    memory: Source | None
    response: Tensor | None  # the memory's, to each case's patches


class Writer(nn.Module):
    links: Tensor

    def __init__(self, design: Writing, features: int, words: int, links: Tensor) -> None:
        """`links` says which findings are related: (findings, findings)."""
        super().__init__()
        self.design, width, depth = design, design.width, design.depth
        self.register_buffer("links", torch.where(links, 0, HIDDEN), persistent=False)
        self.patches, self.places = nn.Linear(features, width), Places(2, width)
        self.geometry = (
            nn.Sequential(Places(2, width), nn.GELU(), nn.Linear(width, width // 32))
            if design.geometry
            else None
        )
        self.encoder = nn.ModuleList(
            Layer(width, 0, design.dropout, slots=design.slots) for _ in range(depth)
        )
        self.encoded = nn.LayerNorm(width)
        # By decoder layer, the encoder layers that it reads. The graph comes after those.
        self.wiring = [
            {"last": [depth - 1], "level": [n], "meshed": list(range(depth)), "u": [depth - 1 - n]}[
                design.wiring
            ]
            for n in range(depth)
        ] + [[depth - 1, depth]] * design.knowledge
        self.decoder = nn.ModuleList(Layer(width, len(own), design.dropout) for own in self.wiring)
        self.words, self.order = nn.Embedding(words, width), nn.Embedding(design.length + 1, width)
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))
        if rows := design.memory or design.prototypes * (len(links) + 1):
            self.rows = nn.Parameter(torch.randn(rows, width * (1 + bool(design.prototypes))))
            self.row_mix, self.reader = nn.Linear(self.rows.shape[1], width), Attention(width)
        if design.knowledge:
            self.nodes = nn.Parameter(torch.randn(2, len(links), width))
            self.graph = Layer(width, 0, design.dropout)

    def context(
        self, patches: Tensor, bias: Tensor | None, chances: Tensor, labels: Tensor
    ) -> Context:
        """`patches` is (cases, frames, tokens, features): a whole frame's, and then its grid's.

        `chances` are the classifier's, and `labels` choose among the prototypes.
        """
        side, frames = round((patches.shape[2] - 1) ** 0.5), patches.shape[1]
        places = nn.functional.pad(
            centres((side, side), patches.device).flatten(0, 1), (0, 0, 1, 0)
        )
        tokens = (self.patches(patches) + self.places(places)).flatten(1, 2)
        memory, response, within = self._memory(labels), None, bias
        if memory:
            read = self.reader.nearest(tokens, memory, self.design.nearest)
            tokens, response = tokens + read, read[:, 0]
        if self.geometry:
            apart = self.geometry((places[:, None] - places) / 2).permute(2, 0, 1)
            within = apart.repeat(1, frames, frames)[None] + (0 if bias is None else bias)
        levels: list[tuple[Tensor, Tensor | None]] = []
        for layer in self.encoder:
            tokens = layer(tokens, bias=within)
            levels.append((self.encoded(tokens), bias))
        if self.design.knowledge:
            nodes = self.nodes[0] * chances[..., None] + self.nodes[1] * (1 - chances[..., None])
            levels.append((self.encoded(self.graph(nodes, bias=self.links[None, None])), None))
        wired: Any = zip(self.decoder, self.wiring, strict=True)
        sources = [[layer.across.source(*levels[n]) for n in own] for layer, own in wired]
        return Context(sources, memory, response)

    def _memory(self, labels: Tensor) -> Source | None:
        design, bias = self.design, None
        if not (design.memory or design.prototypes):
            return None
        own = self.reader.source(self.row_mix(self.rows)[None])
        if design.prototypes:
            allowed = with_none(labels).repeat_interleave(design.prototypes, dim=1)
            bias = torch.where(allowed, 0, HIDDEN)[:, None, None]
        keys, values = (
            part.expand(len(labels) if design.prototypes else 1, -1, -1)
            for part in (own.keys, own.values)
        )
        return Source(keys, values, bias)

    def states(
        self, words: Tensor, context: Context, cache: Cache | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """After each word, and the memory's response to it. A cache takes the last word alone."""
        start, count = cache[0][0].shape[1] if cache and cache[0] else 0, words.shape[1]
        tokens, response = self.words(words) + self.order.weight[start : start + count], None
        if context.memory:
            tokens = tokens + (
                response := self.reader.nearest(tokens, context.memory, self.design.nearest)
            )
        later = tokens.new_full((1, 1, count, count), HIDDEN).triu(1) if count > 1 else None
        for n, (layer, sources) in enumerate(zip(self.decoder, context.sources, strict=True)):
            tokens = layer(tokens, sources, later, cache and cache[n])
        return tokens, response

    def new_cache(self) -> Cache:
        return [[] for _ in self.decoder]

    def next_word(self, words: Tensor, context: Context, cache: Cache | None) -> Tensor:
        """Log probabilities, after each row of `words`."""
        states = self.states(words[:, -1:] if cache else words, context, cache)[0]
        logits: Tensor = self.out(states[:, -1])
        return logits.float().log_softmax(dim=-1)


def with_none(labels: Tensor) -> Tensor:
    """With a last column for the cases that have no finding."""
    return torch.cat([labels, ~labels.any(dim=1, keepdim=True)], dim=1)
