"""Segmentation, detection, registration and reconstruction on their examples' real data.

    python benchmarks/dense.py run WORK [EXAMPLE ...] [--minutes M]    `vitrail run`, as it comes
    python benchmarks/dense.py models STORE ROWS MODEL ... [--minutes M] [--weights FILE]

`run` also checks the reported figure from the files that `predict` writes: against pycocotools for
boxes, and for registration on 100 seeded pairs of test patients. It leaves `rows.parquet` beside
each project. `models` trains on those rows and scores their test side, with only the numeric stack.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

CHECKOUT = Path(__file__).resolve().parent.parent
DATA = CHECKOUT.parent / "shared/data"
EXAMPLES = (
    *("hippocampus-segmentation", "ham10000-masks", "covid-cxr-lungs", "bccd"),
    *("hippocampus-registration", "hippocampus-reconstruction", "tcga-luad-ct"),
)


def vitrail(folder, *args):
    command = [sys.executable, "-m", "vitrail", "-C", folder, "--json", *map(str, args)]
    started, done = time.monotonic(), subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr[-3000:]
    return json.loads(done.stdout), time.monotonic() - started


def figures(metrics):
    return "; ".join(
        "{name} {value:.4f} ({low:.4f} to {high:.4f})".format(**own) for own in metrics
    )


def run(folder, name, minutes):
    from vitrail.project.layout import Project
    from vitrail.steps.prepare import cases_with_sides, open_store

    params = (CHECKOUT / "examples" / name / "params.yaml").read_text()
    params = params.replace("../../../shared/data", str(DATA)).replace(
        "../data", str(CHECKOUT / "examples/data")
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.yaml").write_text(
        params + f"train: {{max_minutes: {minutes}}}\n" * bool(minutes)
    )
    result, _ = vitrail(folder, "run")
    seconds = {own["name"]: round(own["seconds"]) for own in result["stages"]}
    print(name, result["verdict"], seconds, figures(result["metrics"]), sep="\n  ", flush=True)

    project = Project.at(folder)
    cases = cases_with_sides(project, open_store(project))
    cases.to_parquet(folder / "rows.parquet")
    paths = pd.read_parquet(project.artifact("scan") / "rows.parquet").drop_duplicates("source")
    test = cases[cases.side == "test"].merge(paths[["source", "image"]], on="source")
    if check := {"bccd": by_pycocotools, "hippocampus-registration": on_fixed_pairs}.get(name):
        print(" ", check(folder, test), flush=True)


def by_pycocotools(folder, test):
    from defusedxml.ElementTree import parse
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    names = [Path(own).stem for own in test.image]
    _, seconds = vitrail(
        folder, "predict", DATA / "bccd/JPEGImages", "--out", "found.json", "--model", "@candidate"
    )
    found = json.loads((folder / "found.json").read_text())
    codes = {own["category"]: own["category_id"] for own in found}
    found = [
        own | {"image_id": names.index(stem)}
        for own in found
        if (stem := own["file_name"][:-4]) in names
    ]
    true = []
    for number, name in enumerate(names):
        for own in parse(DATA / f"bccd/Annotations/{name}.xml").iter("object"):
            x, y, right, bottom = (
                int(own.findtext(f"bndbox/{end}")) for end in ("xmin", "ymin", "xmax", "ymax")
            )
            box = {
                "bbox": [x, y, right - x, bottom - y],
                "area": (right - x) * (bottom - y),
                "iscrowd": 0,
            }
            about = {
                "id": len(true) + 1,
                "image_id": number,
                "category_id": codes[own.findtext("name")],
            }
            true += [box | about] * bool(box["area"])
    with contextlib.redirect_stdout(None):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "annotations": true,
            "images": [{"id": n} for n in range(len(names))],
        }
        truth.dataset["categories"] = [{"id": own} for own in codes.values()]
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        for step in (judge.evaluate, judge.accumulate, judge.summarize):
            step()
    return (
        "pycocotools: map {:.4f}; map50 {:.4f}".format(*judge.stats) + f". predict: {seconds:.0f} s"
    )


def on_fixed_pairs(folder, test):
    """Labels are moved by the written field, in patient coordinates, with nibabel and SciPy."""
    import nibabel
    from nibabel.affines import apply_affine
    from scipy.ndimage import map_coordinates

    root = DATA / "msd-hippocampus"
    test = test[test.target != "{}"].sort_values("image")
    pairs = test.merge(test, how="cross").query("unit_x != unit_y").sample(100, random_state=0)
    pairs = pd.DataFrame(
        {"moving": f"{root}/" + pairs.image_x, "fixed": f"{root}/" + pairs.image_y}
    )
    pairs.to_csv(folder / "pairs.csv", index=False)
    _, seconds = vitrail(folder, "predict", "pairs.csv", "--out", "pairs", "--model", "@candidate")
    dice, folded = [], []
    for paths, output in zip(
        pairs.to_numpy(), pd.read_csv(folder / "pairs/predictions.csv").output, strict=True
    ):
        moving, fixed = (nibabel.load(own.replace("/images/", "/labels/")) for own in paths)
        field = nibabel.load(folder / "pairs" / output.split("|")[1]).get_fdata()[:, :, :, 0] * [
            -1,
            -1,
            1,
        ]
        there = apply_affine(fixed.affine, np.moveaxis(np.indices(fixed.shape), 0, -1)) + field
        places = np.moveaxis(apply_affine(np.linalg.inv(moving.affine), there), -1, 0)
        warped, true = (
            map_coordinates(moving.get_fdata(), places, order=0, mode="nearest"),
            fixed.get_fdata(),
        )
        dice += [
            2 * ((warped == n) & (true == n)).sum() / ((warped == n).sum() + (true == n).sum())
            for n in (1, 2)
        ]
        jacobians = np.stack(
            [
                np.diff(places, axis=n)[:, *map(slice, np.subtract(fixed.shape, 1))]
                for n in (1, 2, 3)
            ]
        )
        folded.append((np.linalg.det(np.moveaxis(jacobians, (0, 1), (-1, -2))) <= 0).mean())
    return f"100 pairs: Dice {np.mean(dice):.4f}; folded {np.mean(folded):.4%}; {seconds:.0f} s"


def models(store, rows, names, minutes, weights):
    from vitrail.data.bags import one_row_each
    from vitrail.data.store import Store
    from vitrail.models.predictor import load_predictor
    from vitrail.networks.backbone import fetch_weights
    from vitrail.stats.estimates import Engine
    from vitrail.training.job import Job
    from vitrail.training.launch import launch
    from vitrail.training.recipe import Recipe

    store, rows = Store(store), pd.read_parquet(rows)
    test = store.kind.compose(one_row_each(rows[rows.side == "test"]))
    images = store.inputs_of(test)
    for name in names:
        part = store.kind.pretrained_part(name, images[0][0].is_volume)
        start = part and str(weights or fetch_weights(part))
        with tempfile.TemporaryDirectory() as folder:
            recipe, deadline = Recipe(name, max_minutes=minutes), time.time() + 60 * minutes
            job = Job(str(store.folder), folder, recipe, start, [-1000, 1000], None, {}, deadline)
            launch(job, rows[rows.side.isin(["train", "validation"])], lambda event: None)
            steps = json.loads(Path(folder, "training.json").read_text())["reached"]["steps"]
            predictor = load_predictor(Path(folder, "bundle"))
            scored = predictor.bundle.kind.scored(predictor.score(images, test.target), test.target)
        found = [own.summary() for own in Engine(scored, test.unit).overall(["level"])]
        print(
            store.folder,
            name,
            f"{steps} steps on {predictor.device.type}:",
            figures(found),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["run", "models"])
    parser.add_argument("place", type=Path)
    parser.add_argument("more", nargs="*")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--weights", type=Path)
    args = parser.parse_args()
    if args.what == "models":
        models(args.place, args.more[0], args.more[1:], args.minutes or 5, args.weights)
    for example in (args.more or EXAMPLES) * (args.what == "run"):
        run(args.place.resolve() / example, example, args.minutes)
