"""Read findings out of a report, each as present, uncertain or absent."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from vitrail.files import Json
from vitrail.language.cues import ABSENT, ASIDE, ASSERTING, CUES, PRESENT, UNCERTAIN
from vitrail.language.scope import Mention, Sentence
from vitrail.language.terms import Terms, plain_words
from vitrail.language.words import sentences_of

_STRENGTH = {ABSENT: 0, UNCERTAIN: 1, PRESENT: 2}
_LONGEST_SENTENCE = 200  # words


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

    def contradicted(self, text: str) -> set[str]:
        """The findings that it both states and denies, on the same side."""
        facts = self(text)
        return {
            name
            for own in sentences_of(text)
            for name, fact in self.in_sentence(own)
            if fact.status == ABSENT != facts[name].status
            and (fact.side in ("", "both") or facts[name].side in ("both", fact.side))
        }

    def named(self, text: str) -> set[str]:
        """All that it mentions, those that it sets aside included."""
        return {own.tag[0] for own in self._terms.find(plain_words(text)) if own.tag[1] != "unless"}

    def is_clinical(self, word: str) -> bool:
        """Whether a finding or its status may rest on it."""
        return word in ASSERTING or self._terms.has(word) or CUES.has(word)

    def _in_sentence(self, sentence: str) -> tuple[tuple[str, Fact], ...]:
        words = plain_words(sentence)
        words += ["."] * (words[-1:] != ["."])
        parts = (words[n : n + _LONGEST_SENTENCE] for n in range(0, len(words), _LONGEST_SENTENCE))
        return tuple(fact for own in parts for fact in self._mentions(own))

    def _mentions(self, words: Sequence[str]) -> Iterator[tuple[str, Fact]]:
        if not (matches := list(self._terms.find(words))):
            return
        sentence = Sentence(words, [own for own in matches if own.tag[1] == "terms"])
        for match in matches:
            (name, role), status = match.tag, sentence.status(match)
            if role == "normal" and status == PRESENT:
                yield name, Fact(ABSENT)
            elif role == "terms" and status != ASIDE and not _is_overruled(match, matches):
                fact = Fact(status, sentence.side(match))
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
            facts[name] = Fact(ABSENT) if fact.status == ABSENT else fact
        elif fact.status == old.status != ABSENT and fact.side not in ("", old.side):
            facts[name] = Fact(fact.status, "both" if old.side else fact.side)
    return facts


def _is_overruled(match: Mention, matches: list[Mention]) -> bool:
    """By an exception around it, or by a word of normality that it skipped."""
    name = match.tag[0]
    return any(
        (other.tag == (name, "unless") and other.start < match.end and match.start < other.end)
        or (other.tag == (name, "normal") and other.start == match.start and other.end < match.end)
        for other in matches
    )
