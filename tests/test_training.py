"""The numeric core of training, on jobs that need no project."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from helpers import make_project, new_project, vitrail
from safetensors.torch import load_file, save_file

from vitrail.errors import InputError
from vitrail.kinds.classification import Classification
from vitrail.models.network import Network
from vitrail.models.predictor import load_predictor
from vitrail.networks import backbone
from vitrail.project.layout import Project
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.training import cases, journal, loop, pace
from vitrail.training.augment import DRAWS, augment
from vitrail.training.feed import Feed
from vitrail.training.job import Job
from vitrail.training.launch import launch
from vitrail.training.objective import EarlierAnswers, sampling_weights
from vitrail.training.plan import Situation, make_plan
from vitrail.training.recipe import Recipe
from vitrail.training.symmetry import is_orientation_free
from vitrail.training.team import Team

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SMALL = Recipe("test_vit", pretrained=False, steps=12, image_size=96, batch_size=8, token_drop=0.5)
AT = Situation(
    *(3000, 3000, 200, 224, 16, 192, True, True, True, "image", False, False, 1, 50, 2e6)
)
PLAN = make_plan(Recipe(VIT), AT)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, cohort):
    folder = make_project(tmp_path_factory.mktemp("prepared") / "project", cohort)
    assert vitrail(folder, "audit").code == 0
    store = open_store(Project.at(folder))
    return store, cases_with_sides(Project.at(folder), store)


@pytest.fixture(scope="module")
def distinct(tmp_path_factory):
    """Unlike phantoms, these can be told apart from any crop, as self-supervision needs."""
    folder, random = tmp_path_factory.mktemp("distinct"), np.random.default_rng(0)
    for n in range(90):
        grain = PIL.Image.fromarray(random.integers(0, 80, (4 + n % 9 * 3,) * 2 + (3,), "u1"))
        pixels = np.asarray(grain.resize((64, 64))) + random.integers(0, 175, 3, "u1")
        (folder / f"x/{n % 2}").mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(folder / f"x/{n % 2}/{n}.png")
    project = new_project(folder / "p", root="../x", label="folder", patient="none")
    assert vitrail(project, "audit").code == 0
    store = open_store(Project.at(project))
    return store, cases_with_sides(Project.at(project), store)


@pytest.fixture
def train(request, tmp_path):
    store, table = request.getfixturevalue(getattr(request, "param", "prepared"))
    rows = table[table.side.isin(["train", "validation"])]

    def job(name, recipe=SMALL, seconds=None, replay=None, **changes):
        (tmp_path / name).mkdir(exist_ok=True)
        recipe = replace(recipe, **changes)
        weights = str(backbone.fetch_weights(recipe.model)) if recipe.pretrained else None
        deadline = seconds and time.time() + seconds
        folders = str(store.folder), str(tmp_path / name)
        return Job(*folders, recipe, weights, [0, 1], None, {}, deadline, replay)

    def run(name, *args, **changes):
        events = []
        launch(job(name, *args, **changes), rows, events.append)
        record = json.loads((tmp_path / name / "training.json").read_text())
        weights = load_file(tmp_path / name / "bundle/weights.safetensors")
        return record | {"events": events}, torch.cat([w.ravel() for w in weights.values()])

    run.job, run.rows = job, rows
    return run


def test_the_same_seed_gives_the_same_weights_streamed_or_not(train, monkeypatch):
    _, first = train("a")
    assert not torch.equal(first, train("other", seed=1)[1])
    monkeypatch.setattr(cases, "RESIDENT_SHARE", 0)
    streams, batches = [], Feed.batches
    monkeypatch.setattr(Feed, "batches", lambda f, n: streams.append(f.cases) or batches(f, n))
    assert torch.equal(first, train("b")[1])
    assert streams[0].streamed


@pytest.mark.parametrize("options", [{"groups": "dro"}, {"pretrain": "dino", "trials": 2}])
def test_an_interrupted_run_resumes_to_the_same_weights(train, monkeypatch, options):
    _, whole = train("whole", **options)
    monkeypatch.setattr(journal.Journal, "due", True)
    taken, step = [], loop.Loop._step

    def interrupted(self, *args):
        taken.append(self.name)
        if len(taken) % 8 == 0:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(loop.Loop, "_step", interrupted)
    for _ in range(10):
        try:
            _, resumed = train("cut", **options)
            break
        except KeyboardInterrupt:
            pass
    assert torch.equal(whole, resumed)
    assert len(taken) - len(taken) // 8 == 12 * len(set(taken))  # no step was taken twice


def test_a_killed_process_resumes(train, tmp_path):
    train.job("killed", steps=100).save(train.rows)
    code = (
        "import sys, pathlib; from vitrail.training import journal, __main__ as worker\n"
        "journal.Journal.due = True; worker.main(pathlib.Path(sys.argv[1]))"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "killed"]) as process:
        while not (tmp_path / "killed/journal/training.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
    record, resumed = train("killed", steps=100)
    assert record["events"][0]["step"] > 3
    assert torch.equal(resumed, train("whole", steps=100)[1])


def test_a_timed_run_can_be_replayed(train, tmp_path):
    record, timed = train("timed", seconds=3, steps=None, max_minutes=0.05, image_size=None)
    assert record["from"]["pixels_per_second"] > 0
    replay = json.loads((tmp_path / "timed/bundle/replay.json").read_text())
    assert torch.equal(timed, train("again", replay=replay, steps=None, image_size=None)[1])


@pytest.mark.parametrize(("first_step", "reserve"), [(0.5, 0), (30, 4)])
def test_the_schedule_ends_with_the_clock(monkeypatch, first_step, reserve):
    clock = [0.0]
    monkeypatch.setattr(pace.time, "monotonic", lambda: clock[0])
    own = pace.Pace(10_000, 100)
    clock[0] += first_step - 0.5
    while own.done < 1:
        clock[0] += 0.5
        own.realised.append(own.after_step(reserve))
    assert clock[0] == pytest.approx(100 - reserve, abs=0.5)
    assert own.realised[1] < 0.01


def test_two_processes_train_as_one(train):
    options = {"precision": "float32", "steps": 24, "groups": "dro", "method": "lora"}
    options |= {"batch_size": 160, "image_size": 32}  # epochs enough for mixup and distillation
    start = train("start", **options | {"learning_rate": 1e-12})[1]
    one = train("one", **options)[1]
    record, two = train("two", torchrun="--nproc-per-node 2", **options)
    assert (record["from"]["processes"], len(record["events"])) == (2, 25)
    assert record["used"]["distillation"]
    assert (one - two).norm() < 0.01 * (one - start).norm()


def test_divergence_is_undone_or_explained(train, monkeypatch):
    calls, loss = [], Classification.loss

    def failing(bad):
        def patched(self, outputs, truth):
            calls.append(outputs.requires_grad and outputs.dtype == torch.float32)
            return loss(self, outputs, truth) * (math.nan if bad(sum(calls)) and calls[-1] else 1)

        monkeypatch.setattr(Classification, "loss", patched)

    failing(lambda step: step == 5)
    record, weights = train("once")
    assert (record["reached"]["recoveries"], weights.isfinite().all()) == (1, True)
    failing(lambda step: True)
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        train("always")


def test_out_of_memory_splits_the_batch_or_is_explained(train, monkeypatch):
    options = {"precision": "float32", "steps": 3, "method": "lora"}
    whole, encode, room = train("whole", **options)[1], Network.encode, [3]

    def cramped(self, frames):
        if self.training and len(frames) > room[0]:
            raise torch.OutOfMemoryError
        return encode(self, frames)

    monkeypatch.setattr(Network, "encode", cramped)
    assert torch.allclose(whole, train("split", **options)[1], atol=1e-4)
    room[0] = 0
    with pytest.raises(InputError, match="ran out of memory"):
        train("none")


@pytest.mark.parametrize("method", ["linear", "lora"])
def test_a_method_changes_only_its_own_weights(train, tmp_path, monkeypatch, method):
    frames, encode = [], Network.encode
    monkeypatch.setattr(Network, "encode", lambda n, x: frames.append(len(x)) or encode(n, x))
    train("run", Recipe(VIT, steps=8, image_size=32, method=method))
    after = load_file(tmp_path / "run/bundle/weights.safetensors")
    before = backbone.build_encoder(VIT, 32, backbone.fetch_weights(VIT)).state_dict()
    changed = {k: after[f"encoder.{k}"] - w for k, w in before.items()}
    changed = {name: change for name, change in changed.items() if change.any()}
    assert after["head.weight"].any()
    if method == "linear":
        assert not changed
        assert sum(frames) < len(train.rows) + 16  # each image went through once
    else:
        assert len(changed) == 4 * 12
        assert torch.linalg.matrix_rank(changed["blocks.5.mlp.fc1.weight"], rtol=1e-2) <= 8


@pytest.mark.parametrize(
    "model",
    ["test_resnet", "test_efficientnet", "vit_tiny_r_s16_p8_224", "swin_tiny_patch4_window7_224"],
)
def test_other_backbones_train_and_predict(train, prepared, tmp_path, model):
    record, _ = train("run", model=model, steps=2, image_size=64)
    predictor, store = load_predictor(tmp_path / "run/bundle"), prepared[0]
    rows = train.rows[train.rows.side == "validation"]
    results = predictor.score([image] for image in store.images(rows.source))
    scored = predictor.bundle.kind.scored(results, rows.target.reset_index(drop=True))
    auroc = scored.measure(scored.tally(0).total())["auroc"].item()
    assert auroc == pytest.approx(record["validation"]["everyone"], abs=0.01)


@pytest.mark.parametrize("train", ["distinct"], indirect=True)
@pytest.mark.parametrize("objective", ["mae", "dino", "simclr"])
def test_pretraining_lowers_its_loss_on_the_training_side_alone(train, monkeypatch, objective):
    sides, batches = [], Feed.batches
    monkeypatch.setattr(
        Feed, "batches", lambda f, n: sides.extend(f.cases.table.side) or batches(f, n)
    )
    record, _ = train(
        "run",
        Recipe(
            "test_vit", pretrained=False, steps=40, batch_size=16, image_size=64, pretrain=objective
        ),
    )
    losses = [e["metrics"]["train_loss"] for e in record["events"] if e["run"] == "pretraining"]
    assert np.mean(losses[-8:]) < 0.97 * np.mean(losses[:4])
    assert set(sides) == {"train"}


def test_cross_validation_scores_each_patient_with_a_model_that_never_saw_them(train, monkeypatch):
    seen, batches = [], Feed.batches
    monkeypatch.setattr(Feed, "batches", lambda f, n: seen.append(f.cases.table) or batches(f, n))
    record, _ = train("run", Recipe(VIT, steps=150, image_size=96, method="linear", folds=3))
    *folds, everyone = (set(table.unit) for table in seen)
    assert sorted(u for fold in folds for u in everyone - fold) == sorted(set(train.rows.unit))
    assert record["cross_validation"]["low"] > 0.6  # outputs in a wrong order would give 0.5


def test_the_checkpoint_that_validated_best_is_kept(train, monkeypatch):
    from vitrail.training import validation

    scores = iter([0.5, 0.9, 0.7])
    monkeypatch.setattr(validation, "figures", lambda *_: {"score": next(scores)})
    record, _ = train("run", steps=50, batch_size=200, image_size=32)
    assert (record["used"]["checks"], record["reached"]["best_step"]) == ([0.6, 0.8, 1], 40)


def test_a_weak_group_lowers_a_checkpoints_score():
    from vitrail.training.validation import figures

    truth, kind = np.arange(200) % 2, Classification(["0", "1"], positive="1")
    table = pd.DataFrame({"target": truth.astype(str), "unit": range(200)})
    table["group:sex"] = np.where(table.unit < 40, "f", "m")
    logits = np.where(table.unit < 40, 0, truth * 2 - 1)
    results = kind.results(torch.tensor(np.column_stack([-logits, logits])).float())
    found = figures(kind, results, table, ["sex"])
    assert (found["worst_group"], found["score"] < found["auroc"] - 0.1) == (0.5, True)


def test_targets_move_towards_earlier_answers_about_unmixed_images():
    targets, everyone = torch.eye(2)[[0, 0, 1]], torch.arange(3)
    earlier = EarlierAnswers(targets)
    answers = torch.tensor([[0.4, 0.6], [0.6, 0.4], [0.0, 1.0]])
    earlier.note(torch.tensor([0, 0, 1]), answers, torch.tensor([True, True, False]))
    assert torch.equal(earlier.soften(targets, everyone), targets)
    earlier.stepped(0.5, Team(torch.device("cpu")))
    assert earlier.soften(targets, everyone)[:, 0].tolist() == pytest.approx([0.9, 1, 0])


def test_rare_classes_and_groups_are_drawn_more_often():
    table = pd.DataFrame({"target": ["a"] * 900 + ["b"] * 100, "group:sex": list("fmmmm") * 200})
    table = table.assign(start=range(1000), count=1)

    def drawn(plan):
        weights = sampling_weights(table, Classification(["a", "b"]), plan, ["sex"])
        own = cases.Cases(table, torch.zeros(1000, 1), False)
        return table.loc[Feed(own, weights, 1000, 1, 0, Team(torch.device("cpu"))).batch(0).cases]

    assert (drawn(PLAN).target == "b").sum() == pytest.approx(250, abs=1)
    assert drawn(replace(PLAN, balance=0)).start.is_unique
    assert (drawn(replace(PLAN, groups="reweight"))["group:sex"] == "f").sum() == pytest.approx(
        500, abs=30
    )


@pytest.mark.parametrize(("scale", "bias"), [(3, 0), (3, 12), (0.002, 0.01)])
def test_calibration_undoes_rebalancing_and_overconfidence(scale, bias):
    torch.manual_seed(0)
    truth = torch.rand(8000) < 0.1
    evidence = 1.5 * (torch.randn(8000) + 1.5 * truth - 0.75)  # the true log likelihood ratio
    labels, outputs = (
        pd.Series(np.where(truth, "b", "a")),
        torch.stack([0 * evidence, scale * evidence + bias], 1),
    )
    weights = np.where(truth, 9.0, 1.0)
    kind = Classification(["a", "b"]).initialise(torch.nn.Linear(1, 2), labels, weights)
    kind = kind.calibrate(outputs, labels, balanced=True)
    results = kind.results(outputs)
    assert kind.temperature == pytest.approx(scale, rel=0.1)
    assert np.abs(results.p_b - (evidence + math.log(1 / 9)).sigmoid().numpy()).mean() < 0.01
    assert ((results.prediction == "b") == (evidence > 0).numpy()).mean() > 0.97


@pytest.mark.parametrize("mirror", [False, True])
def test_images_are_mirrored_only_if_the_plan_says_so(mirror):
    images = torch.zeros(200, 1, 16, 16, dtype=torch.uint8)
    images[..., :8] = 200
    draws = torch.rand(200, DRAWS, generator=torch.Generator().manual_seed(0))
    augmented = augment(images, draws, replace(PLAN, mirror=mirror))
    flipped = (augmented[..., 8:].mean((1, 2, 3)) > augmented[..., :8].mean((1, 2, 3))).sum()
    assert 70 < flipped < 130 if mirror else flipped == 0


def test_only_images_with_no_way_up_and_no_side_are_orientation_free():
    noise = np.random.default_rng(0).normal(size=(400, 8, 8)).astype(np.float32) * 20
    classes = pd.get_dummies(pd.Series(["a", "b"] * 200))
    ramp = np.linspace(-30, 30, 8, dtype=np.float32)
    assert is_orientation_free(noise, classes)
    assert not is_orientation_free(noise + ramp[:, None], classes)
    assert not is_orientation_free(noise + np.resize([1, -1], 400)[:, None, None] * ramp, classes)
    assert not is_orientation_free(noise, classes.set_axis(["left", "right"], axis=1))


@pytest.mark.parametrize(
    ("situation", "size", "dropped"),
    [
        ({}, 160, 0.6),
        ({"cases": 150, "frames": 150, "native_side": 1024}, 160, 0.6),
        ({"cases": 150, "frames": 150, "native_side": 64}, 128, 0.6),
        ({"droppable": False, "size_step": 32}, 96, 0),
        ({"gpu": True, "pixels_per_second": 3e8, "native_side": 512}, 224, 0.6),
        ({"cases": 30_000, "frames": 30_000, "pixels_per_second": 1e9, "native_side": 512}, 224, 0),
    ],
)
def test_resolution_follows_the_data_and_the_budget(situation, size, dropped):
    plan = make_plan(Recipe(VIT), replace(AT, **situation))
    assert (plan.image_size, plan.token_drop) == (size, dropped)


def test_weights_load_whole_or_not_at_all(monkeypatch, tmp_path):
    weights, name = backbone.fetch_weights(VIT), "blocks.3.attn.qkv.weight"
    state = load_file(weights)
    assert torch.equal(backbone.build_encoder(VIT, 32, weights).state_dict()[name], state[name])
    monkeypatch.setattr("socket.socket.connect", None)
    assert backbone.fetch_weights(VIT) == weights
    save_file({k: v for k, v in state.items() if k != name}, tmp_path / "part.safetensors")
    with pytest.raises(InputError, match=f"lack {name}"):
        backbone.build_encoder(VIT, 32, tmp_path / "part.safetensors")


def test_compiled_blocks_train_as_eager_ones(train):
    options = {"precision": "float32", "steps": 3, "method": "lora", "token_drop": 0}
    compiled = train("compiled", compile=True, **options)[1]
    assert torch.allclose(train("eager", compile=False, **options)[1], compiled, atol=1e-3)


@pytest.mark.parametrize("model", [VIT, "vit_tiny_r_s16_p8_224", "vit_small_patch14_reg4_dinov2"])
def test_the_short_cut_through_the_last_block_changes_no_feature(model):
    size = 4 * backbone.size_step(model)
    encoder, pixels = backbone.build_encoder(model, size).eval(), torch.randn(3, 3, size, size)
    assert torch.allclose(backbone.embed(encoder, pixels), encoder(pixels), atol=1e-5)
