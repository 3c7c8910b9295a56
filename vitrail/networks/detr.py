"""DETR (Carion et al., 2020). Its layers are named as in the published checkpoint."""

import math
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from safetensors.torch import load_file
from timm.utils import freeze
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.networks.attention import attend
from vitrail.text import some

QUERIES, _WIDTH, _HEADS = 100, 256, 8
_RENAMED = {
    "model.backbone.conv_encoder.model.": "backbone.",
    "model.encoder.layers.": "encoder.",
    "model.decoder.layers.": "decoder.",
    "model.decoder.": "",
    "model.": "",
    "bbox_predictor.layers.2": "boxes.4",
    "bbox_predictor.layers.1": "boxes.2",
    "bbox_predictor.layers.0": "boxes.0",
}


class Guesses(NamedTuple):
    logits: Tensor  # (batch, queries, classes)
    boxes: Tensor  # (batch, queries, 4): centre, width and height, as shares of the image


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width) for _ in range(4)
        )

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        mixed: Tensor = self.out_proj(
            attend(self.q_proj(query), self.k_proj(key), self.v_proj(value), _HEADS)
        )
        return mixed


class Layer(nn.Module):
    """Post-norm. Places are added to queries and keys, and never to values."""

    def __init__(self, width: int, hidden: int, reads_memory: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(width), nn.LayerNorm(width)
        if reads_memory:
            self.encoder_attn, self.encoder_attn_layer_norm = _Attention(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, places: Tensor, memory: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """`memory` is keys and values."""
        tokens = self.self_attn_layer_norm(tokens + self.self_attn(*[tokens + places] * 2, tokens))
        if memory:
            tokens = self.encoder_attn_layer_norm(
                tokens + self.encoder_attn(tokens + places, *memory)
            )
        mixed: Tensor = self.final_layer_norm(tokens + self.fc2(self.fc1(tokens).relu()))
        return mixed


class Detr(nn.Module):
    """The last of its logits is for no object."""

    def __init__(self, classes: int, weights: Path | None) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet50", num_classes=0, global_pool="")
        self.input_projection = nn.Conv2d(2048, _WIDTH, 1)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(_WIDTH, 2048, reads) for _ in range(6)) for reads in (False, True)
        )
        self.layernorm = nn.LayerNorm(_WIDTH)
        self.query_position_embeddings = nn.Embedding(QUERIES, _WIDTH)
        hidden = [own for _ in range(2) for own in (nn.Linear(_WIDTH, _WIDTH), nn.ReLU())]
        self.boxes, self.classes = (
            nn.Sequential(*hidden, nn.Linear(_WIDTH, 4)),
            nn.Linear(_WIDTH, classes + 1),
        )
        if weights:
            self._load(weights)
        # As its authors do: no batch statistics, and the first stage stays as it is.
        freeze(self.backbone, include_bn_running_stats=True)  # type: ignore[no-untyped-call]
        for stage in ("layer2", "layer3", "layer4"):
            self.backbone.get_submodule(stage).requires_grad_(True)

    def _load(self, path: Path) -> None:
        state = {}
        for name, values in load_file(path).items():
            old = next(filter(name.startswith, _RENAMED), "")
            state[_RENAMED.get(old, "") + name.removeprefix(old)] = values
        for part in ("weight", "bias"):
            if (known := state.get(f"class_labels_classifier.{part}")) is not None:
                # Every class starts as the mean of COCO's, which knows an object from none.
                objects = known[:-1].mean(dim=0, keepdim=True) + 3 * (part == "bias")
                state[f"classes.{part}"] = torch.cat(
                    [objects] * (self.classes.out_features - 1) + [known[-1:]]
                )
        if missing := self.load_state_dict(state, strict=False).missing_keys:
            raise InputError(
                f"{path}: expected weights of detr-resnet-50, but they lack {some(missing)}. "
                "Check train.weights."
            )

    def forward(self, pixels: Tensor) -> tuple[list[Guesses], Tensor]:
        """Each decoder layer's guesses, and an embedding."""
        maps = self.input_projection(
            self.backbone(pixels.contiguous(memory_format=torch.channels_last))
        )
        memory, places = maps.flatten(2).mT, _sines(*maps.shape[2:]).to(maps.device)
        for layer in self.encoder:
            memory = layer(memory, places)
        asked = self.query_position_embeddings.weight.expand(len(pixels), -1, -1)
        tokens, guesses = torch.zeros_like(asked), []
        for layer in self.decoder:
            tokens = layer(tokens, asked, (memory + places, memory))
            with torch.autocast(pixels.device.type, enabled=False):  # bf16 cannot place a box
                read = self.layernorm(tokens.float())
                guesses.append(Guesses(self.classes(read), self.boxes(read).sigmoid()))
        return guesses, memory.float().mean(dim=1)


def _sines(rows: int, columns: int) -> Tensor:
    places = torch.cartesian_prod(*(torch.arange(1, side + 1) / side for side in (rows, columns)))
    angles = 2 * math.pi * places[..., None] / 10_000 ** (torch.arange(_WIDTH // 4) / (_WIDTH // 4))
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
