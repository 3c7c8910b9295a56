"""Search a DICOMweb server page by page, and retrieve from it."""

import io
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from typing import Any

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom.uid import UID

from vitrail.data.decode import Unreadable
from vitrail.data.decode.headers import tag_of
from vitrail.data.decode.limits import check_bytes
from vitrail.errors import VitrailError
from vitrail.files import Json
from vitrail.hospital.inbox import INSTANCE, UIDS, Inbox

AUTHORIZATION = "VITRAIL_DICOMWEB_AUTHORIZATION"
PAGE = 100
_LOOK_BACK = timedelta(days=1)
_COUNT = "NumberOfStudyRelatedInstances"


def credentials(variable: str) -> dict[str, str]:
    value = os.environ.get(variable, "").strip()
    return {"Authorization": value} if value else {}


@contextmanager
def asking(url: str) -> Iterator[None]:
    """The library's errors quote the request, which has a study's UID in it."""
    try:
        yield
    except (requests.RequestException, ValueError) as error:
        reply = getattr(error, "response", None)
        found = type(error).__name__ if reply is None else f"status {reply.status_code}"
        raise VitrailError(f"{url} failed ({found}). Check the URL and its credentials.") from None


def _value(match: Json, keyword: str) -> str:
    return str((match.get(f"{tag_of(keyword):08X}", {}).get("Value") or [""])[0] or "")


@dataclass(frozen=True)
class Study:
    uid: str
    accession: str
    patient: str
    instances: str  # their number, if the server says


class Archive:
    def __init__(self, url: str) -> None:
        self.url, session = url, requests.Session()
        session.headers.update(credentials(AUTHORIZATION))
        self.client = DICOMwebClient(url, session, permissive_uid=True, timeout=60)
        self.client.set_http_retry_params(max_attempts=3, wait_exponential_multiplier=250)

    def _pages(self, search: Callable[..., list[Json]], keyword: str) -> Iterator[Json]:
        """Until one is empty, since a server may give fewer than were asked for."""
        seen, offset = set[str](), 0
        while True:
            with asking(self.url):
                page = search(limit=PAGE, offset=offset)
            new = {_value(m, keyword): m for m in page if _value(m, keyword) not in seen}
            if not new:
                if len(page) == PAGE:
                    raise VitrailError(f"{self.url} gives the same page again. Narrow the query.")
                return
            seen, offset = seen | set(new), offset + len(page)
            yield from new.values()

    def studies(self, query: Mapping[str, str]) -> Iterator[Study]:
        fields = ["AccessionNumber", "PatientID", _COUNT]
        search = partial(self.client.search_for_studies, search_filters=dict(query), fields=fields)
        for match in self._pages(search, UIDS[0]):
            yield Study(*(_value(match, keyword) for keyword in (UIDS[0], *fields)))

    def images(self, study: Study) -> Iterator[list[str]]:
        """The three UIDs of each instance, except those known to be no image."""
        for match in self._pages(partial(self.client.search_for_instances, study.uid), UIDS[2]):
            class_ = UID(_value(match, "SOPClassUID"))
            if class_.name == class_ or ("Image" in class_.name and "Video" not in class_.name):
                yield [study.uid, *(_value(match, keyword) for keyword in UIDS[1:])]

    def retrieve(self, uids: list[str]) -> bytes:
        """In the transfer syntax that it is stored in."""
        study, series, instance = uids
        with asking(self.url):
            self.client.retrieve_instance(study, series, instance).save_as(content := io.BytesIO())
        return content.getvalue()

    def store(self, dataset: Any) -> bool:
        with asking(self.url):
            return not self.client.store_instances([dataset]).get("FailedSOPSequence")


class Poller:
    """Brings the new studies of today and yesterday into the inbox."""

    def __init__(
        self, inbox: Inbox, level: Callable[[], int | None], count: Callable[[str], None]
    ) -> None:
        self.inbox, self.level, self.count = inbox, level, count
        self.archive = Archive(str(inbox.settings.dicomweb))
        self._done: set[Study] = set()
        self._growing: dict[tuple[str, int], float] = {}  # since when a study has had this size

    def poll(self) -> None:
        since = datetime.now(UTC).astimezone() - _LOOK_BACK
        query = {"StudyDate": f"{since:%Y%m%d}-"} | (self.inbox.settings.watch or {})
        studies, faults = list(self.archive.studies(query)), list[VitrailError]()
        self._done &= set(studies)
        self._growing, before = {}, self._growing
        for study in studies:
            try:
                if study not in self._done and (level := self.level()):
                    faults += self._fetch(study, level, before)
            except VitrailError as error:  # one bad study must not hold up the rest
                faults.append(error)
        if faults:
            raise faults[0]

    def _fetch(
        self, study: Study, level: int, before: dict[tuple[str, int], float]
    ) -> list[VitrailError]:
        """A case is stored whole or not at all, and only once the PACS has stopped adding to it."""
        listed, now, faults = list(self.archive.images(study)), time.monotonic(), []
        since = self._growing[study.uid, len(listed)] = before.get((study.uid, len(listed)), now)
        if level != INSTANCE and now - since <= self.inbox.settings.settle_seconds:
            return []
        lacking = sorted(uids for uids in listed if not self.inbox.has([*uids, study.patient]))
        for _, case in groupby(lacking, lambda uids: uids[:level]):
            try:
                contents: list[bytes] = []
                for uids in case:
                    contents.append(self.archive.retrieve(uids))
                    check_bytes(sum(map(len, contents)))
                for content in contents:
                    self.count(self.inbox.store(content))
            except Unreadable:
                self.count("not stored")
            except VitrailError as error:
                faults.append(error)
        if study.instances and not faults:
            self._done.add(study)
        return faults
