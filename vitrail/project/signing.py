"""Ed25519 signatures. Keys are in OpenSSH's formats, so `ssh-keygen` makes them."""

import base64
import getpass
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from vitrail.errors import InputError

PASSPHRASE = "VITRAIL_PASSPHRASE"


def _framed(purpose: str, message: bytes) -> bytes:
    """As DSSE frames it, so that a signature made for one purpose serves no other."""
    return b"DSSEv1 %d %s %d %s" % (len(purpose), purpose.encode(), len(message), message)


@dataclass(frozen=True)
class Signer:
    private: Ed25519PrivateKey = field(repr=False)

    @classmethod
    def from_seed(cls, seed: bytes) -> "Signer":
        return cls(Ed25519PrivateKey.from_private_bytes(seed))

    @classmethod
    def from_file(cls, path: Path) -> "Signer":
        try:
            content = path.expanduser().read_bytes()
            try:
                key = serialization.load_ssh_private_key(content, None)
            except TypeError:  # it is encrypted
                key = serialization.load_ssh_private_key(content, _passphrase(path).encode())
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(
                f"--key {path}: expected a private key made by `ssh-keygen -t ed25519`, and its "
                f"passphrase at the prompt or in {PASSPHRASE}. It did not open."
            )
        return cls(key)

    @property
    def public(self) -> str:
        formats = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        return self.private.public_key().public_bytes(*formats).decode()

    def sign(self, purpose: str, message: bytes) -> str:
        return base64.b64encode(self.private.sign(_framed(purpose, message))).decode()


def _passphrase(path: Path) -> str:
    given = os.environ.get(PASSPHRASE, "")
    return given or (getpass.getpass(f"Passphrase for {path}: ") if sys.stdin.isatty() else "")


def is_signed(public: str, purpose: str, message: bytes, signature: str) -> bool:
    try:
        key = serialization.load_ssh_public_key(public.encode())
        if not isinstance(key, Ed25519PublicKey):
            return False
        key.verify(base64.b64decode(signature, validate=True), _framed(purpose, message))
    except (InvalidSignature, ValueError, TypeError, UnsupportedAlgorithm):
        return False
    return True
