import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import BIN, SHARED, configure, free_port, lacking, make_project, vitrail
from hypothesis import settings
from servers import certify

from vitrail.data.phantom import write_cohort

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# The tests must never write to a team's servers.
for variable in (
    "MLFLOW_TRACKING_URI",
    "PREFECT_API_URL",
    "PREFECT_API_KEY",
    "VITRAIL_KEY",
    "VITRAIL_DATABASE_URL",
    "VITRAIL_WEBHOOK",
    "OPENLINEAGE_URL",
    "MLFLOW_BACKEND_STORE_URI",
    "RAY_ADDRESS",
    "OPENLINEAGE_CONFIG",
    "VITRAIL_DICOMWEB_AUTHORIZATION",
    "VITRAIL_FHIR_AUTHORIZATION",
):
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def own_withdrawals(tmp_path_factory, monkeypatch):
    """Copies of one project would share them, and they would land in the user's home."""
    monkeypatch.setenv("VITRAIL_WITHDRAWALS", str(tmp_path_factory.mktemp("withdrawals")))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        lacking(f"the data sets in {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real server, on loopback."""
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (control := shutil.which("pg_ctl", path=os.pathsep.join(places))):
        lacking("PostgreSQL's server")
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def pg_ctl(*args):
            subprocess.run([control, "-s", "-D", "data", *args], cwd=folder, user=user, check=True)

        pg_ctl("initdb", "-o", "-U vitrail -A trust -E UTF8 --no-sync")
        certify(Path(folder, "data/server.crt"), Path(folder, "data/server.key"), user)
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F -l")
        yield f"postgresql://vitrail:secret@127.0.0.1:{port}/postgres"
        pg_ctl("stop", "-m", "immediate")


@pytest.fixture(scope="session")
def prefect_home(tmp_path_factory):
    """One real Prefect server for all tests, since starting one takes seconds."""
    home = tmp_path_factory.mktemp("prefect")
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("PREFECT_UI_ENABLED", "false")
        patch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
        application = ["--factory", "prefect.server.api.server:create_app"]
        address = ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
        start = "import vitrail, uvicorn; uvicorn.main()"  # with vitrail's switches
        server = subprocess.Popen([sys.executable, "-c", start, *application, *address])
        try:
            url = f"http://127.0.0.1:{port}/api"
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
                    break
                time.sleep(0.2)
            else:
                pytest.fail("the Prefect server did not start")
            patch.setenv("PREFECT_API_URL", url)
            from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings

            # Prefect reads the environment once, and a test file may have imported it already.
            with temporary_settings({PREFECT_API_URL: url, PREFECT_HOME: home}):
                yield home
        finally:
            server.terminate()
            server.wait()


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic") / "cohort"
    write_cohort(folder, patients=300)
    return folder


@pytest.fixture
def project(tmp_path, cohort):
    """A project that has not run, with its own copy of the synthetic cohort."""
    return make_project(tmp_path / "project", cohort)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, cohort, prefect_home):
    folder = make_project(tmp_path_factory.mktemp("first") / "project", cohort)
    return folder, vitrail(folder, "run")


@pytest.fixture
def released(tmp_path, first_run):
    """A copy of a project whose version 1 is champion."""
    folder, result = first_run
    assert result.json["promoted"], result.text
    return shutil.copytree(folder, tmp_path / "released")


@pytest.fixture(scope="session")
def batches(tmp_path_factory):
    """Synthetic cohorts of other patients, from the usual sites and from a new one."""
    folder = tmp_path_factory.mktemp("batches")
    write_cohort(folder / "usual", 60, seed=1, faults=False)
    write_cohort(folder / "shifted", 60, seed=2, faults=False, shifted=True)
    return folder


@pytest.fixture(scope="session")
def second_run(tmp_path_factory, first_run):
    folder = shutil.copytree(first_run[0], tmp_path_factory.mktemp("second") / "project")
    configure(folder, train={"seed": 1}, gates={"approval": "required"})
    return folder, vitrail(folder, "run")


@pytest.fixture
def challenged(tmp_path, second_run):
    """A copy of a project whose version 2 has passed, and awaits approval."""
    folder, result = second_run
    assert (result.json["verdict"], result.json["champion"]) == ("pass", 1), result.text
    return shutil.copytree(folder, tmp_path / "challenged")


def pytest_collection_modifyitems(items):
    """Long files go first and those that need no run go last, so that the workers end together."""
    long = "examples federation guides install models ray roadmap story team training"
    running = {item.path for item in items if "prefect_home" in item.fixturenames}
    items.sort(
        key=lambda item: (
            item.path.stem.removeprefix("test_") not in long.split(),
            item.path not in running,
        )
    )
