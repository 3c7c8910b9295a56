"""The ways in which a result leaves. Each says what its messages are, and how one is sent."""

import asyncio
import base64
import io
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import hl7.mllp
import pydicom
import requests
from pynetdicom import AE

from vitrail.errors import VitrailError
from vitrail.hospital import dicom_objects, fhir, oru
from vitrail.hospital.dicomweb import Archive, asking, credentials
from vitrail.hospital.result import Result
from vitrail.problem.deployment import Hospital, host_and_port

FHIR_AUTHORIZATION = "VITRAIL_FHIR_AUTHORIZATION"
log = logging.getLogger(__name__)

_SECONDS = 30


@dataclass(frozen=True)
class Channel:
    messages: Callable[[Result], list[bytes]]
    send: Callable[[bytes], bool]  # False if that one is refused; it raises if nobody answers


def channels_of(settings: Hospital) -> dict[str, Channel]:
    to, found = settings.send, {}
    if to.dicom:
        found["dicom"] = Channel(_dicom, partial(_c_store, settings.ae_title, to.dicom))
    if to.dicomweb:
        archive = Archive(to.dicomweb)
        found["dicomweb"] = Channel(_dicom, lambda content: archive.store(_read(content)))
    if to.fhir:
        found["fhir"] = Channel(lambda own: [fhir.transaction(own)], partial(_post, to.fhir))
    if to.hl7:
        found["hl7"] = Channel(
            lambda own: [*map(oru.message, filter(None, (own.replaces, own)))],
            partial(_mllp, to.hl7),
        )
    return found


def _dicom(result: Result) -> list[bytes]:
    captures = [dicom_objects.secondary_capture(result)] if "heat_map" in result.answer else []
    files = result.answer.get("files", {})
    segments = [base64.b64decode(own) for name, own in files.items() if name.endswith(".dcm")]
    if len(segments) < len(files):
        log.warning(
            "Case %s: the model's output has no DICOM form, so only its report is sent.",
            result.answer["id"],
        )
    return [dicom_objects.structured_report(result), *captures, *segments]


def _read(content: bytes) -> Any:
    return pydicom.dcmread(io.BytesIO(content))


def _c_store(own_title: str, peer: str, content: bytes) -> bool:
    dataset, entity = _read(content), AE(own_title)
    entity.connection_timeout = _SECONDS
    entity.add_requested_context(dataset.SOPClassUID, pydicom.uid.UncompressedTransferSyntaxes[:2])
    association = entity.associate(*host_and_port(peer), ae_title=peer.rpartition("@")[0])
    if not association.is_established:
        if association.rejected_contexts:
            return False
        raise VitrailError(
            f"{peer} {'rejects us' if association.is_rejected else 'does not answer'}."
        )
    try:
        status = association.send_c_store(dataset).get("Status", -1)
    finally:
        association.release()
    return bool(status == 0 or status >> 12 == 0xB)  # with a warning, it is stored all the same


def _post(url: str, content: bytes) -> bool:
    headers = {"Content-Type": "application/fhir+json"} | credentials(FHIR_AUTHORIZATION)
    with asking(url):
        reply = requests.post(
            url, content, headers=headers, timeout=_SECONDS, allow_redirects=False
        )
        reply.raise_for_status()
    return bool(reply.status_code < 300)


def _mllp(address: str, content: bytes) -> bool:
    async def exchange() -> Any:
        reader, writer = await hl7.mllp.open_hl7_connection(*host_and_port(address))
        try:
            writer.writeblock(content)
            await writer.drain()
            return hl7.parse((await reader.readblock()).decode("latin-1"))
        finally:
            writer.close()

    answer = asyncio.run(asyncio.wait_for(exchange(), _SECONDS))
    return answer["MSA.F1"] in ("AA", "CA") and answer["MSA.F2"] == hl7.parse(content)["MSH.F10"]
