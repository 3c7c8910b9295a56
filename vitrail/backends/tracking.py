"""MLflow: the record of training runs, and a mirror of the ledger's champion."""

import math
import os
import shutil
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.utils.file_utils import local_file_uri_to_path
from requests import RequestException

import vitrail
from vitrail.backends.mlflow_alias import ALIAS
from vitrail.backends.mlflow_files import artifact_uri, database_path
from vitrail.errors import Unavailable, VitrailError
from vitrail.files import Json
from vitrail.models.bundle import Bundle

_NEEDED_TO_PREDICT = (
    *("mlflow", "numpy", "pandas", "pillow", "pydicom", "safetensors", "timm", "torch", "tqdm"),
    *("imagecodecs", "nibabel", "opencv-python-headless", "tifffile", "monai", "einops"),
    *("scipy", "torchvision", "h5py", "highdicom", "pycocotools"),
    *("lightgbm", "pyarrow", "pydantic", "ruamel.yaml", "charset-normalizer"),
)


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (MlflowException, RequestException) as error:
        if not _is_outage(error):
            raise
        raise Unavailable(
            "MLflow does not answer, or cannot reach its own store. Check MLFLOW_TRACKING_URI "
            "with `vitrail doctor`."
        ) from None


def _is_outage(error: Exception) -> bool:
    return not isinstance(error, MlflowException) or error.get_http_status_code() >= 500


