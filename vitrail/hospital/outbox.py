"""Messages that wait for one channel, as files. Each is tried until it is taken or expires."""

import time
from collections.abc import Callable
from pathlib import Path

from vitrail.errors import VitrailError
from vitrail.files import sync_folder, write_bytes
from vitrail.hospital.channels import Channel

_LONGEST_WAIT = 300  # seconds


class Outbox:
    def __init__(self, folder: Path, channel: Channel, count: Callable[[str], None]) -> None:
        self.folder, self.channel, self.count = folder, channel, count
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)
        self._failed: dict[Path, tuple[int, float]] = {}  # how often, and when to try again

    def put(self, id_: str, messages: list[bytes]) -> None:
        for number, content in enumerate(messages):
            write_bytes(self.folder / f"{id_}.{number}", content, 0o600)
        sync_folder(self.folder)

    def waiting(self) -> list[Path]:
        return list(self.folder.glob("[!.]*"))

    def send(self) -> None:
        """A fault ends the round. That message then waits, so it cannot hold up the others."""
        paths = sorted(self.waiting(), key=lambda path: (path.stat().st_mtime, path.name))
        self._failed = {path: self._failed[path] for path in paths if path in self._failed}
        for path in paths:
            tries, due = self._failed.get(path, (0, 0))
            if due > time.monotonic():
                continue
            try:
                if not self.channel.send(path.read_bytes()):
                    raise VitrailError("A message was refused. See the receiver's log.")
            except Exception:
                self._failed[path] = tries + 1, time.monotonic() + min(2**tries, _LONGEST_WAIT)
                self.count("delivery failed")
                raise
            path.unlink()
            self.count("delivered")
