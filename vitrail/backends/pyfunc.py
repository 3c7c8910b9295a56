"""The model as MLflow runs it: a column `image` with the bytes of each file, in; results, out."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel


class BundleModel(PythonModel):
    def load_context(self, context: Any) -> None:
        from vitrail.models.predictor import Predictor

        self.predictor = Predictor(Path(context.artifacts["bundle"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from vitrail.data.decode import decode

        recipe = self.predictor.bundle.decoding
        return self.predictor.score(decode(content, recipe) for content in model_input["image"])


mlflow.models.set_model(BundleModel())
