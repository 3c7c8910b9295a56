"""Which cues and which sides belong to a mention, within its sentence."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import takewhile

from vitrail.language.cues import (
    ABSENT,
    ARTICLES,
    ASIDE,
    ASSERTING,
    BOTH,
    CUES,
    HARMLESS,
    LEFT,
    LINK,
    PRESENT,
    RIGHT,
    STOP,
    UNCERTAIN,
    VERBS,
    Cue,
)
from vitrail.language.terms import Match

Mention = Match[tuple[str, str]]  # of a finding's name, and the role of the term
_REACH = 30  # words
_JOINS = frozenset({",", "and"})
_CLAUSE_ENDS = frozenset({",", ";", "with", "but", "causing", "which", "without", "no"})
_PLACING = frozenset({"on", "in", "at", "of", "within", "over", "to", "involving"})


class Sentence:
    def __init__(self, words: Sequence[str], mentions: Sequence[Mention]) -> None:
        self.words, self.mentions = words, mentions
        # Of two cues that overlap, the longer counts. `No degenerative change` is no `no change`.
        starts, taken, self.cues = {own.start for own in mentions}, set[int](), list[Match[Cue]]()
        for cue in sorted(CUES.find(words), key=lambda c: (c.start - c.end, c.tag != HARMLESS)):
            span = range(cue.start, cue.end)
            if taken.isdisjoint(span) and (cue.tag != HARMLESS or starts.isdisjoint(span)):
                taken.update(span)
                self.cues += [cue] * (cue.tag != HARMLESS)
        self.cues.sort()

    def status(self, mention: Mention) -> str:
        split = bisect_left(self.cues, mention.end, key=lambda cue: cue.start)
        found, linked = set[str](), False
        for cue in reversed(self.cues[:split]):
            if cue.start >= mention.start:  # among the words that the term skipped, or its own
                found |= {cue.tag.status} if cue.end < mention.end else set()
                continue
            if cue.tag == STOP or self._starts_anew(cue.end, mention.start):
                break
            linked |= cue.tag == LINK
            if self._reaches_on(cue, mention) and (not linked or cue.tag.status == UNCERTAIN):
                found.add(cue.tag.status)
        found |= {
            own.tag.status for own in self.cues[split:][:1] if self._reaches_back(own, mention)
        }
        return next((own for own in (ASIDE, ABSENT, UNCERTAIN) if own in found), PRESENT)

    def _reaches_on(self, cue: Match[Cue], mention: Mention) -> bool:
        if cue.tag.reaches != "object":
            return mention.start - cue.end <= {"back": -1, "word": 0}.get(cue.tag.reaches, _REACH)
        before = [
            own.end for own in self.mentions if cue.end <= own.start and own.end <= mention.start
        ]
        between = self.words[max(before, default=cue.end) : mention.start]
        if not before:
            return {"a", "an", "new", *_JOINS}.isdisjoint(between[1:])
        adds = set(between[1:]) - LEFT - RIGHT - {"the"}
        return bool(between) and between[0] in _JOINS and len(adds) < 2 and not adds & ASSERTING

    def _starts_anew(self, start: int, end: int) -> bool:
        """As in `no mass, small effusion`, and not in `no mass, large effusion or edema`."""
        for at in (at for at in range(start, end) if self.words[at] in _JOINS):
            rest = self.words[at + 1 :]
            item = set(takewhile(lambda word: word not in _JOINS, rest))
            telling = item & ASSERTING - ({"large"} if "," in rest else set())
            # `In the lungs` places a whole list.
            telling -= ARTICLES - {rest[0]}
            if telling and {"or", "nor"}.isdisjoint(rest):
                return True
        return False

    def _reaches_back(self, cue: Match[Cue], mention: Mention) -> bool:
        between = self.words[mention.end : cue.start]
        if between[-1:] == [":"] and len(between) < 4 and cue.tag.status == ABSENT:
            # `Effusion: no fluid`, unless the denial is of something else.
            later = {own.tag[0] for own in self.mentions if own.start > cue.start}
            return not later or mention.tag[0] in later
        if cue.tag.reaches not in ("back", "both") or cue.tag == STOP:
            return False
        joins = [at for at, word in enumerate(between) if word in _JOINS]
        if not joins or joins == [len(between) - 1]:
            return len(between) <= (2 if cue.tag.reaches == "both" else _REACH)
        rest = [*between[joins[0] + 1 :], self.words[cue.start]]
        listed = not {"or", "are", "have", "were"}.isdisjoint(rest)
        listed |= between[joins[-1]] == "and" and {"is", "has", "was", *ARTICLES}.isdisjoint(rest)
        return listed and VERBS.isdisjoint(between[: joins[-1]]) and cue.tag.reaches == "back"

    def side(self, mention: Mention) -> str:
        """That before it in its own phrase or, failing that, the one that places it after."""
        others = [own for own in self.mentions if own.tag[0] != mention.tag[0]]
        start = max((own.end for own in others if own.end <= mention.start), default=0)
        end = min((own.start for own in others if own.start >= mention.end), default=None)
        before = list(self.words[start : mention.end])
        if start and before[0] in _PLACING:  # those words place the finding before
            before = before[
                len(list(takewhile(lambda w: w not in {"and", *_CLAUSE_ENDS}, before))) :
            ]
        before = list(takewhile(lambda word: word not in _CLAUSE_ENDS, reversed(before)))
        after = list(takewhile(lambda w: w not in _CLAUSE_ENDS, self.words[mention.end : end]))
        if end is not None and "and" in after:
            after = after[: len(after) - after[::-1].index("and")]
        elif (
            end is not None
            and self.words[end - 1] not in _CLAUSE_ENDS
            and _PLACING.isdisjoint(after)
        ):
            after = []
        return _side_in(before) or _side_in(after)


def _side_in(words: Sequence[str]) -> str:
    left, right, both = (not own.isdisjoint(words) for own in (LEFT, RIGHT, BOTH))
    return "both" if both or (left and right) else "left" if left else "right" * right
