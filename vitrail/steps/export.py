"""Write a model as ONNX, or its image encoder for another project to start from."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from vitrail.data.decode import Unreadable, decode, read_source
from vitrail.data.decode.capping import capped
from vitrail.data.ingest import paths_of
from vitrail.data.inventory import Inventory
from vitrail.data.manifest import source_paths
from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json, write_bytes
from vitrail.imaging.image import Image
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.steps.use import chosen

if TYPE_CHECKING:
    from vitrail.models.pooled_predictor import PooledPredictor

TOLERANCE = 0.005  # of a probability. Resizing in another library moves some pixels by one level.
_CASES = 64
_TAKES = {"uint8": "8-bit pixels", "uint16": "16-bit pixels", "int16": "Hounsfield units"}


def portable_predictor(project: Project, version: int, identity: str) -> "PooledPredictor":
    """In full precision."""
    bundle = Bundle.load(folder := published(project, identity), identity)
    if bundle.preprocessing["layout"] != "image" or not bundle.kind.portable:
        raise InputError(
            f"Version {version} is no classifier of single images, and only those "
            "can be written as ONNX. Use `vitrail serve`, or its MLflow model."
        )
    from vitrail.models.predictor import load_predictor

    return cast("PooledPredictor", load_predictor(folder, identity, True))


def export_onnx(project: Project, out: Path, model: str = "@champion") -> Json:
    """Only if it then scores the project's own source files as vitrail does."""
    version, identity = chosen(project, model)
    project.require_free(out, ".onnx", "--out")
    bundle = (exact := portable_predictor(project, version, identity)).bundle
    note_access(project, "export a model", required=False, version=version)
    from vitrail.models.onnx_export import scorer, to_onnx
    from vitrail.models.predictor import Predictor, load_predictor
    from vitrail.networks.device import has_bf16

    paths = _some_sources(project)
    dtype = Counter(image.pixels.dtype for image in _images(paths)).most_common(1)[0][0]
    about = {"version": version, "bundle": identity, "kind": bundle.kind.record()}
    about |= {"unfamiliar_above": exact.familiarity.limit.item(), "origin": bundle.origin}
    content = to_onnx(exact, dtype, about)

    score, scores, cases = scorer(content), [], []
    for image in _images(paths):
        if image.pixels.dtype == dtype:
            scores.append(score(image.pixels))
            cases.append([capped(image, bundle.decoding.max_side)])

    def distance_from(predictor: Predictor) -> float:
        return float(
            np.abs(predictor.score(cases).select_dtypes("number").to_numpy() - scores).max()
        )

    if not (difference := distance_from(exact)) <= TOLERANCE:
        raise CheckFailed(
            f"As ONNX, version {version} gives scores up to {difference:.2g} from its own, over "
            "the "
            f"limit of {TOLERANCE}. Nothing was written. Use `vitrail serve`, or its MLflow model."
        )
    served = load_predictor(published(project, identity), identity)
    is_rounded = bundle.precision == "bfloat16" and has_bf16(served.device)
    write_bytes(out, content)
    return {
        "model": version,
        "out": str(out),
        "takes": f"{_TAKES[dtype.name]}, as {dtype.name}",
        "cases": len(cases),
        "difference": difference,
        "difference_as_served": distance_from(served) if is_rounded else None,
        "synthetic": bundle.origin["synthetic"],
    }


def export_encoder(project: Project, out: Path, model: str = "@champion") -> Json:
    from safetensors.torch import load_file, save

    version, identity = chosen(project, model)
    project.require_free(out, ".safetensors", "--out")
    bundle = Bundle.load(folder := published(project, identity), identity)
    state = load_file(folder / WEIGHTS)
    own = {k.removeprefix("encoder."): v for k, v in state.items() if k.startswith("encoder.")}
    if bundle.preprocessing["layout"] not in ("image", "bag"):
        raise InputError(f"Version {version} has no timm encoder of its own to start others from.")
    note_access(project, "export a model", required=False, version=version)
    write_bytes(out, save(own, {"model": bundle.backbone, "bundle": identity}))
    about = {"encoder": bundle.backbone, "synthetic": bundle.origin["synthetic"]}
    return {"model": version, "out": str(out)} | about


def _some_sources(project: Project) -> list[Path]:
    root = source_paths(load_config(project.params).data, project.root)[1]
    paths = paths_of(Inventory.load(project.artifact("scan")), root)
    return [paths[digest] for digest in sorted(paths)[:_CASES]]


def _images(paths: list[Path]) -> Iterator[Image]:
    """At full size, so one at a time."""
    found = False
    for path in paths:
        with suppress(Unreadable):
            if not (image := decode(read_source(path), None)).is_volume:
                found = True
                yield image
    if not found:
        raise InputError("No source image is at hand to prove the export on. Check data.manifest.")
