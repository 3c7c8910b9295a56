"""Drafts, paired with their references by finding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vitrail.language.cues import ABSENT, PRESENT, UNCERTAIN
from vitrail.language.extraction import Fact, Facts
from vitrail.language.overlap import TERMS, overlap_metrics
from vitrail.stats.scored import Codes, Flags, Floats, Tally

# What became of a finding in a case. Where the reference doubts it, the draft cannot be wrong.
_CLEARED, _INVENTED, _MISSED, _FOUND, _RIGHT_SIDE, _WRONG_SIDE, _DOUBTED = range(7)
_OUTCOMES = 7


def outcome(draft: Fact, reference: Fact) -> int:
    """A draft that only suspects a finding has stated it, so hedging hides no invention."""
    if reference.status == UNCERTAIN:
        return _DOUBTED
    if draft.status == ABSENT:
        return _MISSED if reference.status == PRESENT else _CLEARED
    if reference.status == ABSENT:
        return _INVENTED
    if draft.side and reference.side:
        return _RIGHT_SIDE if draft.side == reference.side else _WRONG_SIDE
    return _FOUND


def outcomes_of(classes: Sequence[str], pairs: Sequence[tuple[Facts, Facts]]) -> Codes:
    places, none = {name: n for n, name in enumerate(classes)}, Fact(ABSENT)
    outcomes = np.zeros((len(pairs), len(classes)), np.intp)
    for row, (draft, reference) in zip(outcomes, pairs, strict=True):
        for name in places.keys() & {*draft, *reference}:
            row[places[name]] = outcome(draft.get(name, none), reference.get(name, none))
    return outcomes


@dataclass(frozen=True)
class ScoredReports:
    classes: tuple[str, ...]
    outcomes: Codes  # (cases, classes)
    overlaps: Floats  # (cases, terms)
    sided: bool
    summed: Mapping[str, float] = field(default_factory=dict)

    def tally(self, class_: int, cells: Codes | None = None) -> Tally:
        words = np.broadcast_to(_OUTCOMES + np.arange(TERMS)[:, None], self.overlaps.T.shape)
        amounts = np.vstack([np.ones(len(self.outcomes)), self.overlaps.T])
        return Tally(np.vstack([self.outcomes[:, class_], words]), amounts, _OUTCOMES + TERMS)

    @np.errstate(invalid="ignore", divide="ignore")
    def measure(self, sums: Floats) -> dict[str, Floats]:
        cleared, invented, missed, unsided, right, wrong = sums[:_DOUBTED]
        found = unsided + right + wrong
        return {
            "f1": 2 * found / (2 * found + invented + missed),
            "missed": missed / (found + missed),
            "invented": invented / (invented + cleared),
            **overlap_metrics(sums[_OUTCOMES:]),
        } | ({"wrong_side": wrong / (right + wrong)} if self.sided else {})

    def rests_on(self, class_: int) -> dict[str, Sequence[Flags]]:
        own, worded = self.outcomes[:, class_], self.overlaps[:, 1] > 0
        has = (own >= _MISSED) & (own != _DOUBTED)
        bases: dict[str, Sequence[Flags]] = {
            "f1": [has],
            "missed": [has],
            "invented": [own < _MISSED],
            "bleu": [worded],
            "rouge_l": [worded],
        }
        return bases | {"wrong_side": [has & (own > _FOUND)]} if self.sided else bases
