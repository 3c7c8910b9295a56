"""The model as MLflow runs it: a column `image` with the bytes of each file, in; results, out."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.pyfunc.model import PythonModel


class BundleModel(PythonModel):
    def load_context(self, context: Any) -> None:
        from vitrail.models.bundle import identity_of
        from vitrail.models.predictor import load_predictor

        folder = Path(context.artifacts["bundle"])
        self.predictor, self.identity = load_predictor(folder), str(identity_of(folder))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from vitrail.data.decode import decode
        from vitrail.data.encode import encode

        bundle, names = self.predictor.bundle, pd.Series(range(len(model_input)), model_input.index)
        groups = model_input.groupby(
            model_input[bundle.bag_column] if bundle.bag_column else names, sort=False, dropna=False
        )
        cases = [own[list(bundle.kind.roles)].to_numpy().ravel().tolist() for _, own in groups]
        prepared = (
            self.predictor.prepare([decode(file, bundle.decoding) for file in own]) for own in cases
        )
        files: list[dict[str, bytes]] = []

        def deliver(products: Any) -> None:
            files.append(encode(products(), [[own] for own in cases[len(files)]], self.identity))

        results = self.predictor.examine(prepared, deliver)[0]
        return results.assign(files=files) if files else results


mlflow.models.set_model(BundleModel())
