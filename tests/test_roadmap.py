import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import (
    BIN,
    CHECKOUT,
    aliases,
    cases_of,
    configure,
    mlflow_client,
    query,
    read_manifest,
    vitrail,
    write_manifest,
)
from histories import FORMS
from reported import TEXT_KINDS
from servers import Server
from shapes import DENSE

from vitrail.backends import dvc
from vitrail.kinds import KINDS
from vitrail.project import code
from vitrail.steps import runner

STEPS = ["define", "scan", "ingest", "validate", "split", "audit", "train", "evaluate", "gate"]


POOLED = ("classification", "multilabel")


def as_classification(request):
    first = request.getfixturevalue("first_run")[1]
    return request.getfixturevalue("released"), first, ["p_clear", "p_opacity"]


def as_multilabel(request):
    project = request.getfixturevalue("project")
    table = read_manifest(project)
    tube = (table.site == "south") & (table.finding == "opacity")
    write_manifest(project, table.assign(finding=table.finding.mask(tube, "opacity|tube")))
    configure(project, problem={"kind": "multilabel"}, data={"positive": None, "negative": "clear"})
    return project, vitrail(project, "run"), ["p_opacity", "p_tube"]


def test_every_kind_is_taken_through_the_roadmap():
    assert set(KINDS) == {*POOLED, *DENSE, *TEXT_KINDS, *(kind for kind, _ in FORMS.values())}


@pytest.mark.parametrize("kind", POOLED)
def test_a_pooled_kind_goes_through_the_roadmap(request, prefect_home, tmp_path, kind):
    project, run, columns = globals()[f"as_{kind}"](request)
    assert (run.code, run.with_status("ran")) == (0, STEPS)
    assert (run.json["verdict"], run.json["champion"], run.json["promoted"]) == ("pass", 1, True)

    evaluated = pd.read_parquet(project / "artifacts/evaluate/cases.parquet")
    evaluated = evaluated.merge(cases_of(project)[["case", "image"]], on="case")
    names = evaluated.image.str.removeprefix("images/").rename("file")
    names.sample(frac=1, random_state=0).to_csv(tmp_path / "test.csv", index=False)
    assert vitrail(project, "predict", tmp_path / "test.csv", "--out", tmp_path / "p.csv").code == 0
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted) == ["input", "prediction", *columns, "possible", "abstain", "unfamiliar"]
    predicted = predicted.set_index(predicted.input.str.rpartition("/")[2]).loc[names]
    assert evaluated[columns[0]].std() > 1e-4
    assert predicted[columns].to_numpy() == pytest.approx(evaluated[columns].to_numpy(), abs=1e-6)
    assert vitrail(project, "monitor", "--input", tmp_path / "test.csv").json["alerts"] == []
    with Server(project) as server:
        served = server.answer(project / "export" / evaluated.image[0])["scores"]
    assert [served[name[2:]] for name in columns] == pytest.approx(
        list(evaluated.loc[0, columns]), abs=1e-6
    )
    assert vitrail(project, "verify").json["problems"] == []


