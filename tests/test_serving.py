import base64
import io
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import requests
from helpers import cases_of, configure, eventually, query, read_manifest, vitrail
from servers import AUTHORISED, TOKEN, Server, certify, chromium

from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger

BY = ("--by", "tester", "--reason", "a test")


def logged(folder, columns="id"):
    return query(folder / ".vitrail/predictions.db", f"SELECT {columns} FROM predictions")


def picture(pixels, format="PNG"):
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), format)
    return content.getvalue()


@pytest.fixture(scope="module")
def server(tmp_path_factory, first_run):
    folder = shutil.copytree(first_run[0], tmp_path_factory.mktemp("served") / "project")
    configure(folder, serve={"max_megabytes": 1, "max_waiting": 8}, problem={"limits": "<b>x</b>"})
    with Server(folder) as running:
        yield running
    assert running.process.returncode == 0


@pytest.fixture
def image(cohort):
    return cohort / "images/SYNTHETIC-0-00100-0.dcm"


def test_served_scores_are_those_of_evaluate_in_any_company(server):
    expected = pd.read_parquet(server.folder / "artifacts/evaluate/cases.parquet")
    expected = expected.merge(cases_of(server.folder)[["case", "image"]], on="case")
    files = [server.folder / "export" / name for name in expected.image]
    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(server.answer, files[1:]), server.answer(files[0])]
    answers = pd.DataFrame([answers[-1], *answers[:-1]])
    assert [own["opacity"] for own in answers.scores] == pytest.approx(expected.p_opacity, abs=1e-5)
    for column in ("prediction", "abstain", "unfamiliar"):
        assert answers[column].tolist() == expected[column].tolist()
    assert server.metric("batch_cases_count") < server.metric("batch_cases_sum")
    assert server.metric('requests_total{status="200"}') >= len(files)
    assert answers.unfamiliar.mean() < 0.1


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_picture_of_something_else_is_unfamiliar(server, format):
    colours = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    assert server.answer(picture(colours, format))["unfamiliar"]


def test_a_heat_map_comes_on_request_and_changes_no_score(server, image):
    plain, drawn = server.answer(image), server.answer(image, heat_map="true", colour="red")
    assert ("heat_map" not in plain, drawn["ignored"]) == (True, ["colour"])
    assert drawn["scores"] == pytest.approx(plain["scores"], abs=1e-6)
    assert PIL.Image.open(io.BytesIO(base64.b64decode(drawn["heat_map"]["png"]))).width > 224


@pytest.mark.parametrize("header", [None, "Bearer wrong", f"Basic {TOKEN}", "Bearer é"])
def test_the_token_is_needed(server, image, header):
    assert server.post(image, headers={"Authorization": header}).status_code == 401


def test_bad_input_is_told_its_cause(server, image):
    def call(**options):
        return requests.post(f"{server.url}/v1/predict", **{"headers": AUTHORISED} | options)

    broken = AUTHORISED | {"Content-Type": "multipart/form-data; boundary=x"}
    endless = [
        b"--x\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n",
        bytes(10**6),
    ]
    replies = [
        (server.post(b""), 422, "an empty file"),
        (server.post(b"hello"), 422, "not a PNG"),
        (server.post(image.read_bytes()[:2000]), 422, "truncated"),
        (server.post(image, image), 422, "Expected one image, found 2"),
        (server.post(image, heat_map="perhaps"), 422, "true or false"),
        (server.post(image, site="x" * 200), 422, "128 characters"),
        (server.post(image, sex=["male", "female"]), 422, "one value"),
        (server.post(bytes(1_100_000)), 413, "serve.max_megabytes"),
        (call(data=iter(endless), headers=broken), 413, "serve.max_megabytes"),
        (call(files={"image": b"x"}), 422, "found a file in `image`"),
        (call(files={"file": (None, "a.png")}), 422, "found text"),
        (call(json={}), 415, "multipart/form-data"),
        (call(data=b"nonsense", headers=broken), 400, "multipart"),
    ]
    for reply, status, cause in replies:
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


