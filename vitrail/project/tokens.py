"""Expiring tokens that the project signs itself, as JSON Web Tokens."""

import hmac
import time
from collections.abc import Mapping, Sequence

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vitrail.project.key import load_key, project_id
from vitrail.project.layout import Project

ALGORITHM = "EdDSA"


def token_key(project: Project) -> Ed25519PrivateKey:
    seed = hmac.digest(load_key(project).secret, b"token key", "sha256")
    return Ed25519PrivateKey.from_private_bytes(seed)


def own_name(project: Project) -> str:
    """Both the issuer and the audience."""
    return f"urn:vitrail:{project_id(project)}"


def issue(
    project: Project, subject: str, attributes: Mapping[str, Sequence[str]], seconds: float
) -> str:
    now, name = int(time.time()), own_name(project)
    claims = {"iss": name, "aud": name, "sub": subject, "iat": now, "exp": now + int(seconds)}
    return jwt.encode(
        claims | dict(attributes), jwt.Key.load(token_key(project), ALGORITHM), ALGORITHM
    )
