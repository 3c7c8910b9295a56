"""How many faults that are planted in real images the pixel checks find.

python benchmarks/pixel_checks.py [--seed SEED] [--peer PYTHON_WITH_CLEANVISION]

Each round spoils 2% of a set with one kind of fault. "Untouched" is the share flagged in the set
as it is, where some flags are right: many images of covid-cxr do carry text.
"""

import argparse
import json
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont

from vitrail.audit.oddities import oddities
from vitrail.audit.probe import doubtful_labels, features
from vitrail.data.decode import decode
from vitrail.data.lettering import LIKELY
from vitrail.data.measures import measure
from vitrail.data.thumbnail import thumbnail
from vitrail.imaging.image import DecodeRecipe, Image

DATA = Path(__file__).parents[2] / "shared" / "data"
PLANTED = 100  # of each fault in each set
SETS = {
    "ham10000": "images/*",
    "covid-cxr": "images/*",
    "nih-cxr14-1000": "*/*/*.png",
    "tcga-luad-ct": None,
    "bccd": "JPEGImages/*",
}
NIH = "nih-cxr14-1000", "Data_Entry_2017.csv", "Image Index", "Patient ID"
LABELS = [  # set, table, file, patient, label
    ("ham10000", "HAM10000_metadata.csv", "image_id", "lesion_id", "dx"),
    ("covid-cxr", "metadata.csv", "filename", "patientid", "finding"),
    (*NIH, "abnormal"),
    (*NIH, "View Position"),
]
PEER = """import json, sys, cleanvision
lab = cleanvision.Imagelab(sys.argv[1], verbose=False)
lab.find_issues({"blurry": {}, "low_information": {}}, n_jobs=1, verbose=False)
flags = lab.issues.sort_index()[["is_blurry_issue", "is_low_information_issue"]]
print(json.dumps(flags.to_numpy().tolist()))"""


def read(name):
    if SETS[name]:
        files = {path.name: path.read_bytes() for path in (DATA / name).glob(SETS[name])}
    else:
        with tarfile.open(DATA / name / "dicom_dir.tar.xz") as archive:
            files = {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    return {Path(file).stem: decode(files[file], DecodeRecipe(512)) for file in sorted(files)}


def faults(random, strangers):
    """By check and name, functions from 8-bit pixels to spoilt pixels."""

    def jpeg(pixels):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(70, 96))]
        return cv2.imdecode(cv2.imencode(".jpg", pixels, quality)[1], cv2.IMREAD_UNCHANGED)

    def text(pixels):
        rows, columns = pixels.shape[:2]
        font = ImageFont.load_default(random.uniform(10, max(11, columns / 12)))  # 7 px and up
        words = random.choice(["DOE, JANE", "Ana Novak", "MRN 4820173", "1961-04-02", "ID 90412"])
        _, _, width, height = font.getbbox(words)
        x = random.integers(max(columns - width, 1))
        y = random.choice([1, rows - height - 2, random.integers(rows - height)])
        ink, box = ("white", "black")[:: 1 if pixels[y : y + height, x:].mean() < 160 else -1]
        picture = Picture.fromarray(pixels.squeeze())
        if random.random() < 0.3:
            ImageDraw.Draw(picture).rectangle((x - 2, y, x + width + 2, y + height + 2), box)
        ImageDraw.Draw(picture).text((x, y), words, ink, font)
        return jpeg(np.asarray(picture))

    def stranger(pixels):
        other = strangers[random.integers(len(strangers))].preview()
        return cv2.resize(other, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)

    return {
        ("text", "7 px and up, JPEG"): text,
        ("blank", "flat, noise 0 to 5"): lambda p: random.normal(
            random.choice([0, 128, 255]), random.uniform(0, 5), (*p.shape[:2], 1)
        ),
        ("blurred", "sigma 1 px"): lambda p: cv2.GaussianBlur(p, (0, 0), 1),
        ("blurred", "sigma 2 to 5 px, JPEG"): lambda p: jpeg(
            cv2.GaussianBlur(p, (0, 0), random.uniform(2, 5))
        ),
        ("blurred", "motion 9 px"): lambda p: cv2.blur(p, (9, 1)),
        ("outlying", "another modality"): stranger,
        ("outlying", "inverted"): lambda p: 255 - p,
        ("outlying", "turned"): lambda p: np.rot90(p, random.integers(1, 4)),
        ("outlying", "noise"): lambda p: random.integers(0, 256, p.shape),
        ("outlying", "exposure x0.25 or x3"): lambda p: p * random.choice([0.25, 3]),
    }


