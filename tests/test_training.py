import math
from dataclasses import replace

import pandas as pd
import pytest
import torch
from helpers import configure, vitrail

from vitrail.errors import InputError
from vitrail.kinds.classification import Classification
from vitrail.models import backbone
from vitrail.training import loop
from vitrail.training.augment import augment
from vitrail.training.recipe import Recipe, choose_size

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
RECIPE = Recipe(VIT, True, None, None, 0, 1e-3, 8, None, False)


def fit(recipe, validate, deadline=math.inf, loss=lambda outputs, _: outputs.square().mean()):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1))
    images, curve = torch.ones(16, 1, 4, 4, dtype=torch.uint8), []
    fitted = loop.fit(
        network,
        loss,
        images,
        torch.zeros(16),
        lambda: (validate(network), {}),
        recipe,
        deadline,
        lambda step, values: curve.append(values.get("learning_rate")),
    )
    return fitted, network, [rate for rate in curve if rate is not None]


@pytest.mark.parametrize(("minutes", "deadline"), [(2, 100), (200 / 60, -5)], ids=["usual", "late"])
def test_the_schedule_is_fitted_to_the_clock(monkeypatch, minutes, deadline):
    clock = [0.0]
    monkeypatch.setattr(loop.time, "monotonic", lambda: clock[0])

    def taking(seconds, value):
        clock[0] += seconds
        return value

    _, _, rates = fit(
        replace(RECIPE, max_minutes=minutes),
        lambda _: taking(3, 0.5),
        deadline,
        lambda outputs, _: taking(0.5, outputs.mean()),
    )
    assert 98 <= clock[0] <= 101
    assert max(rates) == pytest.approx(1e-3, rel=0.02)
    assert rates[-1] < 1e-5


def test_the_weights_that_validated_best_are_kept():
    scores, seen = iter([0.5, 0.9, 0.7, 0.6]), []

    def validate(network):
        seen.append(network[1].weight.clone())
        return next(scores)

    fitted, network, _ = fit(replace(RECIPE, steps=20), validate)
    assert (fitted.steps, fitted.best_step) == (20, 12)
    assert torch.equal(network[1].weight, seen[1])
    assert not torch.equal(seen[1], seen[3])


def test_a_loss_that_is_not_a_number_stops_training():
    with pytest.raises(InputError, match="diverged"):
        fit(
            replace(RECIPE, steps=20),
            lambda _: 0,
            loss=lambda outputs, _: outputs.mean() * math.nan,
        )


@pytest.mark.parametrize("mirror", [False, True])
def test_images_are_mirrored_only_on_request(mirror):
    images = torch.zeros(200, 1, 16, 16, dtype=torch.uint8)
    images[..., :8] = 200
    augmented = augment(images, mirror, torch.Generator().manual_seed(0))
    flipped = (augmented[..., 8:].mean((1, 2, 3)) > augmented[..., :8].mean((1, 2, 3))).sum()
    assert 70 < flipped < 130 if mirror else flipped == 0


def test_pretrained_weights_are_loaded_and_then_need_no_network(monkeypatch):
    from safetensors.torch import load_file

    weights = backbone.fetch_weights(VIT)
    network = backbone.encoder(VIT, 32, weights)(num_classes=2)
    name = "blocks.3.attn.qkv.weight"
    assert torch.equal(network.state_dict()[name], load_file(weights)[name])
    monkeypatch.setattr("socket.socket.connect", None)
    assert backbone.fetch_weights(VIT) == weights


@pytest.mark.parametrize(
    ("side", "device", "size"),
    [(28, "cpu", 64), (100, "cpu", 96), (512, "cpu", 112), (512, "cuda", 224)],
)
def test_the_image_size_follows_data_and_hardware(side, device, size):
    assert choose_size(pd.Series([(side, side, 1)]), VIT, 224, torch.device(device)) == size


def test_calibration_tames_an_overconfident_model():
    torch.manual_seed(0)
    logits = torch.randn(4000, 2) * 2
    labels = pd.Series(["ab"[n] for n in torch.multinomial(logits.softmax(1), 1).ravel()])
    kind = Classification(["a", "b"]).calibrate(logits * 3, labels, labels)
    assert kind.temperature == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"model": "vit_tiny_patch16_22"}, "Did you mean `vit_tiny_patch16_224"),
        ({"model": "vit_tiny_patch16_224.nope"}, "expected the name of a timm model"),
        ({"image_size": 40}, "expected a multiple of 16"),
    ],
)
def test_a_wrong_model_setting_is_bad_input(released, train, message):
    configure(released, train=train)
    result = vitrail(released, "evaluate")
    assert result.code == 2
    assert message in result.json["error"]
