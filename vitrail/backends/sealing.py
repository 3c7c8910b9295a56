"""Authenticated encryption of what leaves the machine, in the age format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import pyrage

from vitrail.errors import CheckFailed, InputError
from vitrail.files import write_bytes
from vitrail.problem.config import load_table_config

VARIABLE = "VITRAIL_ENCRYPTION_KEYS"
SIGNATURE = b"age-encryption.org/v1\n"


@dataclass(frozen=True)
class Keys:
    """The first encrypts, and any of them decrypts."""

    identities: list[Any] = field(repr=False)

    @classmethod
    def read(cls, path: Path | None) -> "Keys":
        """Those in the variable, if it is set."""
        where, text = VARIABLE, os.environ.get(VARIABLE, "").strip()
        if not text and path and path.is_file():
            where, text = str(path), path.read_text("utf-8-sig", "replace")
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
        try:
            identities = [pyrage.x25519.Identity.from_str(own) for own in " ".join(lines).split()]
        except pyrage.IdentityError:
            raise InputError(f"{where}: expected age's secret keys, found other text.") from None
        if not identities:
            raise InputError(
                f"Expected encryption keys in {path or '--keys FILE'} or in {VARIABLE}, found "
                "none. Copy them there or, if there are none yet, run `vitrail rekey`."
            )
        return cls(identities)

    def seal(self, content: bytes) -> bytes:
        return bytes(pyrage.encrypt(content, [self.identities[0].to_public()]))

    def open(self, content: bytes) -> bytes | None:
        """None if it was changed, or is for another key."""
        try:
            return bytes(pyrage.decrypt(content, self.identities))
        except (pyrage.DecryptError, OSError):
            return None

    def seal_file(self, source: BinaryIO, target: BinaryIO) -> None:
        pyrage.encrypt_io(source, target, [self.identities[0].to_public()])

    def open_file(self, path: Path, target: BinaryIO) -> None:
        try:
            with path.open("rb") as source:
                pyrage.decrypt_io(source, target, self.identities)
        except (pyrage.DecryptError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise CheckFailed(
                f"{path} does not open: it was changed, cut off or never encrypted, or none of "
                "the keys is the one that it was made with."
            ) from None


def keys_path(root: Path) -> Path | None:
    """None if the project does not encrypt."""
    if not (settings := load_table_config(root / "params.yaml").encryption):
        return None
    if (path := (root / Path(settings.keys).expanduser()).resolve()).is_relative_to(root.resolve()):
        raise InputError(
            f"params.yaml: encryption.keys: expected a file outside the project, found {path}. "
            "There it could reach git. Move it."
        )
    return path


def keys_of(root: Path) -> Keys | None:
    return Keys.read(path) if (path := keys_path(root)) else None


@contextmanager
def using(path: Path | None) -> Iterator[None]:
    """The keys in that file, wherever params.yaml says that they are."""
    with ExitStack() as stack:
        if path and not os.environ.get(VARIABLE, "").strip():
            os.environ[VARIABLE] = "\n".join(map(str, Keys.read(path).identities))
            stack.callback(os.environ.pop, VARIABLE)
        yield


def add_key(path: Path) -> None:
    """In front. The others stay, since old backups need them."""
    earlier = path.read_bytes().removeprefix(b"\xef\xbb\xbf") if path.exists() else b""
    write_bytes(path, f"{pyrage.x25519.Identity.generate()}\n".encode() + earlier, mode=0o600)
