"""Screen a generated report before anyone reads it."""

from collections.abc import Collection
from dataclasses import dataclass

from vitrail.files import Json
from vitrail.language.extraction import extractor_of, stated
from vitrail.language.terms import Terms, plain_words
from vitrail.language.words import GAP, sentences_of

DRAFT = "DRAFT, written by a model and not checked by a person."
_OFFENSIVE = (
    "fuck*|shit*|bullshit|bitch*|bastard*|asshole*|arsehole*|cunt*|damn*|crap|crappy|pissed",
    "idiot*|stupid*|moron*|imbecil*|retard|retarded|dumb|ugly|disgusting|filthy|lazy|liar|freak",
    "crazy|lunatic|psycho|hysterical|junkie*|druggie*|drunkard|whore*|slut*|cripple|gomer|malinger*",
    "nigg*|faggot*|tranny|chink|spic|kike|wetback*|mongoloid|negroid",
    *("drug seek*", "frequent flyer|flier", "fat man|woman|lady|patient", "train wreck"),
)
_MEDICAL = Terms([("crazy paving", True)])
# It sees one study, at a low resolution and with no ruler.
_UNKNOWABLE = Terms(
    [
        (
            "unchanged|stable|prior|previous*|interval|compared|again|persist*|redemonstrat*",
            "prior",
        ),
        ("improved|improving|worsened|worsening|resolved|resolving|new|since", "prior"),
        ("mm|cm|millimet*|centimet*", "size"),
    ]
)
_NOTES = {
    "prior": "it compares with an earlier study, which the model has not seen",
    "size": "it gives a size, which the model cannot measure",
}


@dataclass(frozen=True)
class Screened:
    text: str
    findings: list[str]
    flags: list[str]  # why it is not to be relied on
    notes: list[str]  # what else a reader must mend


class Screen:
    def __init__(self, vocabulary: Json) -> None:
        self._extract = extractor_of(vocabulary)
        self._offensive = Terms((term, True) for term in (*_OFFENSIVE, *vocabulary["offensive"]))

    def is_offensive(self, sentence: str) -> bool:
        words = plain_words(sentence)
        medical = {own.start for own in _MEDICAL.find(words)}
        return any(own.start not in medical for own in self._offensive.find(words))

    def __call__(
        self, text: str, supported: Collection[str], expected: Collection[str], whole: bool = True
    ) -> Screened:
        """An unsupported finding is flagged and stays: without it, a draft would read as normal."""
        sentences = list(dict.fromkeys(sentences_of(text)))
        kept = [own for own in sentences if not self.is_offensive(own)]
        findings = stated(self._extract(text := " ".join(kept)))
        denied = self._extract.contradicted(text)
        flags = [
            f"{name} is not supported by the image" for name in findings if name not in supported
        ]
        flags += [f"{name} is likely, and omitted" for name in expected if name not in findings]
        flags += [f"{name} is both stated and denied" for name in findings if name in denied]
        flags += ["offensive text was removed"] * (len(kept) < len(sentences))
        flags += ["it is incomplete"] * (not (whole and kept))
        notes = {_NOTES[own.tag] for own in _UNKNOWABLE.find(plain_words(text))}
        return Screened(text, findings, flags, sorted(notes) + ["it has gaps"] * (GAP in text))
