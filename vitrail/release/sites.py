"""Whether a federation's sites all had their say."""

from collections.abc import Iterator

from vitrail.files import Json
from vitrail.gates.answers import Gate, NotJudged
from vitrail.text import counted, quoted

_NAME = "sites"


def about_sites(federation: Json) -> Iterator[Gate | NotJudged]:
    """`federation` is an evaluation's account of it."""
    if absent := federation["absent"]:
        message = f"The model was not tested at {quoted(absent)}. See what `vitrail site` says."
        yield Gate(_NAME, "insufficient", message)
    else:
        yield Gate(_NAME, "pass", f"It was tested at all {len(federation['tested'])} sites.")
    planned, trained = federation["planned"], federation["sites"]
    for name in [*federation["tested"], *absent]:
        if (rounds := trained.get(name, {}).get("rounds", 0)) < planned:
            message = f"It learnt from `{name}` in {rounds} of {counted(planned, 'round')}."
            yield NotJudged(_NAME, message)
        if name not in federation["calibrated"]:
            yield NotJudged(_NAME, f"Its calibration and thresholds were set without `{name}`.")
    for name, own in federation["tested"].items():
        if own["accepted"] and name != federation["lead"]:  # the lead's are named one by one
            findings = counted(own["accepted"], "blocking finding")
            message = f"`{name}` has accepted {findings}, so these figures may be too good."
            yield NotJudged("audit", message)


def fewer_sites(new: Json, old: Json) -> Iterator[str]:
    """Each has the sites' keys, by name."""
    for name, key in old.items():
        if key not in new.values():
            yield f"federation.sites.{name} was removed or replaced"
