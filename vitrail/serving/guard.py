"""Decide each request, log each decision, and raise an alert on a pattern of them."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from vitrail.errors import Unavailable
from vitrail.monitoring.alerts import notify, raise_alerts
from vitrail.monitoring.decisions import ALLOWED, Decision, DecisionLog, suspicious
from vitrail.problem.access import ATTRIBUTES, Access, Rule
from vitrail.problem.config import Config
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.serving.callers import Caller, Refused, SignedTokens, by_shared_token
from vitrail.serving.chores import chore
from vitrail.text import fold

PURPOSE = "X-Purpose"
_MOST_UNWRITTEN, _WRITE_SECONDS, _REVIEW_SECONDS = 10_000, 0.25, 3


@dataclass
class Visit:
    """What is known of one request so far."""

    caller: Caller = field(default_factory=Caller)
    rules: list[Rule] = field(default_factory=list)  # that allow it
    purpose: str = ""
    outcome: str = ALLOWED


def rules_for(access: Access, attributes: Mapping[str, list[str]]) -> list[Rule]:
    """`*` stands for any value, and not for none."""

    def fits(rule: Rule, name: str) -> bool:
        allowed, own = set(map(fold, getattr(rule, name))), set(map(fold, attributes[name])) - {""}
        return bool(own if "*" in allowed else own & allowed)

    return [rule for rule in access.allow if all(fits(rule, name) for name in ATTRIBUTES)]


class Guard:
    def __init__(self, project: Project, config: Config, token: str | None) -> None:
        self.project, self.config, self.access = project, config, config.serve.access
        self._identify = (
            SignedTokens(project, self.access) if self.access else token and by_shared_token(token)
        )
        self.needs_token, self.log = bool(self._identify), DecisionLog(project)
        self._unwritten, self._lock = Counter[Decision](), threading.Lock()
        self._unreviewed = False

    def start(self, stack: ExitStack) -> None:
        stack.enter_context(self.log)
        stack.callback(self.write)
        stack.enter_context(chore("Logging decisions", self.write, _WRITE_SECONDS))
        stack.enter_context(chore("Reviewing decisions", self.review, _REVIEW_SECONDS))

    @contextmanager
    def visit(self, address: str) -> Iterator[Visit]:
        if len(self._unwritten) >= _MOST_UNWRITTEN:
            raise Unavailable("The log of decisions cannot be written, so none is made.")
        visit = Visit()
        try:
            yield visit
        except Refused as refusal:
            visit.outcome = refusal.reason
            raise
        finally:
            role, site = (
                "|".join(visit.caller.attributes.get(k, []))[:200] for k in ("role", "site")
            )
            own = Decision(
                int(time.time()),
                visit.caller.subject,
                role,
                site,
                visit.purpose,
                address,
                visit.outcome,
            )
            with self._lock:
                self._unwritten[own] += 1

    async def admit(self, visit: Visit, headers: Mapping[str, str]) -> None:
        """Before the body is read."""
        if not self._identify:
            if headers.get("sec-fetch-site", "same-origin") != "same-origin":
                raise Refused(
                    403, "it comes from a page of another site", "Give the server a token."
                )
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Refused(401, "it has no token", "Send the header `Authorization: Bearer TOKEN`.")
        if not self.access:
            visit.caller = self._identify(token)
            return
        visit.outcome = "its token could not be checked"
        visit.caller = await asyncio.to_thread(self._identify, token)  # it may ask the issuer
        purposes, stated = visit.caller.attributes["purpose"], fold(headers.get(PURPOSE, ""))
        purposes = [own for own in purposes if stated in ("", fold(own))]
        if len(purposes) != 1:
            raise Refused(403, "it has no purpose that its token allows", f"Name one in {PURPOSE}.")
        visit.purpose = purposes[0][:200]
        visit.rules = rules_for(self.access, visit.caller.attributes | {"purpose": purposes})
        if not visit.rules:
            raise Refused(
                403, "no rule allows its role, site and purpose", "See serve.access.allow."
            )
        visit.outcome = ALLOWED

    def check_site(self, visit: Visit, site: str) -> None:
        """Of the case, once that is read."""
        own = set(map(fold, visit.caller.attributes["site"]))
        if fold(site) not in own and not any(rule.other_sites for rule in visit.rules):
            raise Refused(403, "the case is not of the caller's site", "Send the case's own site.")

    def write(self) -> None:
        with self._lock:
            waiting = self._unwritten.copy()
        if waiting:
            self.log.note(waiting)
            with self._lock:
                self._unwritten -= waiting
            self._unreviewed = True

    def review(self) -> None:
        if not self._unreviewed:
            return
        self._unreviewed = False
        if (alerts := list(suspicious(self.log, time.time()))) and (
            champion := read_ledger(self.project).champion
        ):
            raise_alerts(self.project, champion, 1, alerts, time.time())
            notify(self.project, self.config.problem.name)