def as_image(pixels):
    pixels = np.ascontiguousarray(np.atleast_3d(pixels).clip(0, 255), np.uint8)
    return Image(pixels, "display", pixels.shape[:2])


def describe(images):
    sizes = pd.DataFrame([image.pixels.shape[:2] for image in images], columns=["rows", "columns"])
    return pd.DataFrame(map(measure, images)).join(sizes), np.stack([*map(thumbnail, images)])


def flags(measures, thumbnails):
    found = oddities(measures, thumbnails)
    return found.assign(text=measures.lettering >= LIKELY)


def peer_flags(python, images):
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(images):
            Picture.fromarray(image.preview().squeeze()).save(
                f"{folder}/{number:06d}.png", compress_level=0
            )
        quiet = os.environ | {"TQDM_DISABLE": "1"}
        output = subprocess.check_output([python, "-c", PEER, folder], env=quiet)
    return pd.DataFrame(json.loads(output.splitlines()[-1]), columns=["blurred", "blank"])


def planted(images, described, strangers, random, peer):
    """Shares flagged, by check and fault."""
    measures, thumbnails = described
    untouched = flags(measures, thumbnails).mean()
    shares, for_peer = {}, {("blurred", "untouched"): images}
    for (check, fault), spoil in faults(random, strangers).items():
        sources = random.permutation(len(images))[:PLANTED]
        spoilt = [as_image(spoil(images[source].preview())) for source in sources]
        new, new_thumbnails = describe(spoilt)
        found = []
        for part in np.array_split(np.arange(PLANTED), -(-PLANTED // (len(images) // 50))):
            mixed, mixed_thumbnails = measures.copy(), thumbnails.copy()
            mixed.iloc[sources[part]] = new.iloc[part]
            mixed_thumbnails[sources[part]] = new_thumbnails[part]
            found.extend(flags(mixed, mixed_thumbnails)[check][sources[part]])
        shares[check, "untouched"], shares[check, fault] = untouched[check], np.mean(found)
        if check in ("blank", "blurred"):
            for_peer[check, fault] = spoilt
    if peer:  # its scores do not depend on the rest of the set, so one run serves all faults
        found = peer_flags(peer, [image for group in for_peer.values() for image in group])
        found = found.groupby([fault for (_, fault), group in for_peer.items() for _ in group])
        for check, fault in [key for key in shares if key[0] in ("blank", "blurred")]:
            shares[f"{check}, CleanVision", fault] = found.mean()[check][fault]
    return shares


def flipped(described, given, patients, random):
    """Flags as the labels are and when shuffled; precision and recall with 5% flipped."""
    classes = given.max() + 1

    def doubted(labels):
        return doubtful_labels(described, np.eye(classes, dtype=bool)[labels], patients, True).row

    hits = flagged = flips = shuffled = 0
    for _ in range(5):
        flip = random.random(len(given)) < 0.05
        rows = doubted((given + flip * random.integers(1, classes, len(given))) % classes)
        hits, flagged, flips = hits + flip[rows].sum(), flagged + len(rows), flips + flip.sum()
        shuffled += len(doubted(random.permutation(given))) / 5
    return {
        "images": len(given),
        "flagged as is": len(doubted(given)),
        "flagged if shuffled": shuffled,
        "precision": hits / flagged if flagged else np.nan,
        "recall": hits / flips,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--peer")
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    sets = {name: read(name) for name in SETS}
    shares, labels = {}, {}
    for name, by_stem in sets.items():
        images = list(by_stem.values())
        strangers = list(sets["ham10000" if "cxr" in name else "covid-cxr"].values())
        described = describe(images)
        shares[name] = planted(images, described, strangers, random, options.peer)
        for _, table, file, patient, label in (entry for entry in LABELS if entry[0] == name):
            rows = pd.read_csv(DATA / name / table, dtype=str)
            rows = rows.set_index(rows[file].map(lambda file: Path(file).stem)).loc[list(by_stem)]
            rows["abnormal"] = rows.get("Finding Labels") != "No Finding"
            codes = [pd.factorize(rows[column])[0] for column in (label, patient)]
            labels[name, label] = flipped(features(described[1]), *codes, random)
    print("Flagged, %", (pd.DataFrame(shares) * 100).round(1).to_string(), sep="\n")
    print("\nLabels", pd.DataFrame(labels).T.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
