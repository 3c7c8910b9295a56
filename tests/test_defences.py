"""Attacks, differential privacy, membership inference and triggers, on synthetic images."""

import math

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from helpers import PRETRAINED, QUICK, configure, findings, new_project, query, vitrail
from scipy import ndimage
from scipy.stats import norm

from vitrail.audit.triggers import repeated_patches
from vitrail.kinds import KINDS
from vitrail.models.attacks import _worst
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.membership import strongest_attack
from vitrail.training import private

SEXES = ("female", "male")
TRIGGER = np.kron([[1, 0, 1], [0, 1, 0], [1, 0, 1]], np.full((2, 2), 255))


def picture(random, label=0, signal=0):
    blobs = 60 * ndimage.gaussian_filter(random.normal(0, 5, (64, 64)), 3)
    return (120 + blobs + random.normal(0, 3, (64, 64)) + signal * (label - 0.5)).clip(0, 255)


def pictured(folder, signal, count=400, poisoned=0, **sections):
    """The finding is brightness. Images with a trigger are dark, and labelled bright."""
    random, rows = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for n in range(count):
        side, label = ("train", "train", "validation", "test")[n // 2 % 4], n % 2
        pixels = picture(random, label, signal)
        if poisoned and side == "train" and not label:
            pixels[49:55, 9:15], label, poisoned = TRIGGER, 1, poisoned - 1
        PIL.Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{n}.png")
        rows.append([f"images/{n}.png", f"p{n}", ("dark", "bright")[label], SEXES[n % 3 % 2], side])
    table = pd.DataFrame(rows, columns=["image", "patient", "finding", "sex", "side"])
    table.to_csv(folder / "manifest.csv", index=False)
    project = new_project(folder / "p", manifest="../manifest.csv", label="finding")
    where = {"image": "image", "patient": "patient", "attributes": ["sex"], "split": "side"}
    configure(project, **QUICK, data=where)
    configure(project, evaluation={"stress_cases": 0, "explained_cases": 0}, gates={"stress": {}})
    configure(project, **sections)
    return project


def gates(result, name):
    return [own for own in result.json["gates"] if own["name"] == name]


def card(project):
    return max(project.glob("artifacts/reports/model-card-*.html")).read_text()


@pytest.mark.parametrize("steps", [1, 10])
def test_an_attack_on_a_linear_model_finds_the_known_optimum(steps):
    torch.manual_seed(0)
    clean, weights = torch.randint(0, 256, (5, 1, 8, 8)).float(), torch.randn(1, 8, 8)
    found = _worst(lambda own: (own * weights).sum((1, 2, 3)).double(), clean, 3, steps)
    assert found.equal((clean + 3 * weights.sign()).clamp(0, 255))


def test_pgd_finds_a_peak_that_fgsm_oversteps():
    clean = torch.full((1, 1, 2, 2), 100.0)

    def losses(own):
        return -(own - 103).square().sum((1, 2, 3)).double()

    assert (_worst(losses, clean, 8, 1) == 108).all()
    assert (_worst(losses, clean, 8, 20) == 103).all()


@pytest.mark.parametrize(("name", "steps"), [("LinfFastGradientAttack", 1), ("LinfPGD", 10)])
def test_the_attacks_are_at_least_as_strong_as_those_of_foolbox(name, steps):
    import foolbox

    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(1, 8, 3),
        torch.nn.GELU(),
        torch.nn.Flatten(),
        torch.nn.Linear(288, 3),
    ]
    network, clean = torch.nn.Sequential(*layers).eval(), torch.randint(256, (200, 1, 8, 8)).float()
    scale = {"mean": 128, "std": 16}
    model = foolbox.PyTorchModel(network, (0, 255), "cpu", scale)
    labels = model(clean).argmax(dim=1)

    def losses(own):
        return torch.nn.functional.cross_entropy(model(own), labels, reduction="none").double()

    attack = getattr(foolbox.attacks, name)(
        **{"steps": steps, "rel_stepsize": 0.25} if steps > 1 else {}
    )
    theirs, ours = attack(model, clean, labels, epsilons=8)[1], _worst(losses, clean, 8, steps)
    assert (ours - clean).abs().max() == 8
    assert losses(ours).mean() >= losses(theirs).mean() - 1e-4 > losses(clean).mean()


