"""Who may call the server, and the keys of what leaves the machine."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from vitrail.problem.documents import Section
from vitrail.problem.values import Text, Texts

ATTRIBUTES = ("role", "site", "purpose")
_Values = Annotated[Texts, Field(min_length=1, description='List the values, or write "*".')]


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.scheme == "https" or (parts.scheme, parts.hostname) == ("http", "127.0.0.1")):
        raise ValueError(f"expected a URL that starts with https://, found `{url}`.")
    return url


class Rule(Section):
    """A caller needs one of the values of each."""

    role: _Values
    site: _Values
    purpose: _Values
    other_sites: bool = False  # it may send cases of other sites than its own


class Claims(Section):
    """Where a token has each attribute. Dots lead into nested claims."""

    role: Text = "role"
    site: Text = "site"
    purpose: Text = "purpose"


class Access(Section):
    allow: list[Rule] = []
    issuer: Annotated[Text, AfterValidator(_issuer)] | None = None  # of OpenID Connect
    audience: Text | None = None
    claims: Claims = Claims()
    site_column: Text | None = None  # which says where a case is from
    max_hours: float = Field(default=24, gt=0, le=24 * 366)  # that a token may have left

    @model_validator(mode="after")
    def _names_an_audience(self) -> Self:
        if bool(self.issuer) != bool(self.audience):
            raise ValueError(
                "expected `issuer` and `audience` together, or a token for any other service "
                "would do. Add the missing one."
            )
        return self


class Encryption(Section):
    keys: Text = Field(description="Name a file outside the project. `vitrail rekey` makes it.")
