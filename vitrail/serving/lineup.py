"""Which models a server holds. They follow the ledger."""

import logging
import uuid
from contextlib import suppress
from dataclasses import dataclass

from vitrail.errors import CheckFailed, InputError, VitrailError
from vitrail.files import Json
from vitrail.models.predictor import Predictor, load_predictor
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.ledger import Ledger, append, ledger_head, read_ledger, record
from vitrail.release.waivers import loosenings, standing_for

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    version: int
    predictor: Predictor
    identity: str


@dataclass(frozen=True)
class Challenge:
    model: str  # as `Ledger.resolve` takes it
    share: float = 0  # of patients that it answers for; with none, it runs in shadow


@dataclass(frozen=True)
class Lineup:
    champion: Model | None = None
    challenger: Model | None = None
    share: float = 0
    problem: str = ""  # why there is no champion

    def holds(self, version: int) -> Model | None:
        models = filter(None, (self.champion, self.challenger))
        return next((own for own in models if own.version == version), None)


class Follower:
    def __init__(self, project: Project, challenge: Challenge | None) -> None:
        self.project = project
        self.lineup, self._head = Lineup(), ""
        self._id = uuid.uuid4().hex[:12]
        self._models: dict[int, Model] = {}
        ledger = read_ledger(project)
        if challenge:
            version = ledger.resolve(challenge.model)
            if challenge.share:
                if why := _unfit_for_patients(ledger, version):
                    raise CheckFailed(f"Version {version} cannot be a canary: {why}. Use --shadow.")
                challenge = Challenge(str(version), challenge.share)  # no later model inherits this
            self._load(ledger, version)
        self.challenge = challenge
        self._line_up(ledger)

    def refresh(self) -> None:
        """A champion that cannot be loaded leaves none: the last one may have been rolled back."""
        if ledger_head(self.project) == self._head:
            return
        try:
            self._line_up(read_ledger(self.project))
        except (CheckFailed, InputError) as error:
            if self.lineup.champion:
                log.error("No longer answering. %s", error)
            self.lineup = Lineup(problem="The champion cannot be loaded. See the server's log.")

    def close(self) -> None:
        with suppress(VitrailError):
            record(self.project, {"event": "stopped", "server": self._id})

    def _line_up(self, ledger: Ledger) -> None:
        before, champion = self.lineup, ledger.champion and self._load(ledger, ledger.champion)
        challenger, share = self._challenger(ledger) if champion else (None, 0)
        lineup = Lineup(
            champion or None, challenger, share, "No model is champion." * (not champion)
        )
        # The champion's predecessor stays loaded, so that a rollback takes no time.
        kept = (
            ledger.champion,
            ledger.opponent_of(ledger.champion),
            challenger and challenger.version,
        )
        self._models = {version: own for version, own in self._models.items() if version in kept}
        self.lineup = lineup
        if lineup != before or not self._head:
            self._head = ""
            append(self.project, lambda _: _deployment(lineup) | {"server": self._id})
            log.info("%s", _in_words(lineup))
        self._head = ledger.head

    def _challenger(self, ledger: Ledger) -> tuple[Model | None, float]:
        if (
            not self.challenge
            or (version := ledger.resolve(self.challenge.model)) == ledger.champion
        ):
            return None, 0
        try:
            model = self._load(ledger, version)
        except VitrailError as error:
            log.error("Version %s is left out. %s", version, error)
            return None, 0
        return model, 0 if _unfit_for_patients(ledger, version) else self.challenge.share

    def _load(self, ledger: Ledger, version: int) -> Model:
        if version not in self._models:
            identity = ledger.identity(version)
            predictor = load_predictor(published(self.project, identity), identity)
            predictor.tighten()
            self._models[version] = Model(version, predictor, identity)
        return self._models[version]


def _unfit_for_patients(ledger: Ledger, version: int) -> str:
    """A canary's answers reach patients, so it must lack nothing but an approval."""
    judged = ledger.judgements.get(version)
    if version in ledger.rolled_back:
        return "it was rolled back"
    if judged is None or standing_for(ledger, judged) is None:
        return "it has not passed its gates"
    if judged["opponent"] != ledger.champion:
        return "it was not judged against today's champion"
    return "its gates were loosened" * bool(loosenings(ledger, judged["policy"]))


def _deployment(lineup: Lineup) -> Json:
    champion, challenger = (own and own.version for own in (lineup.champion, lineup.challenger))
    return {
        "event": "deployed",
        "version": champion,
        "challenger": challenger,
        "share": lineup.share,
    }


def _in_words(lineup: Lineup) -> str:
    if not lineup.champion:
        return lineup.problem
    role = f"for {lineup.share:.0%} of patients" if lineup.share else "in shadow"
    beside = f", with version {lineup.challenger.version} {role}" if lineup.challenger else ""
    return f"Version {lineup.champion.version} answers{beside}."
