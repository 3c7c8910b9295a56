"""Split a report into its sections, and keep those that say what the image shows."""

import re
from collections.abc import Iterator

FINDINGS, IMPRESSION, UNNAMED = "findings", "impression", "unnamed"
CONTEXT, METHOD = "context", "method"  # about the patient, and about the examination
_HEADINGS = {
    FINDINGS: r"findings?(?: ?(?:and|&|/) ?impressions?)?|observations?",
    IMPRESSION: r"(?:final )?(?:impressions?|conclusions?|summary|opinion|interpretation|report)|"
    r"(?:final )?addendum\b.{0,60}?",
    CONTEXT: r"clinical(?: \w+){0,2}|(?:\w+ )?(?:indications?|history)|reason(?: for [\w ]{1,24})?|"
    r"(?:underlying )?medical condition|admitting diagnosis|recommendations?(?:\(s\))?|"
    r"notification|wet read|signature",
    METHOD: r"comparisons?(?: \w+)?|priors?|technique|exam(?:ination)?|study|procedure",
}
_ANY = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _HEADINGS.items())
_HEADING = re.compile(rf"(?i)(?:{_ANY})(?: ?:(?!\d\d)| - |$) ?")
_LABEL = re.compile(r"[^\W\d][\w ,/&()-]{1,40}:")
_BULLET = re.compile(r"(?:\d{1,2}[.)] |[-*•\N{EN DASH}] ?(?=[^\W\d]))")
_DECORATION = re.compile(r"^[*=#_-]{2,}(?<!^___) ?| ?[*=#-]{2,}$")
# Within a line: after a sentence, before a numbered item, or before a main heading in capitals.
_BREAK = re.compile(r"(?<=[.;])(?<!^\d\.)(?<!^\d\d\.) | (?=\d\) )|(?<=[^A-Z ]) (?=[A-Z]{8,}:)")
_UNFINISHED = re.compile(
    r"(?i)(?:,|\b(?:of|or|and|nor|for|with|without|the|a|an|to|by|in|is|are|not|prior|previous|"
    r"(?<!: )no))$"
)
_FULL_LINE = 50  # characters; a shorter one was not wrapped
_PLACEHOLDER = re.compile(
    r"(?i)(?:(?:final )?report )?(?:is )?(?:pending|to follow|awaited|not (?:yet )?available|"
    r"cancell?ed|in progress|unreported|not reported|no report)\W*"
)


def _items(report: str) -> Iterator[str]:
    """Lines, with wrapped ones joined. A blank one is a break between paragraphs."""
    item = before = ""
    for raw in [*report.splitlines(), ""]:
        line = _DECORATION.sub("", " ".join(raw.split()))
        opens = _BULLET.match(line) or _LABEL.match(line) or _HEADING.fullmatch(line)
        wrapped = len(before) >= _FULL_LINE and not (line[:1].isupper() and line[1:2].islower())
        wrapped |= line[:1].islower() and not item.islower() and not _HEADING.fullmatch(item)
        goes_on = _UNFINISHED.search(before[-12:]) and not _HEADING.fullmatch(item[-80:])
        if item and line and (goes_on or (wrapped and not opens and before[-1] != ".")):
            item += f" {line}"
        else:
            yield item
            item = line
        before = line


def sections_of(report: str) -> list[tuple[str, str]]:
    """Each statement, with the sort of section that it is in.

    Context ends with its line, and method with its sentence, so neither swallows a finding.
    """
    found, outer, sort = list[tuple[str, str]](), UNNAMED, UNNAMED
    waiting = False  # a heading has had no text yet
    for item in _items(report):
        sort = sort if waiting else outer
        for part in filter(None, _BREAK.split(item)):
            text = part[bullet.end() :] if (bullet := _BULLET.match(part)) else part
            if bullet:
                _end_last(found)
            while text and (heading := _HEADING.match(text)):
                sort, text, waiting = str(heading.lastgroup), text[heading.end() :], True
                if heading[0].lower().startswith("final report"):
                    sort = outer = UNNAMED
                outer = outer if sort in (CONTEXT, METHOD) else sort
            if text and not re.fullmatch(r"\d{1,2}[.)]", text):
                found.append((sort, text))
                sort, waiting = outer if sort == METHOD else sort, False
        _end_last(found)
    return found


def _end_last(statements: list[tuple[str, str]]) -> None:
    if statements and statements[-1][1][-1] not in ".!?:":
        sort, text = statements.pop()
        statements.append((sort, f"{text.rstrip(';,')}."))


def observed(report: str) -> str:
    """The findings and the impression, as one paragraph."""
    sections = sections_of(report)
    # Before the findings' own heading, text with none is a letterhead.
    kept = {FINDINGS, IMPRESSION, *[UNNAMED] * all(sort != FINDINGS for sort, _ in sections)}
    text = " ".join(text for sort, text in sections if sort in kept)
    return "" if _PLACEHOLDER.fullmatch(text) else text
