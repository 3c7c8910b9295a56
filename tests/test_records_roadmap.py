import base64
import json
import shutil

import pandas as pd
import pytest
from helpers import configure, mlflow_client, vitrail
from histories import FORMS, records_project, write_clinic
from lifelines.utils import concordance_index
from servers import Server

from vitrail.errors import InputError
from vitrail.problem.config import load_config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.records.packing import unpack
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service


def run(folder, form, metric, train=None, write=write_clinic, **data):
    kind, keys = FORMS[form]
    limits = {"floor": {metric: 0.2}, "non_inferiority": {metric: 0.9}, "fairness": {}}
    records_project(
        folder,
        write,
        kind=kind,
        data=keys | {"inputs": ["age", "sex"], "attributes": ["sex"]} | data,
        split={"test": 0.3},
        train={"steps": 40, "options": {"networks": 1}} | (train or {}),
        evaluation={"stress_cases": 20, "explained_cases": 3},
        gates=limits | {"min_patients": 10, "calibration": {}},
    )
    result = vitrail(folder, "run")
    assert result.json["promoted"], result.text
    return folder


def evaluated(folder):
    """The test patients' rows of the manifest, with their results."""
    patients = pd.read_csv(folder / "export/patients.csv", dtype=str, keep_default_na=False)
    names = load_key(Project.at(folder)).pseudonyms("patient", patients.patient)
    results = pd.read_parquet(folder / "artifacts/evaluate/cases.parquet").set_index("patient")
    return patients.set_axis(names).join(results, how="inner").reset_index(drop=True)


def upload_of(folder, row):
    events = pd.read_csv(folder / "export/events.csv", dtype=str)
    content = events[events.patient == row.patient].to_csv(index=False).encode()
    return content, {"seen": row.seen, "age": row.age, "sex": row.sex}


def predict(folder, source, *options):
    result = vitrail(folder, "predict", source, "--out", folder.parent / "p.csv", *options)
    assert result.code == 0, result.text
    return pd.read_csv(folder.parent / "p.csv", keep_default_na=False).set_index("input")


def card(folder):
    return (folder / "artifacts/reports/model-card-1.html").read_text()


@pytest.fixture(scope="module")
def first(tmp_path_factory, prefect_home):
    return run(tmp_path_factory.mktemp("records") / "project", "outcome", "auroc")


@pytest.fixture
def outcome(first, tmp_path):
    return shutil.copytree(first, tmp_path / "project")


def test_predict_gives_the_tested_risks_whatever_happens_later(outcome, tmp_path):
    tested, export = evaluated(outcome), outcome / "export"
    before = predict(outcome, export / "patients.csv")
    assert list(before)[:2] == ["risk", "prediction"]
    assert before.risk[tested.patient].to_numpy() == pytest.approx(tested.p_1.to_numpy(), abs=1e-6)
    events, patients = (pd.read_csv(export / name) for name in ("events.csv", "patients.csv"))
    later = events.time > events.patient.map(patients.set_index("patient").seen)
    pd.concat([events[~later], events[later].assign(code="lab/marker", value=999)]).to_csv(
        export / "events.csv", index=False
    )
    assert predict(outcome, export / "patients.csv").equals(before)
    assert vitrail(outcome, "run").with_status("ran") == ["scan"]
    events.assign(value=events.value.mask(events.code == "lab/marker", "999")).to_csv(
        tmp_path / "other.csv", index=False
    )
    assert (
        predict(outcome, export / "patients.csv", "--events", tmp_path / "other.csv").risk.min()
        > before.risk.median()
    )


