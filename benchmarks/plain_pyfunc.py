"""The peer in serving.py: the same network, as MLflow's own guide would have it served."""

import io
import json
from pathlib import Path

import mlflow
import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file


class Plain(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        folder = Path(context.artifacts["bundle"])
        about = json.loads((folder / "bundle.json").read_text())
        self.input, classes = about["preprocessing"], about["kind"]["state"]["classes"]
        self.network = timm.create_model(
            about["backbone"], img_size=self.input["size"], num_classes=len(classes)
        ).eval()
        state = load_file(folder / "weights.safetensors")
        self.network.load_state_dict({k.removeprefix("encoder."): v for k, v in state.items()})

    @torch.inference_mode()
    def predict(self, context, model_input, params=None):
        side = (self.input["size"],) * 2
        pictures = [Image.open(io.BytesIO(file)).convert("RGB") for file in model_input["image"]]
        pixels = np.stack([own.resize(side, Image.Resampling.BILINEAR) for own in pictures]) / 255
        batch = torch.from_numpy((pixels - self.input["mean"]) / self.input["std"]).float()
        return self.network(batch.permute(0, 3, 1, 2)).softmax(dim=1).numpy()


mlflow.models.set_model(Plain())
