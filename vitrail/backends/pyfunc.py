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
        cases = pd.Series(range(len(model_input)), index=model_input.index)
        if column := self.predictor.preprocessing.bag_column:
            cases = model_input[column]
        files = model_input["image"].groupby(cases, sort=False, dropna=False)
        return self.predictor.score([decode(file, recipe) for file in own] for _, own in files)


mlflow.models.set_model(BundleModel())
