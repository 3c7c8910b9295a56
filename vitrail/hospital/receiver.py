"""Take instances by C-STORE from known callers."""

import ipaddress
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, _config, evt

from vitrail.data.decode import Unreadable
from vitrail.errors import InputError
from vitrail.hospital.inbox import Inbox
from vitrail.problem.deployment import host_and_port
from vitrail.serving.chores import fault_of

log = logging.getLogger(__name__)

_STORED, _OUT_OF_RESOURCES, _NOT_UNDERSTOOD = 0x0000, 0xA700, 0xC000
_VERIFICATION = "1.2.840.10008.1.1"
_config.LOG_HANDLER_LEVEL = "none"
# Of those that a caller offers the first is taken, and it should not have to lose detail.
_SYNTAXES = sorted(ALL_TRANSFER_SYNTAXES, key=lambda uid: uid != "1.2.840.10008.1.2.1")


@contextmanager
def receiving(inbox: Inbox, most_bytes: int, count: Callable[[str], None]) -> Iterator[None]:
    settings = inbox.settings
    sizes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def on_request(event: Any) -> None:
        caller = event.assoc.requestor
        network = settings.callers.get(caller.primitive.calling_ae_title.strip())
        if not network or ipaddress.ip_address(caller.address) not in ipaddress.ip_network(network):
            count("unknown caller")
            log.warning("Refused a DICOM caller at %s: see hospital.callers.", caller.address)
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # for good: calling title not known
            event.assoc.kill()

    def on_data(event: Any) -> None:
        sizes[event.assoc] = sizes.get(event.assoc, 0) + len(event.data)
        if sizes[event.assoc] > most_bytes:
            count("too large")
            event.assoc.dul.socket.close()

    def on_store(event: Any) -> int:
        sizes[event.assoc] = 0
        try:
            count(inbox.store(event.encoded_dataset()))
        except (Unreadable, OSError) as error:
            count("not stored")
            log.error("An instance was not stored: %s", fault_of(error))
            return _OUT_OF_RESOURCES if isinstance(error, OSError) else _NOT_UNDERSTOOD
        return _STORED

    entity = AE(settings.ae_title)
    entity.require_called_aet, entity.maximum_pdu_size = True, 1 << 20
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), _SYNTAXES)
    entity.add_supported_context(_VERIFICATION)
    handlers: Any = [
        (evt.EVT_REQUESTED, on_request),
        (evt.EVT_DATA_RECV, on_data),
        (evt.EVT_C_STORE, on_store),
    ]
    try:
        entity.start_server(host_and_port(settings.listen), block=False, evt_handlers=handlers)
    except OSError as error:
        raise InputError(
            f"params.yaml: hospital.listen: cannot listen on {settings.listen} ({error.strerror}). "
            "Give a free port of this machine."
        ) from None
    log.info("Taking DICOM as %s on %s.", settings.ae_title, settings.listen)
    try:
        yield
    finally:
        entity.shutdown()
