"""The types of settings that several blocks share."""

import re
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from vitrail.problem.documents import choose, listed


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("expected some text, found none.")
    return value.strip()


def public_key(line: str) -> str:
    """The line of an OpenSSH .pub file, without its comment."""
    if not (found := re.match(r"\s*(ssh-ed25519)\s+(AAAAC3NzaC1lZDI1NTE5[\w+/]{48})(\s|$)", line)):
        raise ValueError("expected the line of a .pub file made by `ssh-keygen -t ed25519`.")
    return f"{found[1]} {found[2]}"


def sha256_digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := text.strip().lower()):
        raise ValueError(f"expected 64 hexadecimal digits, as `sha256sum` gives, found `{text}`.")
    return digest


def one_of(*choices: str) -> AfterValidator:
    return AfterValidator(partial(choose, choices=choices))


Text = Annotated[str, AfterValidator(_not_blank)]
Texts = Annotated[list[str], BeforeValidator(listed)]
Share = Annotated[float, Field(gt=0, lt=1)]
