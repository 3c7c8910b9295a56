"""Encoders, which turn a frame into a vector: any of timm's, and MONAI's ViT for volumes."""

import re
import sys
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any, cast

import timm
import torch
from safetensors.torch import load_file
from timm.layers import PatchEmbed
from timm.models import PretrainedCfg, VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from vitrail.errors import InputError
from vitrail.networks import hub
from vitrail.networks.pins import WEIGHTS
from vitrail.text import did_you_mean, some

VOLUME_VIT, DETR = "monai_vit", "detr-resnet-50"
_VOLUME_PATCH = 8
# These families are built for one size, and it may be any.
_RESIZABLE = ["vision_transformer", "vision_transformer_hybrid", "deit", "beit", "eva"]
_RESIZABLE += ["swin_transformer", "swin_transformer_v2"]


def describe(name: str) -> PretrainedCfg:
    """The input size, mean and deviation that go with a model's weights."""
    if name == VOLUME_VIT:
        return PretrainedCfg(input_size=(1, 96, 96), mean=(0.5,), std=(0.5,))
    if name == DETR:
        return PretrainedCfg(hf_hub_id=f"facebook/{DETR}", license="apache-2.0")
    with suppress(RuntimeError):  # an unknown tag
        if ":" not in name and (config := timm.models.get_pretrained_cfg(name)):
            return config
    raise InputError(
        f"params.yaml: train.model: expected the name of a timm model or {VOLUME_VIT}, found "
        f"`{name}`.{did_you_mean(name, [*timm.list_models(), *timm.list_pretrained()])}"
    )


def size_step(name: str) -> int:
    """An input's side is a multiple of this."""
    config = describe(name)
    if name == VOLUME_VIT:
        return _VOLUME_PATCH
    if config.fixed_input_size and not timm.models.is_model_in_modules(name, _RESIZABLE):
        return config.input_size[-1]
    patch = re.search(r"patch(\d+)", name)
    return int(patch[1]) if patch and not name.startswith("swin") else 32


def _repository(name: str) -> str:
    if not (repository := describe(name).hf_hub_id):
        raise InputError(
            f"params.yaml: train.model: `{name}` has no pretrained weights. Choose a model that "
            "has, give train.weights, or set train.pretrained to false."
        )
    return repository


def cached_weights(name: str) -> Path | None:
    return hub.cached(_repository(name), WEIGHTS)


def fetch_weights(name: str) -> Path | None:
    remedy = (
        f"On a connected machine run `vitrail weights {name} --out X.safetensors`, and give that "
        "file as train.weights."
    )
    return None if name == VOLUME_VIT else hub.fetch(_repository(name), WEIGHTS, remedy)


def build_encoder(name: str, size: int, weights: Path | None = None, drop_path: float = 0) -> Any:
    if size % (step := size_step(name)):  # timm would ignore the right and bottom edges
        raise InputError(
            f"params.yaml: train.image_size: expected a multiple of {step} for {name}, found "
            f"{size}. Use {size + step - size % step}."
        )
    if name == VOLUME_VIT:
        encoder: Any = _VolumeViT(size)
    else:
        options: dict[str, Any] = {"num_classes": 0}
        if timm.models.is_model_in_modules(name, _RESIZABLE):
            options |= {"img_size": size, "drop_path_rate": drop_path}
        encoder = timm.create_model(name, **options)
    if weights:
        _load(encoder, name, weights)
    return encoder


def _load(encoder: Any, name: str, path: Path) -> None:
    """timm would pass over keys that do not match, and leave those layers random."""
    try:
        state = load_file(path)  # never a pickle
        # Each family's own filter resamples its position embedding to the size in use.
        adapt = getattr(sys.modules[type(encoder).__module__], "checkpoint_filter_fn", None)
        if adapt and len(signature(adapt).parameters) > 1:
            state = adapt(state, encoder)
        own = encoder.vit if name == VOLUME_VIT else encoder
        missing = own.load_state_dict(state, strict=False).missing_keys
        fault = f"they lack {some(missing)}" if missing else ""
    except Exception as error:  # a file that is no checkpoint raises nearly anything
        fault = " ".join(str(error).split())[:300]
    if fault:
        raise InputError(
            f"{path}: expected weights of {name} as safetensors, but {fault}. Check train.model."
        )


def width_of(encoder: Any) -> int:
    return int(getattr(encoder, "head_hidden_size", encoder.num_features))


def has_patch_tokens(encoder: nn.Module) -> bool:
    """Whether it is a plain transformer, which works on any subset of its patches."""
    return type(encoder) is VisionTransformer and encoder.num_prefix_tokens > 0


def embed(encoder: Any, pixels: Tensor) -> Tensor:
    """The encoder's features. Where the class token alone is read, it alone takes the last MLP."""
    plain = has_patch_tokens(encoder) and type(encoder.blocks[-1]) is Block
    if not (plain and encoder.global_pool == "token"):
        return cast(Tensor, encoder(pixels))
    tokens = encoder._pos_embed(_patches(encoder.patch_embed, pixels))
    tokens = encoder.norm_pre(encoder.patch_drop(tokens))
    *blocks, last = encoder.blocks
    for block in blocks:
        tokens = block(tokens)
    token = tokens[:, :1] + last.drop_path1(last.ls1(last.attn(last.norm1(tokens))[:, :1]))
    token = token + last.drop_path2(last.ls2(last.mlp(last.norm2(token))))
    return cast(Tensor, encoder.forward_head(encoder.norm(token)))


def _patches(layer: Any, pixels: Tensor) -> Any:
    """As a matrix product. As a convolution, it takes a tenth of a ViT-S step on a GPU."""
    if type(layer) is not PatchEmbed or not layer.flatten:
        return layer(pixels)
    (rows, columns), weight = layer.patch_size, layer.proj.weight
    cut = pixels.unflatten(2, (-1, rows)).unflatten(4, (-1, columns)).permute(0, 2, 4, 1, 3, 5)
    flat = cut.flatten(3).flatten(1, 2)
    return layer.norm(nn.functional.linear(flat, weight.flatten(1), layer.proj.bias))


class _VolumeViT(nn.Module):
    """Takes (batch, slices, rows, columns)."""

    num_features = 192

    def __init__(self, size: int) -> None:
        from monai.networks.nets.vit import ViT

        super().__init__()
        width = self.num_features
        self.vit = ViT(1, size, _VOLUME_PATCH, width, 4 * width, 6, 3, pos_embed_type="sincos")
        for block in self.vit.blocks:  # unused, and DDP would wait for its gradient
            block.norm_cross_attn = nn.Identity()

    def forward(self, volumes: Tensor) -> Tensor:
        tokens: Tensor = self.vit(volumes[:, None])[0]
        # A small finding is lost in the mean alone.
        return torch.lerp(tokens.mean(dim=1), tokens.amax(dim=1), 0.5)
