"""How complete and how consistent a draft's facts are, after IFCC (Miura et al., 2021)."""

from vitrail.language.extraction import Extractor, stated


def factual_reward(draft: str, reference: str, extract: Extractor) -> float:
    """From 0 to 1: the harmonic mean of the two. One imagined match keeps normal cases defined."""
    own, theirs = extract(draft), extract(reference)
    denied, wanted = extract.contradicted(draft), stated(theirs)
    right = sum(
        name in wanted and name not in denied and theirs[name].side in ("", own[name].side)
        for name in stated(own)
    )
    return 2 * (right + 1) / (len(stated(own)) + len(wanted) + 2)
