"""Start Prefect, MLflow and a worker on loopback, and stop them."""

import atexit
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path

import psutil

from vitrail.backends.mlflow_files import artifact_uri, database_path
from vitrail.errors import InputError, Unavailable, VitrailError
from vitrail.files import Json, read_record, write_record
from vitrail.project.layout import Project

log = logging.getLogger(__name__)

FORMAT = 1
MLFLOW_UI = "VITRAIL_MLFLOW_UI"
_HOST, _START_SECONDS, _STOP_SECONDS = "127.0.0.1", 180, 20
_UVICORN = "import atexit, gc, vitrail, uvicorn; atexit.register(gc.freeze); uvicorn.main()"


def _record(project: Project) -> Path:
    return project.state / "up.json"


def _announce(project: Project, environment: Json | None) -> None:
    """None while the services start."""
    about = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    write_record(_record(project), FORMAT, about | {"environment": environment})


def _announced(project: Project) -> Json | None:
    with suppress(InputError, psutil.Error):
        record = read_record(_record(project), FORMAT)
        process = psutil.Process(record["pid"])
        if process.create_time() == record["started"] and process.status() != psutil.STATUS_ZOMBIE:
            return record
    return None


def running(project: Project) -> Json:
    """The settings that lead to the services of `vitrail up`, once they have started."""
    for attempt in count():
        if not (record := _announced(project)) or record["environment"] is not None:
            break
        if not attempt:
            log.info("Waiting for `vitrail up` to start.")
        time.sleep(0.2)
    return dict(record["environment"]) if record else {}


def use_running(project: Project) -> None:
    for name, value in running(project).items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("PREFECT_HOME", str(project.state / "prefect"))


def _answers(url: str) -> bool:
    import requests

    try:
        return bool(requests.get(url, timeout=5).ok)
    except requests.RequestException:
        return False


def has_prefect(project: Project) -> bool:
    """Whether a server is named, or `up` runs one. One that does not answer is an error."""
    url = os.environ.get("PREFECT_API_URL") or running(project).get("PREFECT_API_URL")
    if url and not _answers(f"{url.rstrip('/')}/health"):
        raise Unavailable(
            "PREFECT_API_URL does not answer. Start that server, or unset the variable."
        )
    return bool(url)


@dataclass(frozen=True)
class Service:
    name: str
    process: subprocess.Popen[bytes]
    output: Path

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise VitrailError(f"{self.name} has stopped. Its output is in {self.output}.")

    def wait_for(self, url: str, imports: Sequence[str] = ()) -> None:
        """Meanwhile it makes those `imports`, for which there would else be another wait."""
        deadline, left = time.monotonic() + _START_SECONDS, list(imports)
        while not _answers(url):
            self.require_alive()
            if time.monotonic() > deadline:
                raise VitrailError(f"{self.name} did not start. Its output is in {self.output}.")
            if left:
                import_module(left.pop(0))
            else:
                time.sleep(0.1)


@contextmanager
def _started(
    project: Project, name: str, arguments: list[str], environment: Json, apart: bool = True
) -> Iterator[Service]:
    """Unless it is `apart`, a signal to this process's group reaches it too."""
    (output := project.state / "logs" / f"{name.lower().replace(' ', '-')}.log").parent.mkdir(
        exist_ok=True
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with output.open("ab") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | environment | {"PATH": path},
            cwd=output.parent,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=apart,
        )
    try:
        yield Service(name, process, output)
    finally:
        with suppress(psutil.Error):
            family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
            (os.killpg if apart else os.kill)(process.pid, signal.SIGTERM)
            for left in psutil.wait_procs(family, _STOP_SECONDS)[1]:
                left.kill()


def _free(port: int, option: str) -> int:
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError):
        raise InputError(
            f"{option} {port}: expected a free port. Give another, or 0 for any."
        ) from None


@cache
def temporary_prefect(project: Project) -> tuple[Service, str]:
    """With the address of its API. It schedules nothing, and ends with this process.

    Prefect would start one itself, but only after seconds of imports, and would then sit idle.
    """
    port = _free(0, "")
    application = ["--factory", "prefect.server.api.server:create_app", "--log-level", "error"]
    command = ["-c", _UVICORN, *application, "--host", _HOST, "--port", str(port)]
    settings = {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT__SERVER_FINAL": "1"}
    atexit.register((stack := ExitStack()).close)
    started = _started(project, "Prefect", command, settings, apart=False)
    return stack.enter_context(started), f"http://{_HOST}:{port}/api"


@contextmanager
def services(
    project: Project, pools: Sequence[str], ports: tuple[int, int]
) -> Iterator[tuple[Json, list[Service]]]:
    """Yields their addresses. A server that the environment names already is not started."""
    if _announced(project):
        raise InputError("`vitrail up` is running for this project already. Stop that one first.")
    use_running(project)
    given, store = (
        os.environ.get("MLFLOW_TRACKING_URI", ""),
        os.environ.get("MLFLOW_BACKEND_STORE_URI"),
    )
    shared: Json = {}
    with ExitStack() as stack:
        _announce(project, None)
        stack.callback(_record(project).unlink, missing_ok=True)
        waiting: list[tuple[Service, str]] = []

        def start(name: str, arguments: list[str], environment: Json) -> Service:
            return stack.enter_context(_started(project, name, ["-m", *arguments], environment))

        if not (api := os.environ.get("PREFECT_API_URL")):
            port = _free(ports[0], "--prefect-port")
            api = shared["PREFECT_API_URL"] = f"http://{_HOST}:{port}/api"
            command = ["prefect", "server", "start", "--host", _HOST, "--port", str(port)]
            waiting.append((start("Prefect", command, shared), f"{api}/health"))
        if not (mlflow := given).startswith("http"):
            port = _free(ports[1], "--mlflow-port")
            mlflow = shared[MLFLOW_UI] = f"http://{_HOST}:{port}"
            command = ["mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
            own = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            if store:
                shared["MLFLOW_TRACKING_URI"] = mlflow
            else:  # it only shows what runs write there themselves
                own["MLFLOW_BACKEND_STORE_URI"] = (
                    given or f"sqlite:///{database_path(project.state)}"
                )
                own["MLFLOW_ARTIFACTS_DESTINATION"] = artifact_uri(project.state)
            waiting.append((start("MLflow", command, own), f"{mlflow}/health"))
        for service, url in waiting:
            service.wait_for(url)
        command = ["prefect", "worker", "start", "--type", "process", "--install-policy", "never"]
        workers = [start(f"Worker {pool}", [*command, "--pool", pool], shared) for pool in pools]
        _announce(project, shared)
        stack.callback(_announce, project, None)  # so that no run is handed to servers that stop
        addresses = {"prefect": api.removesuffix("/api"), "mlflow": mlflow, "pools": list(pools)}
        yield addresses, [*(service for service, _ in waiting), *workers]
