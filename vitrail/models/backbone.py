"""timm encoders and their pretrained weights."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file
from timm.models import PretrainedCfg
from torch import nn

from vitrail.errors import InputError, VitrailError
from vitrail.text import did_you_mean

log = logging.getLogger(__name__)


def describe(name: str) -> PretrainedCfg:
    """The input size, mean and deviation that go with a model's weights."""
    with suppress(RuntimeError):  # an unknown tag
        if ":" not in name and (config := timm.models.get_pretrained_cfg(name)):
            return config
    raise InputError(
        f"params.yaml: train.model: expected the name of a timm model, found `{name}`."
        + did_you_mean(name, [*timm.list_models(), *timm.list_pretrained()])
    )


def fetch_weights(name: str) -> Path:
    """From the local cache when they are in it, so that only the first run needs the network."""
    repository = describe(name).hf_hub_id
    if not repository:
        raise InputError(
            f"params.yaml: train.model: `{name}` has no pretrained weights. Choose a model that "
            "has, or set train.pretrained to false."
        )
    with suppress(LocalEntryNotFoundError):
        return Path(hf_hub_download(repository, "model.safetensors", local_files_only=True))
    log.info("Downloading the weights of %s from huggingface.co.", name)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's errors differ between its HTTP clients
        raise VitrailError(
            f"The weights of {name} are not cached, and downloading them failed "
            f"({type(error).__name__}). On a connected machine run `hf download {repository} "
            "model.safetensors`, and copy its ~/.cache/huggingface here."
        ) from error


def encoder(name: str, size: int, weights: Path | None = None) -> Callable[..., nn.Module]:
    """A factory for the model at `size` pixels. timm resamples the position embedding."""

    def build(**options: Any) -> nn.Module:
        if weights is not None:
            options |= {
                "pretrained": True,
                "pretrained_cfg_overlay": {"state_dict": load_file(weights)},
            }
        try:
            network: Any = timm.create_model(name, img_size=size, **options)
        except TypeError as error:
            raise InputError(
                f"params.yaml: train.model: expected a Vision Transformer, found `{name}`, which "
                "takes no image size. Choose one such as vit_small_patch16_224."
            ) from error
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", (1,))[0]
        if size % patch:  # timm would ignore the right and bottom edges
            raise InputError(
                f"params.yaml: train.image_size: expected a multiple of {patch}, the patch size "
                f"of {name}, found {size}. Use {size + patch - size % patch}."
            )
        return network  # type: ignore[no-any-return]

    return build
