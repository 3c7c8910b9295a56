"""The predictor of a dense kind."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from vitrail.errors import VitrailError
from vitrail.imaging.drawing import sheet
from vitrail.imaging.image import Image
from vitrail.kinds.dense import DenseKind
from vitrail.kinds.dense_model import Case, DenseModel, Outcome
from vitrail.models.bundle import WEIGHTS, Bundle
from vitrail.models.predictor import NOT_NUMBERS, Predictor, Products
from vitrail.models.stress import LOWER_CONTRAST, STRESSES, stressed_image
from vitrail.networks.device import without_tf32


@torch.no_grad()
def outcome_of(model: DenseModel, case: Case) -> Outcome:
    if model.training:
        model.eval()
    with without_tf32(model.device):
        outcome = model.infer(case)
    return replace(
        outcome, row=outcome.row | {"abstain": False}, embedding=outcome.embedding.double().cpu()
    )


class DensePredictor(Predictor):
    def __init__(self, folder: Path, bundle: Bundle) -> None:
        super().__init__(folder, bundle)
        kind = cast(DenseKind, bundle.kind)
        self.model = kind.model_type()(kind, bundle.preprocessing["plan"], None)
        self.model.load_state_dict(load_file(folder / WEIGHTS))
        self.model.requires_grad_(False).placed(self.device, bundle.precision)
        calibrated = self.model.plan["hounsfield"]  # no scanner changes the contrast of those
        self.stresses = [
            own for own in STRESSES if kind.stressed and not (calibrated and own == LOWER_CONTRAST)
        ]
        self.scale = self.model.scale
        self._turn = threading.Lock()  # some networks are read through hooks

    def refusal(self, image: Image) -> str | None:
        return self.model.refusal(image) or (
            None if self.model.takes_any_rank else super().refusal(image)
        )

    def prepared(self, images: Iterable[Image], target: str = "") -> Case:
        return Case(list(images), target)

    def _outcome(self, case: Case) -> Outcome:
        with self._turn:
            outcome = outcome_of(self.model, case)
        if not outcome.embedding.isfinite().all() or any(
            own != own for own in outcome.row.values()
        ):
            raise VitrailError(NOT_NUMBERS)
        return outcome

    def examine(
        self, cases: Iterable[Case], deliver: Callable[[Products], None] | None = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows, embeddings = [], []
        for outcome in map(self._outcome, cases):
            rows.append(outcome.row)
            embeddings.append(outcome.embedding.numpy())
            if deliver and self.bundle.kind.writes_files:
                deliver(outcome.products)
        return self._placed(pd.DataFrame(rows), np.stack(embeddings))

    def stressed(self, case: Case, stress: str, random: np.random.Generator) -> Case:
        window = self.model.plan["window"]
        return replace(
            case, images=[stressed_image(own, window, stress, random) for own in case.images]
        )

    def picture(self, case: Case, suffix: str) -> tuple[str, bytes]:
        return "", sheet([self._outcome(case).panels()], suffix)
