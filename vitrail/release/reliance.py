"""How far a model leans on protected attributes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vitrail.files import Json
from vitrail.models.predictor import Predictor
from vitrail.release.assessment import Tested
from vitrail.stats.estimates import Engine

_MOST_CASES = 2000


def reliance(
    predictor: Predictor, tested: Tested, inputs: Sequence[Any], attributes: Sequence[str]
) -> Iterator[Json]:
    """What changes when each patient is given another's attribute, and all else stays."""
    if not (protected := predictor.protected(attributes)):
        return
    random = np.random.default_rng(0)
    places = np.sort(random.permutation(len(inputs))[:_MOST_CASES])
    tested = tested.only(places)
    cases = (
        predictor.ready([predictor.prepare(inputs[n]) for n in places])
        if any(protected.values())
        else []
    )
    for name, codes in protected.items():
        if not codes:
            yield {"name": name, "read": False}
            continue
        others = [cases[n] for n in random.permutation(len(cases))]
        results = predictor.examine(predictor.exchanged(cases, others, codes))[0]
        results = results.set_axis(tested.results.index)
        before, after = (own.select_dtypes("number") for own in (tested.results, results))
        moves = (after - before).abs().max(axis=1)
        engine = Engine(replace(tested, results=results).scored, tested.patients)
        yield {
            "name": name,
            "read": True,
            "mean_move": float(moves.mean()),
            "large_move": float(moves.quantile(0.95)),
            "change": next(engine.overall(["change"], tested.scored)).figure(),
        }
