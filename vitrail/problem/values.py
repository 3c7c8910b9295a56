"""The types of settings that several blocks share."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from vitrail.problem.documents import choose


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("expected some text, found none.")
    return value.strip()


def one_of(*choices: str) -> AfterValidator:
    return AfterValidator(lambda value: choose(value, choices))


Text = Annotated[str, AfterValidator(_not_blank)]
Texts = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Share = Annotated[float, Field(gt=0, lt=1)]