def test_overload_is_shed_and_passes(server, image):
    head = (
        f"POST /v1/predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 100\r\n\r\n"
    )
    slow = [socket.create_connection(("127.0.0.1", server.url.split(":")[2])) for _ in range(8)]
    for connection in slow:
        connection.sendall(head.encode())
    eventually(lambda: server.metric("requests_waiting") == 8)
    reply = server.post(image)
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
    assert server.get("/healthz").ok
    for connection in slow:
        connection.close()
    eventually(lambda: server.post(image).ok)


OF_OTHER_KINDS = {"units", "objects", "files", "simulated", "lacks", "draft", "flags", "zero_shot"}


def test_the_openapi_schema_is_that_of_the_answers(server, image):
    schema = server.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/v1/predict", "/healthz", "/metrics"}
    fields = schema["components"]["schemas"]["Answer"]["properties"]
    assert set(fields) - OF_OTHER_KINDS == set(server.answer(image, heat_map="true"))
    assert "token" in schema["components"]["securitySchemes"]


def test_the_log_and_the_output_name_nobody(server, image):
    secrets = {"patient": "MRN-5550123", "study": "1.2.999.31337", "accession": "ACC-777123"}
    answer = server.answer(image, age="57.31415", remark="Ada Lovelace", **secrets)
    server.answer(image)
    ((record,),) = (
        row[1:] for row in logged(server.folder, "id, record") if row[0] == answer["id"]
    )
    assert '"age": "50+"' in record
    files = [*server.folder.glob(".vitrail/predictions.db*"), server.output]
    kept = b"".join(file.read_bytes() for file in files) + server.get("/metrics").content
    for text in (*secrets.values(), "57.31415", "Lovelace", "SYNTHETIC"):
        assert text.encode() not in kept


def test_the_page_shows_a_dropped_image_in_chromium(server, image, tmp_path):
    with chromium() as browser:
        browser.get(server.url)

        def element(name):
            return browser.find_element("id", name)

        element("file").send_keys(str(image))
        eventually(lambda: "Enter a valid token" in element("status").text)
        element("token").send_keys(TOKEN)
        drop = """const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
            dispatchEvent(new DragEvent("drop", {dataTransfer: files}));"""
        browser.execute_script(drop, list(image.read_bytes()), "chest.dcm")
        eventually(element("result").is_displayed)
        assert f"opacity {server.answer(image)['scores']['opacity']:.3f}" in element("scores").text
        assert eventually(lambda: element("map").get_property("naturalWidth")) > 224
        assert "<b>x</b>" in browser.find_element("tag name", "body").text
        browser.save_screenshot(tmp_path / "page.png")
        browser.execute_script(drop, [1, 2, 3], "<i>notes</i>")
        eventually(lambda: "No result for <i>notes</i>" in element("status").text)
        assert not element("result").is_displayed()


@pytest.mark.parametrize(
    ("token", "options", "cause"),
    [
        ("", [], "VITRAIL_TOKEN"),
        (TOKEN, ["--host", "0.0.0.0"], "unencrypted"),
        ("short", ["--host", "0.0.0.0", "--plain-http"], "16 characters"),
        (TOKEN, ["--host", "0.0.0.0", "--plain-http", "--no-token"], "--no-token"),
        (TOKEN, ["--tls-cert", "params.yaml"], "PEM"),
        (TOKEN, ["--port", "70000"], "Cannot listen"),
        (TOKEN, ["--canary", "1", "--share", "10"], "--share"),
    ],
)
def test_an_unsafe_or_impossible_start_is_refused(first_run, monkeypatch, token, options, cause):
    monkeypatch.setenv("VITRAIL_TOKEN", token)
    result = vitrail(first_run[0], "serve", *options)
    assert (result.code, cause in result.json["error"]) == (2, True), result.text


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_server_killed_under_load_has_logged_every_answer(
    released, image, database, request, monkeypatch
):
    from vitrail.monitoring.log import PredictionLog

    if database == "postgres":
        monkeypatch.setenv("VITRAIL_DATABASE_URL", request.getfixturevalue("postgres"))
        assert vitrail(released, "init").code == 0
    with Server(released) as server, server.under_load(image, clients=8) as replies:
        eventually(lambda: len(replies) > 150)
        server.process.kill()
    answered = {own.json()["id"] for own in replies if isinstance(own, requests.Response)}
    with PredictionLog(Project.at(released)) as log:
        assert len(answered) > 150
        assert answered <= {row["id"] for row in log.latest(1, 10_000)}
    (released / "labels.csv").write_text(f"id,label\n{min(answered)},clear\n")
    assert vitrail(released, "monitor", "--labels", "labels.csv").json["labels"]["matched"] == 1


