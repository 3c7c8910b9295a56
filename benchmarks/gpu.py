"""Training on a GPU, beside MONAI's cached set-up and compiled timm with its own loader.

    python benchmarks/gpu.py prepare PROJECT OUT    where vitrail is installed, after `audit`
    python benchmarks/gpu.py run OUT [--model M]    on the GPU; needs only the numeric stack

`prepare` copies a project's store and the weights, so `run` needs no network. `run` does the whole
of the train step's work. Each contender has the same model, pixels and batch size, and sees every
patch. Images a second leave out the warm-up. The time to an AUROC includes loading and validation,
and is without compiling, which pays for nobody in so short a run. MONAI runs if it is installed.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import timm
import torch
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from vitrail.data.store import Store
from vitrail.networks.backbone import fetch_weights
from vitrail.networks.device import best_device
from vitrail.stats.binary import weighted_auroc
from vitrail.training.job import Job
from vitrail.training.launch import launch
from vitrail.training.recipe import Recipe

MODELS = [f"vit_{size}_patch16_224.augreg_in21k_ft_in1k" for size in ("small", "base")]
DEVICE = best_device()
_EPOCHS = 40  # in one pass of a loader, which would stall at the start of each


def prepare(args):
    from vitrail.project.layout import Project
    from vitrail.steps.prepare import cases_with_sides, open_store

    project = Project.at(args.project)
    store = open_store(project)
    shutil.copytree(store.folder, args.out / "store")
    cases = cases_with_sides(project, store)
    cases[cases.side.isin(["train", "validation"])].to_parquet(args.out / "rows.parquet")
    for model in args.model or MODELS:
        shutil.copy(fetch_weights(model), args.out / f"{model}.safetensors")


def now():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.monotonic()


def with_vitrail(args, model, rows, steps, compiled):
    """Images a second after the first fifth, seconds in all, and the last validation AUROC."""
    recipe = Recipe(
        model,
        steps=steps,
        image_size=224,
        batch_size=args.batch,
        token_drop=0,
        compile=compiled,
    )
    marks, aurocs = {}, []

    def note(event):
        marks.setdefault(event["step"], now())
        aurocs.extend(filter(None, [event["metrics"].get("validation_auroc")]))

    with tempfile.TemporaryDirectory() as folder:
        weights = str(args.out / f"{model}.safetensors")
        job = Job(str(args.out / "store"), folder, recipe, weights, [-1000, 1000], None, {}, None)
        started = now()
        launch(job, rows, note)
        seconds = now() - started
    first = min(step for step in marks if step >= steps / 5)
    rate = (steps - first) * args.batch / (marks[steps] - marks[first])
    return rate, seconds, aurocs[-1]


def with_defaults(args, model, rows):
    with tempfile.TemporaryDirectory() as folder:
        weights, started = str(args.out / f"{model}.safetensors"), time.time()
        recipe, store = Recipe(model, max_minutes=1), str(args.out / "store")
        job = Job(store, folder, recipe, weights, [-1000, 1000], None, {}, started + 60)
        launch(job, rows, lambda event: None)
        record = json.loads(Path(folder, "training.json").read_text())
    size = record["used"]["image_size"]
    reached, auroc = record["reached"], record["validation"]["everyone"]
    print(
        f"  vitrail's defaults: {reached['epochs']:.0f} epochs at {size} px, "
        f"{reached['cases_per_second']:.0f} images a second, AUROC {auroc:.3f} in "
        f"{time.time() - started:.1f} s"
    )


def monai_batches(args, files, labels):
    """As in MONAI's guide to fast training: cached on the device, with a threaded loader."""
    from monai import data, transforms

    fixed = [
        transforms.LoadImaged("image", ensure_channel_first=True),
        transforms.Transposed("image", (0, 2, 1)),
        transforms.Resized("image", (224, 224)),
        transforms.ScaleIntensityRanged("image", 0, 255, -1, 1),
        transforms.EnsureTyped("image", device=DEVICE, track_meta=False),
    ]
    varied = [
        transforms.RandAffined(
            "image", None, 1, 0.17, None, 9, 0.12, cache_grid=False, device=DEVICE
        ),
        transforms.RandFlipd("image", 0.5, 1),
        transforms.RandScaleIntensityd("image", 0.1, 1),
    ]
    items = [{"image": file, "label": label} for file, label in zip(files, labels, strict=True)]
    chain = transforms.Compose(fixed + varied)
    cached = data.CacheDataset(
        items, chain, num_workers=os.cpu_count(), copy_cache=False, progress=False
    )
    data.set_track_meta(False)
    order = torch.utils.data.RandomSampler(cached, num_samples=_EPOCHS * len(cached))
    loader = data.ThreadDataLoader(cached, batch_size=args.batch, sampler=order, drop_last=True)
    while True:
        yield from ((batch["image"], batch["label"]) for batch in loader)


