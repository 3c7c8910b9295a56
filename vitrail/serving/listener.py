"""Where and how a server listens."""

import ipaddress
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitrail.errors import InputError

TOKEN = "VITRAIL_TOKEN"
_SHORTEST_REMOTE_TOKEN = 16
_MOST_CONNECTIONS = 4096


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    private_key: Path | None = None
    plain_http: bool = False  # beyond loopback too
    needs_token: bool = True
    signed_tokens: bool = False  # in place of the shared one

    def token(self) -> str | None:
        if self.signed_tokens and not self.needs_token:
            raise InputError(
                "--no-token: params.yaml has serve.access, which needs tokens. Leave it out."
            )
        if self.signed_tokens:
            return None
        token = os.environ.get(TOKEN, "").strip()
        if self.needs_token and not (token and token.isascii()):
            raise InputError(
                f"{TOKEN}: expected the ASCII token that callers must send, found none. Set it, "
                f"as with `export {TOKEN}=$(openssl rand -hex 32)`."
            )
        return token if self.needs_token else None

    def bind(self) -> socket.socket:
        """Before any model is loaded, so that a mistake is told at once."""
        token = self.token()
        self._check_tls()
        try:
            family, *_, address = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)[0]
            if not ipaddress.ip_address(address[0]).is_loopback:
                self._check_remote(token)
            return socket.create_server((address[0], self.port), family=family, backlog=2048)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on {self.host}, port {self.port}: {error}. Change --host or --port."
            ) from None

    def _check_tls(self) -> None:
        if self.private_key and not self.certificate:
            raise InputError("--tls-key needs --tls-cert. Give both.")
        try:
            if self.certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.certificate, self.private_key, password="")
        except OSError as error:
            raise InputError(
                f"{self.certificate}: expected a PEM certificate and its unencrypted key, but "
                f"loading them failed ({error.strerror}). Check --tls-cert and --tls-key."
            ) from None

    def _check_remote(self, token: str | None) -> None:
        if len(token or "") < _SHORTEST_REMOTE_TOKEN and not self.signed_tokens:
            raise InputError(
                f"--host {self.host}: other machines can connect, so {TOKEN} needs at least "
                f"{_SHORTEST_REMOTE_TOKEN} characters, and --no-token is refused."
            )
        if not (self.certificate or self.plain_http):
            raise InputError(
                f"--host {self.host}: images would cross the network unencrypted. Give --tls-cert "
                "and --tls-key, or --plain-http behind a proxy that has TLS."
            )

    def url(self, bound: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http{'s' * bool(self.certificate)}://{host}:{bound.getsockname()[1]}"

    def run(self, app: Any, bound: socket.socket) -> None:
        """Until SIGINT or SIGTERM. Requests under way are answered first."""
        import uvicorn

        config = uvicorn.Config(
            app,
            ssl_certfile=self.certificate,
            ssl_keyfile=self.private_key,
            access_log=False,  # a caller may put an id in the URL
            log_level="warning",
            server_header=False,
            proxy_headers=False,
            ws="none",
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_keep_alive=75,  # longer than proxies keep theirs
            timeout_graceful_shutdown=30,
        )
        uvicorn.Server(config).run([bound])
