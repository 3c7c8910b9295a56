"""Take identifiers out of a report, and leave every word that a finding may rest on."""

import re
import unicodedata
from collections.abc import Callable, Collection

from vitrail.language.words import GAP

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_DAY, _OLD = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:9\d|1[01]\d)"
_PATTERNS = re.compile(
    "|".join(
        (
            r"\bx{3,}\b|\[\*\*[^\]]{0,100}\*\*\]|_{3,}",  # the marks of earlier de-identification
            r"\b[\w.+-]{1,64}@[\w.-]{1,100}\w|\b(?:https?://|www\.)\S{0,300}\w",
            r"\b[a-z]{2,40}\^[a-z^]{1,80}|(?-i:\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b)",
            r"\b(?:(?:mrn|ssn|nhs|accession|acc|id)\b\W{0,2}(?:no|number)?|mr ?#|"
            r"(?:hospital|record|patient) (?:no|number))\W{0,3}[\w-]{0,9}\d[\w-]*(?: \d{3,})*",
            r"(?:\+\d{1,3} ?)?(?:\(\d{2,5}\) ?|\b)\d{2,4}[-. ]\d{2,4}[-. ]\d{4}\b",
            r"\(\d{3}\) ?\d{3}[-. ]\d{4}\b|\b\d{3}-\d{4}\b|\b[a-z-]{0,9}\d{5}[\w-]*",
            r"\b\d{1,4}([/.-])\d{1,2}\1\d{2,4}(?:t[\d:.]+\dz?)?\b|\b\d{1,2}/\d{4}\b",
            r"(?:(?<=\bon )|(?<=\bfrom )|(?<=\bsince )|(?<=\bdated ))\d{1,2}/\d{1,2}\b",
            r"\b\d{1,2}(?::\d\d){1,2}(?: ?[ap]m)?\b|\b\d{1,2}(?:\.\d\d)? ?[ap]m\b|\b\d{4} ?hrs\b",
            rf"\b{_DAY}(?: of |[ /-])?{_MONTH}(?:,?[ /-]?\d{{4}}|[/-]?\d\d\b|(?<!may))",
            rf"\b{_MONTH}\.?[ /-](?:\d{{4}}|{_DAY}(?:,?[ /-]\d{{4}})?)\b",
            rf"\b{_OLD}(?=[ -]?(?:years?\b|yrs?\b|y[/.]?o\b)|[fm]\b)",
            rf"(?:(?<=\baged )|(?<=\bage )|(?<=\bage: )){_OLD}\b",
        )
    ),
    re.IGNORECASE,
)
_TITLE = r"(?i:drs?|prof|doctor|mrs)\b\.? ?|(?:Mr|Ms|Miss|Nurse)\b\.? |M[RS]\. (?=[A-Z]{2})"
_TOLD = (
    r"(?:discussed|reviewed)(?: \w+){0,3}? with|d/w|"
    r"(?:communicated|relayed|reported|conveyed|phoned|called)(?: \w+){0,3}? to|"
    r"(?:signed|dictated|approved|verified|read|reported|reviewed|transcribed|referred) by:?|"
    r"(?:name|patient|pt|radiologist|physician|attending|resident|signed) ?:"
)
_BEFORE_NAME = re.compile(rf"\b(?:(?P<title>{_TITLE})|(?i:{_TOLD}) ?)")
_AFTER_NAME = re.compile(
    r",? (?:M\.?D|D\.O|RN|NP|PhD|FRCR|MBBS|(?=[A-Z])(?i:hospital|clinic|infirmary|street|road|"
    r"avenue|lane|medical cent(?:er|re)))\b"
)
_PIECE = re.compile(r"[^\W\d_][\w'\N{RIGHT SINGLE QUOTATION MARK}-]*")
_NEXT = re.compile(rf"(?:(?:van|von|de|der|di|la|al|and) )*({_PIECE.pattern})(?:(?<!\w\w)\.)?,? ?")
_LAST = re.compile(rf"(\d+|{_PIECE.pattern})(?:(?<!\w\w)\.)? ?$")
_GAPS = re.compile(rf"{GAP}(?:,? ?{GAP})+")
_LONGEST_NAME = 4  # words
_FUNCTION_WORDS = frozenset(
    {"at", "on", "in", "by", "as", "who", "was", "via", "and", "per", "from", "this", "outside"}
)

IsClinical = Callable[[str], bool]


def redacted(text: str, is_clinical: IsClinical, known: Collection[str] = ()) -> str:
    """`known` has the patient's own names and numbers, which no pattern need recognise."""

    def is_name(word: str) -> bool:
        plain = word.lower()
        return len(word) == 1 or not (plain in _FUNCTION_WORDS or is_clinical(plain))

    for cell in known:
        if len(cell) > 3 and (any(map(str.isdigit, cell)) or " " in cell):
            text = (
                re.sub(rf"(?i)(?<!\w){re.escape(cell)}(?!\w)", GAP, text)
                if _bare(cell) in _bare(text)
                else text
            )
    names = {
        _bare(own)
        for cell in known
        if not any(map(str.isdigit, cell))
        for own in _PIECE.findall(cell)
    }
    if names := {own for own in names if len(own) > 1 and is_name(own)}:
        text = _PIECE.sub(lambda own: GAP if _bare(own[0]) in names else own[0], text)
    spans = [_name_after(text, own, is_name) for own in _BEFORE_NAME.finditer(text)]
    spans += [_name_before(text, own, is_name) for own in _AFTER_NAME.finditer(text)]
    parts, at = [], 0
    for start, end in sorted(own for own in spans if own[0] < own[1]):
        parts += [text[at:start], GAP]
        at = max(at, end)
    return _GAPS.sub(GAP, _PATTERNS.sub(GAP, "".join(parts) + text[at:]))


def _bare(text: str) -> str:
    """`José` and `JOSE` are one name."""
    if text.isascii():
        return text.lower()
    return "".join(
        own
        for own in unicodedata.normalize("NFKD", text.casefold())
        if not unicodedata.combining(own)
    )


def _name_after(text: str, cue: re.Match[str], is_name: IsClinical) -> tuple[int, int]:
    at = end = cue.end()
    for place in range(_LONGEST_NAME):
        if not (word := _NEXT.match(text, at)):
            break
        # Dr Small is a name, and so is Dr smith.
        titled = cue["title"] and not place and (word[1].istitle() or is_name(word[1]))
        if not (titled or (word[1][0].isupper() and is_name(word[1]))):
            break
        at, end = word.end(), word.end(1)
    return cue.start() if cue["title"] and end > cue.end() else cue.end(), end


def _name_before(text: str, cue: re.Match[str], is_name: IsClinical) -> tuple[int, int]:
    start = cue.start()
    for _ in range(_LONGEST_NAME):
        word = _LAST.search(text, max(0, start - 50), start)
        if not (word and not word[1][0].islower() and is_name(word[1])):
            break
        start = word.start()
    return start, cue.end() if start < cue.start() else start
