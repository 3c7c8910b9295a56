"""The blocks of params.yaml about where things run. No step of dvc.yaml depends on them."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from vitrail.problem.access import Access
from vitrail.problem.documents import Section
from vitrail.problem.values import Share, Text, Texts
from vitrail.text import did_you_mean


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition("@")[2].rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"expected HOST:PORT, found `{address}`.")
    return host.strip("[]"), int(port)


def _address(address: str) -> str:
    host_and_port(address)
    return address


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError(f"expected an AE title of up to 16 ASCII characters, found `{title}`.")
    return title


def _peer(peer: str) -> str:
    if "@" not in peer:
        raise ValueError(f"expected AE_TITLE@HOST:PORT, found `{peer}`.")
    _ae_title(peer.rpartition("@")[0])
    return _address(peer)


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False))
    except ValueError:
        raise ValueError(f"expected an IP address or a network, found `{text}`.") from None


def _url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError("expected a URL with no password, since this file goes into git.")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"expected a URL that starts with https:// or http://, found `{url}`.")
    return url.rstrip("/")


def _keyword(name: str) -> str:
    from pydicom.datadict import keyword_dict

    if (name := name.removeprefix("dicom:")) not in keyword_dict:
        hint = did_you_mean(name, keyword_dict)
        raise ValueError(f"expected a DICOM keyword such as `Modality`, found `{name}`.{hint}")
    return name


Address = Annotated[Text, AfterValidator(_address)]
AeTitle = Annotated[Text, AfterValidator(_ae_title)]
Url = Annotated[Text, AfterValidator(_url)]
Keyword = Annotated[Text, AfterValidator(_keyword)]


class Serve(Section):
    """The [server](serving.md)."""

    max_megabytes: float = Field(default=256, gt=0, le=4096)
    """The largest request, or instance by C-STORE."""
    max_waiting: int = Field(default=128, ge=1)
    """Requests under way, beyond which the answer is 429."""
    headers: dict[Text, Keyword] = {}
    """For a group column, the DICOM field that holds it in served images: `{sex: PatientSex}`.
    Apart from `M` and `F`, its values must be the manifest's."""
    access: Access | None = None
    """[Rules](serving.md#access) on role, site and purpose, in place of the shared token."""


class Monitor(Section):
    """[Monitoring](monitoring.md) of what was served."""

    min_shift: Share = 0.1
    """The smallest [shift](monitoring.md#drift) that raises an alert."""
    false_alarm_rate: Share = 0.05
    """The most that a year without drift may alarm, over all looks and features."""
    window: int = Field(default=200, ge=20, le=5000)
    """Cases in a look."""
    labels: Text | None = None
    """A table of [late labels](monitoring.md#performance) that every look reads."""
    labelled_cases: int = Field(default=1000, ge=20, le=100_000)
    """How many of the latest labelled cases are held to the gates."""
    keep_days: float = Field(default=400, gt=0, le=36_500)
    """How long a prediction stays in the log."""


class Cluster(Section):
    """Other machines to work on."""

    ray: Address | None = None
    """The `HOST:PORT` of a [Ray cluster](team.md#ray)."""


class Send(Section):
    dicom: Annotated[Text, AfterValidator(_peer)] | None = None
    """A PACS, as `TITLE@HOST:PORT`."""
    dicomweb: Url | None = None
    """A DICOMweb URL."""
    fhir: Url | None = None
    """A FHIR server's base URL."""
    hl7: Address | None = None
    """The `HOST:PORT` of an HL7 receiver."""


class Cohort(Section):
    folder: Text = "cohort"
    """Where it is kept. git ignores it."""
    query: dict[Keyword, Text] = {}
    """A study query, by DICOM keyword."""
    labels: Text | None = None
    """A table with a column `study` or `accession`. Only its studies are fetched."""

    def manifest(self, root: Path) -> Path:
        # A CSV cannot be both exact and safe for spreadsheets.
        return root / Path(self.folder).expanduser() / "manifest.parquet"


class Hospital(Section):
    """Studies from [hospital systems](hospital.md), and results to them."""

    ae_title: AeTitle = "VITRAIL"
    """The server's own AE title."""
    listen: Address = "127.0.0.1:11112"
    """The `HOST:PORT` at which it takes C-STORE."""
    callers: dict[AeTitle, Annotated[Text, AfterValidator(_network)]] = {}
    """AE titles that may C-STORE, each with its IP address or network. With none, no DICOM port
    opens."""
    dicomweb: Url | None = None
    """The URL that `watch` and `cohort` ask."""
    watch: dict[Keyword, Text] | None = None
    """A study query, or `{}`. New studies of today and yesterday are pulled."""
    cohort: Cohort | None = None
    """[Training data](hospital.md#fetching-a-cohort) to fetch."""
    only: dict[Keyword, Texts] = {}
    """Header values that an image must have. Others are acknowledged and dropped, as are objects
    with no image and vitrail's own results."""
    send: Send = Send()
    """Where [results](hospital.md#results) go. With none, predictions are only logged."""
    heat_map: bool = True
    """Whether DICOM results include one."""
    poll_seconds: float = Field(default=60, gt=0, le=86_400)
    """How often `watch` asks."""
    settle_seconds: float = Field(default=30, ge=0, le=86_400)
    """A series or study counts as whole once nothing more has come for this long."""
    keep_days: float = Field(default=7, ge=3, le=36_500)
    """How long received instances and unsent results are kept, which must be longer than `watch`
    looks back."""

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if self.dicomweb is None and (self.watch is not None or self.cohort):
            raise ValueError("expected `dicomweb`, the URL that `watch` and `cohort` ask. Add it.")
        return self

    @property
    def receives(self) -> bool:
        return bool(self.callers) or self.watch is not None
