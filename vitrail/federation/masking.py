"""Flower's SecAgg+ (Bell et al., 2020), with masks that cannot be guessed.

Flower folds each mask's secret into 32 bits for a Mersenne Twister, and the lead could try them
all. Both ends of the protocol get a stream cipher in its place.
"""

import hashlib
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from flwr.app import Context, Message
from flwr.client.mod import secaggplus_mod
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key
from flwr.server.workflow import SecAggPlusWorkflow

from vitrail.errors import CheckFailed
from vitrail.problem.federation import LEAST_SECURE


def masks(secret: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> list[Any]:
    """Uniform below `modulus`, which is a power of two."""
    cipher = algorithms.ChaCha20(hashlib.sha256(secret).digest(), bytes(16))
    stream = Cipher(cipher, None).encryptor()
    words = (np.frombuffer(stream.update(bytes(4 * math.prod(own))), "<u4") for own in shapes)
    return [
        (own.astype(np.int64) & modulus - 1).reshape(shape)
        for own, shape in zip(words, shapes, strict=True)
    ]


for _end in (secaggplus_mod, SecAggPlusWorkflow):
    vars(import_module(_end.__module__))["pseudo_rand_gen"] = masks


def unmasking(sites: int, most_cases: int) -> SecAggPlusWorkflow:
    """The lead's end. A round survives while most of its sites do."""
    return SecAggPlusWorkflow(1.0, max(LEAST_SECURE, sites // 2 + 1), max_weight=most_cases)


def masked(request: Message, context: Context, train: Callable[..., Message]) -> Message:
    """A site's end. Its own params.yaml decides that, whatever the lead asks for."""
    terms: Any = request.content.config_records.get(RECORD_KEY_CONFIGS)
    if terms is None or terms.get(Key.THRESHOLD, LEAST_SECURE) < LEAST_SECURE:
        raise CheckFailed(f"It sends updates only within a sum over {LEAST_SECURE} sites or more.")
    return secaggplus_mod(request, context, train)
