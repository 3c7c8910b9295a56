"""Monitoring of served traffic. The log is filled by the server's own service, without HTTP."""

import os
import time
from concurrent.futures import wait

import numpy as np
import pandas as pd
import pytest
from helpers import configure, query, vitrail
from ruamel.yaml import YAML
from servers import http_receiver

from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service

BY = ("--by", "tester", "--reason", "a test")


def serve(folder, export, rows=slice(None)):
    """The manifest's rows, with the `id` and `score` of each."""
    table, project = (
        pd.read_csv(export / "manifest.csv", dtype=str)[rows].fillna(""),
        Project.at(folder),
    )
    with Service(project, load_config(project.params)) as service:
        replies = [
            service.submit(
                Upload(
                    [(export / "images" / row["file"]).read_bytes()],
                    {k: row[k] for k in ("sex", "age", "site")} | {"accession": f"A{n}"},
                )
            )
            for n, row in table.iterrows()
        ]
        answers = [reply.result() for reply in replies]
    return table.assign(
        id=[a["id"] for a in answers], score=[a["scores"]["opacity"] for a in answers]
    )


def with_labels(folder, table, **options):
    table.to_csv(folder / "labels.csv", index=False, **options)
    return vitrail(folder, "monitor", "--labels", "labels.csv")


def events(folder, name):
    return [e for e in read_ledger(Project.at(folder)).entries if e["event"] == name]


def test_drift_reaches_the_ledger_the_webhook_and_the_dashboard_once(
    released, batches, monkeypatch
):
    configure(released, monitor={"window": 100})
    idle = vitrail(released, "monitor")
    assert (idle.code, idle.json["window"]) == (0, None)
    serve(released, batches / "usual")
    usual = vitrail(released, "monitor", as_json=False)
    assert (usual.code, "Estimated AUROC" in usual.text) == (0, True), usual.text

    serve(released, batches / "shifted")
    with http_receiver() as hook:
        monkeypatch.setenv("VITRAIL_WEBHOOK", hook.url)
        hook.failures = 1
        refused = vitrail(released, "monitor")
        assert (refused.code, "status 503" in refused.text) == (3, True)
        result, again = vitrail(released, "monitor"), vitrail(released, "monitor")
    moved = {alert["feature"]: alert for alert in result.json["alerts"]}
    assert (result.code, {"brightness", "site"} <= set(moved)) == (3, True)
    assert "`mobile-unit` grew most" in moved["site"]["message"]
    assert again.json["windows"] == result.json["windows"]
    ids = [alert["id"] for alert in result.json["alerts"]]
    (posted,) = hook.received
    for alerts in (
        posted["alerts"],
        events(released, "alert"),
        vitrail(released, "status").json["alerts"],
    ):
        assert [alert["id"] for alert in alerts] == ids
        assert "mobile" not in str(alerts)
    page = (released / "artifacts/reports/monitor.html").read_text()
    assert ('class="alarm"' in page, "mobile-unit" in page, "://" in page) == (True, True, False)

    monkeypatch.delenv("VITRAIL_WEBHOOK")
    assert vitrail(released, "accept", moved["site"]["id"], *BY).code == 0
    serve(released, batches / "shifted")
    later = vitrail(released, "monitor").json
    assert "site" in [alert["feature"] for alert in later["window"]["alerts"]]
    assert "site" not in [alert["feature"] for alert in later["alerts"]]


def test_late_labels_give_the_true_performance_by_id_or_by_study(released, batches):
    import pydicom
    from sklearn.metrics import roc_auc_score

    table = serve(released, batches / "usual").rename(columns={"finding": "label"})
    table["study"] = [
        pydicom.dcmread(batches / "usual/images" / f).StudyInstanceUID for f in table.file
    ]
    table["Accession"] = [f"A{n}" for n in table.index]
    vitrail(released, "monitor")
    with_labels(released, table[["id", "label"]][:40].assign(id=table.id.str.upper()), sep=";")
    with_labels(released, table[["study", "label"]][40:80].assign(label=table.label.str.upper()))
    result = with_labels(released, table[["Accession", "label"]][70:], encoding="utf-16").json
    assert result["labels"] == {
        "rows": len(table) - 70,
        "matched": len(table) - 70,
        "new": len(table) - 80,
    }
    expected = roc_auc_score(table.label == "opacity", table.score)
    assert result["performance"]["metrics"][0]["value"] == pytest.approx(expected)
    assert result["window"]["measured"]["value"] == pytest.approx(expected)
    assert {gap["group"].get("sex") for gap in result["performance"]["gaps"]} >= {"male", "female"}

    before = query(released / ".vitrail/predictions.db", "SELECT target FROM predictions")
    one = table[["id", "label"]][:1]
    faults = {
        "expected one of clear, opacity, found `oedema`": pd.concat(
            [table[["id"]][1:].assign(label="clear"), one.assign(label="oedema")]
        ),
        "found several": pd.concat([one.assign(label="clear"), one.assign(label="opacity")]),
        "none of its 1 row": one.assign(id="17"),
        "one of `id`, `study` or `accession`": table[["file", "label"]],
    }
    for cause, faulty in faults.items():
        result = with_labels(released, faulty)
        assert (result.code, cause in result.text) == (2, True), result.text
    assert query(released / ".vitrail/predictions.db", "SELECT target FROM predictions") == before


