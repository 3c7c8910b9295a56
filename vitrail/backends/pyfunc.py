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
        tables = [own for _, own in groups]
        cases = [_files(own, bundle.kind.roles) for own in tables]
        prepared = (
            self.predictor.prepare(
                [*self._history(rows, len(own)), *(decode(file, bundle.decoding) for file in own)]
            )
            for rows, own in zip(tables, cases, strict=True)
        )
        files: list[dict[str, bytes]] = []

        def deliver(products: Any) -> None:
            files.append(encode(products(), [[own] for own in cases[len(files)]], self.identity))

        results = bundle.kind.told(self.predictor.examine(prepared, deliver)[0])
        return results.assign(files=files) if files else results

    def _history(self, rows: pd.DataFrame, images: int) -> list[Any]:
        if not (recipe := self.predictor.bundle.records):
            return []
        from vitrail.data.events.upload import history_of

        cells = rows.filter([*recipe.columns, recipe.case]).fillna("").astype(str)
        fields = dict(cells.iloc[-1]) | {
            k: ",".join(own) for k, own in cells.items() if k == recipe.taken
        }
        return [history_of(_files(rows[-1:], ["events"]), fields, images, recipe)[0]]


def _files(rows: pd.DataFrame, columns: Any) -> list[bytes]:
    return [
        bytes(own)
        for own in rows.filter(columns).to_numpy().ravel()
        if isinstance(own, bytes | bytearray)
    ]


mlflow.models.set_model(BundleModel())
