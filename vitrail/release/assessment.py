"""All that can be said of a model from its results alone."""

from dataclasses import dataclass, replace

import pandas as pd

from vitrail.files import Json
from vitrail.kinds.base import Goals, Kind
from vitrail.stats.estimates import Engine, Estimate, estimate_all
from vitrail.stats.scored import Scored
from vitrail.stats.slices import halve, worst_slices


@dataclass(frozen=True)
class Tested:
    """A model's results on some cases. The tables have the same rows."""

    kind: Kind
    results: pd.DataFrame
    targets: pd.Series
    patients: pd.Series

    @property
    def scored(self) -> Scored:
        return self.kind.scored(self.results, self.targets)

    def only(self, rows: object) -> "Tested":
        parts = (self.results, self.targets, self.patients)
        return Tested(self.kind, *(part.iloc[rows] for part in parts))

    def _arguments(self) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
        return self.results, self.targets, pd.factorize(self.patients)[0]

    def assess(
        self, attributes: pd.DataFrame, others: pd.DataFrame, rival: Scored | None
    ) -> tuple[list[Estimate], Json]:
        """The estimates and the details. Weak slices are looked for in `others` too."""
        estimates = estimate_all(self.scored, self.patients, dict(attributes), rival)
        features, metric = pd.concat([attributes, others], axis=1), self.kind.headline
        controls = self.kind.controls(self.results, self.targets)
        for name, results in controls.items():
            leads = Engine(self.scored, self.patients).overall(["lead"], self._with(results))
            estimates += [replace(own, group={"control": name}) for own in leads]
        return estimates, {
            "controls": [self.beside(*own) for own in controls.items()],
            "remarks": self.kind.remarks(self.results),
            "curves": self.kind.curves(*self._arguments()),
            "slices": worst_slices(
                lambda rows: self.only(rows).scored, self.patients, features, metric
            ),
        }

    def _with(self, results: pd.DataFrame) -> Scored:
        return self.kind.scored(results.set_axis(self.results.index), self.targets)

    def beside(self, name: str, results: pd.DataFrame) -> Json:
        """The figures of other results, and the model's lead over them in the headline metric."""
        levels = Engine(other := self._with(results), self.patients).overall(["level"])
        lead = next(Engine(self.scored, self.patients).overall(["change"], other))
        return {"name": name, "levels": [own.figure() for own in levels], "lead": lead.figure()}

    def goals_met(self) -> Json:
        return self.kind.goals_met(*self._arguments())

    def goals_within_reach(self, goals: Goals) -> Json:
        """For want of a validation side, fit on half of the patients and measure on the rest."""
        self.kind.check_goals(goals)
        if (first := halve(self.patients)).all():
            return {}
        kind, rest = self.kind.aim(*self.only(first)._arguments(), goals), self.only(~first)
        return Tested(kind, kind.revised(rest.results), rest.targets, rest.patients).goals_met()
