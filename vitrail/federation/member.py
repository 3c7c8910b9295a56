"""All that a site will answer. The lead asks itself in the same way."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flwr.app import Context, Error, Message, MessageType, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import fitres_to_recorddict, recorddict_to_fitins

from vitrail.data.bags import one_row_each
from vitrail.data.store import Store
from vitrail.errors import CheckFailed, VitrailError
from vitrail.federation.description import describe, groups_of
from vitrail.federation.learner import Learner, Vector
from vitrail.federation.masking import masked
from vitrail.federation.messages import decoded, encoded, held, holding
from vitrail.federation.witness import Witness
from vitrail.files import Json, scratch_in
from vitrail.models.bundle import FILES, Bundle
from vitrail.models.predictor import load_predictor
from vitrail.problem.federation import SITE
from vitrail.project.key import Key
from vitrail.stats.scored import Floats
from vitrail.training.job import Events, Job
from vitrail.training.plan import Plan
from vitrail.training.recipe import Recipe

log = logging.getLogger(__name__)

_QUESTIONS = ("describe", "begin", "calibration", "validation", "examine", "sums", "moves")


@dataclass
class Member:
    name: str
    store: Store
    cases: pd.DataFrame  # the store's, with their sides
    config: Json  # of the train step
    key: Key
    scratch: Path
    accepted: int  # blocking findings of its audit
    noted: Callable[[str], None] = lambda work: None  # before it trains, and before it tests
    events: Events = lambda event: None
    witness: Witness | None = None
    learner: Learner = field(init=False)
    _context: Context = field(default_factory=lambda: Context(0, 0, {}, RecordDict(), {}))

    def answer(self, content: bytes) -> bytes:
        """An error may name a file or a patient, so its words stay here."""
        request = decoded(content)
        try:
            return encoded(self(request))
        except Exception as error:
            log.error("  %s", error, exc_info=not isinstance(error, VitrailError))
            reason = f"It failed with {type(error).__name__}: see its log."
            return encoded(Message(Error(0, reason), reply_to=request))

    def __call__(self, request: Message) -> Message:
        if (asked := request.metadata.message_type) == MessageType.TRAIN:
            if self.config["federation"]["aggregate"] == "secure":
                return masked(request, self._context, self._train)
            return self._train(request, self._context)
        if (name := asked.partition(".")[2]) not in _QUESTIONS:
            raise CheckFailed(f"The lead asked for `{asked}`, which a site does not give.")
        return Message(holding(getattr(self, name)(**held(request))), reply_to=request)

    def describe(self) -> Json:
        return describe(self.store, self.cases, self.config) | {"accepted": self.accepted}

    def begin(self, recipe: Json, plan: Json, kind: Json, encoder: Json) -> None:
        self.noted("train")
        where, config = (str(self.store.folder), str(self.scratch)), self.config
        job = Job(*where, Recipe(**recipe), None, config["ct_window"], config["bag"], {}, None)
        rows = self.cases[self.cases.side.isin(["train", "validation"])]
        self.learner = Learner(job, rows, self.events, Plan(**plan), kind, encoder)

    def _train(self, request: Message, context: Context) -> Message:
        given = recorddict_to_fitins(request.content, keep_input=True)
        update, steps = self.learner.learn(
            parameters_to_ndarrays(given.parameters)[0], given.config
        )
        if not np.isfinite(update).all():  # masked, it would pass for numbers
            raise VitrailError("Training gave weights that are not numbers.")
        sent = ndarrays_to_parameters([update])
        result = FitRes(Status(Code.OK, ""), sent, self.learner.size, {"steps": steps})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=request)

    def calibration(self, weights: Vector) -> Json:
        return self.learner.calibration(weights)

    def validation(self, kind: Json) -> Json:
        return self.learner.validation(kind)

    def examine(self, bundles: list[Json]) -> Json:
        """Score the test side with the candidate, and with any opponent. Returns its groups."""
        if self.witness is None:
            self.noted("test")
            test = one_row_each(self.cases[self.cases.side == "test"])
            kinds, results = zip(*(self._results(own, test) for own in bundles), strict=True)
            self.testify([kinds[0].scored(own, test.target) for own in results])
        assert self.witness
        return self.witness.values()

    def _results(self, files: Json, test: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
        with scratch_in(self.scratch) as folder:
            for name in FILES:
                files[name].tofile(folder / name)
            if (bundle := Bundle.load(folder)).records or bundle.kind.name != self.store.kind.name:
                raise CheckFailed("The lead sent a model of another kind.")
            predictor = load_predictor(folder)
            return bundle.kind, predictor.score(self.store.inputs_of(test), test.target)

    def testify(self, scored: Sequence[Any]) -> None:
        """To these results on the test side."""
        used = one_row_each(self.cases[self.cases.side != ""])
        tested = used.side == "test"
        groups = groups_of(self.store, used) | {
            column: pd.Series(value, used.index) for column, value in (("", ""), (SITE, self.name))
        }
        self.witness = Witness(
            scored,
            pd.factorize(used.unit[tested])[0],
            {column: own[tested] for column, own in groups.items()},
            lambda column: int(self.key.pseudonym("resampling", f"by {column}"), 16),
        )

    def sums(self, about: Json) -> Json:
        assert self.witness
        return self.witness.sums(about)

    def moves(self, about: Json, totals: Floats) -> Json:
        assert self.witness
        return self.witness.moves(about, totals)
