"""The image side of the dual encoder, with all that is shared. Texts enter as their features."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn.functional import normalize

from vitrail.files import Json
from vitrail.kinds.pooled import PooledKind
from vitrail.language.design import Pairing
from vitrail.models.patch_network import MOST_FRAMES, PatchNetwork
from vitrail.models.preprocessing import Preprocessing
from vitrail.networks.decoding import Layer
from vitrail.networks.text_encoder import TextEncoder

CROSS_ATTENTION = "cross-attention"
_DENIALS = ("no {}.", "there is no {}.")
_ALL_PATCHES, _MOST_SCALE = 1000, 100


class _Projection(nn.Module):
    def __init__(self, features: int, width: int, mlp: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(features, width, bias=False)
        self.mlp: Any = Mlp(features, features, width) if mlp else None
        if self.mlp:  # so that it can start from a published, linear one
            for own in self.mlp.fc2.parameters():
                nn.init.zeros_(own)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            own = self.linear(features) + (self.mlp(features) if self.mlp else 0)
        return normalize(own, dim=-1)


class _Asker(nn.Module):
    """KAD's disease query network. Names do not attend to each other, so each is scored alone."""

    def __init__(self, patches: int, texts: int, width: int, depth: int) -> None:
        super().__init__()
        self.names, self.texts, self.patches = (
            nn.Sequential(nn.Linear(own, width), nn.LayerNorm(width))
            for own in (texts, texts, patches)
        )
        self.layers = nn.ModuleList(Layer(width, 1, 0.1, within=False) for _ in range(depth))
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))

    def forward(self, names: Tensor, tokens: Tensor, bias: Tensor | None) -> Tensor:
        queries = self.names(names).expand(len(tokens), -1, -1)
        layer: Any
        for layer in self.layers:
            queries = layer(queries, [layer.across.source(tokens, bias)])
        logits: Tensor = self.out(queries)[..., 0]
        return logits

    def attention(self, name: Tensor, tokens: Tensor) -> Tensor:
        """Of one name to one case's tokens, as the mean over layers and heads."""
        query, weights = self.names(name)[None, None], []
        layer: Any
        for layer in self.layers:
            source = layer.across.source(tokens[None])
            weights.append(layer.across.scores(layer.norms[-1](query), source).softmax(dim=-1))
            query = layer(query, [source])
        return torch.cat(weights).mean(dim=(0, 1, 2))


class PairedNetwork(PatchNetwork):
    prompts: Tensor  # (findings, texts, features), of those that it scores

    def __init__(
        self, encoder: Any, kind: PooledKind, preprocessing: Preprocessing, plan: Json
    ) -> None:
        design, texts = Pairing(**plan["design"]), plan["text"]["width"]
        super().__init__(encoder, kind, preprocessing, _ALL_PATCHES * bool(design.queries))
        self.design, self.head, mlp = design, nn.Identity(), design.projection == "mlp"
        self.image_projection = _Projection(self.width, design.width, mlp)
        self.text_projection = _Projection(texts, design.width, mlp)
        scale = torch.tensor(-math.log(design.temperature))
        self.log_scale = nn.Parameter(scale, design.learnt_temperature)
        self.asker = (
            _Asker(self.patch_width, texts, design.width, design.queries)
            if design.queries
            else None
        )
        # Only where the reports deny findings has the model learnt what a denial looks like.
        self.stating, self.denying = list(design.prompts), list(_DENIALS) * plan["denials"]
        self.templates = ["{}"] if self.asker else self.stating + self.denying
        self.register_buffer(
            "prompts", torch.zeros(kind.output_count(), len(self.templates), texts)
        )

    def prompts_for(self, text: TextEncoder, names: Sequence[str]) -> Tensor:
        """Each alone, so that a name's score does not depend on the others."""
        prompts = ([own.replace("{}", name) for own in self.templates] for name in names)
        return torch.stack([text.embedded(own) for own in prompts]).to(self.log_scale.device)

    def scale(self) -> Tensor:
        return self.log_scale.exp().clamp(max=_MOST_SCALE)

    def images(self, features: Tensor, owners: Tensor, cases: int) -> Tensor:
        """Each case's place among the texts."""
        places: Tensor = self.image_projection(self.of_cases(features, owners, cases))
        return places

    def decide(
        self, features: Tensor, owners: Tensor, cases: int, prompts: Tensor | None = None
    ) -> Tensor:
        prompts = self.prompts if prompts is None else prompts
        with torch.autocast(features.device.type, enabled=False):
            if self.asker:
                tokens, bias = self.by_case(
                    self.asker.patches(self.patches(features)), owners, cases
                )
                logits: Tensor = self.asker(prompts[:, 0], tokens.flatten(1, 2), bias)
                return logits
            stating, denying = self.text_projection(prompts).tensor_split([len(self.stating)], 1)
            directions = normalize(stating.mean(dim=1), dim=-1)
            if self.denying:
                directions = directions - normalize(denying.mean(dim=1), dim=-1)
            return self.scale() * self.images(features, owners, cases) @ directions.T

    @torch.no_grad()
    def maps(self, features: Tensor, which: int) -> dict[str, Tensor]:
        if not self.asker or len(features) > MOST_FRAMES:
            return {}
        tokens = self.asker.patches(self.patches(features))
        side = round(tokens.shape[1] ** 0.5)
        weights = self.asker.attention(self.prompts[which, 0], tokens.flatten(0, 1))
        return {CROSS_ATTENTION: weights.view(len(features), side, side)}
