"""How many planted copies the near-duplicate search finds, and how many strangers it pairs.

python benchmarks/duplicates.py [--copies N] [--seed N] [--peer PYTHON]

Each sort of copy is written to files and searched together with the whole data set. A copy counts
as found only if it is paired with its own original. PYTHON is an interpreter with CleanVision.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
from PIL.Image import Resampling, Transpose

from vitrail.data.copies import find_copies
from vitrail.data.decode import decode
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# Patients under two ids. Their pairs are real, and are counted apart from the false ones.
SAME_PERSON = {"covid-cxr": {"178": "97"}}
PEER = """
import json, sys
from cleanvision import Imagelab
lab = Imagelab(filepaths=json.load(sys.stdin), verbose=False)
kinds = ["exact_duplicates", "near_duplicates"]
lab.find_issues({kind: {} for kind in kinds}, verbose=False)
print(json.dumps([list(group) for kind in kinds for group in lab.info[kind]["sets"]]))
"""


def patients(name):
    """The patient of each file. HAM10000 names only lesions."""
    folder = DATA / name
    if name == "ham10000":
        table = pd.read_csv(folder / "HAM10000_metadata.csv")
        return {folder / "images" / f"{r.image_id}.jpg": r.lesion_id for r in table.itertuples()}
    if name == "covid-cxr":
        table = pd.read_csv(folder / "metadata.csv", dtype=str)
        return {folder / "images" / r.filename: r.patientid for r in table.itertuples()}
    return {path: path.name.split("_")[0] for path in sorted(folder.rglob("*.png"))}


def drawn(random, mildest, harshest):
    """Half of all draws are the harshest value."""
    return mildest + (harshest - mildest) * min(1, random.uniform(0, 2))


def resampled(picture, size, random):
    methods = [Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS]
    return picture.resize(size, methods[random.integers(3)])


def resized(picture, random):
    factor = drawn(random, 1, random.choice([0.5, 2]))
    return resampled(picture, [round(side * factor) for side in picture.size], random)


def brightened(picture, random):
    levels, amount = np.arange(256), drawn(random, 1, random.choice([0.7, 1.4]))
    curves = [levels * amount, levels + 100 * (amount - 1), 255 * (levels / 255) ** (1 / amount)]
    curve = np.rint(curves[random.integers(3)]).clip(0, 255).astype(int)
    return picture.point(curve.tolist() * len(picture.mode))


def mirrored(picture, random):
    return picture.transpose(Transpose.FLIP_LEFT_RIGHT)


def turned(picture, random):
    return picture.transpose(Transpose(random.integers(1, 7)))


def cut(picture, starts, ends, random):
    box = np.rint(np.r_[starts, 1 - ends] * np.tile(picture.size, 2)).astype(int)
    part = picture.crop(box.tolist())
    return resampled(part, picture.size, random) if random.random() < 0.5 else part


def cropped(picture, random):
    """Up to 10% off each axis. Half of the offsets are hard against an edge."""
    lost = np.array([drawn(random, 0, 0.1) for _ in "xy"])
    before = random.uniform(-0.5, 1.5, 2).clip(0, 1)
    return cut(picture, lost * before, lost * (1 - before), random)


def cropped_each_side(picture, random):
    return cut(picture, *np.reshape([drawn(random, 0, 0.1) for _ in range(4)], (2, 2)), random)


# The changes of each sort, and the range of JPEG quality. Without one, the copy is a PNG.
SORTS = {
    "recompressed": ([], (90, 30)),
    "resized": ([resized], None),
    "brightened": ([brightened], None),
    "mirrored": ([mirrored], None),
    "cropped": ([cropped], None),
    "turned": ([turned], None),
    "cropped each side": ([cropped_each_side], None),
    "all five at once": ([cropped, mirrored, brightened, resized], (95, 75)),
}


def plant(source, sort, stem, random):
    changes, qualities = SORTS[sort]
    with PIL.Image.open(source) as opened:
        picture = opened.convert("L" if opened.mode == "L" else "RGB")
    for change in changes:
        picture = change(picture, random)
    path = stem.with_suffix(".jpg" if qualities else ".png")
    picture.save(path, compress_level=1, quality=round(drawn(random, *qualities or (0, 0))))
    return path


def read(paths):
    """Each file's digest, and each digest's grey thumbnail."""
    digests, greys = {}, {}
    for path in paths:
        image = decode(path.read_bytes(), DecodeRecipe(512))
        digests[path] = image.digest()
        greys[digests[path]] = thumbnail(image)["grey"]
    return digests, greys


def search(greys):
    names = sorted(greys)
    found = find_copies(np.stack([greys[name] for name in names]))
    return {frozenset((names[pair.first], names[pair.second])) for pair in found.itertuples()}


def peer_groups(python, paths):
    done = subprocess.run(
        [python, "-c", PEER],
        input=json.dumps([str(path) for path in paths]),
        env=os.environ | {"TQDM_DISABLE": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [set(map(Path, group)) for group in json.loads(done.stdout.splitlines()[-1])]


def measure(name, scratch, options):
    random = np.random.default_rng(options.seed)
    patient_of = patients(name)
    digests, greys = read(patient_of)
    owners = {digests[path]: patient for path, patient in patient_of.items()}
    across = [[owners[digest] for digest in pair] for pair in search(greys)]
    across = [pair for pair in across if pair[0] != pair[1]]
    aliases = SAME_PERSON.get(name, {})
    false = sum(aliases.get(a, a) != aliases.get(b, b) for a, b in across)
    print(
        f"\n{name}: {len(patient_of)} images; across patients, {len(across) - false} known pairs "
        f"and {false} others ({100 * false / len(patient_of):.2f} per 100 images)"
    )

    rows = []
    for sort in SORTS:
        sources = random.permutation(list(patient_of))[: options.copies]
        copies = [plant(s, sort, scratch / f"{sort}-{n}", random) for n, s in enumerate(sources)]
        copy_digests, copy_greys = read(copies)
        pairs = search(greys | copy_greys)
        for source, copy in zip(sources, copies, strict=True):
            pair = frozenset((digests[source], copy_digests[copy]))
            # A change too small to alter any pixel leaves an exact duplicate.
            rows.append((sort, source, copy, len(pair) == 1 or pair in pairs))
    table = pd.DataFrame(rows, columns=["sort", "source", "copy", "vitrail"])
    if options.peer:
        groups = peer_groups(options.peer, {*table.source, *table["copy"]})
        table["CleanVision"] = [any({a, b} <= g for g in groups) for _, a, b, _ in rows]
    recall = 100 * table.drop(columns=["source", "copy"]).groupby("sort", sort=False).mean()
    recall.loc["mean of the first five"] = recall[:5].mean()
    print(recall.rename_axis(f"% found of {len(sources)}").round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=300, help="of each sort, per data set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer", metavar="PYTHON")
    options = parser.parse_args()
    for name in ("ham10000", "covid-cxr", "nih-cxr14-1000"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, Path(scratch), options)
