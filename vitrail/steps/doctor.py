"""Check this machine and the services that a project uses, and say how to mend each."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vitrail.errors import InputError, VitrailError
from vitrail.problem.config import load_config
from vitrail.problem.pipelines import load_pipelines
from vitrail.project import database
from vitrail.project.key import has_key, load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.withdrawn import require_finished
from vitrail.team.services import has_prefect
from vitrail.text import counted, some

_LEAST_FREE = 2 << 30
_CODECS = ("JPEG8", "LJPEG", "JPEGLS", "JPEG2K", "PNG", "LZW")


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    message: str  # with the fix, if it is not


def examine(project: Project, mend: bool) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {"device": _device, "decoders": _decoders}
    checks["disk"] = partial(_disk, project)
    if project.params.exists():
        own = {
            "config": _config,
            "weights": _weights,
            "sources": _sources,
            "Prefect": _prefect,
            "Ray": _ray,
        }
        if has_key(project):
            own |= {"key": _key, "database": _database, "MLflow": _mlflow, "remote": _remote}
        checks |= {name: partial(check, project) for name, check in own.items()}
        checks |= (
            {"cache": partial(_cache, project, mend)}
            if (project.root / "dvc.lock").exists()
            else {}
        )
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except Exception as error:  # on a full disk, each library fails in its own way
            hint = " Install vitrail again." * isinstance(error, ImportError)
            yield Finding(name, False, f"{error}{hint}")


def _device() -> str:
    import torch

    from vitrail.data.parallel import cores
    from vitrail.networks.device import best_device, has_bf16

    device = best_device()
    if device.type != "cuda" and Path("/dev/nvidia0").exists():
        raise VitrailError(
            f"This machine has an NVIDIA GPU, and torch {torch.__version__} cannot use it. "
            "Install a CUDA build of torch that the driver supports, and check "
            "CUDA_VISIBLE_DEVICES."
        )
    (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item()
    name = (
        torch.cuda.get_device_name()
        if device.type == "cuda"
        else f"no GPU, {counted(cores(), 'core')}"
    )
    return f"{name}, {'bfloat16' if has_bf16(device) else 'float32'}"


def _decoders() -> str:
    import imagecodecs

    if lacking := [name for name in _CODECS if not getattr(imagecodecs, name).available]:
        raise VitrailError(f"imagecodecs lacks {some(lacking)}. Install its wheel from PyPI.")
    return ", ".join(_CODECS)


def _disk(project: Project) -> str:
    if not os.access(project.root, os.W_OK):
        raise VitrailError(f"{project.root} is read-only. Only reading commands will work.")
    free = shutil.disk_usage(project.root).free
    store = sum(path.stat().st_size for path in project.artifact("ingest").glob("shards/*"))
    if free < (wanted := _LEAST_FREE + 2 * store):
        raise VitrailError(
            f"{free / 2**30:.1f} GiB are free, and a run may need {wanted / 2**30:.1f}. Free some, "
            "as with `vitrail gc`."
        )
    return f"{free / 2**30:.0f} GiB free"


def _config(project: Project) -> str:
    load_config(project.params)
    return (
        f"params.yaml, and {counted(len(load_pipelines(project.pipelines).pipelines), 'pipeline')}"
        if project.pipelines.exists()
        else "params.yaml"
    )


def _weights(project: Project) -> str:
    from vitrail.networks.backbone import VOLUME_VIT, cached_weights

    config = load_config(project.params)
    train, part = config.train, config.pretrained_part
    if train.weights and not (project.root / Path(train.weights).expanduser()).is_file():
        raise InputError(f"train.weights names {train.weights}, which is not here. Copy it there.")
    if train.weights or not train.pretrained or part in (None, VOLUME_VIT):
        return "none to fetch"
    if not cached_weights(str(part)):
        raise VitrailError(f"{part} is not on this machine yet. Run `vitrail weights`.")
    return f"{part} is at hand"


def _sources(project: Project) -> str:
    from vitrail.data.manifest import own_manifest
    from vitrail.steps.prepare import awaits_synthetic_cohort

    if awaits_synthetic_cohort(project, data := load_config(project.params).data):
        return "the first run makes a synthetic cohort"
    return counted(len(own_manifest(data, project.root).table), "row")


def _key(project: Project) -> str:
    return f"fingerprint {load_key(project).fingerprint}"


def _database(project: Project) -> str:
    require_finished(project, ledger := read_ledger(project))
    return f"{database.server_of(project)}, with {len(ledger.entries):,} entries in its ledger"


def _mlflow(project: Project) -> str:
    from vitrail.release.registry import tracker

    ledger, mlflow = read_ledger(project), tracker(project)
    mlflow.require_reachable()
    if ledger.champion:
        mlflow.require_model(
            ledger.models[ledger.champion]["mlflow"], ledger.identity(ledger.champion)
        )
    return mlflow.title


def _prefect(project: Project) -> str:
    return "it answers" if has_prefect(project) else "none is named, so each run starts its own"


def _ray(project: Project) -> str:
    from vitrail.data.manifest import source_paths
    from vitrail.steps.spreading import joined

    if not (address := (config := load_config(project.params)).cluster.ray):
        return "none is named"
    with joined(address, [project.root, source_paths(config.data, project.root)[1]]) as cluster:
        return f"{counted(cluster.count('CPU'), 'core')} and {counted(cluster.count('GPU'), 'GPU')}"


def _remote(project: Project) -> str:
    from vitrail.backends.dvc_objects import stores
    from vitrail.project.shelf import shelf_in, writable

    if not (project.root / ".dvc/config").exists():
        return "none is named"
    with stores(project.root) as own:
        if own.remote is None:
            return "none is named"
        shelf = writable(shelf_in(own.remote, project), project)
        shelf.write(name := f"probe-{uuid.uuid4().hex}", b"probe")
        found = shelf.read(name)
        shelf.remove(name)
    if found != b"probe":
        raise VitrailError(f"{shelf.title} did not give back what it was sent. Check its server.")
    return f"{shelf.title} can be written, read and cleared"


def _cache(project: Project, mend: bool) -> str:
    from vitrail.backends.dvc_objects import stores
    from vitrail.team.cache import sound

    with stores(project.root) as own:
        places: dict[str, Path | None] = dict.fromkeys(own.locked().values())
        for folder, oid in own.locked().items():
            places |= {file: folder / name for name, file in own.cache.listing(oid).items()}
        corrupt = [
            oid for oid in places if own.cached_path(oid).exists() and own.cache.read(oid) is None
        ]
        if corrupt and not mend:
            raise VitrailError(
                f"{counted(len(corrupt), 'object')} of DVC's cache "
                f"{'is' if len(corrupt) == 1 else 'are'} corrupt. Run `vitrail doctor --mend`."
            )
        for oid in corrupt:
            sound(own, oid, places[oid])
    return (
        f"{counted(len(places), 'object')} checked"
        + f", {len(corrupt)} mended or removed" * bool(corrupt)
    )
