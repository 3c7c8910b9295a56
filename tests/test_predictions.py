"""`evaluate` and `gate` on a table of any model's predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import cases_of, tree_digest, vitrail
from sklearn import metrics


def vendor(patients=600, seed=0):
    random = np.random.default_rng(seed)
    who = np.arange(patients).repeat(2)
    label = who % 2
    score = 1 / (1 + np.exp(-(2 * label - 1 + random.normal(size=len(who)))))
    columns = {"patient": [f"P{n:04}" for n in who], "case": range(len(who)), "label": label}
    return pd.DataFrame(columns | {"score": score.round(4), "sex": np.where(who % 4 < 2, "F", "M")})


@pytest.fixture
def review(tmp_path):
    def run(
        table,
        *args,
        command="evaluate",
        save=lambda t, p: t.to_csv(p, index=False),
        name="t.csv",
        **params,
    ):
        (tmp_path / "params.yaml").write_text(
            json.dumps({"data": {"attributes": ["sex"]}} | params)
        )
        save(table, tmp_path / name)
        return vitrail(tmp_path, command, "--predictions", name, *args)

    return run


def overall(result):
    assert result.code == 0, result.text
    return {m["name"]: m["value"] for m in result.json["metrics"] if not m["group"]}


def test_a_spreadsheet_needs_no_project(tmp_path):
    (table := vendor()).to_csv(tmp_path / "t.csv", index=False)
    before = tree_digest(tmp_path)
    found = overall(vitrail(tmp_path, "evaluate", "--predictions", "t.csv"))
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(table.label, table.score))
    assert found["sensitivity"] == pytest.approx(
        metrics.recall_score(table.label, table.score >= 0.5)
    )
    assert vitrail(tmp_path, "gate", "--predictions", "t.csv").json["verdict"] == "pass"
    assert tree_digest(tmp_path) == before


SAVED = {
    "semicolons and decimal commas": lambda t, p: t.to_csv(
        p, sep=";", decimal=",", index=False, encoding="utf-8-sig"
    ),
    "UTF-16 with tabs": lambda t, p: t.to_csv(p, sep="\t", encoding="utf-16"),
    "percentages": lambda t, p: t.assign(score=t.score.map("{:.2%}".format)).to_csv(p),
    "other spellings": lambda t, p: (
        t.rename(columns=str.upper).assign(LABEL=t.label.map(["No", "yes "].__getitem__)).to_csv(p)
    ),
    "shuffled": lambda t, p: t.sample(frac=1, random_state=0).to_csv(p),
    "a column for each class": lambda t, p: (
        t.assign(p_0=1 - t.score).rename(columns={"score": "P_1"}).to_csv(p)
    ),
    "the other class's column": lambda t, p: (
        t.assign(p_0=1 - t.score).drop(columns="score").to_csv(p)
    ),
    "retyped ids": lambda t, p: t.assign(
        patient=t.patient.where(t.case % 2 == 0, t.patient.str.lower())
    ).to_csv(p),
}


@pytest.mark.parametrize("how", [*SAVED, "Excel"])
def test_however_it_was_saved_it_gives_the_same_figures(review, how):
    def figures(result):
        return [
            m[key]
            for m in result.json["metrics"]
            if m["name"] in ("auroc", "sensitivity")
            for key in ("value", "low", "patients")
        ]

    options = (
        {"save": SAVED[how]}
        if how in SAVED
        else {"save": lambda t, p: t.to_excel(p), "name": "t.xlsx"}
    )
    assert figures(review(vendor(100), **options)) == pytest.approx(
        figures(review(vendor(100))), abs=1e-5
    )


def with_cell(column, value):
    table = vendor(50).astype(str)
    table.loc[5, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_cell("score", ""), "row 7, column `score`"),
        (with_cell("score", "NaN"), "row 7, column `score`"),
        (with_cell("score", "85"), "Divide percentages"),
        (with_cell("patient", ""), "row 7, column `patient`"),
        (with_cell("case", "4"), "each case once"),
        (with_cell("label", "2"), "expected two classes"),
        (vendor(50).drop(columns="patient"), "expected a column `patient`"),
        (vendor(50).drop(columns="sex"), "data.attributes"),
        (vendor(50).replace({"label": {0: "cyst", 1: "mass"}}), "Set data.positive"),
        (vendor(50).assign(p_0=0.7, p_1=0.7), "add up to 1"),
        (vendor(50).assign(prediction="maybe"), "column `prediction`"),
    ],
)
def test_a_fault_is_named(review, table, message):
    result = review(table)
    assert (result.code, message in result.text) == (2, True), result.text


def test_rows_without_a_label_are_counted(review):
    result = review(with_cell("label", ""), command="gate")
    assert "1 row without a label." in [item["message"] for item in result.json["not_judged"]]


def test_labels_may_be_mapped_already_or_not(review):
    data = {"label_map": {"COVID-19": "covid", "*": "other"}, "positive": "covid"}
    for names in ({0: "ARDS", 1: "COVID-19"}, {0: "other", 1: "covid"}):
        assert overall(review(vendor(50).replace({"label": names}), data=data)) == overall(
            review(vendor(50))
        )


def test_decisions_are_the_products_own_or_follow_a_threshold(review):
    table = vendor(100)
    expected = pytest.approx(metrics.recall_score(table.label, table.score >= 0.3))
    assert overall(review(table, "--threshold", 0.3))["sensitivity"] == expected
    assert (
        overall(review(table.assign(prediction=(table.score >= 0.3) * 1)))["sensitivity"]
        == expected
    )


def test_an_operating_point_is_fitted_and_measured_on_different_patients(review):
    result = review(vendor(3000), problem={"operating_point": {"sensitivity": 0.95}})
    (point,) = result.json["operating_points"]
    assert point["sensitivity"]["low"] < 0.95 < point["sensitivity"]["high"]
    assert 650 < point["sensitivity"]["patients"] < 850


def test_several_findings(review):
    table, random = vendor(100), np.random.default_rng(0)
    truth = random.random((200, 2)) < 0.4
    scores = (truth + 2 * random.random((200, 2))) / 3
    labels = ["|".join(np.array(["Mass", "Lung Opacity"])[row]) or "No Finding" for row in truth]
    table = table.drop(columns="score").assign(
        label=labels, p_mass=scores[:, 0], p_lung_opacity=scores[:, 1]
    )
    result = review(table, problem={"kind": "multilabel"}, data={"negative": "No Finding"})
    assert overall(result)["auprc"] == pytest.approx(metrics.average_precision_score(truth, scores))
    blank = review(table.replace("No Finding", ""), problem={"kind": "multilabel"})
    assert (blank.code, "may mean no finding" in blank.text) == (2, True)


def test_two_tables_are_paired_by_case(review, tmp_path):
    table = vendor()

    def against(other, own=table):
        other.sample(frac=1, random_state=0).to_csv(tmp_path / "old.csv")
        return review(own, "--champion", "old.csv", command="gate")

    assert against(table.drop(columns="sex")).json["verdict"] == "pass"
    better = against(table.assign(score=(table.score + table.label) / 2))
    assert (better.code, better.json["verdict"]) == (3, "fail")
    assert "column `case`" in against(table.drop(columns="case")).text
    assert "the same labelled cases" in against(table[1:]).text
    assert "the same labelled cases" in against(table, table[1:]).text
    assert (
        "expected the label"
        in against(table.assign(label=table.label.mask(table.case == 9, 1))).text
    )


def test_text_stays_text_on_the_card(review, tmp_path):
    table = vendor().replace({"sex": {"F": "<b>x</b>"}, "label": {0: "<i>", 1: "<script>"}})
    data = {"attributes": ["sex"], "positive": "<script>"}
    assert (
        review(
            table, "--report", "card.html", command="gate", data=data, problem={"limits": "<u>"}
        ).code
        == 0
    )
    page = (tmp_path / "card.html").read_text()
    assert "sex &lt;b&gt;x&lt;/b&gt;" in page
    assert not any(tag in page for tag in ("<b>", "<i>", "<u>", "<script", "http:", "https:"))
    assert review(table, "--report", "t.csv", data=data).code == 2


def test_a_models_own_predictions_give_its_own_figures(released):
    own, cases = overall(vitrail(released, "evaluate")), cases_of(released)
    vitrail(released, "predict", "export/manifest.csv", "--out", "p.csv")
    test = cases[cases.side == "test"].assign(input=lambda t: "export/" + t.image)
    table = pd.read_csv(released / "p.csv").merge(test[["input", "patient_id", "target"]])
    table.rename(columns={"target": "finding"}).assign(sex="F", age=50).to_csv(released / "t.csv")
    result = vitrail(released, "evaluate", "--predictions", "t.csv")
    assert overall(result) == pytest.approx(own, abs=1e-4)
    assert result.json["report"].endswith("artifacts/reports/predictions.html")
