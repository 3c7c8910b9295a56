"""Bytes between the lead and the other sites, over gRPC with TLS in both directions.

A site calls the lead and then answers it, so only the lead opens a port. Flower's own runtime is
not used: it sends code to the sites, and starts a process for each message.
"""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from vitrail.errors import Unavailable
from vitrail.federation.certificates import HOST, credentials, holder_of, trusting
from vitrail.problem.federation import Federation
from vitrail.project.signing import Signer

_SERVICE, _METHOD = "vitrail.Federation", "Join"
_WELCOME = b""
_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # A firewall forgets a silent call, and a dead peer says nothing.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.so_reuseport", 0),
]


class Link:
    """The lead's end of one site's call."""

    def __init__(self, context: Any) -> None:
        self._context, self.open = context, True
        self._requests, self._answers = SimpleQueue[bytes | None](), SimpleQueue[bytes | None]()
        if not context.add_callback(self.close):
            self.close()

    def close(self) -> None:
        self.open = False
        self._requests.put(None)
        self._answers.put(None)

    def send(self, request: bytes) -> None:
        self._requests.put(request)

    def receive(self, deadline: float) -> bytes | None:
        """None if the site is gone. One that is late is hung up on, and may call again."""
        try:
            return self._answers.get(timeout=max(0, deadline - time.monotonic()))
        except Empty:
            self.close()
            self._context.cancel()
            return None

    def relay(self, incoming: Iterator[bytes]) -> Iterator[bytes]:
        with suppress(grpc.RpcError):
            yield _WELCOME
            for request in iter(self._requests.get, None):
                yield request
                self._answers.put(next(incoming, None))


class Hub:
    """The calls that the lead has taken."""

    def __init__(self, callers: dict[str, str]) -> None:
        self._callers, self._changed = callers, threading.Condition()
        self._links: dict[str, Link] = {}

    def links(self, least: int = 0, seconds: float = 0) -> dict[str, Link]:
        """The open ones, after waiting up to `seconds` for there to be `least`."""

        def open_() -> dict[str, Link]:
            return {name: link for name, link in self._links.items() if link.open}

        with self._changed:
            self._changed.wait_for(lambda: len(open_()) >= least, seconds)
            return open_()

    def take(self, incoming: Iterator[bytes], context: Any) -> Iterator[bytes]:
        if name := holder_of(context.auth_context()["x509_pem_cert"][0], self._callers):
            with self._changed:
                if earlier := self._links.get(name):
                    earlier.close()
                link = self._links[name] = Link(context)
                self._changed.notify_all()
            yield from link.relay(incoming)


@contextmanager
def listening(federation: Federation, signer: Signer) -> Iterator[Hub]:
    callers = {name: key for name, key in federation.sites.items() if name != federation.lead}
    hub, address = Hub(callers), federation.listen or federation.address
    handlers = {_METHOD: grpc.stream_stream_rpc_method_handler(hub.take)}
    server = grpc.server(
        ThreadPoolExecutor(2 * len(callers)),
        [grpc.method_handlers_generic_handler(_SERVICE, handlers)],
        options=_OPTIONS,
    )
    tls = grpc.ssl_server_credentials([credentials(signer)], trusting(*callers.values()), True)
    try:
        server.add_secure_port(address, tls)
    except RuntimeError:
        raise Unavailable(
            f"params.yaml: federation: cannot listen on {address}. Free that port or, if the "
            "address is not this machine's own, set federation.listen."
        ) from None
    server.start()
    try:
        yield hub
    finally:
        server.stop(None).wait()


def is_listening(address: str) -> bool:
    """A forwarded port is open even while nothing is behind it, so this takes a handshake."""
    host, _, port = address.rpartition(":")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # nothing is sent, and `call` checks
    tls.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection((host.strip("[]"), int(port)), 10) as plain:
            tls.wrap_socket(plain).close()
    except OSError:
        return False
    return True


def call(federation: Federation, signer: Signer, answer: Callable[[bytes], bytes]) -> bool:
    """Answer the lead until it hangs up. False if either did not accept the other."""
    tls = grpc.ssl_channel_credentials(
        trusting(federation.sites[federation.lead]), *credentials(signer)
    )
    options = [*_OPTIONS, ("grpc.ssl_target_name_override", HOST), ("grpc.enable_http_proxy", 0)]
    answers, welcome = SimpleQueue[bytes | None](), False
    with grpc.secure_channel(federation.address, tls, options) as channel:
        try:
            join = channel.stream_stream(f"/{_SERVICE}/{_METHOD}")
            with suppress(grpc.RpcError):
                welcome = next(requests := join(iter(answers.get, None)), None) == _WELCOME
                for request in requests:
                    answers.put(answer(request))
        finally:
            answers.put(None)
    return welcome
