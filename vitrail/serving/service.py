"""Answer uploads: read side by side, score those that wait together, and log before replying."""

import base64
import logging
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from vitrail.data.decode import Unreadable
from vitrail.data.parallel import cores
from vitrail.errors import VitrailError
from vitrail.files import Json
from vitrail.models.bundle import Bundle
from vitrail.models.explain import Explainer
from vitrail.models.heat_map import draw
from vitrail.monitoring.log import SHADOW, UNREADABLE, PredictionLog
from vitrail.monitoring.retention import expire
from vitrail.problem.config import Config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.serving.chores import chore, fault_of
from vitrail.serving.intake import Case, Intake, Upload
from vitrail.serving.lineup import Challenge, Follower, Lineup, Model
from vitrail.serving.metrics import Metrics

log = logging.getLogger(__name__)

_FOLLOW_SECONDS, _EXPIRE_SECONDS = 0.5, 3600


class Unavailable(VitrailError):
    """The same upload may be answered later."""


@dataclass(frozen=True)
class _Job:
    id: str
    model: Model
    role: str
    case: Case
    heat_map: bool
    reply: Future[Json]


class Service(ExitStack):
    def __init__(
        self, project: Project, config: Config, challenge: Challenge | None = None
    ) -> None:
        super().__init__()
        self.config, self.metrics, self._computing = config, Metrics(), threading.Lock()
        self.follower = Follower(project, challenge, self._computing)
        self.intake = Intake(config, load_key(project))
        self.log = self.enter_context(PredictionLog(project))
        self.log_fault = ""
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        scorer = threading.Thread(target=self._score_all, name="scorer", daemon=True)
        scorer.start()
        self.callback(scorer.join)
        self.callback(self._jobs.put, None)
        self._readers = self.enter_context(ThreadPoolExecutor(cores(), "reader"))
        self.enter_context(chore("Following the ledger", self.follower.refresh, _FOLLOW_SECONDS))
        self.enter_context(
            chore("Retention", lambda: expire(project, config, self.log), _EXPIRE_SECONDS)
        )
        self.metrics.champion.set_function(
            lambda: own.version if (own := self.lineup.champion) else 0
        )

    @property
    def lineup(self) -> Lineup:
        return self.follower.lineup

    def submit(self, upload: Upload) -> Future[Json]:
        if not (lineup := self.lineup).champion:
            raise Unavailable(lineup.problem)
        reply: Future[Json] = Future()
        reply.set_running_or_notify_cancel()  # a caller who hangs up stops nothing
        self._readers.submit(self._read, upload, lineup.champion, lineup, reply)
        return reply

    def _read(self, upload: Upload, champion: Model, lineup: Lineup, reply: Future[Json]) -> None:
        model, other, role = champion, lineup.challenger, "champion"
        try:
            names = self.intake.names(upload)
            # By pseudonym, so that one patient always meets the same model.
            lot = int((names["patient"] or names["study"] or names["source"])[:8], 16) / 2**32
            if other and lot < lineup.share:
                model, other, role = other, champion, "canary"
            case = self.intake.read(upload, model.predictor, names)
        except Exception as error:
            if isinstance(error, Unreadable):
                with suppress(VitrailError):
                    self.log.add([_row(f"{upload.id} unread", model, UNREADABLE)])
            reply.set_exception(error)
            return
        self._jobs.put(_Job(upload.id, model, role, case, upload.heat_map, reply))
        if other:
            self._shadow(upload, other, names)

    def _shadow(self, upload: Upload, model: Model, names: Json) -> None:
        """It gives way to callers, and its faults never reach them."""
        if self._jobs.qsize() < self.config.serve.max_waiting / 2:
            with suppress(VitrailError):
                case = self.intake.read(upload, model.predictor, names)
                self._jobs.put(_Job(upload.id, model, SHADOW, case, False, Future()))
                return
        self.metrics.shadow_skipped.inc()

    def _score_all(self) -> None:
        """Nothing waits for a batch to fill: it is whatever came while the last was scored."""
        while True:
            waiting = [self._jobs.get()]
            waiting += [self._jobs.get() for _ in range(self._jobs.qsize())]
            jobs = sorted(
                filter(None, waiting), key=lambda job: (job.role == SHADOW, job.model.version)
            )
            for model, own in groupby(jobs, lambda job: job.model):
                all_, size = list(own), model.predictor.batch_size
                for start in range(0, len(all_), size):
                    self._score(model, all_[start : start + size])
            if len(jobs) < len(waiting):
                return

    def _score(self, model: Model, jobs: list[_Job]) -> None:
        try:
            with self._computing:
                results, places = model.predictor.examine(job.case.frames for job in jobs)
            rows = [
                _row(job.id, model, job.role) | job.case.entry(result, place)
                for job, result, place in zip(
                    jobs, _records(results), _records(places), strict=True
                )
            ]
            self._write(rows)
            self.metrics.scored(rows)
            for job, row in sorted(zip(jobs, rows, strict=True), key=lambda pair: pair[0].heat_map):
                answer = answer_of(row, model.predictor.bundle) | {"ignored": job.case.ignored}
                job.reply.set_result(answer | (self._explain(job) if job.heat_map else {}))
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.error("Scoring failed: %s", fault_of(error))
            for job in jobs:
                if not job.reply.done():
                    job.reply.set_exception(error)

    def _write(self, rows: list[Json]) -> None:
        try:
            self.log.add(rows)
            self.log_fault = ""
        except VitrailError as error:
            if not self.log_fault:
                log.error("%s", error)
            self.log_fault = "The prediction log cannot be written, so no answer is given."
            raise Unavailable(self.log_fault) from None

    def _explain(self, job: _Job) -> Json:
        with self._computing:
            explanation = Explainer(job.model.predictor).explain(job.case.frames)
        picture = base64.b64encode(draw(explanation, ".png")).decode()
        return {"heat_map": {"about": explanation.about, "png": picture}}


def _records(table: pd.DataFrame) -> list[Json]:
    """Several times faster than `to_dict`, on one row."""
    return [dict(zip(table.columns, row, strict=True)) for row in table.to_numpy(object).tolist()]


def _row(id_: str, model: Model, role: str) -> Json:
    return {"id": id_, "time": time.time(), "model": model.version, "role": role}


def answer_of(row: Json, bundle: Bundle) -> Json:
    """What callers are told of a row of the log."""
    results = row["record"]["results"]
    return {
        "id": row["id"],
        "model": row["model"],
        **bundle.kind.answer(results),
        "unfamiliar": results["unfamiliar"],
        "synthetic": bundle.origin["synthetic"],
    }
