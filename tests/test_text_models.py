import json
from dataclasses import replace

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from histories import Bench
from reported import reported_project
from safetensors.torch import save_file

from vitrail.errors import InputError
from vitrail.kinds.image_text import ImageText
from vitrail.language.design import MINILM, PAIRINGS, WRITINGS
from vitrail.language.words import END, PAD, START
from vitrail.networks.backbone import build_encoder
from vitrail.networks.beam import beam_search
from vitrail.networks.text_encoder import TextEncoder
from vitrail.networks.text_starts import read_start, text_start
from vitrail.networks.writer import Writer
from vitrail.stats.estimates import Engine
from vitrail.stats.retrieval import recall_both_ways
from vitrail.training.paired.objectives import contrast

TINY = {"image_size": 32, "batch_size": 8}


def writer_of(preset, words=12, **changes):
    torch.manual_seed(0)
    design = replace(WRITINGS[preset], **{"width": 32, "length": 12} | changes)
    writer, chances = Writer(design, 8, words, torch.eye(3) > 0).eval(), torch.rand(5, 3)
    return writer, writer.context(torch.randn(5, 1, 5, 8), None, chances, chances > 0.5)


@pytest.mark.parametrize("preset", WRITINGS)
def test_a_word_depends_on_no_later_one_and_the_cache_changes_nothing(preset):
    (writer, context), words = writer_of(preset), torch.randint(3, 12, (5, 9))
    whole = writer.states(words, context)[0]
    assert torch.allclose(writer.states(words[:, :4], context)[0], whole[:, :4], atol=1e-5)
    found = beam_search(writer, context)
    assert found.equal(beam_search(writer, context, cached=False))
    assert found.shape[1] > 2


def test_a_wide_beam_finds_the_best_report():
    writer, context = writer_of("transformer", words=5, length=3, beam=30)
    bodies = [[], [3], [4], [3, 3], [3, 4], [4, 3], [4, 4]]

    def mean_chance(body):
        words = torch.tensor([[START, *body, END]] * 5)
        chances = writer.out(writer.states(words[:, :-1], context)[0]).log_softmax(-1)
        return chances.gather(2, words[:, 1:, None]).mean(dim=(1, 2))

    best = torch.stack(list(map(mean_chance, bodies))).argmax(dim=0)
    found = [
        [word for word in own if word not in (PAD, END)]
        for own in beam_search(writer, context).tolist()
    ]
    assert found == [bodies[n] for n in best]


def test_xpronet_reads_only_its_labels_prototypes():
    (writer, _), patches = writer_of("xpronet"), torch.randn(2, 1, 5, 8)
    labels = torch.tensor([[True, False, False], [False, True, False]])
    before = writer.context(patches, None, labels.float(), labels).response
    writer.rows.data[8:16] += 1
    after = writer.context(patches, None, labels.float(), labels).response
    assert [own.equal(other) for own, other in zip(before, after, strict=True)] == [True, False]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return Bench(reported_project(tmp_path_factory.mktemp("reports"), "report", 96))


@pytest.mark.parametrize("preset", WRITINGS)
def test_a_draft_depends_on_its_image_alone(reports, preset):
    model = reports.train(
        "test_vit", options={"preset": preset, "width": 32, "length": 20}, steps=5, **TINY
    )
    together = model.score(reports.inputs[:6], reports.test.target)
    assert model.score(reports.inputs[5:6]).draft[0] == together.draft[5]
    assert model.score(reports.inputs[:6]).equals(together)


def test_several_views_and_a_cnn_give_one_draft(tmp_path):
    project = reported_project(tmp_path, "report", 80, data={"bag": "patient"})
    lines = (manifest := project / "export/manifest.csv").read_text()
    manifest.write_text(lines + lines[lines.index("\n") + 1 : lines.index("SYNTHETIC-0-00020")])
    bench = Bench(project)
    model = bench.train(
        "test_resnet", options={"preset": "kiut", "width": 32, "length": 9}, folds=2, **TINY
    )
    assert set(map(len, bench.inputs)) == {1, 2}
    assert model.score(bench.inputs).draft.tolist() == [
        model.score([own]).draft[0] for own in bench.inputs
    ]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return Bench(
        reported_project(
            tmp_path_factory.mktemp("pairs"), "image-text", 120, data={"unseen": ["pacemaker"]}
        )
    )


@pytest.mark.parametrize("preset", PAIRINGS)
def test_an_unseen_class_is_in_no_training_text_and_can_be_asked_for(pairs, preset, monkeypatch):
    read, forward = [], TextEncoder.forward
    monkeypatch.setattr(
        TextEncoder, "forward", lambda own, texts: read.extend(texts) or forward(own, texts)
    )
    model = pairs.train("test_vit", options={"preset": preset}, steps=6, **TINY)
    assert any("nodule" in own for own in read)
    assert not any("pacemaker" in own for own in read)
    assert ("a round spot in the lung, up to three centimetres across" in read) == (preset == "kad")

    def scores(*names):
        return [json.loads(own) for own in model.asked(names).score(pairs.inputs).zero_shot]

    alone, among = (
        [own["nodule"] for own in scores(*more, "nodule")] for more in ([], ["left lung"])
    )
    assert among == pytest.approx(alone, abs=1e-4)
    assert np.corrcoef(alone, model.score(pairs.inputs).p_nodule)[0, 1] > 0.95
    with pytest.raises(InputError, match="they lack `pacemaker`"):
        model.asked(["pacemaker"])
    asked = model.asked(["the heart"])
    assert asked.picture(asked.prepare(pairs.inputs[0]), ".png")[0] == "the heart"
    maps = model.explainer.explain(model.prepare(pairs.inputs[0])).maps
    assert ("cross-attention" in maps) == (preset == "kad")
    unseen = model.further(map(model.prepare, pairs.inputs), pairs.test)[1]
    assert (list(unseen["rows"]), "pacemaker" in model.kind.classes) == (["pacemaker"], False)


