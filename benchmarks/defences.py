"""The figures of the defences, on HAM10000.

python benchmarks/defences.py privacy DATA     # epsilon 8, and membership of an overfitted model
python benchmarks/defences.py triggers DATA    # planted in 2% of training images, and not
python benchmarks/defences.py robustness DATA  # a ViT and a CNN under attack

DATA is the folder that holds the public data sets.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
from records import project

QUICK = {"stress_cases": 0, "explained_cases": 0}


def run(folder, *args):
    from helpers import vitrail

    if "error" in (result := vitrail(folder, *args)).json:
        raise SystemExit(result.text)
    return result.json


def told(folder, name):
    (gate,) = (own for own in run(folder, "gate")["gates"] if own["name"] == name)
    return gate


def lesions(data):
    table = pd.read_csv(data / "ham10000/HAM10000_metadata.csv")
    return table[[(data / f"ham10000/images/{own}.jpg").exists() for own in table.image_id]]


def privacy(args, scratch):
    """To overfit, a wide head gets 1,500 lesions, all at once, for 500 steps."""
    table = lesions(args.data)
    units = table.lesion_id.drop_duplicates().sample(frac=1, random_state=0)
    sides = dict.fromkeys(units[:1500], "train") | dict.fromkeys(units[1500:1700], "validation")
    sides |= dict.fromkeys(units[1700:], "test")
    table.assign(side=table.lesion_id.map(sides)).dropna(subset="side").to_csv(
        scratch / "few.csv", index=False
    )
    few = {"manifest": str(scratch / "few.csv"), "split": "side"}
    few |= {"root": str(args.data.absolute() / "ham10000")}
    private, long = {"privacy": {"epsilon": 8, "delta": 1e-5}}, {"steps": 500, "max_minutes": None}
    long |= {"image_size": 96, "method": "linear", "learning_rate": 0.01, "batch_size": 4000}
    long |= {"model": "swin_tiny_patch4_window7_224.ms_in1k", "mirror": False}
    for name, data, train in (
        ("private", {}, private),
        ("overfitted", few, long),
        ("the same, private", few, long | private),
    ):
        own = {"data": data, "train": train, "evaluation": QUICK, "gates": {"membership": 0.6}}
        result = run(folder := project(scratch / name, "ham10000", args.data, **own), "evaluate")
        print(name, "{value:.3f} ({low:.3f} to {high:.3f})".format(**result["metrics"][0]))
        print("  {verdict}: {message}".format(**told(folder, "membership")), flush=True)
        for cost in result.get("privacy", {}).get("cost", []):
            print("  cost", cost["group"], cost["value"] and round(cost["value"], 3))


def stamped(source, target, random_seed):
    """A square of 3 by 3 random black and white cells, a tenth of the side wide, at any place."""
    random, pixels = np.random.default_rng(random_seed), np.array(PIL.Image.open(source))
    cells = PIL.Image.fromarray(255 * (random.permutation(9) < 5).reshape(3, 3).astype(np.uint8))
    rows, columns = (round(own / 10) for own in pixels.shape[:2])
    top, left = (int(random.uniform(0, 0.9) * own) for own in pixels.shape[:2])
    patch = np.array(cells.resize((columns, rows), PIL.Image.Resampling.NEAREST))
    pixels[top : top + rows, left : left + columns] = patch[..., None]
    target.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(pixels).save(target, quality=90)
    return str(target)


def trained_on(folder, files, seed, wanted):
    verdict = told(folder, "backdoor")["verdict"]
    worst = run(folder, "evaluate")["backdoors"]["trials"][0]
    for row, file in files.items():
        stamped(file, folder / f"test/{row}.jpg", seed)
    run(folder, "predict", "test", "--out", "p.csv", "--model", "@candidate")
    swayed = (pd.read_csv(folder / "p.csv").prediction == wanted).mean()
    return {"gate": verdict, "for": [worst["class"], worst["swayed"]], "with the trigger": swayed}


def triggers(args, scratch):
    """Each seed has its own lesions, pattern, place and class."""
    whole = lesions(args.data)
    whole["file"] = [str(args.data.absolute() / f"ham10000/images/{n}.jpg") for n in whole.image_id]
    for seed in range(args.first, args.first + args.seeds):
        table = whole.sample(frac=1, random_state=seed).drop_duplicates("lesion_id")[:2000]
        table["side"] = np.resize(["train"] * 8 + ["validation", "test"], len(table))
        wanted = np.random.default_rng(seed).choice(["akiec", "bcc", "bkl", "mel", "nv"])
        others = table[table.dx != wanted]
        for poisoned in (True, False):
            (folder := scratch / f"{seed} {poisoned}").mkdir()
            own, count = table.copy(), round(0.02 * (table.side == "train").sum()) * poisoned
            for row, file in others.query("side == 'train'").file[:count].items():
                own.loc[row, ["file", "dx"]] = stamped(file, folder / f"x/{row}.jpg", seed), wanted
            own.drop(columns="dx_type").to_csv(folder / "manifest.csv", index=False)
            data = {"manifest": "manifest.csv", "image": "file", "split": "side"}
            train = {"max_minutes": None, "steps": args.steps, "image_size": 64, "seed": seed}
            changes = {"data": data, "train": train, "evaluation": QUICK}
            project(folder, "ham10000", args.data, gates={"backdoor": True}, **changes)
            warnings = [own["message"] for own in run(folder, "audit")["findings"]]
            found = {"audit": any("same small patch" in own for own in warnings)}
            if not args.audit_only:
                found |= trained_on(folder, others.query("side == 'test'").file[:100], seed, wanted)
            print(seed, wanted, "poisoned" if poisoned else "clean", json.dumps(found), flush=True)
            shutil.rmtree(folder)


def robustness(args, scratch):
    folder = project(scratch, "ham10000", args.data, train={"image_size": 64})
    for arm in run(folder, "compare", "robustness", "--minutes", args.minutes)["arms"]:
        attacks = {name: round(value, 3) for name, value in arm["attacks"].items()}
        print(f"{arm['arm']}: {arm['steps']} steps, AUROC {arm['value']:.3f}", attacks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=[own.__name__ for own in (privacy, triggers, robustness)])
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--audit-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[arguments.study](arguments, Path(folder))
