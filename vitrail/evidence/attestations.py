"""in-toto statements in DSSE envelopes, which other tools can check too."""

import base64
import hashlib
import json
from collections.abc import Mapping

from vitrail.files import Json
from vitrail.project.signing import Signer, is_signed

_PAYLOAD = "application/vnd.in-toto+json"
PACK = "urn:vitrail:pack:v1"


def _resource(name: str, digest: str) -> Json:
    return {"name": name, "digest": {"sha256": digest}}


def envelope(signer: Signer, subjects: Mapping[str, str], type_: str, predicate: Json) -> Json:
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(*own) for own in subjects.items()],
        "predicateType": type_,
        "predicate": predicate,
    }
    payload = json.dumps(statement).encode()
    keyid = hashlib.sha256(signer.public.encode()).hexdigest()
    return {
        "payloadType": _PAYLOAD,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": keyid, "sig": signer.sign(_PAYLOAD, payload)}],
    }


def opened(sealed: Json, public: str) -> Json | None:
    """The statement, if this key signed it."""
    payload = base64.b64decode(sealed["payload"])
    signed = any(is_signed(public, _PAYLOAD, payload, own["sig"]) for own in sealed["signatures"])
    return dict(json.loads(payload)) if signed else None


def attest(signer: Signer, chain: Json) -> list[Json]:
    """How the model was built, as SLSA provenance, and how it was judged and decided on."""
    training, weights = chain["training"], chain["training"]["weights"]
    subject = {f"{chain['problem']['name']}/{chain['version']}/bundle.json": chain["bundle"]}
    inputs = [
        _resource("data version", chain["data"]["version"]),
        _resource("source digests", chain["data"]["sources"]["digest"]),
        _resource("vitrail's files", chain["code"]["files"]),
        *([_resource("starting weights", weights["sha256"])] if weights else []),
    ]
    built = {
        "buildDefinition": {
            "buildType": "urn:vitrail:train:v1",
            "externalParameters": chain["settings"],
            "internalParameters": training["plan"],
            "resolvedDependencies": inputs,
        },
        "runDetails": {
            "builder": {"id": "urn:vitrail", "version": {"vitrail": chain["code"]["version"]}},
            "metadata": {
                "invocationId": training["flow_run"] or training["mlflow"]["run"],
                "finishedOn": training["time"].replace("+00:00", "Z"),
            },
        },
    }
    released = {key: chain[key] for key in ("judgement", "decisions")}
    return [
        envelope(signer, subject, "https://slsa.dev/provenance/v1", built),
        envelope(signer, subject, "urn:vitrail:release:v1", released),
    ]
