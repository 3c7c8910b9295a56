"""The sites as the lead sees them: Flower's grid of nodes, of which it is one itself."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import Message

from vitrail.errors import InputError
from vitrail.federation.description import fault_in
from vitrail.federation.links import Hub, Link
from vitrail.federation.messages import decoded, encoded, held, question
from vitrail.problem.federation import Federation
from vitrail.text import quoted

log = logging.getLogger(__name__)

_READS_IMAGES = ("begin", "examine")
_CASES_A_WAIT = 1000
_SILENT = "It hung up, or was later than federation.wait_seconds allows."


class SiteLost(Exception):
    """The work at hand must begin again, with the sites that are left."""


class Grid:
    def __init__(self, federation: Federation, hub: Hub, own: Callable[[Message], Message]) -> None:
        self.federation, self._hub, self._own = federation, hub, own
        self.nodes = {name: n for n, name in enumerate(federation.sites, 1)}
        self.names = {n: name for name, n in self.nodes.items()}
        self.described: dict[str, Any] = {}
        self.waited = 0.0  # seconds that are no part of a training budget
        self.bears_losses = False
        self._links: dict[str, Link] = {}

    @property
    def present(self) -> list[str]:
        open_ = {name for name, link in self._links.items() if link.open}
        return [name for name in self.nodes if name in open_ or name == self.federation.lead]

    def admit(self, least: int) -> list[str]:
        """Those who have called since the last time, after a wait for `least` sites in all."""
        started, lead = time.monotonic(), self.federation.lead
        if len(links := self._hub.links()) < least - 1:
            log.info(
                "  Waiting for %s.", quoted([n for n in self.nodes if n not in {lead, *links}])
            )
            links = self._hub.links(least - 1, self.federation.wait_seconds)
        self.waited += time.monotonic() - started
        new = [name for name, link in links.items() if self._links.get(name) is not link]
        self._links = links
        found = self.ask("describe", [lead] * (lead not in self.described) + new, every=False)
        self.described |= found
        for name, own in found.items():
            if fault := fault_in(own, self.described[lead]):
                raise InputError(f"The site `{name}` cannot take part: {fault}")
        return list(found)

    def ask(self, what: str, sites: Iterable[str], every: bool = True, **given: Any) -> Any:
        """By site, its answer. Unless `every` one must answer, those that fail are left out."""
        requests = [question(self.nodes[name], what, **given) for name in sites]
        replies = self._exchange(requests, slow=what in _READS_IMAGES)
        if every and len(replies) < len(requests):
            raise SiteLost
        return {self.names[own.metadata.src_node_id]: held(own) for own in replies}

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """For Flower's workflows, which recover from a loss only once the weights have gone out."""
        requests = list(messages)
        self.bears_losses |= any(own.content.array_records for own in requests)
        replies = self._exchange(requests)
        if len(replies) < len(requests) and not self.bears_losses:
            raise SiteLost
        return replies

    def _exchange(self, requests: list[Message], slow: bool = False) -> list[Message]:
        """The lead works while the others do, and they then have a while longer."""
        by_site = {self.names[own.metadata.dst_node_id]: own for own in requests}
        own = by_site.pop(self.federation.lead, None)
        for name, request in by_site.items():
            self._links[name].send(encoded(request))
        replies = [self._own(own)] if own else []
        since = time.monotonic()
        for name, request in by_site.items():
            cases = sum(self.described[name]["cases"].values()) if slow else 0
            seconds = self.federation.wait_seconds * (1 + cases / _CASES_A_WAIT)
            answer = self._links[name].receive(since + seconds)
            if (reply := decoded(answer) if answer else None) and reply.has_content():
                # Its link says who sent it, and not what it says of itself.
                replies.append(Message(reply.content, reply_to=request))
            else:
                self._links[name].close()
                why = reply.error.reason if reply else _SILENT
                log.warning("  The site `%s` dropped out. %s", name, why)
        if slow or len(replies) < len(requests):
            self.waited += time.monotonic() - since
        return replies
