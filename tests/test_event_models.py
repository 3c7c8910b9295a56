import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from histories import FORMS, Bench, records_project, write_gaps, write_needle, write_pulses
from PIL import Image

from vitrail.records.design import MODELS, PRESETS, ablations
from vitrail.records.tokens import SPECIAL, UNKNOWN

TINY_VIT = "test_vit"
ONE = {"networks": 1}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return Bench(
        records_project(tmp_path_factory.mktemp("clinic"), data={"inputs": ["age", "sex"]})
    )


@pytest.fixture(scope="module")
def ensemble(clinic):
    return clinic.train("ensemble", steps=80, options=ONE)


@pytest.mark.parametrize("model", MODELS)
def test_a_score_depends_on_the_case_and_not_on_its_company(clinic, model):
    predictor, (history,) = clinic.train(model), clinic.inputs[0]
    cases = [
        [history],
        [replace(history, events=history.events[:4])],
        [replace(history, events=history.events[:0])],
        *clinic.inputs[1:9],
    ]
    together = predictor.score(cases)
    alone = pd.concat([predictor.score([own]) for own in cases])
    assert together.p_1.nunique() > 5
    assert together.p_1.to_numpy() == pytest.approx(alone.p_1.to_numpy(), abs=2e-4)
    assert together.lacks[:3].tolist() == ["", "", "events|table"]
    assert together.abstain[2]
    assert predictor.picture(predictor.prepare(cases[0]), ".png")[1].startswith(b"\x89PNG")


def test_each_option_changes_the_model(clinic):
    def scores(model, options):
        return clinic.train(model, steps=4, options=options).score(clinic.inputs[:5]).p_1.to_numpy()

    tried = set()
    for model, design in PRESETS.items():
        untried = {k: own for k, own in ablations(design, dense=False).items() if k not in tried}
        # No stay here is long, and none has a type.
        untried.pop("without visit_type", None)
        whole = scores(model, {}) if untried else None
        for name, options in untried.items():
            assert np.abs(scores(model, options) - whole).max() > 0, name
        tried |= untried.keys()
    assert np.abs(scores("behrt", {"convolution": True}) - scores("behrt", {})).max() > 0
    assert len(tried) == 21


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_learnt_by_each_member(tmp_path, form):
    kind, data = FORMS[form]
    bench = Bench(records_project(tmp_path, kind=kind, data=data))
    predictor = bench.train("ensemble", steps=80, options=ONE)
    least = {"next codes": 0.65, "forecast": 0.3, "number": 0.5}.get(form, 0.72)
    for member in ("networks", "extra_trees", "linear"):
        predictor.members.shares = {member: 1}
        assert bench.level(predictor) > least, member


def test_the_vocabulary_has_no_code_of_few_or_of_held_out_patients(tmp_path):
    project = records_project(tmp_path)
    sides = Bench(project).cases.set_index("patient").side
    patients = pd.read_csv(project / "export/patients.csv")
    patients.assign(side=patients.patient.map(sides)).to_csv(
        project / "export/patients.csv", index=False
    )
    rare = dict.fromkeys(sides.index[sides == "train"][:4], "ICD10/I50.Smith")
    with (project / "export/events.csv").open("a") as file:
        for patient, code in (
            rare | dict.fromkeys(sides.index[sides != "train"], "held out")
        ).items():
            print(f"{patient},2020-01-01 09:00,{code},", file=file)
    bench = Bench(records_project(project, lambda _: None, data={"split": "side"}))
    tokeniser = bench.train("linear").reader.tokeniser
    assert not {"ICD10/I50.Smith", "held out"} & set(tokeniser.names)
    histories = bench.store.records.histories
    (own,), (other,) = (
        tokeniser([histories[bench.cases.set_index("patient").record[p]]])
        for p in (next(iter(rare)), bench.test.patient[0])
    )
    assert (tokeniser.names[own["code"][0]], other["code"][0]) == ("ICD10/I50", UNKNOWN)
    assert tokeniser.names[len(SPECIAL)] == "lab/marker"


@pytest.fixture(scope="module")
def gaps(tmp_path_factory):
    return Bench(records_project(tmp_path_factory.mktemp("gaps"), partial(write_gaps, count=300)))


