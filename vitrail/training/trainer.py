"""From a store and a split to a bundle. Test cases never come here."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from vitrail.data.store import Store
from vitrail.files import Json, sha256_file
from vitrail.models.backbone import describe, encoder
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.device import best_device, has_bf16
from vitrail.models.predictor import BATCH, assemble, outputs_of
from vitrail.models.preprocessing import Preprocessing
from vitrail.progress import progress
from vitrail.training.loop import Curves, fit
from vitrail.training.recipe import Recipe, choose_size

_RESIDENT_SHARE = 0.5  # of free GPU memory; the rest is for activations


def train_bundle(
    store: Store,
    training: pd.DataFrame,
    validation: pd.DataFrame,
    recipe: Recipe,
    weights: Path | None,
    ct_window: tuple[float, float],
    origin: Json,
    folder: Path,
    deadline: float = math.inf,
    curves: Curves = lambda step, values: None,
) -> Json:
    """Write a bundle to `folder`, and return what was chosen and reached."""
    kind, device, pretrained = store.kind, best_device(), describe(recipe.model)
    shapes = store.arrays["shape"][training.source]
    size = recipe.image_size or choose_size(shapes, recipe.model, pretrained.input_size[-1], device)
    preprocessing = Preprocessing(size, pretrained.mean, pretrained.std, ct_window)
    torch.manual_seed(recipe.seed)
    network = assemble(kind, encoder(recipe.model, size, weights), preprocessing)
    kind.initialise(network[-1], training.target)
    network.to(device)
    if device.type == "cpu" and has_bf16(device):
        _unfuse_attention(network)
    images = _resident(store, training, preprocessing, device)
    held_out = _resident(store, validation, preprocessing, device).split(BATCH)
    held_out_targets = torch.from_numpy(kind.encode(validation.target))
    headline = kind.metrics[0]

    def validate() -> tuple[float, dict[str, float]]:
        outputs = outputs_of(network, held_out)
        scored = kind.scored(kind.results(outputs), validation.target)
        everyone = np.ones(len(validation), dtype=bool)
        by_class = pd.Series(scored.measure(everyone, np.ones((len(everyone), 1)))[headline][:, 0])
        values = {"loss": kind.loss(outputs, held_out_targets).item(), headline: by_class.mean()}
        return values[headline], {f"validation_{name}": value for name, value in values.items()}

    targets = torch.from_numpy(kind.encode(training.target)).to(images.device)
    fitted = fit(network, kind.loss, images, targets, validate, recipe, deadline, curves)

    folder.mkdir(parents=True, exist_ok=True)
    save_file({k: v.cpu().contiguous() for k, v in network.state_dict().items()}, folder / WEIGHTS)
    Bundle(
        kind=kind.calibrate(outputs_of(network, held_out), validation.target, training.target),
        backbone=recipe.model,
        decoding=store.recipe,
        preprocessing=asdict(preprocessing),
        bands=store.bands,
        origin=origin
        | {
            "data_version": store.data_version,
            "starting_weights": weights and sha256_file(weights),
            "synthetic": store.synthetic,
        },
    ).save(folder)
    return asdict(fitted) | {
        "epochs": fitted.steps * min(recipe.batch_size, len(images)) / len(images),
        "image_size": size,
        "device": device.type,
        "precision": "bf16" if has_bf16(device) else "fp32",
    }


def _unfuse_attention(network: nn.Module) -> None:
    """On a CPU in bf16, the fused kernel's backward pass takes a third of the whole step."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]


def _resident(
    store: Store, cases: pd.DataFrame, preprocessing: Preprocessing, device: torch.device
) -> Tensor:
    """All of `cases` as bytes at the network's size, on the device if they fit there."""
    channels = max(shape[-1] for shape in store.arrays["shape"][cases.source])
    stored = progress("loading", len(cases), store.images(cases.source))
    images = preprocessing.stack(map(preprocessing.to_square, stored), len(cases), channels)
    if device.type == "cuda" and images.nbytes > _RESIDENT_SHARE * torch.cuda.mem_get_info()[0]:
        return images
    return images.to(device)
