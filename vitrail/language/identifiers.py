"""Take identifiers out of a report."""

import re
from collections.abc import Collection

from vitrail.language.words import GAP

_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_NAME = r"(?:[A-ZÀ-Þ]\. ?){0,3}[A-ZÀ-Þ][\w'-]{1,40}"
_NAMES = rf"(?:(?:van|von|de|der|di|al) ){{0,2}}{_NAME}(?: {_NAME}){{0,2}}"
_TITLE = r"(?i:drs?|mrs?|ms|miss|prof|doctor|nurse)"
# To the end of the sentence. The stop after a title or an initial does not end it.
_REST = rf"(?:\b(?:{_TITLE}|[A-Za-z])\.|\.(?=\w)|[^.]){{1,200}}"
_TOLD = (
    r"(?:discussed|reviewed) with|(?:communicated|relayed|reported|conveyed|phoned|called) to|"
    r"(?:signed|dictated|approved|verified|read|reported|reviewed|transcribed|referred) by"
)
_FIELDS = r"(?:patient )?name|patient|pt|radiologist|physician|attending|resident|address|signed"
_KEPT_BEFORE = re.compile(rf"\b((?i:(?:{_TOLD}):?|(?:{_FIELDS}) ?:) ?){_REST}")
_IDENTIFIER = re.compile(
    "|".join(
        (
            r"\bX{3,}\b|\[\*\*[^\]]{0,100}\*\*\]|_{3,}",  # the marks of earlier de-identification
            r"\b[\w.+-]{1,64}@[\w.-]{1,100}\w|\b(?:https?://|www\.)\S{0,300}\w",
            rf"\b{_TITLE}\b\.? ?{_NAMES}|\b{_NAMES},? (?:M\.?D|D\.O|RN|NP|PhD|FRCR|MBBS)\b",
            r"\b[A-Za-z]{2,40}\^[A-Za-z^]{1,80}",
            rf"\b(?:St\.? )?(?:{_NAME} ){{1,4}}(?:Hospital|Clinic|Medical Cent(?:er|re))\b",
            rf"\b\d{{1,5}} (?:{_NAME} ){{1,3}}(?:Street|St|Road|Rd|Avenue|Ave|Lane|Drive)\b",
            r"\b(?i:mrn|ssn|nhs|accession|acc|id)\b[\W_]{0,3}(?i:no|number)?\W{0,3}[\w-]{0,9}\d[\w-]*",
            r"(?:\+\d{1,3} ?)?(?:\(\d{2,5}\) ?|\b)\d{2,4}[-. ]\d{2,4}[-. ]\d{4}\b",
            r"\(\d{3}\) ?\d{3}[-. ]\d{4}\b|\b\d{3}-\d{4}\b|\b[A-Za-z-]{0,9}\d{5}[\w-]*",
            r"\b\d{1,4}([/.-])\d{1,2}\1\d{2,4}\b|\b\d{1,2}/\d{4}\b|\b\d{1,2}:\d\d\b",
            rf"\b{_DAY}(?: of |[ -]){_MONTH}(?:,?[ -]\d{{4}}|-\d\d)?",
            rf"\b{_MONTH} (?:\d{{4}}|{_DAY}(?:,? \d{{4}})?)\b",
            r"\b(?:9\d|1[01]\d)(?=[ -]?(?i:years?\b|yrs?\b|y/?o\b))|(?<=aged )(?:9\d|1[01]\d)\b",
        )
    )
)
_GAPS = re.compile(rf"{GAP}(?: ?{GAP})+")
_PIECE = re.compile(r"[^\W_]+")


def redacted(text: str, known: Collection[str] = ()) -> str:
    """`known` has the patient's own names and numbers, which no pattern need recognise."""
    text = _IDENTIFIER.sub(GAP, _KEPT_BEFORE.sub(rf"\1{GAP}", text))
    if pieces := {own.casefold() for cell in known for own in _PIECE.findall(cell) if len(own) > 2}:
        # A name in small letters is taken for the word: Mr Small may have a small effusion.
        text = _PIECE.sub(
            lambda own: GAP if own[0].casefold() in pieces and not _is_word(own[0]) else own[0],
            text,
        )
    return _GAPS.sub(GAP, text)


def _is_word(piece: str) -> bool:
    return piece.isalpha() and piece.islower()
