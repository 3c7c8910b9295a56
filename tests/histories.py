"""Synthetic histories, each with a known source of signal."""

import itertools

import numpy as np
import pandas as pd
from PIL import Image
from ruamel.yaml import YAML

from vitrail.data.bags import one_row_each
from vitrail.data.digests import Cache
from vitrail.data.ingest import ingest
from vitrail.data.inventory import take_inventory
from vitrail.data.manifest import own_manifest
from vitrail.data.split import split_cases
from vitrail.data.store import Store
from vitrail.models.predictor import load_predictor
from vitrail.networks.device import best_device
from vitrail.problem.config import Split, load_config
from vitrail.stats.estimates import Engine
from vitrail.training.job import Job
from vitrail.training.recipe import Recipe
from vitrail.training.team import Team
from vitrail.training.trainer import train_bundle

COLUMNS = ["patient", "time", "code", "value"]
# By name, a kind and the keys of `data` that ask for it in the clinic's export.
FORMS = {
    "outcome": ("records", {}),
    "next codes": ("records", {"label": None, "next_codes": "ICD10/I??", "horizon": 720}),
    "forecast": ("records", {"label": None, "forecast": ["lab/marker"], "horizon": 720}),
    "survival": (
        "prognosis",
        {"label": None, "time": "days", "event": "ended", "horizon": [200, 50]},
    ),
    "number": ("prognosis", {"label": "score"}),
    "classes": ("prognosis", {"label": "year 1"}),
    "trajectory": ("prognosis", {"label": None, "visits": ["year 1", "year 2"]}),
}
START = pd.Timestamp("2020-01-01 08:00")


def _save(folder, patients, events):
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(patients).to_csv(folder / "patients.csv", index=False)
    pd.DataFrame(events, columns=COLUMNS).to_csv(folder / "events.csv", index=False)


