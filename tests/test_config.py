import pytest
from helpers import CHECKOUT, vitrail

from vitrail.errors import InputError
from vitrail.problem.config import load_config

MINIMAL = """\
problem: {name: p, kind: classification}
data: {manifest: m.csv, image: "{file}", patient: id, label: dx}
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_text(text, encoding=encoding)
    return load_config(tmp_path / "params.yaml")


def test_defaults_are_filled_in(tmp_path):
    config = load(tmp_path, MINIMAL + "train:\ngates:\n  fairness: {}\n")
    assert config.train.max_minutes == 5
    assert config.policy["floor"] == {"auroc": 0.75}
    assert config.policy["fairness"] == {}


def test_steps_alone_set_no_clock(tmp_path):
    assert load(tmp_path, MINIMAL + "train: {steps: 5}").train.max_minutes is None
    assert load(tmp_path, MINIMAL + "train: {seed: 5}").train.max_minutes == 5


def test_every_fault_is_reported_at_once_with_its_place(tmp_path):
    (tmp_path / "params.yaml").write_text(
        "problem:\n  name: p\n  kind: clasification\n"
        "data:\n  manifest: m.csv\n  image: {file}\n  lable: dx\n"
        "train:\n  max_minutes: soon\n  lr: 1\n"
        "gates:\n  floor: {aurocc: 0.8}\n  group_floor: {auroc: 85}\n"
        "seed: 1\n"
    )
    result = vitrail(tmp_path, "run")
    assert result.code == 2
    assert "Traceback" not in result.text
    for expected in [
        "params.yaml:3: problem.kind: expected one of classification, multilabel, segm",
        "found `clasification`. Did you mean `classification`?",
        "params.yaml:6: data.image: expected a valid string",
        "Put quotes around",
        "params.yaml:7: data.lable: unknown key",
        "Did you mean `label`?",
        "data.patient: required, but missing. Images of one person on both sides",
        "params.yaml:9: train.max_minutes: expected a valid number, found `soon`",
        "Did you mean `learning_rate`?",
        "Did you mean `auroc`?",
        "expected a limit of at most 1 for `auroc`, found 85",
        "params.yaml:14: seed: unknown key",
    ]:
        assert expected in result.json["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_typed(tmp_path, encoding):
    text = MINIMAL.replace("dx}", "dx, exclude: {id: [007, no]}, label_map: {1: a, b: null}}")
    config = load(tmp_path, text + "train: {learning_rate: 1e-3, mirror: yes}", encoding)
    assert config.data.exclude == {"id": ["007", "no"]}
    assert config.data.label_map == {"1": "a", "b": None}
    assert (config.train.learning_rate, config.train.mirror) == (0.001, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "gates: {}\ngates: {}\n", "duplicate key"),
        (MINIMAL + "train:\n\tseed: 1\n", "params.yaml:4: expected valid YAML"),
        (MINIMAL + "gates: {floor: {auroc: nan}}", "finite number"),
        (MINIMAL + "split: {test: 0.6, validation: 0.5}", "below 1, found 1.1"),
        (MINIMAL.replace("dx}", "dx, separator: ';'}"), "no meaning for `classification`"),
        (MINIMAL + "train: !!python/name:os.system", "expected valid YAML"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        ("", "problem: required"),
        (MINIMAL + "gates: {fairness: {auprc: 0.1}}", "a fair model would fail"),
        ("- a", "expected a block of keys"),
    ],
    ids=range(11),
)
def test_bad_files_name_their_fault(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("examples/*/params.yaml")), ids=str)
def test_examples_are_valid(path):
    assert load_config(path).problem.intended_use


def test_unknown_pipeline_gets_a_suggestion(project):
    result = vitrail(project, "run", "prepair")
    assert result.code == 2
    assert "Did you mean `prepare`?" in result.json["error"]