def test_a_group_that_is_failed_raises_an_alert_and_the_pipeline_rolls_back_once(challenged):
    configure(challenged, gates={"fairness": {"auroc": 0.6}})
    assert vitrail(challenged, "approve", 2, *BY).code == 0
    table = serve(challenged, challenged / "export", slice(20, None))
    ill = (table.score > table.score.median()) != (table.sex == "female")
    table["label"] = np.where(ill, "opacity", "clear")
    table[["id", "label"]].to_csv(challenged / "labels.csv", index=False)
    configure(challenged, monitor={"labels": "labels.csv"})
    pipelines = {"watch": {"flow": "monitor", "on_alert": {"performance": "rollback"}}}
    YAML(typ="safe").dump({"pipelines": pipelines}, challenged / "pipelines.yaml")

    found = vitrail(challenged, "monitor").json["alerts"]
    assert {"sex": "female"} in [own["group"] for own in found if own["kind"] == "fairness"]
    result = vitrail(challenged, "run", "watch")
    assert (result.code, result.json["rolled_back"], result.json["champion"]) == (3, True, 1)
    assert "female" not in str(events(challenged, "alert")) + str(result.json["alerts"])
    assert "Fairness over time" in (challenged / "artifacts/reports/monitor.html").read_text()

    # The first champion has no predecessor, and is not taken out of service unasked.
    table = serve(challenged, challenged / "export", slice(20, None))
    wrong = np.where(table.score > table.score.median(), "clear", "opacity")
    table[["id"]].assign(label=wrong).to_csv(challenged / "labels.csv")
    result = vitrail(challenged, "run", "watch")
    assert (result.code, result.json["rolled_back"], result.json["champion"]) == (3, False, 1)


def test_drift_is_found_where_patients_have_many_images_and_the_labels_are_faulty(
    released, batches
):
    configure(released, monitor={"window": 20, "labels": "labels.csv"})
    table = serve(released, batches / "shifted", slice(70))
    table[["id"]].assign(label="oedema").to_csv(released / "labels.csv")
    alerts = {own["feature"]: own["message"] for own in vitrail(released, "monitor").json["alerts"]}
    assert ("site" in alerts, "found `oedema`" in alerts["labels"]) == (True, True)
    assert "oedema" not in str(events(released, "alert"))


def test_the_standing_table_does_not_undo_a_correction(released, batches):
    configure(released, monitor={"labels": "standing.csv"})
    table = serve(released, batches / "usual", slice(1))[["id"]]
    table.assign(label="clear").to_csv(released / "standing.csv")
    vitrail(released, "monitor")
    with_labels(released, table.assign(label="opacity"))
    vitrail(released, "monitor")
    assert query(released / ".vitrail/predictions.db", "SELECT target FROM predictions") == [
        ("opacity",)
    ]


def test_many_unreadable_uploads_are_an_alert(released):
    project = Project.at(released)
    with Service(project, load_config(project.params)) as service:
        wait([service.submit(Upload([b"sent again"])) for _ in range(25)])
        assert vitrail(released, "monitor").json["alerts"] == []
        wait([service.submit(Upload([b"from a new scanner %d" % n])) for n in range(25)])
    assert [own["kind"] for own in vitrail(released, "monitor").json["alerts"]] == ["missing"]


def test_old_predictions_and_studies_are_gone_from_the_disk(released, batches):
    table, log = serve(released, batches / "usual"), released / ".vitrail/predictions.db"
    vitrail(released, "monitor")
    query(log, f"UPDATE predictions SET time = time - 401 * 86400 WHERE id != '{table.id[0]}'")
    (folder := released / ".vitrail/hospital/answered").mkdir(parents=True)
    for name, days in (("old", 8), ("new", 6)):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    assert vitrail(released, "monitor").json["windows"] == 1
    assert query(log, "SELECT id FROM predictions") == [(table.id[0],)]
    assert table.id[1].encode() not in b"".join(
        p.read_bytes() for p in log.parent.glob("predictions*")
    )
    assert [path.name for path in folder.iterdir()] == ["new"]

    query(log, "UPDATE log_format SET format = 2")
    assert "Upgrade vitrail" in vitrail(released, "monitor").json["error"]
