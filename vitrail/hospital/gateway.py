"""From the inbox, through the model, to the outboxes."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from vitrail.errors import InputError, Unavailable
from vitrail.hospital.channels import channels_of
from vitrail.hospital.dicomweb import Poller
from vitrail.hospital.inbox import INSTANCE, SERIES, STUDY, Inbox, Received, dataset_of, id_of
from vitrail.hospital.outbox import Outbox
from vitrail.hospital.receiver import receiving
from vitrail.hospital.result import Result
from vitrail.models.bundle import Bundle
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.ledger import read_ledger
from vitrail.serving.chores import chore, fault_of
from vitrail.serving.intake import Upload
from vitrail.serving.service import Service, answer_of

log = logging.getLogger(__name__)

_ROUND_SECONDS, _RETRY_SECONDS = 0.25, 60


class Gateway:
    def __init__(self, project: Project, service: Service) -> None:
        self.project, self.service, self.settings = project, service, service.config.hospital
        self.inbox = Inbox(project.hospital, service.intake.key, self.settings)
        self.outboxes = {
            name: Outbox(project.hospital / f"to-{name}", channel, self._count)
            for name, channel in channels_of(self.settings).items()
        }
        self._resting: dict[str, float] = {}  # cases that failed, until when
        self._stopping = False

    def _count(self, event: str) -> None:
        self.service.metrics.hospital.labels(event).inc()

    def start(self, stack: ExitStack) -> None:
        backlog, settings = self.service.metrics.backlog, self.settings
        backlog.labels("inbox").set_function(lambda: len(list(self.inbox.waiting.iterdir())))
        for name, outbox in self.outboxes.items():
            backlog.labels(name).set_function(partial(lambda own: len(own.waiting()), outbox))
            stack.enter_context(chore(f"Delivery by {name}", outbox.send, _ROUND_SECONDS))
        stack.enter_context(chore("Answering studies", self._answer_all, _ROUND_SECONDS))
        stack.callback(setattr, self, "_stopping", True)
        if settings.watch is not None:
            poll = Poller(self.inbox, self._level, self._count).poll
            stack.enter_context(chore("Asking for new studies", poll, settings.poll_seconds))
        if settings.callers:
            most_bytes = int(self.service.config.serve.max_megabytes * 1e6)
            stack.enter_context(receiving(self.inbox, most_bytes, self._count))

    def _level(self) -> int | None:
        if not (champion := self.service.lineup.champion):
            return None
        takes = champion.predictor.bundle
        return STUDY if takes.bag_column else SERIES if takes.stacks else INSTANCE

    def _answer_all(self) -> None:
        self._resting = {k: until for k, until in self._resting.items() if until > time.monotonic()}
        for case in self.inbox.cases(level) if (level := self._level()) else []:
            if self._stopping:
                return
            try:
                if (id_ := id_of(case.files)) not in self._resting:
                    self._answer(id_, case)
            except Unavailable:
                return
            except Exception as error:  # one bad study must not hold up the rest
                self._resting[id_] = time.monotonic() + _RETRY_SECONDS
                log.error("Case %s failed, and will be tried again: %s", id_, fault_of(error))

    def _answer(self, id_: str, case: Received) -> None:
        """Every step may be repeated after a crash, and gives the same result."""
        upload = Upload([path.read_bytes() for path in case.files], products=False, id=id_)
        if self.service.log.answered(id_) is None:
            try:
                self.service.submit(upload).result()
            except InputError as error:
                log.warning("Case %s gets no result: %s", id_, error)
                self._count("unreadable")
                self.inbox.close(case, answered=False)
                return
        result = self._logged(id_, upload.files)
        assert result
        if (earlier := id_of(case.earlier)) != id_:
            old = self._logged(earlier, [path.read_bytes() for path in case.earlier])
            result = replace(result, replaces=old and replace(old, withdrawn=True))
            self.service.log.mark_replaced(earlier)
        if result.scores and {"dicom", "dicomweb"} & set(self.outboxes):
            result.answer.update(
                self.service.extras(upload, result.answer["model"], self.settings.heat_map)
            )
        for outbox in self.outboxes.values():
            outbox.put(id_, outbox.channel.messages(result))
        self._count("answered")
        self.inbox.close(case, answered=True)

    def _logged(self, id_: str, files: Sequence[bytes]) -> Result | None:
        if (row := self.service.log.answered(id_)) is None:
            return None
        answer, name = answer_of(row, self._bundle(row["model"])), self.service.config.problem.name
        moment = datetime.fromtimestamp(row["time"], UTC).astimezone()
        return Result(answer, name, moment, [dataset_of(content) for content in files])

    def _bundle(self, version: int) -> Bundle:
        if model := self.service.lineup.holds(version):
            return model.predictor.bundle
        identity = read_ledger(self.project).identity(version)
        return Bundle.load(published(self.project, identity), identity)