def write_clinic(folder, count=240, seed=0):
    """A hidden severity shows in `lab/marker`, in a diagnosis, in the image, and in every outcome.

    Each patient has visits before `seen` and after it. Those after tell who died.
    """
    random, patients, events = np.random.default_rng(seed), [], []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for n in range(count):
        name, severity = f"P{seed}{n:04}", random.normal()
        seen = START + pd.Timedelta(days=int(random.integers(400, 1100)))
        died, days = (
            severity + random.normal(0, 0.9) > 0.4,
            random.exponential(300 * np.exp(-1.5 * severity)),
        )
        for day in [*-np.sort(random.choice(np.arange(1, 390), 4, replace=False))[::-1], 20]:
            time = seen + pd.Timedelta(days=int(day))
            events += [
                (name, time, "lab/marker", round(50 + 10 * severity + random.normal(0, 5), 1))
            ]
            events += [(name, time, "lab/other", round(random.lognormal(), 2))]
            events += [(name, time, f"ICD10/J{random.integers(10, 14)}.{random.integers(3)}", "")]
            if severity + random.normal() > 0.8:
                events += [(name, time, f"ICD10/I50.{random.integers(2)}", "")]
        events += [(name, seen + pd.Timedelta(days=30), "discharge", "died" if died else "home")]
        end, grades = random.uniform(100, 900), severity + random.normal(0, 0.6, 2) + [0, 0.5]
        pixels = random.normal(120 + 25 * severity, 25, (32, 32)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{name}.png")
        patients.append(
            {
                "patient": name,
                "seen": seen,
                "sex": random.choice(["female", "male"]),
                "age": int(60 + 6 * severity + random.normal(0, 12)),
                "died": int(died),
                "days": round(min(days, end), 1),
                "ended": int(days <= end),
                "score": round(20 + 5 * severity + random.normal(0, 2), 2),
                "year 1": "abc"[np.digitize(grades[0], [-0.4, 0.6])],
                "year 2": "abc"[np.digitize(grades[1], [-0.4, 0.6])] * (n % 5 > 0),
            }
        )
    _save(folder, patients, events)


def write_gaps(folder, count, seed=0):
    """Everyone has eight visits with random codes. Only how far apart they lie tells."""
    random, patients, events = np.random.default_rng(seed), [], []
    for n in range(count):
        days = np.cumsum(random.integers(*((3, 25) if n % 2 else (30, 120)), size=8))
        seen = START + pd.Timedelta(days=int(days[-1]) + 1)
        patients.append({"patient": f"P{n}", "seen": seen, "died": n % 2})
        for day in days.tolist():
            codes = random.choice(12, 2, replace=False)
            events += [(f"P{n}", START + pd.Timedelta(days=day), f"code/{k}", "") for k in codes]
    _save(folder, patients, events)


def write_needle(folder, count, back, seed=0):
    """Only one event tells, and `back` events follow it."""
    random, patients, events = np.random.default_rng(seed), [], []
    times = START + pd.to_timedelta(np.arange(back + 100) // 25, "D")
    for n in range(count):
        codes = [
            f"code/{k}"
            for k in random.permuted(np.tile(np.arange(60), (len(times) // 25 + 1, 1)), axis=1)[
                :, :25
            ].ravel()
        ]
        codes[random.integers(75)] = "code/needle" if n % 2 else "code/straw"
        patients.append(
            {"patient": f"P{n}", "seen": times[-1] + pd.Timedelta(days=1), "died": n % 2}
        )
        events += [(f"P{n}", time, code, "") for time, code in zip(times, codes, strict=False)]
    _save(folder, patients, events)


def write_pulses(folder, count, seed=0):
    """A dense signal whose pace alone tells. Its mean and spread are the same for all."""
    random, patients, events = np.random.default_rng(seed), [], []
    steps = np.arange(512)
    times = START + pd.to_timedelta(steps, "min")
    for n in range(count):
        values = np.sin(steps * (0.9 if n % 2 else 0.3) + random.uniform(0, 7)) + random.normal(
            0, 0.2, 512
        )
        patients.append({"patient": f"P{n}", "seen": times[-1], "died": n % 2})
        events += [
            (f"P{n}", time, "watch/pulse", own)
            for time, own in zip(times, values.round(2), strict=True)
        ]
    _save(folder, patients, events)


def records_project(folder, write=write_clinic, kind="records", **sections):
    write(folder / "export")
    data = {"manifest": "export/patients.csv", "events": "events.csv", "patient": "patient"}
    data |= {"until": "seen", "label": "died"} | sections.pop("data", {})
    params = {"problem": {"name": "test", "kind": kind}, "data": data, **sections}
    YAML(typ="safe").dump(params, folder / "params.yaml")
    return folder


class Bench:
    """Trains on a project's data with no DVC, MLflow or Prefect."""

    def __init__(self, project):
        config = load_config(project / "params.yaml")
        data, kind, self.folder = config.data, config.kind, project
        manifest, nobody = own_manifest(data, project), lambda _, ids: pd.Series(False, ids.index)
        inventory = take_inventory(manifest, data, kind, Cache(project, False), nobody)
        ingest(inventory, data, kind, manifest.root, lambda _, ids: ids, project / "store")
        self.store, self.bag = Store(project / "store"), data.bag
        split = split_cases(self.store.cases, self.store.kind, Split(test=0.3), {})
        self.cases = self.store.cases.merge(split, on="case")
        self.test = one_row_each(self.cases[self.cases.side == "test"])
        self.inputs, self._count = self.store.inputs_of(self.test), itertools.count()

    def train(self, model, replay=None, **recipe):
        (folder := self.folder / f"job {next(self._count)}").mkdir()
        recipe = Recipe(model, pretrained=False, **{"steps": 3} | recipe)
        job = Job(
            str(self.store.folder),
            str(folder),
            recipe,
            None,
            [-1000, 1000],
            self.bag,
            {},
            None,
            replay,
        )
        rows = self.cases[self.cases.side.isin(["train", "validation"])]
        train_bundle(job, rows, Team(best_device()), lambda event: None)
        return load_predictor(folder / "bundle")

    def level(self, predictor):
        """The headline metric on the test side."""
        scored = predictor.bundle.kind.scored(predictor.score(self.inputs), self.test.target)
        return next(Engine(scored, self.test.unit).overall(["level"])).value
