"""Gather a published text encoder into one file, which a job and its archive then hold."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from vitrail.errors import InputError, VitrailError
from vitrail.files import Json
from vitrail.language.design import OPEN_CLIP
from vitrail.networks import hub
from vitrail.networks.pins import WEIGHTS
from vitrail.networks.text_encoder import TextEncoder
from vitrail.text import some

# Given the repository, name and path of each file from the hub, before it is read. It may refuse.
Vouch = Callable[[str, str, Path], None]
_PROJECTIONS = ("visual.head.proj.weight", "visual.trunk.head.weight")
_SIZES = {(384, 12): "small", (768, 12): "base", (1024, 24): "large", (1280, 32): "huge"}


@dataclass(frozen=True)
class TextStart:
    text: TextEncoder
    shared: dict[str, Tensor]  # of a dual encoder: `image_projection` and `log_scale`
    pixels: Json  # the `mean` and `std` that its image encoder expects


def read_start(path: Path) -> TextStart:
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["about"])
    state, pixels = load_file(path), about.pop("pixels")
    shared: dict[str, Tensor] = {
        key: state.pop(key) for key in ("image_projection", "log_scale") if key in state
    }
    return TextStart(TextEncoder.restored(about, state), shared, pixels)


def text_start(name: str, root: Path, model: str, weights: Path | None, vouch: Vouch) -> bytes:
    """That of `weights`, if they are open_clip's, and else `name`: a folder, or on the hub."""
    dual = weights if weights and weights.with_name(OPEN_CLIP).is_file() else None
    try:
        start = (
            _of_open_clip(dual, model, vouch)
            if dual
            else _of_transformers(_finder(name, root, vouch))
        )
    except VitrailError:
        raise
    except Exception as error:  # foreign files raise nearly anything
        raise InputError(
            f"{dual or name}: expected a text encoder as safetensors, with its config and "
            f"tokenizer.json, but loading it failed ({' '.join(str(error).split())[:300]}). Check "
            f"train.{'weights' if dual else 'options.text_model'}."
        ) from error
    origin = {} if dual or (root / Path(name).expanduser()).is_dir() else {"name": name}
    about = json.dumps(start.text.about | origin | {"pixels": start.pixels}, sort_keys=True)
    state = {k: v.contiguous() for k, v in (start.text.state_dict() | start.shared).items()}
    return save(state, {"about": about})


def _finder(name: str, root: Path, vouch: Vouch) -> Callable[[str], Path]:
    def on_hub(file: str) -> Path:
        remedy = (
            "Check the name, or give train.options.text_model a folder with config.json, "
            "tokenizer.json and model.safetensors."
        )
        vouch(name, file, path := hub.fetch(name, file, remedy))
        return path

    folder = root / Path(name).expanduser()
    return folder.joinpath if folder.is_dir() else on_hub


def _of_transformers(find: Callable[[str], Path]) -> TextStart:
    config = json.loads(find("config.json").read_bytes())
    width = config.get("hidden_size") or config["dim"]
    about = {"width": width, "text_cfg": {"hf_pooler_type": "mean_pooler"}, "config": config}
    text = TextEncoder(about, find("tokenizer.json").read_bytes())
    prefix, state = (
        f"{text.encoder.transformer.base_model_prefix}.",
        load_file(find(WEIGHTS)),
    )
    _fill(text.encoder.transformer, {_renamed(k.removeprefix(prefix)): v for k, v in state.items()})
    return TextStart(text, {}, {})


def _renamed(key: str) -> str:
    """BERT's first checkpoints have TensorFlow's names."""
    return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )


def _of_open_clip(weights: Path, model: str, vouch: Vouch) -> TextStart:
    published = json.loads(weights.with_name(OPEN_CLIP).read_bytes())
    config, state = published["model_cfg"], load_file(weights)
    _check_image_encoder(config, model)
    settings = config["text_cfg"]
    about = {"width": config["embed_dim"], "text_cfg": settings}
    about |= {"quick_gelu": config.get("quick_gelu", False)}
    if name := settings.get("hf_model_name"):
        beside = weights.with_name("config.json")
        path = beside if beside.is_file() else _finder(name, weights.parent, vouch)("config.json")
        about["config"] = json.loads(path.read_bytes())
    foreign = name or settings.get("hf_tokenizer_name")
    text = TextEncoder(about, weights.with_name("tokenizer.json").read_bytes() if foreign else b"")
    _fill(text.encoder, {key.removeprefix("text."): own for key, own in state.items()})
    projection = state["visual.proj"].T if "visual.proj" in state else None
    projection = next((state[key] for key in _PROJECTIONS if key in state), projection)
    if projection is None:
        raise ValueError("its image encoder has no linear projection")
    shared = {"image_projection": projection.float(), "log_scale": state["logit_scale"].float()}
    pixels = {k: v for k, v in published.get("preprocess_cfg", {}).items() if k in ("mean", "std")}
    return TextStart(text, shared, pixels)


def _check_image_encoder(config: Json, model: str) -> None:
    """The weights would fit a model with another activation, and give other features."""
    vision = config["vision_cfg"]
    if not (wanted := vision.get("timm_model_name")):
        size, quick = (
            _SIZES[vision["width"], vision["layers"]],
            "_quickgelu" * config.get("quick_gelu", False),
        )
        wanted = f"vit_{size}_patch{vision['patch_size']}_clip{quick}_{vision['image_size']}"
    if model.partition(".")[0] != wanted.partition(".")[0]:
        raise InputError(
            f"params.yaml: train.model: expected {wanted}, the image encoder in train.weights, "
            f"found `{model}`. Change it."
        )


def _fill(module: nn.Module, state: dict[str, Tensor]) -> None:
    missing = module.load_state_dict(state, strict=False).missing_keys
    if missing:
        raise ValueError(f"the weights lack {some(missing)}")
