"""Small dense models on synthetic shapes. This needs only the numeric stack."""

import json

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load, save
from shapes import scene_case

from vitrail.kinds import KINDS
from vitrail.kinds.base import TargetRules
from vitrail.kinds.dense_model import Case, Survey

PRESETS = [
    (name, preset) for name, kind in KINDS.items() for preset in getattr(kind, "presets", ())
]
OPERATORS = {"dutrans": "radon", "mist_net": "radon", "transgan": "noise", "t2net": "kspace"}
SETTINGS = {
    "kspace": {"acceleration": 4, "centre": 0.08, "factor": 1},
    "radon": {"views": 16, "photons": None},
    "downsample": {"factor": 2},
    "noise": {"noise": 0.05},
}


def built(name, preset, volume=False, operator="kspace", device="cpu"):
    images, targets = zip(*(scene_case(name, seed, volume) for seed in range(4)), strict=True)
    operator = OPERATORS.get(preset, operator)
    settings = {"operator": operator, **SETTINGS[operator]}
    kind = KINDS[name].fit(pd.Series(targets), TargetRules(measurement=settings))
    cases = [Case([image], target) for image, target in zip(images, targets, strict=True)]
    own = preset if preset in kind.presets else "hybrid"
    size = None if volume else 64
    survey = Survey(
        own, kind.pretrained_part(preset, volume), cases, False, False, size, None, [0, 1]
    )
    plan = json.loads(json.dumps(kind.model_type().make_plan(kind, survey)))
    torch.manual_seed(0)
    return kind.model_type()(kind, plan, None).placed(torch.device(device), "bfloat16"), cases


def learns_and_answers(model, cases, steps=3):
    examples = [
        {k: torch.tensor(own) for k, own in model.example(case).items()} for case in cases[:2]
    ]
    descent, losses = torch.optim.Adam(model.parameters(), 1e-4), []
    for _ in range(steps):
        torch.manual_seed(1)
        descent.zero_grad()
        (loss := model.losses(examples, 1).mean()).backward()
        descent.step()
        losses.append(loss.item())
    # Against a discriminator, the sum need not fall.
    assert losses[-1] != losses[0] if model.plan.get("adversarial") else losses[-1] < losses[0]
    model.load_state_dict(load(save({k: v.contiguous() for k, v in model.state_dict().items()})))
    case = (
        Case([own.images[0] for own in cases[:2]])
        if model.kind.name == "registration"
        else cases[0]
    )
    with torch.no_grad():
        outcome = model.eval().requires_grad_(False).infer(case)
    assert outcome.embedding.isfinite().all()
    assert np.isfinite([outcome.row[name] for name in model.kind.units()]).all()
    assert all(own.content.grid.shape == case.images[0].native_shape for own in outcome.products())
    assert len(outcome.panels()) == 3
    return outcome
