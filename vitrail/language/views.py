"""What a text encoder is given of a report."""

from vitrail.language.extraction import Extractor
from vitrail.language.words import sentences_of


def entities_of(report: str, extract: Extractor) -> list[str]:
    """Each finding with its status, as KAD reduces a report."""
    facts = sorted(extract(report).items(), key=lambda own: (own[1].status == "absent", own[0]))
    return [f"{fact.side} {name} {fact.status}.".lstrip() for name, fact in facts] or ["normal."]


def views_of(report: str, reads: str, extract: Extractor) -> list[str]:
    """Training draws one of them."""
    if reads == "sentence":
        return list(dict.fromkeys(sentences_of(report)))
    return [" ".join(entities_of(report, extract)) if reads == "findings" else report]
