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
    """The roles that it allows. `"*"` is any, but not none."""
    site: _Values
    """The same for sites."""
    purpose: _Values
    """The same for purposes."""
    other_sites: bool = False
    """Whether the caller may send cases of other sites than its own."""


class Claims(Section):
    """Where a token has each attribute. Dots lead into nested claims."""

    role: Text = "role"
    """The claim that has the role."""
    site: Text = "site"
    """The claim that has the site."""
    purpose: Text = "purpose"
    """The claim that has the purpose."""


class Access(Section):
    allow: list[Rule] = []
    """A caller needs a role, a site and a purpose of one rule."""
    issuer: Annotated[Text, AfterValidator(_issuer)] | None = None
    """The URL of an OpenID Connect provider, whose tokens then replace the project's."""
    audience: Text | None = None
    """The audience that this provider's tokens must name."""
    claims: Claims = Claims()
    """Where this provider's tokens have each attribute. Dots lead into nested claims: `{role:
    realm_access.roles}`."""
    site_column: Text | None = None
    """The field that says where a case is from. It must be one of the caller's sites, unless the
    rule has `other_sites`."""
    max_hours: float = Field(default=24, gt=0, le=24 * 366)
    """The longest that a token may have left. A token cannot be revoked sooner."""

    @model_validator(mode="after")
    def _names_an_audience(self) -> Self:
        if bool(self.issuer) != bool(self.audience):
            raise ValueError(
                "expected `issuer` and `audience` together, or a token for any other service "
                "would do. Add the missing one."
            )
        return self


class Encryption(Section):
    """[Encryption](team.md#encryption) of remotes and backups."""

    keys: Text = Field(description="Name a file outside the project. `vitrail rekey` makes it.")
    """A file outside the project, with the keys. `vitrail rekey` makes it."""
