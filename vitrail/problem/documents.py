"""Hold a YAML file against a typed model, and explain every fault in it at once."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml.nodes import MappingNode

from vitrail.errors import InputError
from vitrail.problem.typed_yaml import read_yaml
from vitrail.text import did_you_mean, fold


class Section(BaseModel):
    """A block of settings. A key left without a value takes its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_thousands(cls, typed: Any, convert: Any) -> Any:
        """Pydantic takes `10.000` for the whole number 10."""
        if isinstance(value := convert(typed), int) and str(typed).endswith(".000"):
            raise ValueError(f"expected a number with no separator of thousands, found `{typed}`.")
        return value


Model = TypeVar("Model", bound=BaseModel)


def load_document(
    path: Path,
    model: type[Model],
    *,
    as_text: bool = True,
    context: Any = None,
    overrides: Mapping[str, Any] = {},
) -> Model:
    """Read and validate `path`. `context`, a function of the raw data, is for the validators."""
    data, tree = read_yaml(path, as_text)
    for name, block in overrides.items():
        if isinstance(data, dict) and isinstance(own := data.get(name) or {}, dict):
            data[name] = _merged(own, block) if block else own
    try:
        return model.model_validate(data, context=context and context(data))
    except ValidationError as error:
        faults = sorted(
            (_line(tree, fault["loc"]), _explain(fault, model)) for fault in error.errors()
        )
        raise InputError("\n".join(f"{path}:{line}: {fault}" for line, fault in faults)) from None


def _merged(own: Any, override: Any) -> Any:
    """Key by key, so that tightening one limit keeps those beside it. `{}` empties a block."""
    if not (override and isinstance(own, dict) and isinstance(override, dict)):
        return override
    return own | {key: _merged(own.get(key), value) for key, value in override.items()}


def _line(node: Any, location: Sequence[int | str]) -> int:
    line = 1
    for step in location:
        pairs = node.value if isinstance(node, MappingNode) else []
        match = next((pair for pair in pairs if pair[0].value == step), None)
        if match is None:
            break
        line, node = match[0].start_mark.line + 1, match[1]
    return line


def _section_at(model: Any, location: Sequence[int | str]) -> Any:
    for step in location:
        if isinstance(model, type) and issubclass(model, BaseModel):
            model = model.model_fields[str(step)].annotation
            if type(None) in get_args(model):  # a block that may be left out
                model = get_args(model)[0]
        else:
            model = get_args(model)[-1]
    return model


def _explain(fault: ErrorDetails, model: type[BaseModel]) -> str:
    location = [step for step in fault["loc"] if step != "[key]"]
    key, found = ".".join(map(str, location)) or "top level", fault["input"]
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        fields = _section_at(model, location[:-1]).model_fields
        known = [field.alias or name for name, field in fields.items()]
        hint = _belongs_elsewhere(str(location[-1]), model) or did_you_mean(
            str(location[-1]), known
        )
        return f"{key}: unknown key; expected one of {', '.join(known)}.{hint}"
    if fault["type"] == "missing":
        about = _section_at(model, location[:-1]).model_fields[str(location[-1])].description
        return f"{key}: required, but missing. {about or ''}".rstrip()
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}"
    expected = fault["msg"].removeprefix("Input should be ").partition(", unable to")[0]
    if fault["type"] == "model_type":
        expected = "a block of keys and values"
    hint = ""
    if fault["type"] == "string_type" and isinstance(found, dict):
        hint = " Put quotes around a value that starts with {."
    elif fault["type"] in ("float_parsing", "int_parsing") and str(found).endswith("%"):
        hint = " Write a share, such as 0.2 for 20%."
    elif fault["type"] in ("float_parsing", "int_parsing"):
        hint = " Write a plain number: no unit or separator of thousands, and a point for decimals."
    return f"{key}: expected {expected}, found `{found}`.{hint}"


def _belongs_elsewhere(key: str, model: type[BaseModel]) -> str:
    for name, field in model.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return f" Did you mean `{name}.{key}`?"
    return ""


def listed(value: Any) -> Any:
    """One value stands for a list of it, and `-1, -9` for a list of both."""
    if isinstance(value, str) and re.fullmatch(r"-?[\d.]+(?:, +-?[\d.]+)+", value):
        return re.split(", +", value)
    return value if isinstance(value, list | tuple) else [value]


def choose(found: str, choices: Sequence[str]) -> str:
    """For validators: `found` as one of `choices`, in any letter case."""
    if (choice := fold(found)) in choices:
        return choice
    raise ValueError(
        f"expected one of {', '.join(choices)}, found `{found}`.{did_you_mean(found, choices)}"
    )
