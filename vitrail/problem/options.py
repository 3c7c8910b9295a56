"""train.options: a preset, and what is changed in it."""

from dataclasses import fields
from typing import Any, get_origin

from pydantic import TypeAdapter, ValidationError, ValidationInfo

from vitrail.errors import InputError
from vitrail.kinds.base import Kind
from vitrail.language.design import chosen
from vitrail.problem.documents import choose, listed
from vitrail.records.design import PRESETS


def typed_options(options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    presets = (info.context and info.context.designs) or PRESETS
    types: dict[str, Any] = {own.name: own.type for own in fields(next(iter(presets.values())))}
    typed: dict[str, Any] = {}
    for key, value in options.items():
        if (name := choose(key, ["preset", *types])) == "preset":
            typed[name] = choose(str(value).replace("-", "_"), list(presets))
            continue
        try:
            value = listed(value) if get_origin(types[name]) is tuple else value
            typed[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"`{name}`: {error.errors()[0]['msg']}, found `{value}`.") from None
    return typed


def check_design(
    kind: type[Kind], model: str, options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The image encoder and the options. A preset's name stands for it around the default."""
    if (name := model.lower()) in kind.designs:
        if "preset" in options:
            raise InputError(
                "params.yaml: train.options.preset: train.model names one already. Remove it."
            )
        model, options = kind.default_model, options | {"preset": name}
    if fault := chosen(kind.designs, options).fault():
        raise InputError(f"params.yaml: train.options: {fault}. Change them.")
    return model, options
