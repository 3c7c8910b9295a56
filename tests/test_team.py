"""Team mode on real servers: Postgres for the ledger, Prefect and MLflow, and S3 for the rest."""

import json
import os
import re
import secrets
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import boto3
import psutil
import pytest
import requests
import sqlalchemy as sql
from botocore.exceptions import ClientError
from helpers import BIN, cases_of, configure, eventually, make_project, vitrail
from ruamel.yaml import YAML
from servers import Cable, Server, http_receiver, seaweed
from test_withdrawal import CONFIRM, holders, person

from vitrail.errors import Unavailable
from vitrail.project.database import run_lock
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.steps import runner
from vitrail.tasks.operations import resource_of
from vitrail.team.turns import give_way, turn

CONFIG = (
    "params.yaml",
    "dvc.yaml",
    "pipelines.yaml",
    "expectations",
    ".dvc/config",
    ".vitrail/project.json",
)


def clone(project, folder):
    """What git would give."""
    for name in CONFIG:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (project / name).is_dir() else shutil.copy)(
            project / name, folder / name
        )
    return folder


def write_pipelines(folder, **settings):
    YAML(typ="safe").dump(settings, folder / "pipelines.yaml")


def new_database(postgres, driver=""):
    engine = sql.create_engine(postgres.replace(":", "+pg8000:", 1), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {(name := f'd{secrets.token_hex(4)}')}")
    return f"{postgres.rpartition('/')[0]}/{name}".replace(":", f"{driver}:", 1)


def add_remote(folder, name):
    subprocess.run(
        [BIN / "dvc", "-q", "remote", "add", "-d", "store", f"s3://team/{name}"],
        cwd=folder,
        check=True,
    )


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres, cohort, first_run):
    """`first_run` must be made before the variables that are set here."""
    folder = tmp_path_factory.mktemp("team")
    with (
        seaweed(tmp_path_factory.mktemp("s3")) as s3,
        http_receiver() as hook,
        pytest.MonkeyPatch.context() as patch,
    ):
        environment = s3 | {"VITRAIL_DATABASE_URL": postgres, "VITRAIL_KEY": secrets.token_hex(32)}
        for name, value in environment.items():
            patch.setenv(name, value)
        bucket = boto3.Session().resource("s3").create_bucket(Bucket="team")
        files = {f"export/{p.relative_to(cohort)}": p for p in cohort.rglob("*.*")}

        def put(key):
            with suppress(ClientError):  # SeaweedFS answers before it can store
                return bucket.meta.client.put_object(
                    Bucket="team", Key=key, Body=files[key].read_bytes()
                )

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: eventually(lambda: put(key)), files))
        project = make_project(folder / "laptop", cohort)
        configure(project, data={"manifest": "s3://team/export/manifest.csv"})
        add_remote(project, "dvc")
        own = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": new_database(postgres, "+asyncpg"),
            "MLFLOW_BACKEND_STORE_URI": new_database(postgres, "+pg8000"),
            "MLFLOW_ARTIFACTS_DESTINATION": "s3://team/mlflow",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_HOME": str(folder / "prefect"),
            "XDG_CACHE_HOME": str(folder / "worker"),
            "HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")),  # noqa: PTH111
            "VITRAIL_WEBHOOK": hook.url,
            "VITRAIL_WITHDRAWALS": str(folder / "register"),
        }
        inherited = {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"}
        command = [
            BIN / "vitrail",
            "-C",
            clone(project, folder / "host"),
            "up",
            "--prefect-port=0",
            "--mlflow-port=0",
        ]
        with (output := folder / "up.log").open("w") as log:
            up = subprocess.Popen(command, env=inherited | own, stdout=log, stderr=log)
        try:
            eventually(lambda: up.poll() is not None or "Ctrl-C" in output.read_text(), 180)
            assert up.poll() is None, output.read_text()
            prefect, mlflow = re.findall(r"http://127.0.0.1:\d+", output.read_text())
            patch.setenv("MLFLOW_TRACKING_URI", mlflow)
            yield SimpleNamespace(
                project=project,
                folder=folder,
                prefect=prefect,
                mlflow=mlflow,
                bucket=bucket,
                hook=hook,
                s3=s3,
                postgres=postgres,
            )
            family = psutil.Process(up.pid).children(recursive=True)
        finally:
            up.terminate()
            up.wait(90)
        assert (
            up.returncode,
            [own for own in family if own.is_running() and own.status() != "zombie"],
        ) == (0, [])


def ask(team, what, **body):
    reply = requests.post(f"{team.prefect}/api/{what}", json=body, timeout=60)
    reply.raise_for_status()
    return reply.json()


def deploy(team, folder):
    """In a process of its own, since Prefect reads its address once."""
    environment = os.environ | {
        "PREFECT_API_URL": f"{team.prefect}/api",
        "PREFECT_HOME": str(team.folder / "prefect"),
    }
    done = subprocess.run(
        [BIN / "vitrail", "-C", folder, "--json", "deploy"], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def ended(team, name):
    def found():
        runs = ask(
            team, "flow_runs/filter", deployments={"name": {"any_": [name]}}, sort="START_TIME_ASC"
        )
        return next(
            (run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")), None
        )

    return eventually(found, 300)


@pytest.fixture(scope="module")
def scheduled(team):
    """The first run, which a worker with an empty disk made on its schedule."""
    folder = clone(team.project, team.folder / "deployer")
    nightly = {
        "flow": "roadmap",
        "schedule": "* * * * *",
        "timezone": "Europe/Paris",
        "notify": "promotion",
    }
    write_pipelines(
        folder, pipelines={"nightly": nightly, "old": {"flow": "monitor", "pool": "gpu"}}
    )
    deployed = deploy(team, folder)
    shutil.rmtree(folder)
    own = {"name": {"any_": ["synthetic-chest nightly"]}}
    eventually(
        lambda: ask(
            team,
            "flow_runs/filter",
            deployments=own,
            flow_runs={"state": {"type": {"any_": ["PENDING", "RUNNING"]}}},
        ),
        150,
    )
    (deployment,) = ask(team, "deployments/filter", deployments=own)
    ask_to = f"{team.prefect}/api/deployments/{deployment['id']}/pause_deployment"
    requests.post(ask_to, timeout=60).raise_for_status()
    return deployed, deployment, ended(team, "synthetic-chest nightly")


def test_a_scheduled_roadmap_is_pulled_verified_and_served_from_an_empty_checkout(
    team, scheduled, tmp_path, cohort
):
    deployed, deployment, run = scheduled
    assert deployed["pools"] == ["vitrail-cpu", "vitrail-gpu"]
    assert deployment["schedules"][0]["schedule"]["timezone"] == "Europe/Paris"
    assert (run["state_name"], run["state"]["message"]) == (
        "Completed",
        "Version 1 is promoted to champion.",
    )
    assert (team.hook.received[0]["event"], team.hook.received[0]["flow_run"]) == (
        "promotion",
        run["id"],
    )
    assert {"scan", "train", "promote"} <= {own["name"] for own in ask(team, "task_runs/filter")}
    (summary,) = ask(team, "artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})
    link = re.search(r"\((http\S+)/#/experiments/\d+/runs/(\w+)\)", summary["data"])
    assert ("| AUROC |" in summary["data"], link[1]) == (True, team.mlflow)
    assert requests.get(
        f"{team.mlflow}/api/2.0/mlflow/runs/get", {"run_id": link[2]}, timeout=60
    ).ok

    with Server(clone(team.project, tmp_path / "server")) as server:  # which needs no pull
        served = server.answer(image := cohort / "images/SYNTHETIC-0-00100-0.dcm")
    second = clone(team.project, tmp_path / "second")
    assert vitrail(second, "pull").json == {"champion": 1, "candidate": 1, "lost": []}
    assert vitrail(second, "verify").json["problems"] == []
    assert vitrail(second, "run").with_status("ran") == ["scan"]
    assert vitrail(second, "lineage", served["id"]).json["training"]["flow_run"] == run["id"]
    assert vitrail(second, "predict", image, "--out", tmp_path / "p.csv").code == 0
    assert f"{served['scores']['opacity']:.6f}"[:7] in (tmp_path / "p.csv").read_text()
    checks = {own["name"]: own["ok"] for own in vitrail(second, "doctor").json["checks"]}
    assert [checks[name] for name in ("sources", "database", "MLflow", "remote", "cache")] == [
        True
    ] * 5
    assert {own.key.split("/")[0] for own in team.bucket.objects.all()} == {
        "export",
        "dvc",
        "mlflow",
    }


def test_new_data_sets_off_a_pipeline_whose_refusal_is_no_crash(team, scheduled, tmp_path):
    folder = clone(team.project, tmp_path / "deployer")
    strict = {
        "flow": "roadmap",
        "triggers": "new_data",
        "params": {"gates": {"floor": {"auroc": 1}}},
    }
    write_pipelines(folder, pipelines={"strict": strict}, poll_minutes=600)
    assert sorted(deploy(team, folder)["removed"]) == [
        "synthetic-chest nightly",
        "synthetic-chest old",
    ]
    again = deploy(team, folder)
    shutil.rmtree(folder)
    deployments = {own["name"]: own["id"] for own in ask(team, "deployments/filter")}
    assert (again["removed"], len(deployments), len(ask(team, "automations/filter"))) == ([], 2, 1)
    ask(team, f"deployments/{deployments['synthetic-chest']}/create_flow_run")
    run = ended(team, "synthetic-chest strict")
    assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Refused"), run["state"]
    assert [own["event"] for own in team.hook.received if own["pipeline"] == "strict"] == [
        "refusal"
    ]
    assert "SYNTHETIC" not in json.dumps(
        [ask(team, "logs/filter"), ask(team, "artifacts/filter"), team.hook.received]
    )


def test_a_killed_run_is_a_crash_and_bad_data_is_not(team, scheduled, tmp_path):
    folder = clone(team.project, tmp_path / "deployer")
    rule = {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 10**6}}
    YAML(typ="safe").dump({"expectations": [rule]}, folder / "expectations/many.yaml")
    killed = {"flow": "roadmap", "triggers": "drift_alert"}
    write_pipelines(folder, pipelines={"killed": killed, "bad": {"flow": "roadmap"}})
    deploy(team, folder)
    resource = {"prefect.resource.id": resource_of(Project.at(folder))}
    shutil.rmtree(folder)
    event = {"event": "vitrail.drift_alert", "resource": resource, "id": str(uuid.uuid4())}
    with turn(Project.at(team.project), pulling=False):  # so that the run waits to be killed
        event["occurred"] = datetime.now(UTC).isoformat()
        requests.post(f"{team.prefect}/api/events", json=[event], timeout=60).raise_for_status()
        waiting = {"state": {"type": {"any_": ["RUNNING"]}}, "name": {"any_": ["killed"]}}
        (run,) = eventually(lambda: ask(team, "flow_runs/filter", flow_runs=waiting))
        psutil.Process(int(run["infrastructure_pid"].rpartition(":")[2])).kill()
    deployments = {own["name"]: own["id"] for own in ask(team, "deployments/filter")}
    ask(team, f"deployments/{deployments['synthetic-chest bad']}/create_flow_run")
    states = [ended(team, f"synthetic-chest {name}")["state_name"] for name in ("killed", "bad")]
    assert states == ["Crashed", "Blocked"]
    told = {("killed", "crash"), ("bad", "refusal")}
    eventually(lambda: told <= {(own["pipeline"], own["event"]) for own in team.hook.received}, 30)


@pytest.fixture
def moved(team, released, monkeypatch):
    """A laptop's project, on the team's servers."""
    monkeypatch.setenv("VITRAIL_DATABASE_URL", new_database(team.postgres))
    monkeypatch.setenv("VITRAIL_KEY", (released / ".vitrail/key").read_text())
    add_remote(released, secrets.token_hex(8))
    assert "registered in this MLflow store" in vitrail(released, "init", as_json=False).text
    return released


def test_each_outage_is_named_and_a_rerun_goes_on_from_there(team, moved, monkeypatch):
    cables = {
        "evaluate": ("VITRAIL_DATABASE_URL", Cable(os.environ["VITRAIL_DATABASE_URL"]), "Postgres"),
        "train": ("MLFLOW_TRACKING_URI", Cable(team.mlflow), "MLflow"),
        "gate": ("AWS_ENDPOINT_URL", Cable(team.s3["AWS_ENDPOINT_URL"]), "remote `store`"),
    }
    for variable, cable, _ in cables.values():
        monkeypatch.setenv(variable, cable.url)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    configure(moved, train={"seed": 1})
    write_pipelines(moved, pipelines={"roadmap": {"flow": "roadmap", "retries": 0}})
    before = "define"
    for step in ("train", "evaluate", "gate"):
        _, cable, cause = cables[step]
        with monkeypatch.context() as patch:
            work = runner.WORK[step]
            patch.setitem(
                runner.WORK, step, lambda own, cut=cable.cut, work=work: (cut(), work(own))
            )
            result = vitrail(moved, "run")
        cable.is_cut = False
        assert (result.code, result.with_status("failed")) == (1, [step]), result.text
        assert (cause in result.json["error"], "Traceback" in result.text) == (True, False), (
            result.text
        )
        assert set(result.with_status("ran")) == {before, "scan"}
        assert read_ledger(Project.at(moved)).champion == 1
        before = step
    result = vitrail(moved, "run")
    assert (result.with_status("ran"), result.json["champion"]) == (["scan"], 2)
    assert vitrail(moved, "verify").json["problems"] == []


def test_a_turn_that_the_server_dropped_is_not_gone_on_with(moved, monkeypatch):
    monkeypatch.setenv(
        "VITRAIL_DATABASE_URL", (cable := Cable(os.environ["VITRAIL_DATABASE_URL"])).url
    )
    with turn(project := Project.at(moved)):
        cable.cut()
        cable.is_cut = False
        with pytest.raises(Unavailable, match="Postgres"):
            runner.run_step(project, "define")
        give_way()
        assert runner.run_step(project, "define").status == "cached"
        with run_lock(project) as try_lock:
            assert not try_lock()


def test_an_outage_of_the_sources_is_no_missing_image(team, scheduled, tmp_path, monkeypatch):
    from vitrail.data.buckets import located
    from vitrail.data.decode import read_source

    monkeypatch.setenv("AWS_ENDPOINT_URL", (cable := Cable(team.s3["AWS_ENDPOINT_URL"])).url)
    image = located("s3://team/export", tmp_path) / "images/SYNTHETIC-0-00100-0.dcm"
    assert read_source(image)[0][128:132] == b"DICM"
    cable.cut()
    with pytest.raises(Unavailable, match="S3"):
        read_source(image)


def test_machines_take_turns_and_all_forget_a_withdrawn_patient(team, moved, tmp_path):
    assert vitrail(moved, "push").json["files"] > 20
    other = clone(moved, tmp_path / "other")
    (other / "export").symlink_to(moved / "export")
    with turn(Project.at(moved)):
        with (output := tmp_path / "log").open("w") as log:
            waiting = subprocess.Popen(
                [BIN / "vitrail", "-C", other, "run"], stderr=log, stdout=log
            )
        eventually(lambda: "Waiting" in output.read_text())
        for reader in ("status", "lineage"):
            assert vitrail(other, reader).code == 0
        assert waiting.poll() is None
    assert (waiting.wait(120), re.findall(r"(\w+) +ran", output.read_text())) == (0, ["scan"]), (
        output.read_text()
    )

    own, marks = person(moved, "test")
    assert holders(marks, other, but=[other / "export"])
    received, strangers = (
        other / ".vitrail/hospital/waiting",
        cases_of(moved).query("side == 'train'"),
    )
    received.mkdir(parents=True)
    for name, cases in (("theirs", own), ("another's", strangers)):
        shutil.copy(moved / "export" / cases.image.iloc[0], received / f"{name}.dcm")
    (unsent := other / ".vitrail/hospital/to-hl7").mkdir()
    (unsent / "an-erased-prediction.0").write_text(own.patient_id.iloc[0])
    shutil.copytree(other / "artifacts/scan", other / "artifacts/.unfinished.partial")
    assert vitrail(moved, "withdraw", own.patient_id.iloc[0], *CONFIRM).code == 0
    assert vitrail(other, "pull").code == 0
    assert [path.name for path in received.parent.glob("*/*")] == ["another's.dcm"]
    assert holders(marks, other, but=[other / "export"]) == []
    prefix = re.search(r"s3://team/(\w+)", (moved / ".dvc/config").read_text())[1]
    for item in team.bucket.objects.filter(Prefix=prefix):
        (path := tmp_path / "remote" / item.key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(item.get()["Body"].read())
    assert holders(marks, tmp_path / "remote") == []
    assert vitrail(other, "verify").json["problems"] == []
