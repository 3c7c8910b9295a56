"""Flower's messages, as they cross a link. Nothing in them is code or a pickle."""

from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as Encoded
from torch.utils._pytree import tree_map_only

from vitrail.training.journal import packed, unpacked

_BODY = "body"


def encoded(message: Message) -> bytes:
    return bytes(message_to_proto(message).SerializeToString())


def decoded(content: bytes) -> Message:
    return message_from_proto(Encoded.FromString(content))


def holding(value: Any) -> RecordDict:
    """Of JSON's types and arrays."""
    tensors = tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), value)
    return RecordDict({_BODY: ConfigRecord({_BODY: packed(tensors)})})


def held(message: Message) -> Any:
    content: Any = message.content.config_records[_BODY][_BODY]
    return tree_map_only(torch.Tensor, torch.Tensor.numpy, unpacked(content))


def question(node: int, name: str, **arguments: Any) -> Message:
    return Message(holding(arguments), node, f"{MessageType.QUERY}.{name}")
