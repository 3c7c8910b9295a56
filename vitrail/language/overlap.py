"""Word overlap between a draft and its reference, as sums that can be resampled."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from vitrail.language.words import words_of
from vitrail.stats.scored import Floats

_ORDERS = (1, 2, 3, 4)
TERMS = 4 + 2 * len(_ORDERS)


@lru_cache(maxsize=100_000)
def overlap(draft: str, reference: str) -> tuple[float, ...]:
    """ROUGE-L, 1, both lengths, and for each order the n-grams that match and that there are."""
    if not (theirs := words_of(reference)):
        return (0,) * TERMS
    own = words_of(draft)
    matched = [(_grams(own, n) & _grams(theirs, n)).total() for n in _ORDERS]
    rouge = 2 * _longest_common(own, theirs) / (len(own) + len(theirs))
    return rouge, 1, len(own), len(theirs), *matched, *(max(0, len(own) - n + 1) for n in _ORDERS)


@np.errstate(invalid="ignore", divide="ignore")
def overlap_metrics(sums: Floats) -> dict[str, Floats]:
    """Corpus BLEU-4 without smoothing, and the mean ROUGE-L F1."""
    (rouge, count, own, theirs), (matched, possible) = sums[:4], np.split(sums[4:], 2)
    precision = np.log(np.where(matched > 0, matched / possible, 0)).mean(axis=0)
    return {"bleu": np.exp(precision + np.minimum(0, 1 - theirs / own)), "rouge_l": rouge / count}


def _grams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[n:] for n in range(order)), strict=False))


def _longest_common(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of a subsequence, with one bit for each word of `first` (Hyyrö, 2004)."""
    places: dict[str, int] = {}
    for place, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << place
    row = full = (1 << len(first)) - 1
    for word in second:
        hits = row & places.get(word, 0)
        row = ((row + hits) | (row - hits)) & full
    return len(first) - row.bit_count()