def test_it_answers_over_tls_only_with_a_sound_champion_and_a_working_log(challenged, image):
    cert, key = challenged.parent / "cert.pem", challenged.parent / "key.pem"
    certify(cert, key)
    assert vitrail(challenged, "approve", 2, *BY).code == 0
    with Server(challenged, "--tls-cert", cert, "--tls-key", key) as server:
        server.verify = cert
        assert (server.url[:5], server.answer(image)["model"]) == ("https", 2)

        with closing(sqlite3.connect(challenged / ".vitrail/predictions.db")) as log:
            log.execute("ALTER TABLE predictions RENAME TO away")
            assert (server.post(image).status_code, server.get("/healthz").status_code) == (
                503,
                503,
            )
            log.execute("ALTER TABLE away RENAME TO predictions")
        eventually(lambda: server.get("/healthz").ok)

        project = Project.at(challenged)
        weights = project.bundle(read_ledger(project).identity(1)) / "weights.safetensors"
        sound = weights.read_bytes()
        weights.write_bytes(sound[:-1] + b"\x01")
        vitrail(challenged, "rollback", *BY)
        server.wait_for(None)
        assert server.post(image).status_code == 503
        weights.write_bytes(sound)
        server.wait_for(1)
        vitrail(challenged, "rollback", *BY)
        server.wait_for(None)
        assert server.post(image).json()["detail"] == "No model is champion."


def test_a_shadow_is_logged_and_compared_and_never_answers(challenged, batches):
    table = pd.read_csv(batches / "usual/manifest.csv")
    with Server(challenged, "--shadow", "@candidate") as server:
        answers = server.answer_all(batches / "usual", table)
    assert {own["model"] for own in answers} == {1}
    labels = table.assign(id=[own["id"] for own in answers], label=table.finding)
    labels[["id", "label"]].to_csv(challenged / "labels.csv", index=False)
    (found,) = vitrail(challenged, "monitor", "--labels", "labels.csv").json["challengers"]

    from sklearn.metrics import roc_auc_score

    both = []
    for version in (1, 2):
        vitrail(
            challenged,
            "predict",
            batches / "usual/manifest.csv",
            "--out",
            "p.csv",
            "--model",
            version,
        )
        both.append(pd.read_csv(challenged / "p.csv"))
    first, second = (roc_auc_score(table.finding == "opacity", own.p_opacity) for own in both)
    assert (found["version"], found["cases"], found["answered"]) == (2, len(table), 0)
    assert found["agreement"] == pytest.approx((both[0].prediction == both[1].prediction).mean())
    assert found["change"]["value"] == pytest.approx(second - first, abs=1e-3)


def test_a_canary_answers_for_its_share_of_patients_if_it_is_fit_to(challenged, monkeypatch):
    table = read_manifest(challenged)[100:300]
    with Server(challenged, "--canary", "2", "--share", "0.3") as server:
        table["model"] = [own["model"] for own in server.answer_all(challenged / "export", table)]
    by_patient = table.groupby("patient_id").model
    assert by_patient.nunique().max() == 1
    assert 0.1 < (by_patient.first() == 2).mean() < 0.5
    (found,) = vitrail(challenged, "monitor").json["challengers"]
    assert (found["cases"], found["answered"]) == (len(table), (table.model == 2).sum())
    deployed = [e for e in read_ledger(Project.at(challenged)).entries if e["event"] == "deployed"]
    assert [(e["version"], e["challenger"], e["share"]) for e in deployed] == [(1, 2, 0.3)]

    configure(challenged, gates={"floor": {"auroc": 0.9999}})
    assert vitrail(challenged, "gate").json["verdict"] != "pass"
    monkeypatch.setenv("VITRAIL_TOKEN", TOKEN)
    result = vitrail(challenged, "serve", "--port", 0, "--canary", 2)
    assert (result.code, "has not passed its gates" in result.text) == (3, True)
