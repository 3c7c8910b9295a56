"""How a model was made, as a record that may leave the hospital: no id, path or rare cell value."""

import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import pandas as pd

import vitrail
from vitrail.data.groups import without_rare_names
from vitrail.data.inventory import Inventory
from vitrail.data.split import SIDES
from vitrail.data.store import Store, group_column
from vitrail.files import Json, read_record, sha256_file, sha256_json
from vitrail.problem.config import Config
from vitrail.problem.suites import suite_files
from vitrail.project.code import code_files, code_version
from vitrail.project.layout import Project
from vitrail.project.records import keep_json
from vitrail.training.job import TEXT_START, Job

_CONFIG = ("params.yaml", "dvc.yaml", "pipelines.yaml", "expectations")


def settings_of(config: Config) -> Json:
    """Those that bear on a model. What may be a path or an id is replaced by its digest."""
    settings = config.model_dump(
        include={"problem", "data", "split", "train", "audit"}, by_alias=True
    )
    data, train = settings["data"], settings["train"]
    for block, key in ((data, "manifest"), (data, "root"), (train, "weights"), (train, "torchrun")):
        block[key] = block[key] and f"digest {sha256_json(block[key])[:12]}"
    for key in ("image", "annotation", "events", "hierarchy", "text"):
        if data[key] and Path(data[key]).is_absolute():
            data[key] = f"digest {sha256_json(data[key])[:12]}"
    if Path(name := train["options"].get("text_model", "")).expanduser().is_absolute():
        train["options"]["text_model"] = f"digest {sha256_json(name)[:12]}"
    data["exclude"] = {
        column: f"{len(values)} listed" for column, values in data["exclude"].items()
    }
    return settings


def data_of(project: Project, store: Store, cases: pd.DataFrame) -> Json:
    """`cases` are all of the store's, with their sides."""
    dropped = Inventory.summary(project.artifact("scan"))["dropped"]
    left_out = {reason: own["rows"] for reason, own in dropped.items()}
    rows, used = len(cases) + sum(left_out.values()), cases[cases.side != ""]
    checks, findings = (
        read_record(project.artifact(step) / "result.json", 1)[part]
        for step, part in (("validate", "checks"), ("audit", "findings"))
    )
    strata = store.kind.strata(used.target)
    return {
        "version": store.data_version,
        "sources": {
            "files": len(set(used.source) - {""}),
            "digest": sha256_json(sorted({*used.source, *used.record} - {""})),
        },
        "rows": rows,
        "left_out": left_out | cases.excluded[cases.side == ""].value_counts().to_dict(),
        "cases": {side: int((used.side == side).sum()) for side in SIDES},
        "patients": _patients(used),
        "classes": {name: _patients(used[strata[name]]) for name in strata},
        "groups": {column: _groups(used, used[group_column(column)]) for column in store.bands},
        "suites": {path.name: sha256_file(path) for path in suite_files(project.suites)},
        "checks": [{key: own[key] for key in ("suite", "column", "success")} for own in checks],
        "findings": [
            {k: own[k] for k in ("id", "kind", "severity", "columns")} for own in findings
        ],
    }


def _patients(cases: pd.DataFrame) -> dict[str, int]:
    return {side: cases.patient[cases.side == side].nunique() for side in SIDES}


def _groups(cases: pd.DataFrame, names: pd.Series) -> Json:
    names = without_rare_names(names, cases.patient)
    return {name: _patients(own) for name, own in cases.groupby(names)}


@cache
def installed_packages() -> dict[str, str]:
    found = (own.metadata for own in distributions())
    return dict(
        sorted((m["Name"].lower().replace("_", "-"), m["Version"]) for m in found if "Name" in m)
    )


def code_of(project: Project) -> Json:
    package = Path(vitrail.__file__).parent
    return {
        "version": code_version(),
        "files": keep_json(project, code_files()),
        # Installed from a wheel, vitrail is in no repository of its own.
        "vitrail": _git(package.parent, ["."], new=False)
        if (package.parent / ".git").exists()
        else None,
        "project": _git(project.root, list(_CONFIG), new=True),
        "packages": keep_json(project, installed_packages()),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }


def _git(folder: Path, paths: list[str], new: bool) -> Json | None:
    """The commit, and which of `paths` differ from it. None outside a repository."""

    def git(*args: str) -> subprocess.CompletedProcess[str]:
        command = ["git", "--no-optional-locks", *args]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")

    untracked = f"--untracked-files={'all' if new else 'no'}"
    if (
        not shutil.which("git")
        or (status := git("status", "-z", "--no-renames", untracked, "--", *paths)).returncode
    ):
        return None
    prefix = git("rev-parse", "--show-prefix").stdout.strip()
    changed = [line[3:].removeprefix(prefix) for line in status.stdout.split("\0") if line]
    return {
        "commit": git("rev-parse", "--quiet", "--verify", "HEAD").stdout.strip() or None,
        "uncommitted": {
            name: sha256_file(folder / name) if (folder / name).is_file() else None
            for name in changed
        },
    }


def _without_words(plan: Json) -> Json:
    """A name that reports have often enough is among the words that a model can write."""
    if (words := (plan["model"] or {}).get("words")) is None:
        return plan
    return plan | {
        "model": plan["model"] | {"words": f"{len(words)}, digest {sha256_json(words)[:12]}"}
    }


def training_of(config: Config, job: Job, part: str | None, record: Json) -> Json:
    """`part` names the published weights that the model can start from."""
    import torch

    from vitrail.networks.backbone import describe

    weights, text = job.weights, Path(job.folder, TEXT_START)
    about = describe(part) if part and weights and not config.train.weights else None
    return {
        "model": config.train.model,
        "weights": weights
        and {
            "origin": f"https://huggingface.co/{about.hf_hub_id}" if about else "a local file",
            "licence": about and about.license,
            "sha256": sha256_file(weights),
        },
        "seeds": {"split": config.split.seed, "train": config.train.seed},
        "text_weights": {"sha256": sha256_file(text)} if text.exists() else None,
        "plan": _without_words(record["used"]),
        "steps": record["reached"]["steps"],
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "processes": record["from"]["processes"],
        "threads": torch.get_num_threads(),
    }
