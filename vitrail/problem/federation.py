"""The settings of training across hospitals."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from vitrail.errors import InputError
from vitrail.problem.documents import Section
from vitrail.problem.values import Text, one_of, public_key
from vitrail.stats.estimates import UNKNOWN
from vitrail.text import fold, quoted

SITE = "site"  # the attribute whose groups are the sites
LEAST_SECURE = 3  # of two sites, each could take its own update from the sum
# Each works on one site's patients alone, and its result would pass for the federation's.
_ONE_SITE = ("privacy", "trials", "folds", "pretrain", "torchrun", "replay")


def _address(text: str) -> str:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", text := text.strip())
    if not found or not 0 < int(found[1]) < 2**16:
        raise ValueError(f"expected HOST:PORT, such as trunk.example.org:8443, found `{text}`.")
    return text


Address = Annotated[str, AfterValidator(_address)]


class Federation(Section):
    """Training across hospitals. Every site has the same block, and knows itself by its key."""

    sites: dict[Text, Annotated[str, AfterValidator(public_key)]] = Field(
        max_length=100, description="Give each site's name and the key from `vitrail site --key`."
    )
    """By name, each site's public key."""
    lead: Text = Field(description="Name the site that runs the roadmap.")
    """The site that runs the roadmap, and that the others call."""
    address: Address = Field(description="Give the HOST:PORT at which the lead is called.")
    """The lead's `HOST:PORT`."""
    listen: Address | None = None
    """Where the lead listens, if not at `address`, as behind a NAT."""
    aggregate: Annotated[str, one_of("secure", "average", "robust")] = "secure"
    """`average` is FedAvg. `secure` is the same, with each update hidden from the lead. `robust`
    withstands a minority of faulty sites. Both take three sites."""
    proximal: float = Field(default=0, ge=0)
    """FedProx's mu, which keeps a site's weights near the shared ones."""
    rounds: int = Field(default=20, ge=1, le=10_000)
    """How often the weights are aggregated."""
    wait_seconds: float = Field(default=300, gt=0)
    """How long the lead waits for a site to call, or for a late answer."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if len(self.sites) < (least := self.quorum):
            raise ValueError(
                f"expected at least {least} sites for `aggregate: {self.aggregate}`, found "
                f"{len(self.sites)}. Add one{', or use `average`' * (len(self.sites) == 2)}."
            )
        if len(set(self.sites.values())) < len(self.sites):
            raise ValueError(
                "two sites have one key. Make each site's project with `vitrail init`."
            )
        names = {fold(name): name for name in self.sites}
        if len(names) < len(self.sites) or UNKNOWN in names:
            raise ValueError(f"expected a name of its own for each site, other than `{UNKNOWN}`.")
        if fold(self.lead) not in names:
            raise ValueError(
                f"expected `lead` to be one of {quoted(list(self.sites))}, found `{self.lead}`."
            )
        return self.model_copy(update={"lead": names[fold(self.lead)]})

    @property
    def quorum(self) -> int:
        """The sites that a round takes."""
        return 2 if self.aggregate == "average" else LEAST_SECURE

    @property
    def terms(self) -> dict[str, Any]:
        """All that a model depends on."""
        return self.model_dump(exclude={"address", "listen", "wait_seconds"})


def check_federation(train: dict[str, Any], membership: bool, attributes: list[str]) -> None:
    """`train` has the keys that are not at their defaults."""
    keys = [f"train.{key}" for key in _ONE_SITE if key in train]
    if keys := keys + ["gates.membership"] * membership:
        raise InputError(
            f"params.yaml: {keys[0]}: that would cover one site's patients, and not the "
            "federation's. Remove it."
        )
    if SITE in map(fold, attributes):
        raise InputError(
            f"params.yaml: data.attributes: in a federation `{SITE}` is a group by itself. Move "
            "that column to data.acquisition."
        )
