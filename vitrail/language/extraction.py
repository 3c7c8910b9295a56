"""Read findings out of a report, each as present, uncertain or absent."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from vitrail.files import Json
from vitrail.language.cues import (
    ABSENT,
    ASIDE,
    ASSERTING,
    CUES,
    HARMLESS,
    LINK,
    PRESENT,
    STOP,
    UNCERTAIN,
    Cue,
)
from vitrail.language.terms import Match, Terms, plain_words
from vitrail.language.words import sentences_of

_STRENGTH = {ABSENT: 0, UNCERTAIN: 1, PRESENT: 2}
_BOTH_SIDES = frozenset({"bilateral", "bilaterally", "both", "bibasilar", "bibasal", "biapical"})
_REACH, _LONGEST_SENTENCE = 30, 200  # words


class Fact(NamedTuple):
    status: str
    side: str = ""  # left, right or both


Facts = dict[str, Fact]


class Extractor:
    """`findings` is a vocabulary's: by name, its `terms`, `normal`, `unless` and `is_a`."""

    def __init__(self, findings: Json) -> None:
        self.findings = findings
        self._terms = Terms(
            (term, (name, role))
            for name, own in findings.items()
            for role in ("terms", "normal", "unless")
            for term in [*own.get(role, ()), *[name] * (role == "terms")]
        )
        self.in_sentence = lru_cache(maxsize=200_000)(self._in_sentence)

    def __call__(self, text: str) -> Facts:
        return _strongest(fact for own in sentences_of(text) for fact in self.in_sentence(own))

    def _in_sentence(self, sentence: str) -> tuple[tuple[str, Fact], ...]:
        words = plain_words(sentence)
        words += ["."] * (words[-1:] != ["."])
        parts = (words[n : n + _LONGEST_SENTENCE] for n in range(0, len(words), _LONGEST_SENTENCE))
        return tuple(fact for own in parts for fact in self._mentions(own))

    def _mentions(self, words: Sequence[str]) -> Iterator[tuple[str, Fact]]:
        if not (matches := list(self._terms.find(words))):
            return
        cues = _cues_in(words)
        for match in matches:
            (name, role), status = match.tag, _status(match, cues, words)
            if role == "normal" and status == PRESENT:
                yield name, Fact(ABSENT)
            elif role == "terms" and status != ASIDE and not _is_overruled(match, matches):
                fact = Fact(status, _side(match, matches, words) * (status != ABSENT))
                yield from ((own, fact) for own in self._with_parents(name, status))

    def _with_parents(self, name: str, status: str) -> list[str]:
        names = [name]
        for own in names if status != ABSENT else ():
            parents = self.findings[own].get("is_a", ())
            names += [one for one in parents if one in self.findings and one not in names]
        return names


def extractor_of(vocabulary: Json) -> Extractor:
    return _extractor(json.dumps(vocabulary["findings"]))


@lru_cache(maxsize=4)
def _extractor(findings: str) -> Extractor:
    return Extractor(json.loads(findings))


def stated(facts: Facts) -> list[str]:
    """Those that are present, or may be."""
    return sorted(name for name, fact in facts.items() if fact.status != ABSENT)


def _strongest(mentions: Iterable[tuple[str, Fact]]) -> Facts:
    """`No large effusion` does not take back `small effusion`."""
    facts: Facts = {}
    for name, fact in mentions:
        if (old := facts.get(name)) is None or _STRENGTH[fact.status] > _STRENGTH[old.status]:
            facts[name] = fact
        elif fact.status == old.status and fact.side not in ("", old.side):
            facts[name] = Fact(fact.status, "both" if old.side else fact.side)
    return facts


def _is_overruled(match: Match[tuple[str, str]], matches: list[Match[tuple[str, str]]]) -> bool:
    """By an exception around it, or by a word of normality that it skipped."""
    name = match.tag[0]
    return any(
        (other.tag == (name, "unless") and other.start < match.end and match.start < other.end)
        or (other.tag == (name, "normal") and other.start == match.start and other.end < match.end)
        for other in matches
    )


def _cues_in(words: Sequence[str]) -> list[Match[Cue]]:
    """In order. Of two that overlap, the longer counts."""
    taken: set[int] = set()
    cues = []
    for cue in sorted(CUES.find(words), key=lambda own: (own.start - own.end, own.tag != HARMLESS)):
        if taken.isdisjoint(span := range(cue.start, cue.end)):
            taken.update(span)
            cues += [cue] * (cue.tag != HARMLESS)
    return sorted(cues)


def _status(match: Match[tuple[str, str]], cues: list[Match[Cue]], words: Sequence[str]) -> str:
    starts = [cue.start for cue in cues]
    split, found, linked = bisect_left(starts, match.end), set[str](), False
    for cue in reversed(cues[:split]):
        inside = cue.start >= match.start
        if inside and (cue.tag == STOP or cue.end >= match.end):  # a part of the term itself
            continue
        if cue.tag == STOP or match.start - cue.end > _REACH or _starts_anew(words, cue, match):
            break
        linked |= cue.tag == LINK
        if (cue.tag.reaches != "back" or inside) and not (linked and cue.tag.status == ABSENT):
            found.add(cue.tag.status)
    for cue in cues[split : split + 1]:
        between = words[match.end : cue.start]
        listed = "," not in between or not {"or", "and"}.isdisjoint(between[between.index(",") :])
        near = len(between) <= (2 if cue.tag.reaches == "both" else _REACH)
        if cue.tag.reaches != "on" and listed and near and words[cue.start - 1] != ",":
            found.add(cue.tag.status)
    return next((own for own in (ASIDE, ABSENT, UNCERTAIN) if own in found), PRESENT)


def _starts_anew(words: Sequence[str], cue: Match[Cue], match: Match[tuple[str, str]]) -> bool:
    """As in `no pneumothorax, small effusion`, and not in `no mass, large effusion or edema`."""
    return any(
        words[at] in (",", "and")
        and words[at + 1] in ASSERTING
        and {"or", "nor"}.isdisjoint(words[at:])
        for at in range(cue.end, match.start)
    )


def _side(
    match: Match[tuple[str, str]], matches: list[Match[tuple[str, str]]], words: Sequence[str]
) -> str:
    """From the words that no other finding has a better claim to."""
    others = [own for own in matches if own.tag[0] != match.tag[0]]
    start = max((own.end for own in others if own.end <= match.start), default=0)
    followed = any(own.start >= match.end for own in others)
    near = set(words[start : match.end if followed else len(words)])
    sides = near & {"left", "right"}
    return "both" if len(sides) > 1 or near & _BOTH_SIDES else next(iter(sides), "")
