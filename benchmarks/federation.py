"""HAM10000 split by body site over three processes, beside pooled and single-site training.

python benchmarks/federation.py DATA [ARM ...] [--steps N] [--work DIR]

Every arm takes N steps in all, and is scored on the test lesions of all three sites.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from defences import QUICK, lesions, run
from records import project
from sklearn.metrics import roc_auc_score

PLACES = {
    "trunk": ["trunk", "back"],
    "limbs": ["lower extremity", "upper extremity", "foot", "hand", "acral"],
}
SITES = [*PLACES, "rest"]
FEDERATED = {
    "secure": {},
    "proximal": {"aggregate": "average", "proximal": 0.1},
    "hostile-robust": {"aggregate": "robust"},
    "hostile-average": {"aggregate": "average"},
}


def watched_site(folder, hostile):
    """`vitrail site`, with all that it sends searched for its ids and rows of its pixels."""
    from vitrail.cli.main import main
    from vitrail.federation.learner import Learner
    from vitrail.federation.member import Member

    answer, learn, sent = Member.answer, Learner.learn, []

    def searched(self, request):
        reply, some = answer(self, request), self.cases[self.cases.side != ""][:4]
        private = [b"HAM_000", b"ISIC_00", *map(str.encode, [*some.patient, *some.source])]
        private += [own.pixels[8].tobytes()[:24] for own in self.store.images(some.source)]
        sent.append((len(reply), sum(own in reply for own in private)))
        return reply

    def negated(self, *given):
        update, steps = learn(self, *given)
        return -10 * update, steps

    Member.answer, Learner.learn = searched, negated if hostile else learn
    main(["-C", folder, "site"])
    size, found = map(sum, zip(*sent, strict=True))
    print(
        f"  {len(sent)} messages of {size / 1e6:.0f} MB; ids or pixels found: {found}", flush=True
    )


def settings(args, steps, manifest=None):
    train = {"max_minutes": None, "steps": steps, "image_size": 112, "seed": args.seed}
    root = str(args.data.absolute() / "ham10000")
    data = {"manifest": str(manifest), "root": root, "split": "side"} if manifest else {}
    return {"train": train, "evaluation": QUICK, "data": data}


def split_up(args, work):
    """Each site keeps the sides that the pooled project gave its lesions."""
    from helpers import cases_of

    run(pooled := project(work / "pooled", "ham10000", args.data), "audit")
    cases = cases_of(pooled).query("side != ''").drop_duplicates("source")
    sides = pd.Series(cases.side.to_numpy(), [Path(own).stem for own in cases.image])
    table = (
        lesions(args.data).assign(side=lambda own: own.image_id.map(sides)).dropna(subset="side")
    )
    site = {place: name for name, places in PLACES.items() for place in places}
    places = table.groupby("lesion_id").localization.transform("first")
    for name, own in table.groupby(places.map(site).fillna("rest")):
        own.to_csv(work / f"{name}.csv", index=False)
        print(name, own.side.value_counts().to_dict())
    return table


def scored(folder, table, data):
    """By scikit-learn, from what `predict` writes."""
    held = table[table.side != "train"]
    held.to_csv(folder / "held.csv", index=False)
    (folder / "images").unlink(missing_ok=True)
    (folder / "images").symlink_to(data.absolute() / "ham10000/images")
    run(folder, "predict", "held.csv", "--out", "scores.csv", "--model", "@candidate")
    scores = pd.read_csv(folder / "scores.csv").filter(like="p_").set_axis(held.index)
    return ", ".join(
        f"{side} {roc_auc_score(own.dx, scores.loc[own.index], multi_class='ovr'):.4f}"
        for side, own in held.groupby("side")
    )


@contextlib.contextmanager
def federation(args, work, arm):
    from helpers import configure, free_port

    folders, block = [work / f"site-{name}" for name in SITES], FEDERATED[arm].copy()
    for name, folder in zip(SITES, folders, strict=True):
        own = settings(args, args.steps // len(SITES), work / f"{name}.csv")
        project(folder, "ham10000", args.data, **own)
    block["sites"] = {
        n: run(own, "site", "--key")["key"] for n, own in zip(SITES, folders, strict=True)
    }
    block |= {"lead": SITES[0], "address": f"127.0.0.1:{free_port()}"}
    for folder in folders:
        configure(folder, federation=block)
    hostile = ["hostile" * arm.startswith("hostile"), ""]  # that of the limbs
    others = [
        subprocess.Popen([sys.executable, __file__, "site", *own], stderr=subprocess.DEVNULL)
        for own in zip(folders[1:], hostile, strict=True)
    ]
    try:
        yield folders[0]
    finally:
        for process in others:
            process.terminate()
            process.wait()


def main(args, work):
    from helpers import vitrail

    table = split_up(args, work)
    for arm in args.arms or ["pooled", *SITES, *FEDERATED]:
        started = time.monotonic()
        if arm in FEDERATED:
            with federation(args, work, arm) as folder:
                result = vitrail(folder, "evaluate").json
            if "error" in result:
                print(f"{arm}: {result['error']}")
                continue
            for own in result["metrics"]:
                if own["name"] == "auroc" and set(own["group"]) <= {"site"}:
                    print("  {group}: {value:.4f} ({low:.4f} to {high:.4f})".format(**own))
        else:
            own = settings(args, args.steps, work / f"{arm}.csv" if arm in SITES else None)
            run(folder := project(work / arm, "ham10000", args.data, **own), "evaluate")
        seconds = time.monotonic() - started
        print(f"{arm}: {scored(folder, table, args.data)}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["site"]:
        sys.exit(watched_site(*sys.argv[2:]))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("arms", nargs="*", help=", ".join(["pooled", *SITES, *FEDERATED]))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, (arguments.work or Path(scratch)).absolute())
