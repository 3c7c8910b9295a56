"""Real servers on loopback, for the tests of deployment."""

import json
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import requests
from helpers import BIN, eventually, free_port, lacking

TOKEN = "a token for the tests"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


def program(name):
    """A system's own. pynetdicom puts programs with dcmtk's names into the environment."""
    places = [place for place in os.get_exec_path() if Path(place) != BIN]
    return shutil.which(name, path=os.pathsep.join([*places, "/usr/sbin"])) or lacking(name)


def chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = (
        "headless disable-gpu disable-quic disable-background-networking disable-component-update"
    )
    for flag in [*flags.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def certify(cert, key, user=None):
    made = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *made.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True, user=user)


class Server:
    def __init__(self, folder, *options, **environment):
        self.folder, self.verify = folder, True
        self.output = folder.parent / f"serve-{free_port()}.log"
        command = [BIN / "vitrail", "-C", folder, "serve", "--port", "0", *map(str, options)]
        with self.output.open("w") as output:
            environment = os.environ | {"VITRAIL_TOKEN": TOKEN} | environment
            self.process = subprocess.Popen(command, env=environment, stderr=output, stdout=output)

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.output.read_text()
            return re.search(r"Serving at (\S+)", self.output.read_text())

        self.url = eventually(address)[1]
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def get(self, path):
        return requests.get(self.url + path, timeout=60, verify=self.verify)

    def post(self, *files, headers=AUTHORISED, **fields):
        parts = [("file", f if isinstance(f, bytes) else f.read_bytes()) for f in files]
        options = {"headers": headers, "timeout": 60, "verify": self.verify}
        return requests.post(f"{self.url}/v1/predict", fields, files=parts, **options)

    def answer(self, *files, **fields):
        reply = self.post(*files, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def answer_all(self, export, table):
        """One answer for each row of a synthetic cohort's manifest."""

        def answer(row):
            fields = {"patient": row.patient_id, "sex": row.sex, "age": row.age, "site": row.site}
            return self.answer(export / "images" / row.file, **fields)

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(answer, table.itertuples()))

    def metric(self, name):
        found = re.search(rf"^vitrail_{re.escape(name)} (\S+)", self.get("/metrics").text, re.M)
        return float(found[1]) if found else 0

    def wait_for(self, version):
        eventually(lambda: self.get("/healthz").json()["model"] == version)

    @contextmanager
    def under_load(self, file, clients=4, pause=0):
        """Yields a list of each call's reply, or error."""
        replies, stop = [], threading.Event()

        def call():
            while not stop.wait(pause):
                try:
                    replies.append(self.post(file))
                except requests.RequestException as error:
                    replies.append(error)

        threads = [threading.Thread(target=call) for _ in range(clients)]
        for thread in threads:
            thread.start()
        try:
            yield replies
        finally:
            stop.set()
            for thread in threads:
                thread.join()


class Orthanc:
    """It knows vitrail at the port `peer`. With forward.lua in its settings, it sends all there."""

    def __init__(self, folder):
        plugin = next(Path("/usr/share/orthanc/plugins").glob("libOrthancDicomWeb.so"), None)
        self.folder, self.http, self.dicom, self.peer = folder, *(free_port() for _ in range(3))
        self.url, self.dicomweb = (f"http://127.0.0.1:{self.http}{p}" for p in ("", "/dicom-web"))
        self.address = f"ORTHANC@127.0.0.1:{self.dicom}"
        folder.mkdir()
        script = "function OnStoredInstance(id) SendToModality(id, 'vitrail') end"
        (folder / "forward.lua").write_text(script)
        self.settings = {
            "StorageDirectory": str(folder / "db"),
            "IndexDirectory": str(folder / "db"),
            "Plugins": [str(plugin or lacking("Orthanc's DICOMweb plugin"))],
            "HttpPort": self.http,
            "DicomPort": self.dicom,
            # Debian's release cannot bind to one address, so it is told to refuse all others.
            "RemoteAccessAllowed": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {
                "vitrail": ["VITRAIL", "127.0.0.1", self.peer],
                "scanner": ["SCANNER", "127.0.0.1", self.peer],
            },
            "SyncStorageArea": False,
            "DefaultEncoding": "Utf8",
        }

    def __enter__(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.settings))
        with (self.folder / "log").open("a") as log:
            command = [program("Orthanc"), self.folder / "orthanc.json"]
            self.process = subprocess.Popen(command, stderr=log, stdout=log)

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(requests.ConnectionError):
                return self.get("/system")

        eventually(is_up)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        return requests.get(self.url + path, timeout=60)

    def upload(self, files):
        with requests.Session() as session:
            for file in files:
                session.post(f"{self.url}/instances", file.read_bytes()).raise_for_status()

    def instances(self, **query):
        body = {"Level": "Instance", "Query": query}
        found = requests.post(f"{self.url}/tools/find", json=body, timeout=60).json()
        return [self.get(f"/instances/{id_}/file").content for id_ in found]


