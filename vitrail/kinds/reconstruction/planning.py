"""Each preset's options, and sizes from the data."""

from dataclasses import asdict, replace

import numpy as np

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.dense_model import Survey
from vitrail.kinds.reconstruction import Reconstruction
from vitrail.kinds.tensors import channels_of, median_shape
from vitrail.networks.hybrid import Design

MOST_RAYS = 2**26  # views times pixels: the operator is a matrix of twice as many numbers
_OFF = dict.fromkeys(("shared", "twin", "sinogram", "edges", "prior"), False) | {"adversarial": 0}
_PRESETS: dict[str, Json] = {
    "hybrid": {},
    "unet": {"stages": 1, "exact": False, "step": 0.0},
    "reconformer": {"shared": True, "stages": 4},
    "t2net": {"twin": True, "stages": 2},
    "dutrans": {"sinogram": True},
    "mist_net": {"sinogram": True, "edges": True},
    "slater": {"prior": True, "stages": 1, "adversarial": 1},
    "transgan": {"stages": 1, "adversarial": 0.002},
}


def make_plan(kind: Reconstruction, survey: Survey) -> Json:
    operator, preset = kind.measurement["operator"], survey.preset
    fits = {
        "dutrans": ["radon"],
        "mist_net": ["radon"],
        "slater": ["kspace", "radon", "downsample"],
    }
    if operator not in fits.get(preset, [operator]):
        raise InputError(
            f"params.yaml: train.model: {preset} is for the operator {' or '.join(fits[preset])}, "
            f"and this data's is {operator}. Use `hybrid`."
        )
    shape = median_shape(survey.images)
    side, has_phase = int(shape[-2:].max()), any(own.kspace is not None for own in survey.images)
    fold = 2 if side > 96 else 1
    widths = (32, 64, 96, 128)[: 2 + fold] if not survey.roomy else (64, 96, 128, 192)[: 2 + fold]
    strides = [(fold, fold), *[(2, 2)] * (len(widths) - 1)]
    design = Design(strides, widths, layers=1, normalised=False, expands=True)
    if preset == "unet":
        design = replace(design, layers=0)
    elif preset in ("reconformer", "dutrans", "mist_net"):
        design = replace(design, decoder="swin")
    colour = operator not in ("kspace", "radon")
    plan = (
        survey.facts()
        | _OFF
        | {
            "phase": has_phase,
            "augmentation": 0,
            "operator": operator,
            "design": asdict(design),
            "stages": {"kspace": 4, "radon": 2}.get(operator, 1),
            "exact": not kind.measurement.get("noise"),
            # Where an image has no phase, each line of k-space tells its opposite too.
            "step": float(operator == "kspace" and not has_phase),
            "channels": channels_of([own for case in survey.cases for own in case.images])
            if colour
            else 1,
            "size": side
            if operator == "radon"
            else survey.size or min(side, 256 if survey.roomy else 96),
            "pixels": 2**17 if survey.roomy else 2**13,  # that a step takes of one volume
            "mirror": survey.mirror is not False,
            "turn_over": survey.orientation_free,
            "batch_size": 2
            if len(shape) == 3 or operator == "radon"
            else int(np.clip(2**16 // side**2, 4, 16)),
            "learning_rate": 4e-4,
        }
    )
    return plan | _PRESETS[preset]