class Tracker:
    """Uses MLFLOW_TRACKING_URI if it is set, and otherwise SQLite in `state`."""

    def __init__(self, state: Path) -> None:
        shared = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = shared or f"sqlite:///{database_path(state)}"
        self._artifacts = None if shared else artifact_uri(state)
        self.client = mlflow.MlflowClient(self.uri, self.uri)
        self.title = "the store in MLFLOW_TRACKING_URI" if shared else str(database_path(state))

    @_reaching()
    def require_reachable(self) -> None:
        self.client.search_experiments(max_results=1)

    @_reaching()
    def end_abandoned(self, experiment: str, project: str) -> None:
        """A project trains one model at a time, so its runs that seem to go on were killed."""
        if found := self.client.get_experiment_by_name(experiment):
            query = f"attributes.status = 'RUNNING' and tags.project = '{project}'"
            for run in self.client.search_runs([found.experiment_id], query):
                self.client.set_terminated(run.info.run_id, "KILLED")

    @contextmanager
    def run(
        self, experiment: str, tags: Mapping[str, str], parent: str = "", name: str | None = None
    ) -> Iterator[str]:
        with _reaching():
            if found := self.client.get_experiment_by_name(experiment):
                experiment_id = found.experiment_id
            else:
                experiment_id = self.client.create_experiment(experiment, self._artifacts)
            tags = {**tags, **({"mlflow.parentRunId": parent} if parent else {})}
            run_id = self.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
        try:
            yield run_id
        except BaseException:
            with suppress(MlflowException):  # it must not hide the cause
                self.client.set_terminated(run_id, "FAILED")
            raise
        with _reaching():
            self.client.set_terminated(run_id)

    @_reaching()
    def log(
        self,
        run_id: str,
        *,
        params: Mapping[str, object] = {},
        metrics: Mapping[str, float | None] = {},
        tags: Mapping[str, str] = {},
        step: int = 0,
    ) -> None:
        now = int(time.time() * 1000)
        # MLflow alters infinities and can trip on NaN.
        finite = {k: v for k, v in metrics.items() if v is not None and math.isfinite(v)}
        self.client.log_batch(
            run_id,
            metrics=[Metric(name, value, now, step) for name, value in finite.items()],
            params=[Param(name, str(value)) for name, value in params.items()],
            tags=[RunTag(name, value) for name, value in tags.items()],
        )

    @_reaching()
    def register(self, run_id: str, name: str, bundle: Path, identity: str) -> Json:
        """Log the bundle as a pyfunc model and register it. Returns where it can be found."""
        model = Bundle.load(bundle, identity)
        recipe = model.records
        files = [
            *model.kind.roles * model.takes_images,
            *["events"] * bool(recipe and recipe.events),
        ]
        columns: Any = [ColSpec("binary", name, required=not recipe) for name in files]
        fields = dict.fromkeys(filter(None, [*recipe.columns, recipe.case] if recipe else []))
        columns += [
            ColSpec("string", name, required=False) for name in fields if name != model.bag_column
        ]
        columns += [ColSpec("string", model.bag_column)] if model.bag_column else []
        with (
            self._as_default(),
            mlflow.start_run(run_id),
            warnings.catch_warnings(),
            TemporaryDirectory() as scratch,
        ):
            # It asks for an example input, which would be a patient's image.
            warnings.simplefilter("ignore", UserWarning)
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                # MLflow keeps the folder's name, and `bundle_of` looks for this one.
                artifacts={"bundle": str(shutil.copytree(bundle, Path(scratch, "bundle")))},
                # The code travels with the model, so no index is ever asked for it by name.
                code_paths=[str(Path(vitrail.__file__).parent)],
                pip_requirements=[f"{p}=={version(p).split('+')[0]}" for p in _NEEDED_TO_PREDICT],
                signature=ModelSignature(Schema(columns)),
            )
            if not self.client.search_registered_models(f"name = '{name}'"):
                self.client.create_registered_model(name)
            entry = self.client.create_model_version(
                name, logged.model_uri, run_id, tags={"bundle": identity}, model_id=logged.model_id
            )
        experiment = self.client.get_run(run_id).info.experiment_id
        return {
            "run": run_id,
            "experiment": experiment,
            "name": name,
            "version": str(entry.version),
        }

    @contextmanager
    def _as_default(self) -> Iterator[None]:
        """Logging a model ignores the client's store. Setting the default sets the variable too."""
        variable, default = os.environ.get("MLFLOW_TRACKING_URI"), mlflow.is_tracking_uri_set()
        previous = mlflow.get_tracking_uri() if default else None
        mlflow.set_tracking_uri(self.uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(previous)  # type: ignore[arg-type]
            if variable is None:
                os.environ.pop("MLFLOW_TRACKING_URI", None)

    @_reaching()
    def has_model(self, place: Json, identity: str) -> bool:
        try:
            found = self.client.get_model_version(place["name"], place["version"])
        except MlflowException as error:
            if _is_outage(error):
                raise
            return False
        return bool(found.tags.get("bundle") == identity and found.run_id == place["run"])

    def require_model(self, place: Json, identity: str) -> None:
        if not self.has_model(place, identity):
            raise VitrailError(
                f"MLflow: expected version {place['version']} of `{place['name']}` to be bundle "
                f"{identity[:12]}, found no such model. Use the MLflow store that it was trained "
                "with (MLFLOW_TRACKING_URI, or .vitrail/mlflow.db), or move to this one with "
                "`vitrail init`."
            )

    @contextmanager
    def bundle_of(self, place: Json, identity: str) -> Iterator[Path]:
        """The registered model's own copy."""
        self.require_model(place, identity)
        uri = self.client.get_model_version_download_uri(place["name"], place["version"])
        if self._artifacts:  # the project may have moved since
            uri = f"{self._artifacts}/{uri.rpartition('/.vitrail/mlflow/')[2]}"
            yield Path(local_file_uri_to_path(uri), "artifacts", "bundle")
            return
        with TemporaryDirectory() as folder, self._as_default():
            yield Path(
                mlflow.artifacts.download_artifacts(f"{uri}/artifacts/bundle", dst_path=folder)
            )

    @_reaching()
    def aliased(self, names: set[str]) -> dict[str, str] | None:
        try:
            found = {name: self.client.get_registered_model(name).aliases for name in names}
        except MlflowException as error:
            if _is_outage(error):
                raise
            return None
        return {name: str(own[ALIAS]) for name, own in found.items() if ALIAS in own}

    @_reaching()
    def set_champion(self, place: Json | None, names: set[str]) -> None:
        """Put the alias on `place`, and take it off the other registered models in `names`."""
        if place:
            self.client.set_registered_model_alias(place["name"], ALIAS, place["version"])
        for name in names - {place["name"] if place else None}:
            self.client.delete_registered_model_alias(name, ALIAS)
