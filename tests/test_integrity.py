import json
import pickle

import pytest
import torch
from helpers import configure, query, vitrail
from safetensors.torch import save_file

from vitrail.errors import CheckFailed, InputError
from vitrail.files import sha256_file
from vitrail.networks import backbone
from vitrail.problem.config import load_config
from vitrail.problem.suites import load_suites
from vitrail.project.layout import Project
from vitrail.serving.service import Service
from vitrail.steps.jobs import _require_pinned
from vitrail.training.journal import Journal
from vitrail.training.recipe import Recipe


def test_published_weights_must_stay_what_they_were(released, tmp_path):
    def check(model, **stated):
        recipe = Recipe(model, **stated)
        _require_pinned(Project.at(released), vars(recipe), recipe, model, path)

    (path := tmp_path / "w.safetensors").write_bytes(b"first")
    with pytest.raises(CheckFailed, match="80c49dee"):
        check("resnet18.a1_in1k")
    check("resnet34.a1_in1k")
    path.write_bytes(b"second")
    for stated in ({}, {"weights": "w.safetensors", "sha256": "0" * 64}):
        with pytest.raises(CheckFailed, match=sha256_file(path)):
            check("resnet34.a1_in1k", **stated)
    check("resnet34.a1_in1k", sha256=sha256_file(path))
    check("resnet34.a1_in1k")


def test_weights_and_checkpoints_are_never_unpickled(tmp_path, monkeypatch):
    state = backbone.build_encoder("test_vit", 32).state_dict()
    torch.save(state, tmp_path / "w.pth")
    save_file(state, tmp_path / "w.safetensors")
    for owner, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.exit("it was unpickled"))
    backbone.build_encoder("test_vit", 32, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="as safetensors"):
        backbone.build_encoder("test_vit", 32, tmp_path / "w.pth")
    Journal(tmp_path, True).write("fit", {0: [state["cls_token"], float("inf"), None], "pairs": {}})
    found = Journal(tmp_path, True).read("fit")
    assert (found[0][0].equal(state["cls_token"]), found[0][1:], found["pairs"]) == (
        True,
        [float("inf"), None],
        {},
    )


@pytest.mark.parametrize("signed_for", [False, True])
def test_the_server_refuses_an_altered_bundle_even_with_its_digests_mended(released, signed_for):
    (folder,) = (released / ".vitrail/bundles").iterdir()
    record = json.loads((folder / "bundle.json").read_text())
    record["kind"]["state"]["temperature"] *= 2
    (folder / "bundle.json").write_text(json.dumps(record))
    if signed_for:  # the ledger is made to name it, by someone who lacks the key
        old, new = folder.name, sha256_file(folder / "bundle.json")
        folder.rename(folder.with_name(new))
        for (name,) in query(
            database := released / ".vitrail/project.db",
            "select name from sqlite_master where type = 'trigger'",
        ):
            query(database, f"drop trigger {name}")
        query(database, f"update ledger set entry = replace(entry, '{old}', '{new}')")
    with pytest.raises(CheckFailed):
        Service(Project.at(released), load_config(released / "params.yaml"))


@pytest.mark.parametrize(
    "options", ["--no-python touch x", "--nproc-per-node 2 job.py", "-m job", "--nnodes --run-path"]
)
def test_torchrun_is_given_no_program(project, options):
    configure(project, train={"torchrun": options})
    assert "train.torchrun: expected" in vitrail(project, "status").text


@pytest.mark.parametrize(
    ("condition", "fine"),
    [
        ('sex == "f" and `view position` in ["AP"] and age.notnull()', True),
        ("age.to_csv('x')", False),
        ("@pd.read_csv('x')", False),
        ({"type": "pass_through", "pass_through_filter": "age.to_csv('x')"}, False),
    ],
)
def test_a_suite_calls_no_function(tmp_path, condition, fine):
    kwargs = {"column": "age", "row_condition": condition, "condition_parser": "pandas"}
    (tmp_path / "s.json").write_text(
        json.dumps({"expectations": [{"type": "x", "kwargs": kwargs}]})
    )
    if fine:
        assert load_suites(tmp_path)
    else:
        with pytest.raises(InputError, match="may not call functions"):
            load_suites(tmp_path)


def test_yaml_builds_no_object(tmp_path):
    (tmp_path / "params.yaml").write_text(f"problem: !!python/object/apply:open [{tmp_path}/x, w]")
    assert (vitrail(tmp_path, "status").code, (tmp_path / "x").exists()) == (2, False)
