"""Blocks of params.yaml in which some keys mean nothing for some kinds."""

from typing import Any

from pydantic import (
    ValidationInfo,
    field_validator,
)

from vitrail.kinds.base import SPECIAL_KEYS
from vitrail.problem.documents import Section


class ByKind(Section):
    @field_validator("*")
    @classmethod
    def _used_by_kind(cls, value: Any, info: ValidationInfo) -> Any:
        kind, key = info.context, str(info.field_name)
        unused = {*kind.unused_keys, *set(SPECIAL_KEYS) - set(kind.own_keys)} if kind else set()
        if kind and key in unused and value != cls.model_fields[key].default:
            raise ValueError(
                f"has no meaning for `{kind.name}`. Remove it, or change problem.kind."
            )
        return value