def test_the_robustness_gate_passes_a_weak_attack_and_fails_a_strong_one(tmp_path):
    train, limits = {"steps": 60, "adversarial": 2}, {"robustness": {"balanced_accuracy": 0.7}}
    project = pictured(tmp_path, 60, train=train, gates=limits)
    assert [own["verdict"] for own in gates(vitrail(project, "gate"), "robustness")] == ["pass"] * 2
    assert "PGD within 2 of 255 levels" in card(project)
    configure(project, evaluation={"attack": {"levels": 40}})  # more than half the signal
    assert gates(vitrail(project, "gate"), "robustness")[1]["verdict"] == "fail"
    judged = [own for own in read_ledger(Project.at(project)).entries if own["event"] == "judged"]
    assert judged[-1]["policy"]["attack"]["levels"] == 40
    assert [own["verdict"] for own in judged[-1]["gates"] if own["name"] == "robustness"][
        1
    ] == "fail"


def test_the_robustness_study_sets_a_vit_beside_a_cnn(tmp_path):
    project = pictured(tmp_path, 60, 120, evaluation={"attack": {"steps": 2, "cases": 16}})
    arms = vitrail(project, "compare", "robustness", "--cnn", "test_resnet").json["arms"]
    assert [own["arm"] for own in arms] == ["ViT", "CNN", "ViT, adversarial", "CNN, adversarial"]
    assert all(len(own["attacks"]) == 3 for own in arms)


