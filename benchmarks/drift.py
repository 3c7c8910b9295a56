"""False alarms and detection in simulated years of HAM10000 traffic, and Evidently's on the same.

    python benchmarks/drift.py features PROJECT XRAYS FOLDER   # with a HAM10000 champion
    python benchmarks/drift.py vitrail FOLDER YEARS
    python benchmarks/drift.py evidently FOLDER YEARS          # in an environment that has it

A year has a fresh reference of 400 images, and 52 windows of 200 images of other lesions.
A lesion's images come together. Each shift gets two more windows.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

REFERENCE, WINDOW, WINDOWS = 400, 200, 52
FIRST_SEED = 1000  # the tests were designed on earlier ones
SHIFTS = ("blur", "darker", "brighter", "older", "x-rays")


def make_features(project, xrays, folder):
    import cv2

    from vitrail.data.decode import decode
    from vitrail.data.measures import measure
    from vitrail.data.store import group_column
    from vitrail.monitoring.features import Sample, all_traits, image_traits
    from vitrail.project.layout import Project
    from vitrail.release.ledger import read_ledger
    from vitrail.steps.prepare import open_store
    from vitrail.steps.use import open_predictor

    project = Project.at(project)
    ledger, store = read_ledger(project), open_store(project)
    predictor, cases = open_predictor(project, ledger.identity(ledger.champion)), store.cases
    groups = pd.DataFrame({name: cases[group_column(name)] for name in store.bands})
    lesions = list(store.images(cases.source))

    def altered(change):
        return [replace(own, pixels=np.atleast_3d(change(own.pixels))) for own in lesions]

    pools = {
        "usual": lesions,
        "blur": altered(lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1)),
        "darker": altered(partial(cv2.convertScaleAbs, alpha=0.9)),
        "brighter": altered(partial(cv2.convertScaleAbs, alpha=1.1)),
        "x-rays": [decode(own.read_bytes(), store.recipe) for own in sorted(Path(xrays).iterdir())],
    }
    Path(folder).mkdir(exist_ok=True)
    for name, images in pools.items():
        results, places = predictor.examine(predictor.prepare([own]) for own in images)
        seen = [image_traits([measure(own, letters=False)], own) for own in images]
        # The X-rays borrow lesions' attributes, so that only their pixels give them away.
        traits = all_traits(seen, places, groups[: len(images)], store.attributes)
        sample = Sample.of(results, traits, cases.patient[: len(images)], anonymous=False)
        patients = sample.patients + "x" * (name == "x-rays")
        sample.features.assign(patient=patients).to_parquet(Path(folder, f"{name}.parquet"))
        print(f"{name}: {results.unfamiliar.mean():.1%} of {len(images):,} images are unfamiliar")


@cache
def pools(folder):
    tables = {path.stem: pd.read_parquet(path) for path in Path(folder).glob("*.parquet")}
    return tables, list(tables["usual"].groupby("patient").indices.values())


def year(folder, seed):
    """The reference, the usual windows, and each shift's two."""
    (tables, lesions), random = pools(folder), np.random.default_rng(seed)
    usual = tables["usual"]

    def rows(among, count):
        return np.concatenate([lesions[n] for n in random.choice(among, count, False)])[:count]

    order = random.permutation(len(lesions))
    taken = np.searchsorted(np.cumsum([len(lesions[n]) for n in order]), REFERENCE) + 1
    reference = usual.iloc[np.concatenate([lesions[n] for n in order[:taken]])[:REFERENCE]]
    rest, aged = order[taken:], usual["population:age"].isin(["60-<80", "80+"]).to_numpy()
    old = aged[[lesions[n][0] for n in rest]]

    def window(shift):
        if shift == "older":
            return usual.iloc[np.r_[rows(rest[old], 140), rows(rest[~old], 60)]]
        if shift == "x-rays":
            return pd.concat(
                [usual.iloc[rows(rest, 160)], tables[shift].sample(40, random_state=random)]
            )
        return tables[shift].iloc[rows(rest, WINDOW)]

    quiet = [window("usual") for _ in range(WINDOWS)]
    return reference, quiet, {shift: [window(shift), window(shift)] for shift in SHIFTS}


def with_vitrail(reference, history, number):
    from vitrail.monitoring.drift import look
    from vitrail.monitoring.features import Sample
    from vitrail.problem.deployment import Monitor
    from vitrail.stats.shifts import look_share

    before, recent = (
        Sample(t.drop(columns="patient"), t.patient) for t in (reference, pd.concat(history[-6:]))
    )
    settings = Monitor()
    rate = settings.false_alarm_rate * look_share(number)
    return {"vitrail": bool(look(before, recent, WINDOW, settings.min_shift, rate).alarms)}


def with_evidently(reference, history, number):
    from evidently import Report
    from evidently.metrics import DriftedColumnsCount

    before, now = (
        t.drop(columns="patient").reset_index(drop=True) for t in (reference, history[-1])
    )
    share = Report([DriftedColumnsCount()]).run(now, before).dict()["metrics"][0]["value"]["share"]
    return {"Evidently, any column": share > 0, "Evidently, half of the columns": share >= 0.5}


def alarms_in(judge, folder, seed):
    reference, quiet, shifted = year(folder, seed)
    found, onset = Counter(), 1 + seed % (WINDOWS - 2)
    for number in range(1, WINDOWS + 1):
        found |= Counter(
            {(k, "none"): v for k, v in judge(reference, quiet[:number], number).items()}
        )
    for shift, windows in shifted.items():
        for n in (1, 2):
            verdicts = judge(reference, quiet[:onset] + windows[:n], onset + n)
            found |= Counter({(k, shift): v for k, v in verdicts.items()})
    return found, list(verdicts)


def simulate(judge, folder, years):
    started = time.monotonic()
    with ProcessPoolExecutor() as pool:
        found, names = zip(
            *pool.map(
                partial(alarms_in, judge, folder), range(FIRST_SEED, FIRST_SEED + int(years))
            ),
            strict=True,
        )
    total = sum(found, Counter())
    for name in names[0]:
        shares = (f"{shift} {total[name, shift] / int(years):.1%}" for shift in ("none", *SHIFTS))
        print(f"{name}, years with an alarm: {', '.join(shares)}")
    print(f"{(time.monotonic() - started) / int(years):.2f} s a year")


if __name__ == "__main__":
    commands = {"vitrail": with_vitrail, "evidently": with_evidently}
    if sys.argv[1] == "features":
        make_features(*sys.argv[2:])
    else:
        simulate(commands[sys.argv[1]], *sys.argv[2:])
