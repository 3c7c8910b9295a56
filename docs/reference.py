"""Write configuration.md from the types of params.yaml: `python docs/reference.py`.

A key's meaning is the docstring below its field. Its type, limits and default are the field's own.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from vitrail.kinds import KINDS
from vitrail.problem.config import Config
from vitrail.problem.documents import Section

PAGE = Path(__file__).with_name("configuration.md")
OPENING = """\
<!-- Written by `python docs/reference.py` from the types in vitrail/problem/. Change those. -->

# params.yaml

Required are `problem.name`, `problem.kind`, `data.patient`, `data.manifest` or `data.root`, and for
most kinds `data.label`. A key left empty takes its default. Values are read as typed, so the id
`007` stays `007`. `vitrail run define` lists every fault in the file, each with its line. Below, a
dot stands for a nested block, whose keys are required only if it is there.
"""
_PLAIN = {str: "text", int: "whole number", float: "number", bool: "true or false", Any: "value"}
_LIMITS = {"gt": "over", "ge": "from", "lt": "under", "le": "up to"}
_KIND_DEFAULTS = KINDS["classification"].default_gates | KINDS["classification"].tripwires


def meanings(section: type[Section]) -> dict[str, str]:
    """Pydantic can read docstrings too, but would parse the source at every start of vitrail."""
    found = {name: field.description or "" for name, field in section.model_fields.items()}
    for own in filter(_ours, section.__mro__):
        for node in ast.parse(inspect.getsource(inspect.getmodule(own))).body:
            if isinstance(node, ast.ClassDef) and node.name == own.__name__:
                found |= _docstrings(node)
    return found


def _docstrings(section: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for pair in pairwise(section.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, text


def _ours(annotation: Any) -> bool:
    return get_origin(annotation) is None and Section in getattr(annotation, "__mro__", ())


def _rules(metadata: Any) -> list[Any]:
    return [rule for own in metadata for rule in getattr(own, "metadata", [own])]


def type_of(annotation: Any, metadata: Any = ()) -> str:
    origin, parts, rules = get_origin(annotation), get_args(annotation), _rules(metadata)
    if origin is Annotated:
        return type_of(parts[0], [*metadata, *parts[1:]])
    if origin in (Union, UnionType):
        return " or ".join(type_of(own, metadata) for own in parts if own is not NoneType)
    if origin in (list, dict):
        most = "".join(f", at most {r.max_length:,}" for r in rules if hasattr(r, "max_length"))
        items = re.sub(r"^(list|map|block|number|value)\b", r"\1s", type_of(parts[-1]))
        return f"{'list' if origin is list else 'map'} of {items}{most}"
    if _ours(annotation):
        return "block"
    for rule in rules:
        if choices := getattr(getattr(rule, "func", None), "keywords", {}).get("choices"):
            return ", ".join(f"`{choice}`" for choice in choices)
    limits = [
        f"{word} {getattr(rule, key):,}"
        for key, word in _LIMITS.items()
        for rule in rules
        if hasattr(rule, key)
    ]
    return f"{_PLAIN[annotation]} {', '.join(limits)}".strip()


def default_of(path: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    block, _, key = path.partition(".")
    value = _KIND_DEFAULTS.get(key, field.default) if block == "gates" else field.default
    if isinstance(value, Section) or value in (None, "", [], {}):
        return ""
    return f"`{json.dumps(value).replace(chr(34), '')}`"


def _block_in(annotation: Any) -> tuple[type[Section], str] | None:
    """The block that a key holds, and what stands between their names in a path."""
    if _ours(annotation):
        return annotation, ""
    step = {list: "[]", dict: ".NAME"}.get(get_origin(annotation), "")
    inner = next(filter(None, map(_block_in, get_args(annotation))), None)
    return inner and (inner[0], step + inner[1])


def rows(section: type[Section], above: str) -> Iterator[list[str]]:
    described = meanings(section)
    for name, field in section.model_fields.items():
        if any(isinstance(own, SkipJsonSchema) for own in field.metadata):
            continue
        path = f"{above}.{field.alias or name}"
        if not described[name]:
            raise ValueError(f"{path} has no description. Put a docstring below its field.")
        cells = type_of(field.annotation, field.metadata), default_of(path, field), described[name]
        yield [f"`{path.partition('.')[2]}`", *cells]
        if inner := _block_in(field.annotation):
            yield from rows(inner[0], path + inner[1])


def page() -> str:
    lines = [OPENING]
    for name, field in Config.model_fields.items():
        section, _ = _block_in(field.annotation)
        lines += [f"## {name}\n", f"{inspect.cleandoc(section.__doc__)}\n"]
        lines += ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
        for row in rows(section, name):
            cells = (" ".join(cell.split()).replace("|", r"\|") for cell in row)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