def store(port, called, *files, calling="ORTHANC", options=()):
    """By dcmtk. True if all were acknowledged as stored."""
    command = [
        program("storescu"),
        "--verbose",
        "-aec",
        called,
        "-aet",
        calling,
        *options,
        "127.0.0.1",
        str(port),
    ]
    quick = os.environ | {"TCP_NODELAY": "1"}
    done = subprocess.run([*command, *files], capture_output=True, env=quick)
    # It exits with 0 if the peer hangs up after the last byte was sent.
    return done.returncode == 0 and b"Peer Aborted" not in done.stdout + done.stderr


@contextmanager
def _serving(server):
    server.received, server.failures = [], 0
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def http_receiver():
    """Keeps each JSON body, after refusing its next `failures`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if refused := self.server.failures > 0:
                self.server.failures -= 1
            else:
                self.server.received.append(json.loads(body))
            self.send_response(503 if refused else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}/hook"
    return _serving(server)


def mllp_receiver():
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            block = b""
            while not block.endswith(b"\x1c\r"):
                block += self.request.recv(4096)
            text = block[1:-2].decode()
            if refused := self.server.failures > 0:
                self.server.failures -= 1
            else:
                self.server.received.append(text)
            answer = f"MSH|^~\\&|||||||ACK|1|P|2.5.1\rMSA|A{'AE'[refused]}|{text.split('|')[9]}\r"
            self.request.sendall(b"\x0b" + answer.encode() + b"\x1c\r")

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.address = f"127.0.0.1:{server.server_address[1]}"
    return _serving(server)


@contextmanager
def seaweed(folder):
    """An S3 server. Yields the variables that lead to it."""
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    options = [f"-{name}.port={port}" for name, port in ports.items()]
    options += [f"-{name}.port.grpc={free_port()}" for name in ports]
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
    command = [
        program("weed"),
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=100",
        "-master.raftHashicorp",
    ]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, *options], env=os.environ | keys, cwd=folder, stdout=log, stderr=log
        )
    try:
        url = f"http://127.0.0.1:{ports['s3']}"

        def is_up():
            assert process.poll() is None, (folder / "log").read_text()
            with suppress(requests.ConnectionError):
                return requests.get(url, timeout=5).status_code

        eventually(is_up)
        quick = {
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield keys | quick | {"AWS_ENDPOINT_URL": url}
    finally:
        process.kill()
        process.wait()


class Cable(socketserver.ThreadingTCPServer):
    """Leads to a server on loopback, and can be cut. Its `url` is that server's, through it."""

    daemon_threads = True

    def __init__(self, url):
        self.target, self.ends, self.is_cut = urlsplit(url).port, [], False
        super().__init__(("127.0.0.1", 0), None)
        self.url = url.replace(f":{self.target}", f":{self.server_address[1]}")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, near, _):
        if self.is_cut:
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as far:
            self.ends += [near, far]
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(content)

    def cut(self):
        self.is_cut = True
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
