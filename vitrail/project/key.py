"""The project's key, for pseudonyms and signatures."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vitrail.errors import InputError
from vitrail.files import read_record, write_bytes, write_record
from vitrail.project.layout import Project
from vitrail.project.signing import Signer

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
VARIABLE = "VITRAIL_KEY"


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"fingerprint:" + self.secret).hexdigest()[:16]

    @property
    def signer(self) -> Signer:
        """Of the ledger. It follows from this key, so there is one secret to keep and hand out."""
        return Signer.from_seed(hmac.digest(self.secret, b"signing key", "sha256"))

    def pseudonym(self, role: str, id_: str) -> str:
        """HMAC-SHA-256 of the id, cut to 128 bits. A blank id stays blank."""
        return id_ and hmac.digest(self.secret, f"{role}:{id_}".encode(), "sha256")[:16].hex()

    def pseudonyms(self, role: str, ids: "pd.Series") -> "pd.Series":
        return ids.map({id_: self.pseudonym(role, id_) for id_ in ids.unique().tolist()})


def has_key(project: Project) -> bool:
    """Whether the project was ever given one. Its fingerprint goes into git; the key never does."""
    return (project.state / "project.json").exists()


def project_id(project: Project) -> str:
    """Tells it from the other projects on a shared server."""
    return str(read_record(project.state / "project.json", FORMAT)["id"])


def public_key(project: Project) -> str:
    return str(read_record(project.state / "project.json", FORMAT)["public_key"])


def create_key(project: Project, id_: str) -> None:
    path = project.state / "key"
    if not os.environ.get(VARIABLE) and not path.exists():
        write_bytes(path, f"{secrets.token_hex(32)}\n".encode(), mode=0o600)
    key = _read(project)
    record = {"key_fingerprint": key.fingerprint, "public_key": key.signer.public, "id": id_}
    write_record(project.state / "project.json", FORMAT, record)


def load_key(project: Project) -> Key:
    expected = read_record(project.state / "project.json", FORMAT)["key_fingerprint"]
    key = _read(project)
    if key.fingerprint != expected:
        raise InputError(
            f"{VARIABLE if os.environ.get(VARIABLE) else project.state / 'key'}: expected the "
            f"pseudonym key with fingerprint {expected}, found {key.fingerprint}. With another key "
            "no patient would be recognised. Supply the key that this project was made with."
        )
    return key


def _read(project: Project) -> Key:
    path = project.state / "key"
    if not (secret := os.environ.get(VARIABLE)) and not path.is_file():
        raise InputError(
            f"{path}: the pseudonym key is missing. Restore the file, or put its content in "
            f"{VARIABLE}. A new key would let patients change sides of the split."
        )
    content = (secret.encode() if secret else path.read_bytes()).strip()
    if len(content) < 32:
        raise InputError(
            f"{VARIABLE if secret else path}: expected a pseudonym key of at least 32 characters, "
            f"found {len(content)}. Supply the whole key."
        )
    return Key(content)