def test_folds_calibrate_the_last_model_and_not_their_own_levels(pairs):
    model = pairs.train("test_vit", options={"preset": "kad"}, steps=8, folds=2, **TINY)
    rates = pairs.store.kind.strata(pairs.cases.target).mean().to_numpy()
    assert model.kind.scores_in(model.score(pairs.inputs)).mean(axis=0) == pytest.approx(
        rates, abs=0.08
    )


def test_a_champion_with_fewer_findings_is_compared_on_those_it_has():
    old, new = ImageText(["a"]), ImageText(["a", "b"])
    results = pd.DataFrame({"prediction": "[]", "p_a": [0.1, 0.9] * 10, "p_b": [0.2, 0.3] * 10})
    targets = pd.Series(["[]", '["a", "b"]'] * 10)
    rival = new.scored(results.drop(columns="p_b"), targets)
    change = next(Engine(new.scored(results, targets), targets.index).overall(["change"], rival))
    assert (change.value, list(change.classes), list(change.left_out)) == (0, ["a"], ["b"])
    assert (new.comparable(old), old.comparable(new)) == (True, False)
    assert (old.can_be_tested_on(new), replace(old, labelled=True).can_be_tested_on(new)) == (
        True,
        False,
    )


def test_equal_reports_are_not_each_others_negatives():
    matches = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    logits = (20 * matches).requires_grad_()
    contrast(logits, matches).sum().backward()
    assert logits.grad.abs().max() < 1e-6


def test_recall_counts_ties_as_misses():
    similarity, owns = np.array([[0.9, 0.1], [0.2, 0.3], [0.5, 0.5]]), np.array([0, 0, 1])
    found = {
        k: np.nanmean(own.values["recall_at_1"])
        for k, own in recall_both_ways(similarity, owns, np.arange(3), 4).items()
    }
    assert list(found.values()) == pytest.approx([1 / 3, 1 / 2, 1, 5 / 9])


def started(tmp_path, *args):
    (path := tmp_path / "start.safetensors").write_bytes(text_start(*args, lambda *_: None))
    return read_start(path)


def test_minilm_gives_the_features_of_transformers(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, PreTrainedTokenizerFast

    texts, text = (
        ["No pleural effusion.", "A nodule lies in the left lung."],
        started(tmp_path, MINILM, tmp_path, "", None).text,
    )
    tokens = PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(MINILM, "tokenizer.json"))(
        texts[0], return_tensors="pt"
    )
    wanted = (
        AutoModel.from_pretrained(MINILM)(**tokens)
        .last_hidden_state[tokens.attention_mask > 0]
        .mean(dim=0)
    )
    assert torch.allclose(text.embedded(texts)[0], wanted, atol=1e-5)


@pytest.mark.parametrize("tower", ["open_clip", "transformers"])
def test_weights_in_open_clips_format_give_its_similarities(tmp_path, tower):
    from transformers import BertConfig

    from vitrail.language.words import Lexicon

    texts, settings = ["a mole", "a chest x - ray"], {"width": 32, "heads": 2, "layers": 1}
    tokens = open_clip.tokenize(texts)
    if tower == "transformers":
        small = TextEncoder.untrained(Lexicon.fit(texts * 5, range(10)))
        BertConfig(**small.about["config"]).save_pretrained(tmp_path)
        (tmp_path / "tokenizer.json").write_bytes(small.tokenizer.numpy().tobytes())
        settings = {
            "hf_model_name": str(tmp_path),
            "hf_model_pretrained": False,
            "hf_proj_type": "mlp",
            "hf_pooler_type": "cls_last_hidden_state_pooler",
        }
        tokens = torch.tensor([own.ids for own in small._splitter.encode_batch(texts)])
    vision = {
        "timm_model_name": "test_vit",
        "timm_pool": "",
        "timm_proj": "linear",
        "image_size": 160,
    }
    config = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": settings}
    theirs = (open_clip.CLIP if tower == "open_clip" else open_clip.CustomTextCLIP)(**config).eval()
    save_file(theirs.state_dict(), weights := tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    start, pixels = (
        started(tmp_path, "", tmp_path, "test_vit", weights),
        torch.randn(2, 3, 160, 160),
    )
    images = (
        build_encoder("test_vit", 160, weights).eval()(pixels) @ start.shared["image_projection"].T
    )
    assert torch.allclose(images, theirs.encode_image(pixels), atol=1e-5)
    assert torch.allclose(start.text.embedded(texts), theirs.encode_text(tokens), atol=1e-5)
    with pytest.raises(InputError, match="expected test_vit, the image encoder"):
        started(tmp_path, "", tmp_path, "resnet18", weights)
