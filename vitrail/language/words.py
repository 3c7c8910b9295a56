"""Sentences and words, and the closed set of words that a model may write."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

GAP = "___"  # where an identifier or a rare word stood
LEAST_PATIENTS = 5  # whose reports have a word, before a bundle may
PAD, START, END, BLANK = range(4)
_WORD = re.compile(r"___|\d+(?:\.\d+)?|[^\W\d_]+(?:'[^\W\d_]+)?|[.,;:?/%()-]")
_SENTENCE_END = re.compile(
    r"(?<=[.!])(?<!\bvs\.)(?<!\be\.g\.)(?<!\bi\.e\.)(?:\s+|(?=[A-Z][A-Za-z]))"
)


def sentences_of(text: str) -> list[str]:
    return [own for own in _SENTENCE_END.split(text) if any(map(str.isalpha, own))]


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def written(words: Iterable[str]) -> str:
    text = re.sub(r" (?=[.,;:?/%)-])|(?<=[(/-]) ", "", " ".join(words))
    return re.sub(r"(?:^|(?<=\. ))\w", lambda letter: letter[0].upper(), text)


@dataclass(frozen=True)
class Lexicon:
    words: Sequence[str]

    @classmethod
    def fit(cls, texts: Iterable[str], patients: Iterable[object]) -> "Lexicon":
        by_patient: dict[object, set[str]] = {}
        for text, patient in zip(texts, patients, strict=True):
            by_patient.setdefault(patient, set()).update(words_of(text))
        counts = Counter(word for own in by_patient.values() for word in own)
        common = sorted(w for w, n in counts.items() if n >= LEAST_PATIENTS and w != GAP)
        return cls(["<pad>", "<start>", "<end>", GAP, *common])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def encode(self, text: str) -> list[int]:
        return [START, *(self._places.get(word, BLANK) for word in words_of(text)), END]

    def decode(self, places: Iterable[int]) -> str:
        return written(self.words[place] for place in places if place >= BLANK)
