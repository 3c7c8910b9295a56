"""params.yaml as a whole: its blocks, what must agree between them, and reading it."""

import json
from copy import copy
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    model_validator,
)

from vitrail.files import sha256_json
from vitrail.gates import GATES
from vitrail.kinds import KINDS
from vitrail.kinds.base import Kind
from vitrail.problem.access import Encryption
from vitrail.problem.data import Data
from vitrail.problem.defences import Attack, check_defences
from vitrail.problem.deployment import Cluster, Hospital, Monitor, Serve
from vitrail.problem.documents import Section, load_document
from vitrail.problem.federation import Federation, check_federation
from vitrail.problem.judging import Evaluation, Gates
from vitrail.problem.options import check_design
from vitrail.problem.preparation import Audit, Datasheet, Split
from vitrail.problem.purpose import Problem
from vitrail.problem.records import (
    check_training,
)
from vitrail.problem.training import Train
from vitrail.text import fold

__all__ = ["OVERRIDES", "Audit", "Config", "Data", "Split", "load_config", "load_table_config"]

OVERRIDES = ".vitrail/overrides.json"


def _stated_kind(data: Any) -> type[Kind] | None:
    """Looked up ahead of validation, so that faults which depend on it are listed with the rest."""
    problem = data.get("problem") if isinstance(data, dict) else None
    kind = KINDS.get(fold(str(problem.get("kind")))) if isinstance(problem, dict) else None
    block = data.get("data") if kind and isinstance(data.get("data"), dict) else {}
    return kind and kind.for_data([key for key, value in block.items() if value])


class Config(Section):
    problem: Problem = Field(description="Add a `problem` block with `name` and `kind`.")
    data: Data = Field(description="Add a `data` block: manifest, image, patient and label.")
    audit: Audit = Audit()
    datasheet: Datasheet = Datasheet()
    split: Split = Split()
    train: Train = Field(default_factory=lambda: Train.model_validate({}))
    evaluation: Evaluation = Evaluation()
    gates: Gates = Gates()
    federation: Federation | None = None
    cluster: Cluster = Cluster()
    serve: Serve = Serve()
    hospital: Hospital = Hospital()
    monitor: Monitor = Monitor()
    encryption: Encryption | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        kind, options = self.kind, self.train.options
        model = kind.model_for(self.train.model, self.data.has_images)
        stated, recipe = self.train.model_dump(exclude_defaults=True), self.data.record_recipe(kind)
        if kind.designs:
            model, options = check_design(kind, model, options)
        else:
            check_training(model, stated, recipe)
        asked = {f"train.{key}": stated.get(key) for key in ("privacy", "adversarial")}
        asked |= {
            f"gates.{k}": getattr(self.gates, k) for k in ("robustness", "membership", "backdoor")
        }
        asked |= {"evaluation.attack": self.evaluation.attack, "federation": self.federation}
        check_defences(kind, bool(recipe), stated, asked)
        if self.federation:
            check_federation(stated, bool(self.gates.membership), self.data.attributes)
        train = self.train.model_copy(update={"model": model, "options": options})
        return self.model_copy(update={"train": train})

    @property
    def kind(self) -> type[Kind]:
        return self.data.kind_for(self.problem.kind)

    @property
    def defences(self) -> dict[str, Any]:
        """The tests that run only when asked for."""
        attack = self.evaluation.attack or (Attack() if self.gates.robustness else None)
        asked = {"membership": bool(self.gates.membership), "backdoor": self.gates.backdoor}
        return asked | {"attack": attack and attack.model_dump()}

    @property
    def pretrained_part(self) -> str | None:
        """The published weights that training starts from, if its data is single images."""
        return self.kind.pretrained_part(self.train.model, volumes=False)

    @property
    def policy(self) -> dict[str, Any]:
        """The gates, with the kind's defaults filled in, and all that says whom they judge."""
        kind = self.kind
        stated: dict[str, Any] = self.gates.model_dump(exclude_none=True)
        return (
            {rule.name: copy(rule.off) for rule in GATES}
            | kind.default_gates
            | kind.tripwires
            | stated
            | {
                "tripwires": [name for name in kind.tripwires if name not in stated],
                # Defaults for each form, of which the model has one.
                "if_measured": [
                    k
                    for k in (*kind.default_gates, *kind.tripwires)
                    if kind.undecided and k not in stated
                ],
                "attributes": {name: self.data.bands.get(name) for name in self.data.attributes},
                # Digests, since the ledger holds no cell value and no path.
                "reading": {k: sha256_json(v) for k, v in self.data.reading.items()},
                "external": {k: sha256_json(v) for k, v in self.evaluation.external.items()},
                "stress_cases": self.evaluation.stress_cases,
                "attack": self.defences["attack"],
                "sites": self.federation.sites if self.federation else {},
            }
        )


class _TableConfig(Config):
    """A table of predictions needs no word on where any data lies."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, document: Any) -> Any:
        unneeded = {
            "problem": {"name": "predictions", "kind": "classification"},
            "data": {"root": ".", "patient": "patient", "label": "label"},
        }
        for name, values in unneeded.items():
            if isinstance(document, dict) and isinstance(own := document.get(name) or {}, dict):
                if name == "data" and own.get("text"):  # its labels may be in the reports
                    values = {k: v for k, v in values.items() if k != "label"}
                document = document | {
                    name: values | {k: v for k, v in own.items() if v is not None}
                }
        return document


def load_config(path: Path, overrides: dict[str, Any] | None = None) -> Config:
    """By default with the overrides of the pipeline that ran last."""
    if overrides is None:
        kept = path.parent / OVERRIDES
        overrides = json.loads(kept.read_bytes()) if kept.exists() else {}
    return load_document(path, Config, context=_stated_kind, overrides=overrides)


def load_table_config(path: Path) -> Config:
    if not path.exists():
        return _TableConfig.model_validate({})
    return load_document(
        path, _TableConfig, context=lambda d: _stated_kind(d) or KINDS["classification"]
    )
