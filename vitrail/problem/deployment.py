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
    max_megabytes: float = Field(default=256, gt=0, le=4096)
    max_waiting: int = Field(default=128, ge=1)
    headers: dict[Text, Keyword] = {}  # for a group column, the DICOM field that holds it
    access: Access | None = None  # in place of the shared token


class Monitor(Section):
    min_shift: Share = 0.1
    false_alarm_rate: Share = 0.05  # of any in a year
    window: int = Field(default=200, ge=20, le=5000)
    labels: Text | None = None
    labelled_cases: int = Field(default=1000, ge=20, le=100_000)
    keep_days: float = Field(default=400, gt=0, le=36_500)


class Cluster(Section):
    ray: Address | None = None


class Send(Section):
    dicom: Annotated[Text, AfterValidator(_peer)] | None = None
    dicomweb: Url | None = None
    fhir: Url | None = None
    hl7: Address | None = None


class Cohort(Section):
    folder: Text = "cohort"
    query: dict[Keyword, Text] = {}
    labels: Text | None = None

    def manifest(self, root: Path) -> Path:
        # A CSV cannot be both exact and safe for spreadsheets.
        return root / Path(self.folder).expanduser() / "manifest.parquet"


class Hospital(Section):
    ae_title: AeTitle = "VITRAIL"
    listen: Address = "127.0.0.1:11112"
    callers: dict[AeTitle, Annotated[Text, AfterValidator(_network)]] = {}
    dicomweb: Url | None = None
    watch: dict[Keyword, Text] | None = None
    cohort: Cohort | None = None
    only: dict[Keyword, Texts] = {}
    send: Send = Send()
    heat_map: bool = True
    poll_seconds: float = Field(default=60, gt=0, le=86_400)
    settle_seconds: float = Field(default=30, ge=0, le=86_400)
    keep_days: float = Field(default=7, ge=3, le=36_500)  # longer than `watch` looks back

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if self.dicomweb is None and (self.watch is not None or self.cohort):
            raise ValueError("expected `dicomweb`, the URL that `watch` and `cohort` ask. Add it.")
        return self

    @property
    def receives(self) -> bool:
        return bool(self.callers) or self.watch is not None