def test_mlflow_has_the_run_and_a_model_that_gives_the_same_scores(first_run, tmp_path):
    folder, result = first_run
    client = mlflow_client(folder)
    version = client.get_model_version_by_alias("synthetic-chest", "champion")
    run = client.get_run(version.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["realised_image_size"] == "32"
    assert run.data.tags["code_version"] == code.code_version()
    assert run.data.tags["data_version"] == vitrail(folder, "evaluate").json["data_version"]
    assert (run.data.tags["synthetic"], run.data.tags["verdict"]) == ("true", "pass")
    assert run.data.metrics["test_auroc"] == result.json["metrics"][0]["value"]
    assert len(client.get_metric_history(version.run_id, "train_loss")) == 6

    case = (
        pd.read_parquet(folder / "artifacts/evaluate/cases.parquet")
        .merge(cases_of(folder), on="case")
        .iloc[0]
    )
    script = f"""
import mlflow, pandas
mlflow.set_tracking_uri({client.tracking_uri!r})
model = mlflow.pyfunc.load_model("models:/synthetic-chest@champion")
image = open({str(folder / "export" / case.image)!r}, "rb").read()
print(model.predict(pandas.DataFrame({{"image": [image]}})).p_opacity[0])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert float(printed.split()[-1]) == pytest.approx(case.p_opacity, abs=1e-6)


def test_a_second_run_only_scans_and_loads_nothing_heavy(released):
    script = (
        "import sys; from vitrail.cli.main import main; main(['--json', 'run']);"
        "print(sorted({'torch', 'prefect', 'mlflow', 'great_expectations'} & set(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=released, text=True)
    answer, heavy = printed.splitlines()
    stages = {stage["name"]: stage["status"] for stage in json.loads(answer)["stages"]}
    assert stages == dict.fromkeys(STEPS, "cached") | {"scan": "ran"}
    assert (json.loads(answer)["promoted"], heavy) == (False, "[]")


def edit_an_image(folder):
    path = folder / "export" / cases_of(folder).query("side == 'train'").image.iloc[0]
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


def edit_a_suite(folder):
    path = folder / "expectations/manifest.yaml"
    path.write_text(path.read_text().replace("min_value: 20", "min_value: 21"))


CHANGES = {
    "nothing": (lambda folder: None, ["scan"]),
    "gate": (
        lambda folder: configure(folder, gates={"floor": {"auroc": 0.06}}),
        ["define", "scan", "gate"],
    ),
    "learning rate": (
        lambda folder: configure(folder, train={"learning_rate": 1e-4}),
        ["define", "scan", "train", "evaluate", "gate"],
    ),
    "image": (edit_an_image, STEPS[1:]),
    "suite": (edit_a_suite, ["scan", "validate"]),
}


def repro(folder):
    done = subprocess.run([BIN / "dvc", "repro"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.findall(r"Running stage '(\w+)'", done.stdout)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reruns_only_what_depends_on_it_in_both_tools(released, tmp_path, change):
    make, expected = CHANGES[change]
    make(released)
    twin = shutil.copytree(released, tmp_path / "twin")
    assert set(expected) - {"scan"} <= set(vitrail(released, "status").json["stale"])
    assert vitrail(released, "run").with_status("ran") == expected
    assert repro(twin) == expected
    assert vitrail(twin, "status").json["champion"] == 1  # DVC never promotes
    # Each tool accepts the other's work.
    assert repro(released) == ["scan"]
    assert vitrail(twin, "run").with_status("ran") == ["scan"]
    assert vitrail(twin, "status").json == vitrail(released, "status").json


def test_status_is_exact_about_a_changed_gate(released):
    assert vitrail(released, "status").json["stale"] == []
    configure(released, gates={"floor": {"auroc": 0.06}})
    assert vitrail(released, "status").json["stale"] == ["define", "gate"]


def test_new_code_makes_every_step_stale(released, monkeypatch):
    monkeypatch.setattr("vitrail.__version__", "99")
    assert vitrail(released, "status").json["stale"] == STEPS
    assert "has changed since `define`" in vitrail(released, "step", "scan").json["error"]


def test_steps_and_a_seed_give_the_same_model_again(released):
    shutil.rmtree(released / "artifacts/train")
    run = vitrail(released, "run")
    assert "train" in run.with_status("ran")
    assert (run.json["candidate"], run.json["promoted"]) == (1, False)


@pytest.mark.parametrize("step", ["train", "evaluate", "gate"])
def test_a_task_that_raises_promotes_nothing(released, monkeypatch, step):
    configure(released, train={"seed": 1})
    with monkeypatch.context() as patch:
        patch.setitem(runner.WORK, step, lambda project: 1 / 0)
        run = vitrail(released, "run")
    assert (run.code, run.with_status("failed")) == (1, [step])
    assert (run.json["promoted"], run.json["champion"], aliases(released)) == (
        False,
        1,
        {"champion": 1},
    )
    again = vitrail(released, "run")
    assert (again.with_status("ran")[1], again.json["champion"]) == (step, 2)


def test_an_input_that_changes_during_a_step_is_not_recorded(project):
    runner.open_for_work(runner.Project.at(project))
    with pytest.raises(Exception, match=r"params\.yaml changed while `define` was running"):
        dvc.run_stage(project, "define", lambda: configure(project, train={"seed": 9}))
    assert not (project / "dvc.lock").exists()


def test_readers_answer_while_a_run_holds_the_lock(released, tmp_path):
    def command(*args):
        return subprocess.run(
            [BIN / "vitrail", *args], cwd=released, capture_output=True, text=True
        )

    with dvc.holding_current(released, "gate"):
        assert "Champion: version 1" in command("status").stdout
        image = next((released / "export/images").glob("*-00200-0.dcm"))
        assert command("predict", image, "--out", tmp_path / "p.csv").returncode == 0
        assert "is busy" in command("audit").stderr


def test_pipelines_stop_where_they_say_and_leave_a_snapshot(project, prefect_home):
    assert vitrail(project, "run", "define").with_status("ran") == ["define"]
    assert vitrail(project, "run", "prepare").with_status("ran") == STEPS[1:6]
    kept = [
        json.loads(row[0])
        for row in query(project / ".vitrail/project.db", "SELECT files FROM snapshots")
    ]
    assert len(kept) == 2
    for name in ("dvc.lock", "params.yaml", "expectations/images.yaml"):
        assert kept[-1][name] == (project / name).read_text()


def test_the_documented_flow_runs(released, tmp_path):
    (script,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/flows.md").read_text(), re.S)
    shutil.copytree(released / "export/images", released / "incoming")
    for path in (released / "incoming").iterdir():
        if path.stat().st_size < 5000:
            path.unlink()  # the planted damaged file
    (tmp_path / "nightly.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "nightly.py"], cwd=released, check=True)
    assert len(pd.read_csv(released / "artifacts/tonight.csv")) == len(read_manifest(released)) - 1


def test_a_task_refuses_stale_inputs(project, prefect_home):
    from vitrail import flows, tasks

    with pytest.raises(tasks.TaskFailed) as raised:
        flows.train(str(project))
    assert "`train` needs `define`, which is out of date" in str(raised.value.original)


def test_the_summary_has_verdict_reason_metrics_and_report(released):
    configure(released, gates={"floor": {"auroc": 1}})
    result = vitrail(released, "run", as_json=False)
    assert result.code == 3
    assert "Synthetic data" in result.text
    assert re.search(
        r"Verdict: fail.*\n  fail, floor: Overall, AUROC is 0\.\d+ \(95% interval 0\.\d+ to",
        result.text,
    )
    assert f"Report: {released}/artifacts/reports/model-card-1.html" in result.text