@pytest.mark.parametrize("model", PRESETS)
def test_only_the_presets_that_see_time_learn_from_gaps(gaps, model):
    level = gaps.level(gaps.train(model, steps=50, options=ONE))
    assert level < 0.68 if model in ("behrt", "med_bert", "hi_behrt", "mupod") else level > 0.95


def test_a_window_reaches_an_event_that_a_flat_encoder_has_dropped(tmp_path):
    bench = Bench(records_project(tmp_path, partial(write_needle, count=200, back=300)))
    assert bench.level(bench.train("hi_behrt", steps=150, options={"byol": False})) > 0.95
    tokens = bench.train("behrt").reader
    assert (
        tokens.tokeniser.places["code/needle"]
        not in tokens.sequence(tokens.records(bench.inputs[0])[0]).codes
    )


def test_the_pace_of_a_dense_signal_is_heard_through_the_convolutions(tmp_path):
    bench = Bench(records_project(tmp_path, partial(write_pulses, count=100)))
    assert bench.level(bench.train("transformer", steps=40, options=ONE)) > 0.95
    assert bench.level(bench.train("transformer", steps=40, options=ONE | {"signals": False})) < 0.8


def test_a_causal_encoder_never_looks_ahead(clinic):
    predictor = clinic.train("causal", options={"convolution": True})
    record = predictor.prepare(clinic.inputs[0])
    changed = record.tokens.copy()
    changed["code"][-1] = UNKNOWN
    batch, _ = predictor.members.inputs(
        [record, *predictor.reader.with_tokens([record], [changed])]
    )
    first, second = predictor.members.first.events(batch).states
    assert torch.allclose(first[:-1], second[:-1], atol=1e-6)
    assert not torch.allclose(first[-1], second[-1], atol=1e-3)


def test_an_explanation_points_at_the_code_that_tells(clinic, ensemble):
    results = ensemble.score(clinic.inputs)
    explanation = ensemble.explainer.explain(ensemble.prepare(clinic.inputs[results.p_1.idxmax()]))
    first = explanation.timeline.rows[0]
    assert (explanation.about, first.name, first.effect > 0.5) == ("1", "lab/marker", True)
    assert explanation.timeline.groups[0].name == "lab (2 codes)"
    assert 0.5 < explanation.scores["attention rollout"].sum() <= 1


def test_a_series_of_images_is_read_in_time_and_none_from_after_the_prediction(tmp_path):
    """Only whether the image grows brighter tells. A later image would tell at a glance."""
    random, rows = np.random.default_rng(0), []
    for n in range(160):
        levels = [*[60, 190][:: 1 if n % 2 else -1], 255 * (n % 2)]
        for day, level in zip(("2019-01-01", "2020-01-01", "2021-01-01"), levels, strict=True):
            pixels = random.normal(level, 20, (32, 32)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / f"{n} {day}.png")
            rows.append({"patient": n, "day": day, "seen": "2020-01-01", "died": n % 2})
    pd.DataFrame(rows).to_csv(tmp_path / "m.csv", index=False)
    data = {
        "manifest": "m.csv",
        "events": None,
        "image": "{patient} {day}.png",
        "bag": "patient",
        "taken": "day",
    }
    bench = Bench(records_project(tmp_path, lambda _: None, "prognosis", data=data))
    assert bench.cases.excluded.value_counts()["an image from after the prediction time"] == 160
    predictor = bench.train(TINY_VIT, steps=120, image_size=32, batch_size=8, learning_rate=1e-3)
    assert bench.level(predictor) > 0.95


@pytest.mark.parametrize("form", ["survival", "number"])
def test_tuning_over_folds_leaves_a_calibrated_yardstick_and_trees_that_replay(tmp_path, form):
    bench = Bench(records_project(tmp_path, kind="prognosis", data=FORMS[form][1]))
    predictor = bench.train("boosted_trees", folds=2, trials=1)
    (plain,) = predictor.yardsticks(map(predictor.prepare, bench.inputs)).values()
    assert list(plain) == list(predictor.score(bench.inputs))[:-2]
    assert plain.prediction.nunique() > 2
    replay = json.loads((tmp_path / "job 0/bundle/replay.json").read_text())
    replay["schedules"]["training, boosted_trees"] = [20]
    assert (
        bench.train("boosted_trees", replay).members.trees["boosted_trees"]._booster.num_trees()
        == 20
    )
