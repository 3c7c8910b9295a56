"""Answer uploads: read side by side, score those that wait together, and log before replying."""

import base64
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby, zip_longest

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from vitrail.data.decode import Unreadable, load_decoders
from vitrail.data.encode import encode
from vitrail.data.parallel import cores
from vitrail.errors import Unavailable, VitrailError
from vitrail.files import Json
from vitrail.models.bundle import Bundle
from vitrail.models.predictor import Products
from vitrail.monitoring.log import SHADOW, UNREADABLE, PredictionLog
from vitrail.monitoring.retention import expire
from vitrail.problem.config import Config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.serving.chores import chore, fault_of
from vitrail.serving.intake import Case, Intake, Upload
from vitrail.serving.lanes import lanes
from vitrail.serving.lineup import Challenge, Follower, Lineup, Model
from vitrail.serving.metrics import Metrics

log = logging.getLogger(__name__)

_FOLLOW_SECONDS, _RETRY_SECONDS, _EXPIRE_SECONDS = 0.5, 5, 3600


@dataclass(frozen=True)
class _Job:
    id: str
    model: Model
    role: str
    case: Case
    heat_map: bool
    products: bool
    reply: Future[Json]


class Service(ExitStack):
    def __init__(
        self, project: Project, config: Config, challenge: Challenge | None = None
    ) -> None:
        super().__init__()
        self.config, self.metrics, self.log_fault = config, Metrics(), ""
        # One lane's cores would idle while it logs, and at each step that the server interrupts.
        threads = torch.get_num_threads()
        count = 1 if torch.cuda.is_available() else min(2, threads)
        torch.set_num_threads(max(1, threads // count))
        self.callback(torch.set_num_threads, threads)
        self.enter_context(threadpool_limits(1, "blas"))  # its idle threads spin
        load_decoders()
        self.follower = Follower(project, challenge)
        self.callback(self.follower.close)
        self.intake = Intake(config, load_key(project))
        self.log = self.enter_context(PredictionLog(project))
        self._drawer = self.enter_context(ThreadPoolExecutor(1, "drawer"))
        self._jobs = self.enter_context(lanes(count, self._score_all, self._batch_size))
        self._readers = self.enter_context(ThreadPoolExecutor(cores(), "reader"))
        self.enter_context(chore("Following the ledger", self.follower.refresh, _FOLLOW_SECONDS))
        self.enter_context(
            chore("Retention", lambda: expire(project, config, self.log), _EXPIRE_SECONDS)
        )
        self.enter_context(chore("Trying the log", self._retry_log, _RETRY_SECONDS))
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

    def extras(self, upload: Upload, version: int, heat_map: bool) -> Json:
        """The files and picture of a case that is logged, unless that model is no longer loaded."""
        if (model := self.lineup.holds(version)) is None:
            return {}
        predictor, made = model.predictor, list[Products]()
        if not (heat_map or predictor.bundle.kind.writes_files):
            return {}
        case = self.intake.read(upload, predictor, {})
        if predictor.bundle.kind.writes_files:
            predictor.examine([case.prepared], made.append)
        return self._drawer.submit(_extras, model, case, heat_map, *made).result()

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
                    # Named by its content, so that a caller's retries count once.
                    self.log.add([_row(self.intake.source(upload.files), model, UNREADABLE)])
            reply.set_exception(error)
            return
        self._jobs.put(_Job(upload.id, model, role, case, upload.heat_map, upload.products, reply))
        if other:
            self._shadow(upload, other, names)

    def _shadow(self, upload: Upload, model: Model, names: Json) -> None:
        """It gives way to callers, and its faults never reach them."""
        if self._jobs.qsize() < self.config.serve.max_waiting / 2:
            with suppress(VitrailError):
                case = self.intake.read(upload, model.predictor, names)
                self._jobs.put(_Job(upload.id, model, SHADOW, case, False, False, Future()))
                return
        self.metrics.shadow_skipped.inc()

    def _batch_size(self) -> int:
        """Half costs no more a case, and leaves work for the other lane."""
        return own.predictor.batch_size // 2 if (own := self.lineup.champion) else 1

    def _score_all(self, jobs: list[_Job]) -> None:
        jobs.sort(key=lambda job: (job.role == SHADOW, job.model.version))
        for model, own in groupby(jobs, lambda job: job.model):
            self._score(model, list(own))

    def _score(self, model: Model, jobs: list[_Job]) -> None:
        try:
            made: list[Products] = []
            results, places = model.predictor.examine(
                (job.case.prepared for job in jobs), made.append
            )
            rows = [
                _row(job.id, model, job.role) | job.case.entry(result, place)
                for job, result, place in zip(
                    jobs, _records(results), _records(places), strict=True
                )
            ]
            self._write(rows)
            self.metrics.scored(rows)
            for job, row, products in zip_longest(jobs, rows, made):
                answer = answer_of(row, model.predictor.bundle) | {"ignored": job.case.ignored}
                if (products := products if job.products else None) or job.heat_map:
                    self._drawer.submit(_reply_with_extras, job, answer, products)
                else:
                    job.reply.set_result(answer)
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.error("Scoring failed: %s", fault_of(error))
            for job in jobs:
                if not job.reply.done():
                    job.reply.set_exception(error)

    def _retry_log(self) -> None:
        """While the health check fails, a balancer sends no request that could show it mended."""
        if self.log_fault:
            with suppress(VitrailError):
                self.log.answered("")
                self.log_fault = ""

    def _write(self, rows: list[Json]) -> None:
        try:
            self.log.add(rows)
            self.log_fault = ""
        except VitrailError as error:
            if not self.log_fault:
                log.error("%s", error)
            self.log_fault = "The prediction log cannot be written, so no answer is given."
            raise Unavailable(self.log_fault) from None


def _extras(model: Model, case: Case, heat_map: bool, products: Products | None = None) -> Json:
    extras: Json = {}
    if products:
        files = encode(products(), case.sources, model.identity)
        extras["files"] = {
            f"prediction{end}": base64.b64encode(own).decode() for end, own in files.items()
        }
    if heat_map:
        about, picture = model.predictor.picture(case.prepared, ".png")
        extras["heat_map"] = {"about": about, "png": base64.b64encode(picture).decode()}
    return extras


def _reply_with_extras(job: _Job, answer: Json, products: Products | None) -> None:
    try:
        job.reply.set_result(answer | _extras(job.model, job.case, job.heat_map, products))
    except Exception as error:
        job.reply.set_exception(error)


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
    } | ({"lacks": list(filter(None, results["lacks"].split("|")))} if "lacks" in results else {})
