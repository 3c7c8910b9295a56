"""The peers on a CPU: what one would write with timm and no pipeline.

    python benchmarks/plain.py train ROWS.csv SECONDS SIZE    fine-tune, and print test figures
    python benchmarks/plain.py predict BUNDLE FOLDER OUT.npy  a bundle's weights, in an fp32 loop

ROWS.csv has `path`, `target` and `side`. As for vitrail, the seconds include imports and loading.
"""

import time

STARTED = time.monotonic()

import json  # noqa: E402
import math  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import PIL.Image  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402

MODEL = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def load(paths, size):
    pictures = (PIL.Image.open(path).convert("RGB").resize((size, size), 2) for path in paths)
    return torch.from_numpy(np.stack([np.asarray(p) for p in pictures])).permute(0, 3, 1, 2)


def train(rows, seconds, size):
    import pandas as pd

    rows, seconds, size = pd.read_csv(rows, dtype=str), float(seconds), int(size)
    rows["y"], classes = pd.factorize(rows.target, sort=True)
    own, test = rows[rows.side == "train"], rows[rows.side == "test"]
    torch.manual_seed(0)
    images, labels = load(own.path, size), torch.tensor(own.y.to_numpy())
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(classes), img_size=size)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    begun = time.monotonic()
    while (done := (time.monotonic() - begun) / (STARTED + seconds - begun)) < 1:
        optimiser.param_groups[0]["lr"] = 1e-4 * min(10 * done, 1 + math.cos(math.pi * done), 2)
        chosen = torch.randint(len(images), (32,))
        shift = torch.randint(-size // 16, size // 16, (2,)).tolist()
        with torch.autocast("cpu", torch.bfloat16):
            outputs = model(images[chosen].roll(shift, (2, 3)) / 127.5 - 1)
        torch.nn.functional.cross_entropy(outputs.float(), labels[chosen]).backward()
        optimiser.step()
        optimiser.zero_grad()
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score

    with torch.no_grad():
        parts = [model.eval()(batch / 127.5 - 1) for batch in load(test.path, size).split(32)]
    scores = torch.cat(parts).softmax(1).numpy()
    auroc = np.mean([roc_auc_score(test.y == y, scores[:, y]) for y in test.y.unique()])
    print(auroc, balanced_accuracy_score(test.y, scores.argmax(1)))


def predict(bundle, folder, out):
    from safetensors.torch import load_file

    record = json.loads(Path(bundle, "bundle.json").read_text())
    size, kind = record["preprocessing"]["size"], record["kind"]["state"]
    model = timm.create_model(record["backbone"], num_classes=len(kind["classes"]), img_size=size)
    weights = load_file(Path(bundle, "weights.safetensors"))
    model.eval().load_state_dict({k.removeprefix("encoder."): v for k, v in weights.items()})
    paths = sorted(Path(folder).iterdir())
    with torch.no_grad():
        parts = [model(load(paths[n : n + 64], size) / 127.5 - 1) for n in range(0, len(paths), 64)]
    logits = (torch.cat(parts) - torch.tensor(kind["pivots"])) / kind["temperature"]
    np.save(out, (logits + torch.tensor(kind["offsets"])).softmax(1).numpy())


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
