"""YAML as people type and paste it."""

import json
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from vitrail.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # after aliases are expanded
_CURLY = re.compile("[\u201c\u201e\u2018]([^\u201c\u201d\u2018]*)[\u201d\u201c\u2019]")
# By words of the parser's complaint.
_ADVICE = {
    "duplicate key": "Keep one of them.",
    r"'\t'": "Indent with spaces, and no tabs.",
    "'`'": "Remove the backticks.",
    "escape": "Put a Windows path in single quotes, or write it with /.",
    "": "Check the indents, put a space after each `:`, and put straight quotes around a value "
    "that starts with { or * or holds `: `.",
}


class _TextConstructor(SafeConstructor):
    """Leaves scalars as typed, so that the id `007` is not the number 7. Fields convert them."""


for _tag in ("int", "float", "bool", "timestamp"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_scalar)


def read_yaml(path: Path, as_text: bool) -> tuple[Any, Any]:
    """Its data, and its tree of nodes, which know their lines."""
    yaml = YAML(typ="safe", pure=True)
    if as_text:
        yaml.Constructor = _TextConstructor
    try:
        if (tree := yaml.compose(_text(path))) is None:
            return {}, None
        if len(nodes := list(islice(_walk(tree), MAX_VALUES))) == MAX_VALUES:
            raise InputError(f"{path}: holds more than the limit of {MAX_VALUES:,} values.")
        for node in nodes:
            if not isinstance(node, ScalarNode):
                _require_whole_numbers(path, node)
            elif not node.style and (quoted := _CURLY.fullmatch(node.value)):
                node.value = quoted[1]  # a word processor's quotes, which YAML takes for text
        return yaml.constructor.construct_document(tree) or {}, tree
    except RecursionError:
        raise InputError(f"{path}: nested too deeply. Flatten it.") from None
    except (YAMLError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        advice = next(own for words, own in _ADVICE.items() if words in str(error))
        raise InputError(
            f"{path}{f':{mark.line + 1}' if mark else ''}: expected valid YAML, but {problem}. "
            + advice
        ) from None


def _text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Run `vitrail init` to create it.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes.")
    content = path.read_bytes()
    try:
        # Text copied from a web page has no-break spaces, which YAML takes for letters.
        return content.decode(json.detect_encoding(content)).replace("\xa0", " ")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}:{line}: expected UTF-8, found other bytes. Save as UTF-8."
        ) from None


def _children(node: Any) -> list[Any]:
    if isinstance(node, MappingNode):
        return [own for pair in node.value for own in pair]
    return [] if isinstance(node, ScalarNode) else list(node.value)


def _walk(node: Any) -> Iterator[Any]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _require_whole_numbers(path: Path, node: Any) -> None:
    """In brackets a comma ends the value, so `[18,5, 25]` would be three numbers."""
    pairs = list(pairwise(own for own in _children(node) if isinstance(own, ScalarNode)))
    tight = [(a, b) for a, b in pairs if a.end_mark.index + 1 == b.start_mark.index]
    if not node.flow_style or (len(tight) == len(pairs) and not isinstance(node, MappingNode)):
        return
    for first, second in tight:
        typed = f"{first.value},{second.value}"
        if not (first.style or second.style) and re.fullmatch(r"-?\d+,\d+", typed):
            raise InputError(
                f"{path}:{first.start_mark.line + 1}: expected a number with no comma in it, found "
                f"`{typed}`. Write decimals with a point, and a space after a comma in a list."
            )
