"""Synthetic chest phantoms, each with a report that is generated from what was drawn in it."""

import numpy as np
import pandas as pd
from PIL import Image
from ruamel.yaml import YAML

FINDINGS = (
    "cardiomegaly",
    "pleural effusion",
    "nodule",
    "consolidation",
    "pneumothorax",
    "pacemaker",
)
TEXT_KINDS = {"image-text": "auroc", "report": "f1"}  # each with its headline metric
_Y, _X = np.mgrid[-1:1:96j, -1:1:96j].astype(np.float32)
# For each: ways to state it, and to deny it.
_WORDING = {
    "cardiomegaly": (
        ["The heart is enlarged.", "There is cardiomegaly.", "The cardiac silhouette is enlarged."],
        ["Heart size is normal.", "The heart is not enlarged.", "No cardiomegaly."],
    ),
    "pleural effusion": (
        ["There is a {side} pleural effusion.", "A {side} pleural effusion blunts the angle."],
        ["No pleural effusion.", "There is no pleural effusion.", "Pleural effusion is not seen."],
    ),
    "nodule": (
        ["There is a nodule in the {side} lung.", "A {side} lung nodule is seen."],
        ["No nodule.", ""],
    ),
    "consolidation": (
        ["There is consolidation in the {side} lung.", "The {side} lung shows consolidation."],
        ["No focal consolidation.", "The lungs are free of consolidation.", ""],
    ),
    "pneumothorax": (
        ["There is a {side} pneumothorax.", "A {side} pneumothorax is present."],
        ["No pneumothorax.", "There is no pneumothorax."],
    ),
    "pacemaker": (
        ["A pacemaker lies over the {side} chest.", "There is a {side} pacemaker."],
        [""],
    ),
}


def _draw(random, sides, female):
    """`sides` has, for each finding, -1 for the patient's right and 1 for the left."""
    build = random.normal(0.97, 0.03)
    x, y = ((own - random.normal(0, 0.025)) / build for own in (_X, _Y))

    def oval(at_x, at_y, width, height, edge=5):
        return (
            1 - np.tanh(edge * (((x - at_x) / width) ** 2 + ((y - at_y) / height) ** 2 - 1))
        ) / 2

    heart = random.uniform(0.38, 0.46) if "cardiomegaly" in sides else random.uniform(0.2, 0.29)
    lungs = (oval(-0.4, -0.05, 0.31, 0.64) + oval(0.4, -0.05, 0.31, 0.64)) * (
        1 - oval(0.1, 0.27, heart, 0.28)
    )
    if side := sides.get("pleural effusion"):
        lungs *= 1 - (x * side > 0) * (1 + np.tanh(25 * (y - random.uniform(0.15, 0.3)))) / 2
    air = 0.045 * np.sin(24 * (y - 0.35 * x**2) + random.uniform(0, 6.3)) - 0.36
    if side := sides.get("pneumothorax"):
        air = np.where((x * side > 0) & (y < random.uniform(-0.4, -0.25)), -0.56, air)
    if side := sides.get("consolidation"):
        air = air + random.uniform(0.2, 0.3) * oval(
            side * 0.42, random.uniform(-0.2, 0), 0.2, 0.22, 1.5
        )
    if side := sides.get("nodule"):
        size = random.uniform(0.06, 0.085)
        air = air + 0.55 * oval(
            side * random.uniform(0.33, 0.5), random.uniform(-0.35, 0), size, size
        )
    chest = 0.05 + 0.55 * oval(0, 0.15, 0.9, 1.25) + lungs * air
    if side := sides.get("pacemaker"):
        chest += 0.4 * oval(side * 0.68, -0.58, 0.12, 0.08, 12)
    if female:
        chest += 0.15 * (oval(-0.45, 0.75, 0.3, 0.2) + oval(0.45, 0.75, 0.3, 0.2))
    pixels = chest * random.normal(1, 0.05) + random.normal(0, 0.025, chest.shape)
    return (pixels.clip(0, 1) * 255).astype(np.uint8)


def report_of(random, sides, patient):
    sentences = [
        str(random.choice(ways[name not in sides])).format(
            side="left" if sides.get(name) == 1 else "right"
        )
        for name, ways in _WORDING.items()
    ]
    impression = ", ".join(sides).capitalize() or "No acute abnormality"
    return (
        f"INDICATION: {random.choice(['Cough', 'Rule out pneumothorax', 'Known nodule'])}.\n"
        f"FINDINGS: {' '.join(filter(None, sentences))}\nIMPRESSION: {impression}.\n"
        f"SIGNATURE: Dr Synthetic, for {patient}"
    )


def write_reported(folder, count, seed=0, unsaid=lambda row: False):
    """Where `unsaid`, the report is a normal one whatever the image shows."""
    random, rows = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True)
    for n in range(count):
        sides = {name: int(random.choice([-1, 1])) for name in FINDINGS if random.random() < 0.22}
        row = {"patient": f"SYNTHETIC-{seed}-{n:05}", "sex": str(random.choice(["female", "male"]))}
        row |= {
            "side": ("train", "test", "train", "validation", "train", "test", "train", "train")[
                n % 8
            ]
        }
        Image.fromarray(_draw(random, sides, row["sex"] == "female")).save(
            folder / f"images/{row['patient']}.png"
        )
        rows.append(
            row | {"report": report_of(random, {} if unsaid(row) else sides, row["patient"])}
        )
        rows[-1]["drawn"] = "|".join(sides) or "none"
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)


def reported_project(folder, kind, count=200, unsaid=lambda row: False, **sections):
    write_reported(folder / "export", count, unsaid=unsaid)
    data = {
        "manifest": "export/manifest.csv",
        "image": "images/{patient}.png",
        "patient": "patient",
    }
    data |= {"text": "report", "attributes": ["sex"], "split": "side"} | sections.pop("data", {})
    params = {"problem": {"name": "test", "kind": kind}, "data": data, **sections}
    YAML(typ="safe").dump(params, folder / "params.yaml")
    return folder