def test_it_is_served_and_watched_and_learns_of_outcomes(outcome, tmp_path):
    tested = evaluated(outcome)
    content, fields = upload_of(outcome, tested.iloc[0])
    with Server(outcome) as server:
        answer = server.answer(content, heat_map="true", **fields)
        assert base64.b64decode(answer["heat_map"]["png"]).startswith(b"\x89PNG")
        assert server.answer(content, seen=fields["seen"])["lacks"] == ["table"]
        assert "`seen`, which says what came before" in server.post(content).text
        assert "of one patient" in server.post(content, patient="other", **fields).text
        answers = [
            server.answer(own[0], **own[1])
            for own in (upload_of(outcome, row) for row in tested.itertuples())
        ]
    assert [own["scores"]["1"] for own in answers] == pytest.approx(tested.p_1.tolist(), abs=1e-6)
    tested.assign(id=[own["id"] for own in answers])[["id", "died"]].to_csv(
        tmp_path / "l.csv", index=False
    )
    watched = vitrail(outcome, "monitor", "--labels", tmp_path / "l.csv").json
    auroc = vitrail(outcome, "evaluate").json["metrics"][0]["value"]
    assert (watched["alerts"], watched["performance"]["metrics"][0]["value"]) == (
        [],
        pytest.approx(auroc),
    )
    assert len(vitrail(outcome, "patient", tested.patient[0]).json["predictions"]) == 3


def test_a_lab_that_changes_its_unit_is_drift(outcome, tmp_path):
    write_clinic(batch := tmp_path / "batch", 80, seed=1)
    assert vitrail(outcome, "monitor", "--input", batch / "patients.csv").json["alerts"] == []
    events = pd.read_csv(batch / "events.csv")
    events.loc[events.code == "lab/other", "value"] += "e1"
    events.to_csv(batch / "events.csv", index=False)
    alerts = vitrail(outcome, "monitor", "--input", batch / "patients.csv").json["alerts"]
    assert any(own["kind"] == "record" and "lab/other" in own["message"] for own in alerts)


def test_the_card_says_what_the_model_leans_on(first):
    details = json.loads((first / "artifacts/evaluate/evaluation.json").read_text())["details"]
    assert {own["name"]: 0 < own["mean_move"] < 0.1 for own in details["reliance"]} == {
        "sex": True,
        "age": True,
    }
    for text in (
        "leans on protected attributes",
        "Beside logistic regression",
        "up to seen",
        "events lost",
    ):
        assert text in card(first)


def test_mlflow_scores_events_and_a_model_can_be_made_again(outcome):
    import mlflow

    row = evaluated(outcome).iloc[0]
    content, fields = upload_of(outcome, row)
    client = mlflow_client(outcome)
    logged = client.get_logged_model(
        client.get_model_version_by_alias("test", "champion").source.rpartition("/")[2]
    )
    model = mlflow.pyfunc.load_model(logged.artifact_location)
    assert model.predict(pd.DataFrame([fields | {"events": content}])).p_1[0] == pytest.approx(
        row.p_1, abs=1e-6
    )
    assert vitrail(outcome, "reproduce", "1").json["identical"]


def test_a_withdrawn_patients_events_are_gone_from_everywhere(outcome):
    rows = pd.read_parquet(outcome / "artifacts/scan/rows.parquet").set_index("patient")

    def holders():
        files = [
            path
            for path in outcome.rglob("*")
            if path.is_file() and path.read_bytes()[:4] == b"PAR1"
        ]
        packed = [path for path in files if "hours" in pd.read_parquet(path)]
        return [
            path for path in packed if rows.record["P00007"] in unpack(path.read_bytes()).histories
        ]

    assert len(holders()) >= 4
    assert (
        vitrail(
            outcome, "withdraw", "P00007", "--confirm", "--by", "Steward", "--reason", "Asked."
        ).code
        == 0
    )
    assert (holders(), list(outcome.rglob("records.zip"))) == ([], [])
    assert vitrail(outcome, "validate").json["cases"] == 239
    assert holders() == []
    assert vitrail(outcome, "verify").json["problems"] == []


def test_compare_takes_each_mechanism_out_beside_the_baselines(outcome):
    configure(outcome, train={"model": "rapt", "steps": 2, "options": {}})
    arms = [own["arm"] for own in vitrail(outcome, "compare").json["arms"]]
    without = [f"rapt, without {own}" for own in ("values", "time", "time_attention", "masked")]
    assert arms == ["boosted_trees", "extra_trees", "linear", "gru", "rapt", *without]


