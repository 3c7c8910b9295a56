"""Find terms among words, in time that grows with the text alone.

A term is words. `a|b` is either, `enlarg*` has any ending, and `...` passes over a few words.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from vitrail.language.words import words_of

Tag = TypeVar("Tag")
SKIP, MOST_SKIPPED = "...", 5
_NOT_SKIPPED = frozenset({",", ";", ".", "but", "with", "without", "however"})


class Match(NamedTuple, Generic[Tag]):
    start: int
    end: int
    tag: Tag


class _Slot(NamedTuple):
    words: frozenset[str]
    stems: tuple[str, ...]
    reach: int  # how many words may come before it

    def takes(self, word: str) -> bool:
        return word in self.words or word.startswith(self.stems)


def plain_words(text: str) -> list[str]:
    """`post-surgical` and `post surgical` are one term."""
    return [word for word in words_of(text) if word != "-"]


def slots_of(term: str) -> list[_Slot]:
    slots, reach = [], 0
    for part in term.lower().split():
        if part == SKIP:
            reach = MOST_SKIPPED
            continue
        for options in [part.split("|")] if {"|", "*"} & set(part) else zip(plain_words(part)):
            stems = tuple(own[:-1] for own in options if own.endswith("*"))
            slots.append(_Slot(frozenset(options), stems, reach))
            reach = 0
    return slots


class Terms(Generic[Tag]):
    def __init__(self, terms: Iterable[tuple[str, Tag]]) -> None:
        self._terms = [(slots, tag) for term, tag in terms if (slots := slots_of(term))]
        every = [slot for slots, _ in self._terms for slot in slots]
        words = frozenset(word for slot in every for word in slot.words)
        self.has = _Slot(words, tuple({stem for slot in every for stem in slot.stems}), 0).takes
        self._starting = lru_cache(maxsize=100_000)(self._starting_with)

    def _starting_with(self, word: str) -> list[tuple[list[_Slot], Tag]]:
        return [(slots[1:], tag) for slots, tag in self._terms if slots[0].takes(word)]

    def find(self, words: Sequence[str]) -> Iterator[Match[Tag]]:
        for start, word in enumerate(words):
            for rest, tag in self._starting(word):
                if end := _end_of(rest, words, start + 1):
                    yield Match(start, end, tag)


def _end_of(slots: Sequence[_Slot], words: Sequence[str], at: int) -> int:
    """0 if they do not follow."""
    for slot in slots:
        for place in range(at, min(len(words), at + slot.reach + 1)):
            if slot.takes(words[place]):
                at = place + 1
                break
            if words[place] in _NOT_SKIPPED:
                return 0
        else:
            return 0
    return at
