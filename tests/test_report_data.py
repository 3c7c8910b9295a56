import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import configure, findings, new_project, vitrail
from histories import Bench
from reported import FINDINGS, report_of, reported_project
from sklearn.metrics import f1_score, recall_score
from test_examples import example

from vitrail.data.manifest import own_manifest
from vitrail.data.reports import read_reports
from vitrail.errors import InputError
from vitrail.kinds.base import TargetRules
from vitrail.kinds.report import Report
from vitrail.language.sections import observed
from vitrail.problem.config import load_config
from vitrail.problem.vocabulary import Vocabulary


def texts_of(project):
    data = load_config(project / "params.yaml").data
    return read_reports(own_manifest(data, project), data).tolist()


def test_reports_become_labels_that_are_marked_as_extracted(tmp_path):
    store = Bench(reported_project(tmp_path, "multilabel", 90)).store
    drawn = pd.read_csv(tmp_path / "export/manifest.csv").set_index("patient").drawn
    assert (store.kind.name, list(store.kind.classes)) == ("multilabel", sorted(FINDINGS))
    assert [json.loads(own) for own in store.cases.target] == [
        sorted(set(own.split("|")) - {"none"}) for own in drawn[store.cases.patient]
    ]
    assert "machine-extracted" in store.kind.remarks(pd.DataFrame())[0]
    assert not store.cases.text.str.contains("Synthetic|SYNTHETIC|Cough").any()


def test_the_layout_of_mimic_cxr_is_read(tmp_path):
    before = texts_of(reported_project(tmp_path, "report", 64))
    rows, export = [], tmp_path / "export"
    for n, row in enumerate(pd.read_csv(export / "manifest.csv").itertuples()):
        study = export / f"files/p1{n % 2}/p1{n % 2}0000{n:02}/s5{n:07}"
        study.mkdir(parents=True)
        (export / f"images/{row.patient}.png").rename(study / f"{n}-a.jpg")
        study.with_suffix(".txt").write_text(
            "   FINAL REPORT\n " + row.report.replace("\n", "\n \n ")
        )
        rows.append([f"{n}-a", study.name[1:], study.parent.name[1:], row.side.replace("ion", "e")])
    pd.DataFrame(rows, columns=["dicom_id", "study_id", "subject_id", "split"]).to_csv(
        export / "split.csv.gz", index=False
    )
    place = "files/{prefix}/p{subject_id}/s{study_id}"
    data = {
        "manifest": "export/split.csv.gz",
        "image": place + "/{dicom_id}.jpg",
        "text": place + ".txt",
    }
    configure(
        tmp_path,
        data=data
        | {"patient": "subject_id", "bag": "study_id", "split": "split", "attributes": []},
    )
    assert texts_of(tmp_path) == before
    assert Bench(tmp_path).cases.side.value_counts().to_dict() == {
        "train": 40,
        "test": 16,
        "validation": 8,
    }


def test_a_caption_leaves_out_what_is_blank(tmp_path):
    text = "Shows {dx}. On the {site}, aged {age}."
    project = new_project(
        tmp_path / "p",
        "image-text",
        manifest="m.csv",
        patient="none",
        text=text,
        label="dx",
        label_map={"mel": "melanoma"},
    )
    (project / "m.csv").write_text("dx,site,age\nMEL,back,50\nnv,unknown,91\nnv|mel,arm,\n,?,\n")
    assert texts_of(project) == [
        *("Shows melanoma. On the back, aged 50.", "Shows nv, aged ___."),
        *("Shows nv and melanoma. On the arm.", ""),
    ]
    assert load_config(project / "params.yaml").data.target_rules.generated


