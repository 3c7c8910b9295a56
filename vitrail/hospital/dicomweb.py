"""Search a DICOMweb server page by page, and retrieve from it."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import requests
from dicomweb_client.api import DICOMwebClient

from vitrail.data.decode import Unreadable
from vitrail.data.decode.headers import tag_of
from vitrail.errors import VitrailError
from vitrail.files import Json
from vitrail.hospital.inbox import UIDS, Inbox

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
        fields = ["AccessionNumber", _COUNT]
        search = partial(self.client.search_for_studies, search_filters=dict(query), fields=fields)
        for match in self._pages(search, UIDS[0]):
            yield Study(*(_value(match, keyword) for keyword in (UIDS[0], *fields)))

    def instances(self, study: Study) -> Iterator[list[str]]:
        """The three UIDs of each."""
        for match in self._pages(partial(self.client.search_for_instances, study.uid), UIDS[2]):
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

    def __init__(self, inbox: Inbox, count: Callable[[str], None]) -> None:
        self.inbox, self.count = inbox, count
        self.archive = Archive(str(inbox.settings.dicomweb))
        self._done: set[Study] = set()

    def poll(self) -> None:
        since = datetime.now(UTC).astimezone() - _LOOK_BACK
        query = {"StudyDate": f"{since:%Y%m%d}-"} | (self.inbox.settings.watch or {})
        studies, fault = list(self.archive.studies(query)), None
        self._done &= set(studies)
        for study in studies:
            try:
                if study not in self._done:
                    self._fetch(study)
            except VitrailError as error:  # one bad study must not hold up the rest
                fault = error
        if fault:
            raise fault

    def _fetch(self, study: Study) -> None:
        """All of a study is stored at once, or a slow or failed transfer would pass for its end."""
        lacking = [uids for uids in self.archive.instances(study) if not self.inbox.has(uids)]
        for content in [self.archive.retrieve(uids) for uids in lacking]:
            try:
                self.count(self.inbox.store(content))
            except Unreadable:
                self.count("not stored")
        if study.instances:
            self._done.add(study)
