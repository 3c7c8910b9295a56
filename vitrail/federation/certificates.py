"""TLS certificates from projects' keys, so that sites exchange public keys and nothing else.

Each project is its own authority, and issues a certificate to a key that lasts for one call.
"""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from vitrail.project.signing import Signer

HOST = "site.vitrail.invalid"  # a site is known by its key, at whatever address
_PEM = serialization.Encoding.PEM
# Trust ends when a key leaves params.yaml, and does not depend on two hospitals' clocks.
_VALID = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)


def _name(text: str) -> x509.Name:
    common = hashlib.sha256(text.encode()).hexdigest()
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common)])


def _certificate(issuer: str, subject: str, key: Any) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        _name(issuer), _name(subject), key, x509.random_serial_number(), *_VALID
    )


def _authority(public: str) -> x509.Certificate:
    """Only the name and key of a trust anchor count, so any key may sign it."""
    return (
        _certificate(public, public, serialization.load_ssh_public_key(public.encode()))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(ed25519.Ed25519PrivateKey.generate(), None)
    )


def trusting(*keys: str) -> bytes:
    return b"".join(_authority(key).public_bytes(_PEM) for key in keys)


def credentials(signer: Signer) -> tuple[bytes, bytes]:
    """A new private key, and its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _certificate(signer.public, HOST, key.public_key())
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), critical=False)
        .sign(signer.private, None)
    )
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private, certificate.public_bytes(_PEM)


def holder_of(certificate: bytes, sites: Mapping[str, str]) -> str | None:
    shown = x509.load_pem_x509_certificate(certificate)
    for name, key in sites.items():
        try:
            shown.verify_directly_issued_by(_authority(key))
        except (ValueError, InvalidSignature):
            continue
        return name
    return None
