"""A model of single images as one ONNX graph: from pixels of any size to calibrated scores."""

import json
import logging
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vitrail.errors import needing
from vitrail.models.pooled_predictor import PooledPredictor

with needing("onnx"):
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401 (torch's exporter would ask for it late)

    from vitrail.models.onnx_resize import resizing

INPUT, OUTPUTS = "pixels", ("scores", "distance")
OPSET = 20


class _Scoring(nn.Module):
    def __init__(self, predictor: PooledPredictor) -> None:
        super().__init__()
        self.network, self.kind = deepcopy(predictor.network).cpu(), predictor.kind
        familiarity = predictor.familiarity
        self.centre = nn.Buffer(torch.from_numpy(familiarity.mean).float())
        self.whitening = nn.Buffer(torch.from_numpy(familiarity.whitening).float())

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.encode(frame)
        white = (self.network.pooled(features) - self.centre) @ self.whitening
        outputs = self.network.decide(features, features.new_zeros(1).long(), 1)
        return self.kind.exported(outputs)[0], white.square().mean().sqrt()


def to_onnx(predictor: PooledPredictor, dtype: np.dtype[Any], about: dict[str, Any]) -> bytes:
    """`predictor` is in full precision. `dtype` is that of the pixels, as vitrail decodes them."""
    side = predictor.preprocessing.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # about torch's own internals
        program = torch.onnx.export(
            _Scoring(predictor).eval(),
            (torch.zeros(1, 3, side, side),),
            input_names=["frame"],
            output_names=OUTPUTS,
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    scoring = program.model_proto
    for node in scoring.graph.node:  # stack traces, with this machine's paths
        del node.metadata_props[:]
    first = resizing(
        INPUT, dtype, predictor.bundle.decoding.max_side, predictor.preprocessing, OPSET
    )
    first.ir_version = scoring.ir_version
    scoring = onnx.compose.add_prefix(scoring, "net/", rename_inputs=False, rename_outputs=False)
    model = onnx.compose.merge_models(first, scoring, [("resized", "frame")], name="vitrail")
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def scorer(content: bytes) -> Callable[[Any], Any]:
    """From pixels to scores, as ONNX Runtime gives them."""
    session = onnxruntime.InferenceSession(content)
    return lambda pixels: session.run(None, {INPUT: pixels})[0]