@pytest.mark.parametrize(
    ("kind", "section", "values", "message"),
    [
        ("report", "data", {"text": None}, "expected `text`"),
        ("report", "data", {"label": "drawn"}, "no meaning for `report`"),
        ("report", "data", {"vocabulary": "chets"}, "Did you mean `chest`"),
        (
            "report",
            "data",
            {"vocabulary": {"findings": {"a": {"terms": ["(b|c)"]}}}},
            "single words",
        ),
        ("report", "data", {"vocabulary": "skin"}, "expected a finding that 10 reports have"),
        ("report", "data", {"text": "texts/{patient}.txt"}, "expected a report at"),
        ("report", "train", {"options": {"memory": 4, "prototypes": 2}}, "and not both"),
        ("report", "gates", {"fairness": {"f1": 0.1}}, "Use `missed`"),
        ("image-text", "gates", {"lead": {"auroc": 0.1}}, "no meaning"),
        ("image-text", "data", {"unseen": ["nodul"]}, "Did you mean `nodule`"),
        (
            "image-text",
            "train",
            {"model": "kad", "options": {"preset": "clip"}},
            "names one already",
        ),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, kind, section, values, message):
    configure(reported_project(tmp_path, kind, 60), **{section: values})
    with pytest.raises(InputError, match=message):
        Bench(tmp_path)


def test_the_audit_finds_a_copied_report_and_text_that_tells(tmp_path):
    project = reported_project(
        tmp_path, "image-text", 96, data={"label": "drawn", "negative": "none"}
    )
    table = pd.read_csv(project / "export/manifest.csv")
    table.loc[[0, 1], "report"] = "A spiculated nodule lies behind the left first rib, " * 3
    table.to_csv(project / "export/manifest.csv", index=False)
    result = vitrail(project, "audit", "--input", project / "export/manifest.csv")
    assert any("rows 2 and 3" in own["message"] for own in findings(result, "split_leak", "warn"))
    assert [own["columns"] for own in findings(result, "label_leak")] == [["report"]]
    assert (result.code, "spiculated" in result.text) == (0, False)
    configure(project, problem={"kind": "multilabel"})
    assert findings(
        vitrail(project, "audit", "--input", project / "export/manifest.csv"), "label_leak", "block"
    )


def test_the_iu_reports_are_read_and_their_templates_found(shared, tmp_path):
    archive = shared / "iu-xray-reports/NLMCXR_reports.tgz"
    result = vitrail(example("iu-xray", tmp_path, shared), "audit", "--input", archive)
    assert result.json["patients"]["everyone"]["all"] == 3955 - 28
    assert any("word for word" in own["message"] for own in findings(result, "duplicate"))


def test_covid_notes_that_name_the_virus_give_the_label_away(shared, tmp_path):
    project = example("covid-cxr-notes", tmp_path, shared)
    renamed = {"COVID-19": "covid", "todo": None, "*": "other"}
    configure(project, data={"label": "finding", "separator": ",", "label_map": renamed})
    table = shutil.copy(shared / "covid-cxr/metadata.csv", tmp_path)
    configure(project, data={"image": None})
    result = vitrail(project, "audit", "--input", table)
    assert "findings" in result.json, result.text
    assert any(
        "names its own class for `covid`" in own["message"]
        for own in findings(result, "label_leak")
    )


def judged(folder, draft):
    """`draft` gives the findings that a generator states, from those that are there."""
    random, rows = np.random.default_rng(0), []
    for n in range(600):
        sides, sex = {name: 1 for name in FINDINGS if random.random() < 0.25}, "fm"[n % 2]
        said = draft(sides, sex, random)
        rows.append(
            [
                n,
                sex,
                report_of(random, sides, ""),
                observed(report_of(random, said, "")),
                sides,
                said,
            ]
        )
    table = pd.DataFrame(rows, columns=["patient", "sex", "label", "prediction", "drawn", "said"])
    table.iloc[:, :4].to_csv(folder / "drafts.csv", index=False)
    (folder / "params.yaml").write_text(
        "problem: {kind: report}\ndata: {text: label, attributes: [sex]}"
    )
    result = vitrail(folder, "gate", "--predictions", "drafts.csv", "--report", "card.html")
    return (
        table,
        result.json,
        {
            (g["name"], g["metric"], *(g["group"] or {}).values())
            for g in result.json["gates"]
            if g["verdict"] == "fail"
        },
    )


def test_a_good_generator_passes_with_the_figures_of_scikit_learn(tmp_path):
    table, result, _ = judged(
        tmp_path,
        lambda sides, _, random: {
            k: 1 for k in FINDINGS if (k in sides) != (random.random() < 0.02)
        },
    )
    truth, said = (
        np.array([[k in own for k in FINDINGS] for own in table[name]])
        for name in ("drawn", "said")
    )
    figures = {own["name"]: own["value"] for own in result["metrics"]}
    assert result["verdict"] == "pass"
    assert [figures[name] for name in ("f1", "missed", "invented", "wrong_side")] == pytest.approx(
        [
            f1_score(truth, said, average="macro"),
            *(1 - recall_score(a, b, average="macro") for a, b in ((truth, said), (~truth, ~said))),
            0,
        ]
    )
    assert "the images shuffled" in (tmp_path / "card.html").read_text()


def test_a_generator_that_misses_findings_in_one_group_fails_for_fairness(tmp_path):
    failed = judged(
        tmp_path,
        lambda sides, sex, random: {k: 1 for k in sides if sex == "m" or random.random() < 0.7},
    )[2]
    assert failed == {("fairness", "missed", "f")}


def test_the_notes_on_a_draft_are_not_read_as_its_findings():
    kind = Report(["nodule"], vocabulary=Vocabulary(extends="chest").whole)
    row = {"prediction": "[]", "p_nodule": 0.9, "possible": "", "abstain": True, "notes": ""}
    row |= {"draft": "Clear lungs.", "flags": "nodule is likely, and omitted"}
    told = kind.told(pd.DataFrame([row | {"unfamiliar": own} for own in (False, True)]))
    assert [own[:9] for own in told.draft] == ["DRAFT, wr", "No draft:"]
    rules = TargetRules(vocabulary=kind.vocabulary)
    targets = Report.read_targets(pd.Series(["A nodule.", "Clear."] * 10), rules)
    assert Report.read_results(told.assign(prediction=told.draft), targets, rules, None)[
        1
    ].draft.tolist() == ["Clear lungs.", ""]


def test_a_generator_that_ignores_the_image_has_no_lead(tmp_path):
    failed = judged(tmp_path, lambda sides, sex, random: dict.fromkeys(FINDINGS[:3], 1))[2]
    assert {("lead", "f1", "the images shuffled"), ("ceiling", "invented")} <= failed
    assert ("lead", "f1", "one normal report for all") in judged(tmp_path, lambda *_: {})[2]