def test_survival_from_images_events_and_columns_any_of_which_may_be_missing(
    tmp_path, prefect_home
):
    def write(folder):
        write_clinic(folder)
        for path in sorted((folder / "images").iterdir())[::8]:
            path.unlink()

    train = {
        "model": "test_vit",
        "pretrained": False,
        "image_size": 32,
        "batch_size": 16,
        "options": {},
    }
    project = tmp_path / "project"
    run(project, "survival", "c_index", train, image="images/{patient}.png", write=write)
    tested, metrics = evaluated(project), vitrail(project, "evaluate").json["metrics"]
    assert set(tested.lacks) == {"", "image"}
    assert metrics[0]["value"] == pytest.approx(
        concordance_index(tested.days.astype(float), -tested.risk, tested.ended == "1")
    )
    assert metrics[0]["value"] > 0.7
    assert all(
        text in card(project) for text in ("Kaplan-Meier", "linear Cox model", "AUROC over time")
    )
    predicted = predict(project, project / "export/patients.csv")
    predicted.index = predicted.index.str.extract(r"(P\d+)")[0]
    assert predicted.risk[tested.patient].to_numpy() == pytest.approx(
        tested.risk.to_numpy(), abs=1e-5
    )
    assert (predicted.risk_50 < predicted.risk).all()
    row = tested[tested.lacks == ""].iloc[0]
    (content, fields), image = upload_of(project, row), project / f"export/images/{row.patient}.png"
    assert predict(project, image, "--explain").lacks.tolist() == ["events|table"]
    with Service(Project.at(project), load_config(project / "params.yaml")) as service:
        answer = service.submit(Upload([content, image.read_bytes()], fields)).result()
        assert answer["scores"]["risk"] == pytest.approx(row.risk, abs=1e-5)
        assert service.submit(Upload([], fields)).result()["lacks"] == ["image", "events"]
        with pytest.raises(InputError, match="nothing to read"):
            service.submit(Upload([], {"seen": row.seen})).result()
    (tmp_path / "l.csv").write_text(f"id,days,ended\n{answer['id']},12,dead\n")
    assert (
        vitrail(project, "monitor", "--labels", tmp_path / "l.csv").json["labels"]["matched"] == 1
    )
    assert vitrail(project, "verify").json["problems"] == []


@pytest.mark.parametrize(("form", "metric"), [("forecast", "r2"), ("trajectory", "auroc")])
def test_the_other_forms_go_through_the_roadmap(tmp_path, prefect_home, form, metric):
    project = run(tmp_path / "project", form, metric)
    tested, predicted = evaluated(project), predict(project, project / "export/patients.csv")
    columns = list(predicted.filter(regex="value_|p_"))
    assert predicted.loc[tested.patient, columns].to_numpy() == pytest.approx(
        tested[columns].to_numpy(), abs=1e-4
    )
    content, fields = upload_of(project, tested.iloc[0])
    with Service(Project.at(project), load_config(project / "params.yaml")) as service:
        answer = service.submit(Upload([content], fields)).result()
    assert next(iter(answer["scores"].values())) == pytest.approx(tested[columns[0]][0], abs=1e-4)
    truth = {"forecast": {"lab/marker by 720 h": 50}, "trajectory": {"year 1": "a", "year 2": ""}}[
        form
    ]
    pd.DataFrame([{"id": answer["id"]} | truth]).to_csv(tmp_path / "l.csv", index=False)
    assert (
        vitrail(project, "monitor", "--labels", tmp_path / "l.csv").json["labels"]["matched"] == 1
    )
    configure(project, gates={"floor": None, "fairness": None, "non_inferiority": None})
    floors = [own for own in vitrail(project, "gate").json["gates"] if own["name"] == "floor"]
    assert {own["metric"] for own in floors} == {metric}
