import pandas as pd
import pytest
from helpers import CHECKOUT, cases_of, configure, vitrail
from sklearn.metrics import roc_auc_score


def example(name, tmp_path, shared):
    params = (CHECKOUT / "examples" / name / "params.yaml").read_text()
    (tmp_path / "params.yaml").write_text(params.replace("../../../shared/data", str(shared)))
    return tmp_path


def test_ham10000(shared, prefect_home, tmp_path):
    project = example("ham10000", tmp_path, shared)
    configure(project, train={"max_minutes": None, "steps": 120, "image_size": 64})
    run = vitrail(project, "run")
    assert len(run.with_status("ran")) == 9
    assert not run.json["synthetic"]
    assert {"age": "<18"} in [item["group"] for item in run.json["not_judged"]]
    cases = cases_of(project)
    assert len(cases) == 4119
    assert cases.groupby("patient_id").side.nunique().max() == 1
    tested = pd.read_parquet(project / "artifacts/evaluate/cases.parquet")
    auroc = roc_auc_score(tested.target, tested.filter(regex="^p_"), multi_class="ovr")
    assert run.json["metrics"][0]["value"] == pytest.approx(auroc)
    assert auroc > 0.8
    weights = vitrail(project, "lineage", "1").json["training"]["weights"]
    assert weights["origin"].startswith("https://huggingface.co/timm/")
    findings = vitrail(project, "audit").json["findings"]
    assert [f["columns"] for f in findings if f["kind"] == "label_leak"] == [["dx_type"]]
    assert [f["files"] for f in findings if "identical" in f["message"]] == [
        ["images/ISIC_0024777.jpg", "images/ISIC_0029938.jpg"]
    ]


def test_nih_cxr14(shared, prefect_home, tmp_path):
    project = example("nih-cxr14", tmp_path, shared)
    configure(project, data={"split": "fold"}, train={"max_minutes": None, "steps": 10})
    (leak,) = [f for f in vitrail(project, "audit").json["findings"] if f["severity"] == "block"]
    assert "puts 30 patients on more than one side" in leak["message"]
    assert "63 test images" in leak["message"]
    configure(project, data={"split": None})
    run = vitrail(project, "run")
    assert (run.code, run.json["promoted"]) == (3, False)
    assert run.json["verdict"] in ("fail", "insufficient")
    tested = pd.read_parquet(project / "artifacts/evaluate/cases.parquet")
    assert tested.filter(regex="^p_").shape[1] == 14
