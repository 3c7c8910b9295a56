"""The model as MLflow runs it: a column `image` with the bytes of each file, in; results, out."""

from pathlib import Path
from typing import Any

import mlflow
from mlflow.pyfunc.model import PythonModel


class BundleModel(PythonModel):
    def load_context(self, context: Any) -> None:
        from vitrail.models.predictor import Predictor

        self.predictor = Predictor(Path(context.artifacts["bundle"]))

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        # Untyped, because MLflow would read annotations here as the model's schema.
        from vitrail.data.decode import decode

        recipe = self.predictor.bundle.decoding
        return self.predictor.score(decode(content, recipe) for content in model_input["image"])


mlflow.models.set_model(BundleModel())