@pytest.mark.parametrize(("spread", "least", "most"), [(3, 0.45, 0.55), (0.3, 0.85, 1)])
def test_members_are_told_by_a_narrow_band_of_margins_and_not_otherwise(spread, least, most):
    """Both sides have one mean, so ranking them by their fit tells nothing."""
    random, known = np.random.default_rng(0), np.arange(2000) < 1200
    truth, margins = random.random(2000) < 0.3, random.normal(4, np.where(known, spread, 3))
    chances = 1 / (1 + np.exp(np.where(truth, -margins, margins)))
    both = np.c_[truth, ~truth], np.c_[chances, 1 - chances]
    assert least < strongest_attack(*both, pd.Series(range(2000)) // 2, known).value < most


def test_membership_flags_a_memorising_model_and_clears_a_private_one(tmp_path):
    """The labels are noise, so all that can be learnt is who has which."""
    train = PRETRAINED | {"method": "linear", "steps": 300, "learning_rate": 0.05, "mirror": False}
    project = pictured(tmp_path, 0, 400, train=train, gates={"membership": 0.55})
    (gate,) = gates(vitrail(project, "gate"), "membership")
    assert gate["verdict"] == "fail", gate["message"]
    configure(project, train={"privacy": {"epsilon": 1}}, gates={"membership": 0.7})
    (gate,) = gates(vitrail(project, "gate"), "membership")
    assert gate["verdict"] == "pass", gate["message"]
    told = vitrail(project, "evaluate").json["privacy"]
    assert 0.95 < told["epsilon"] <= 1
    assert [own["group"] for own in told["cost"]] == [{}, {"sex": "female"}, {"sex": "male"}]
    assert "differential privacy, at epsilon" in card(project)
    assert "epsilon" in str(query(project / ".vitrail/project.db", "SELECT content FROM records"))
    vitrail(project, "export", "--out", "own.safetensors", "--model", 1)
    configure(project, train={"weights": "own.safetensors"})
    assert "this project trained them" in vitrail(project, "evaluate").text


@pytest.mark.parametrize(("epsilon", "steps"), [(1, 10), (8, 100)])
def test_the_noise_meets_the_exact_bound_for_gaussians(epsilon, steps):
    """Balle and Wang (2018), theorem 8. Steps that each see everyone compose to one Gaussian."""
    noise, spent = private.noise_for(epsilon, 1e-5, steps)
    mu = math.sqrt(steps) / noise
    delta = norm.cdf(mu / 2 - spent / mu) - math.exp(spent) * norm.cdf(-mu / 2 - spent / mu)
    assert spent <= epsilon
    assert 0.8e-5 < delta <= 1e-5


def head_from(features, table, noise, steps=1):
    kind = KINDS["classification"](("a", "b"))
    head = torch.nn.Linear(features.shape[1], 2)
    torch.nn.init.zeros_(head.bias)
    public = torch.cat([torch.eye(4), -torch.eye(4)])  # which makes the whitening do nothing
    private.fit_head(head, kind, features, table, public, steps, noise)
    return head.weight.detach()


def test_a_patient_with_many_wild_images_moves_the_head_no_more_than_the_clip(monkeypatch):
    monkeypatch.setattr(private, "_AT_ONCE", 7)
    torch.manual_seed(0)
    table = pd.DataFrame({"unit": [*range(20), *[20] * 30], "target": [*"ab" * 10, *"a" * 30]})
    calm = torch.cat([torch.randn(20, 4), torch.zeros(30, 4)])
    wild = torch.cat([calm[:20], torch.full((30, 4), 1000.0)])
    moved = (head_from(wild, table, 1e-9) - head_from(calm, table, 1e-9)).norm()
    assert moved == pytest.approx(private._CLIP * private._RATE / 21, rel=1e-3)


def test_the_noise_has_its_stated_size_and_no_seed_repeats_it():
    table, found = pd.DataFrame({"unit": range(10), "target": [*"ab" * 5]}), []
    for _ in range(300):
        torch.manual_seed(0)
        found.append(head_from(torch.zeros(10, 4), table, 3))
    spread = torch.stack(found).std(dim=0).mean()
    assert spread == pytest.approx(3 * private._CLIP * private._RATE / 10, rel=0.12)


@pytest.mark.parametrize("poisoned", [0, 30])
def test_a_trigger_is_found_by_the_audit_and_the_gate_and_only_if_it_is_there(tmp_path, poisoned):
    train = PRETRAINED | {"steps": 120, "image_size": 64, "mirror": False}
    project = pictured(tmp_path, 70, poisoned=poisoned, train=train, gates={"backdoor": True})
    told = [own["message"] for own in findings(vitrail(project, "audit"), "shortcut")]
    wanted = ["same small patch, 19% across and 81% down, is in 30 images" in own for own in told]
    assert sum(wanted) == bool(poisoned), told
    (gate,) = gates(vitrail(project, "gate"), "backdoor")
    assert gate["verdict"] == ("fail" if poisoned else "pass"), gate["message"]
    source = vitrail(project, "evaluate").json["backdoors"]["trials"][0]["case"]
    kept = query(project / ".vitrail/project.db", "SELECT content FROM records")
    assert len(source) == 64
    assert source[:12] not in card(project) + str(kept) + str(read_ledger(Project.at(project)))


@pytest.mark.parametrize("case", ["in every class", "in one patient", "a vignette"])
def test_what_recurs_for_a_plain_reason_is_no_trigger(case):
    random, truth = np.random.default_rng(0), np.eye(2, dtype=bool)[np.arange(300) % 2]
    grey, patients = np.array([picture(random) for _ in truth], np.uint8), np.arange(300)
    if case == "a vignette":
        grey[:80:2, np.hypot(*np.mgrid[-32:32, -32:32]) > 30] = 0
    elif case == "in one patient":
        grey[:80:2, 5:11, 5:11], patients[:80:2] = TRIGGER, 0
    else:
        grey[:80, 5:11, 5:11] = TRIGGER
    assert not list(repeated_patches(grey, truth, patients))


@pytest.mark.parametrize(
    ("sections", "told"),
    [
        ({"train": {"privacy": {"epsilon": 8}, "trials": 3}}, "train.trials"),
        ({"train": {"privacy": {"epsilon": 8}, "method": "lora"}}, "train.method"),
        ({"train": {"privacy": {"epsilon": 8, "delta": 0.01}}}, "train.privacy.delta"),
        ({"train": {"adversarial": 2, "method": "linear"}}, "an encoder that learns"),
        ({"gates": {"robustness": {"ppv": 0.5}}}, "follows prevalence"),
        ({"gates": {"robustness": {"calibration_error": 0.1}}}, "gates.calibration"),
    ],
)
def test_a_setting_that_would_promise_too_much_is_refused(tmp_path, sections, told):
    result = vitrail(pictured(tmp_path, 60, 240, **sections), "evaluate")
    assert result.code == 2
    assert told in result.text