class Files(torch.utils.data.Dataset):
    def __init__(self, files, labels):
        self.items, self.transform = list(zip(files, labels, strict=True)), None

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        file, label = self.items[index]
        return self.transform(PIL.Image.open(file).convert("RGB")), label


def timm_batches(args, files, labels):
    options = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "scale": (0.7, 1), "color_jitter": 0.1}
    loader = timm.data.create_loader(
        Files(files * _EPOCHS, labels * _EPOCHS),
        224,
        args.batch,
        is_training=True,
        num_workers=os.cpu_count(),
        device=DEVICE,
        pin_memory=DEVICE.type == "cuda",
        **options,
    )
    while True:
        yield from loader


def with_peer(args, name, table, steps, compiled, batches):
    started, classes = now(), table.y.max() + 1
    own, held = table[table.side == "train"], table[table.side == "validation"]
    overlay = {"file": str(args.out / f"{name}.safetensors"), "custom_load": False}
    network = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=classes)
    network.to(DEVICE)
    torch.backends.cudnn.benchmark = True
    model = torch.compile(network) if compiled else network
    optimiser = torch.optim.AdamW(network.parameters(), 1e-4, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-4, steps + 1, pct_start=0.11)
    stream = batches(args, own.file.tolist(), own.y.tolist())
    for step, (images, labels) in zip(range(steps), stream, strict=False):
        if step == steps // 5:
            warm = now()
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = cross_entropy(model(images), labels.to(DEVICE))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    rate = (steps - steps // 5) * args.batch / (now() - warm)
    pictures = [np.asarray(PIL.Image.open(file).resize((224, 224), 2)) for file in held.file]
    images = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).to(DEVICE)
    with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16):
        scores = torch.cat([network.eval()(part / 127.5 - 1) for part in images.split(args.batch)])
    scores = scores.double().softmax(1).cpu().numpy()
    by_class = [weighted_auroc(held.y.to_numpy() == y, scores[:, y]) for y in range(classes)]
    return rate, now() - started, np.nanmean(by_class)


def flops_of(name):
    network = timm.create_model(name)
    for module in network.modules():  # the counter misses fused attention on a CPU
        if hasattr(module, "fused_attn"):
            module.fused_attn = False
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 224, 224)).sum().backward()
    return counter.get_total_flops()


def run(args):
    rows, store = pd.read_parquet(args.out / "rows.parquet"), Store(args.out / "store")
    table = rows.assign(
        y=pd.factorize(rows.target)[0], file=[f"{args.out}/{s}.jpg" for s in rows.source]
    )
    for file, image in zip(table.file, store.images(rows.source), strict=True):
        PIL.Image.fromarray(image.preview().squeeze()).convert("RGB").save(file, quality=95)
    print(
        torch.cuda.get_device_name() if DEVICE.type == "cuda" else "No GPU: a check of the script."
    )
    for model in args.model or MODELS:
        names, flops = ["vitrail", "timm", *["MONAI"] * bool(find_spec("monai"))], flops_of(model)
        ladders = {name: apart(args, name, model, table, args.ladder, False) for name in names}
        rates = {name: ladder[-1][0] for name, ladder in ladders.items()}
        for name in names[:2]:
            rates[f"{name}, compiled"] = apart(args, name, model, table, [args.steps], True)[0][0]
        print(model)
        for name, rate in rates.items():
            share = rate * flops / (args.peak_tflops * 1e12)
            print(f"  {name}: {rate:.0f} images a second, {share:.1%} of peak")
        bar = min(max(auroc for _, _, auroc in ladder) for ladder in ladders.values())
        for name, ladder in ladders.items():
            seconds = min(seconds for _, seconds, auroc in ladder if auroc >= bar)
            print(f"  {name}: AUROC {bar:.3f} in {seconds:.1f} s", flush=True)
        with_defaults(args, model, rows)


def apart(*task):
    """In a new process, so that nobody inherits another's warm-up."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(contend, *task).result()


def contend(args, name, model, table, ladder, compiled):
    multiprocessing.set_start_method("fork", force=True)  # for the loaders' workers
    torch.manual_seed(0)
    batches = {"timm": timm_batches, "MONAI": monai_batches}.get(name)
    results = []
    for steps in ladder:
        task = args, model, table, steps, compiled
        results.append(with_peer(*task, batches) if batches else with_vitrail(*task))
        figures = "{:.0f} images a second, {:.1f} s, AUROC {:.3f}".format(*results[-1])
        print(f"    {name}, {steps} steps{', compiled' * compiled}: {figures}", flush=True)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["prepare", "run"])
    parser.add_argument("project", nargs="?", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=128)
    # On a GPU, vitrail reports every 30 steps, so a shorter run cannot be timed.
    parser.add_argument("--ladder", type=int, nargs="+", default=[40, 80, 160], help="steps")
    parser.add_argument("--peak-tflops", type=float, default=989, help="dense bf16; an H100 SXM's")
    arguments = parser.parse_intermixed_args()
    {"prepare": prepare, "run": run}[arguments.part](arguments)
