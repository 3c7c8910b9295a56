"""Split a report into its sections, and keep those that say what the image shows."""

import re

FINDINGS, IMPRESSION, OTHER, UNNAMED = "findings", "impression", "other", "unnamed"
_HEADINGS = {
    FINDINGS: r"findings?(?: ?(?:and|&|/) ?impressions?)?|observations?|report|description",
    IMPRESSION: r"impressions?|conclusions?|summary|opinion|interpretation|addendum",
    OTHER: r"(?:clinical |medical |patient |relevant )?"
    r"(?:indications?|history|information|details|question)|clinical|comparisons?(?: stud\w+)?|"
    r"priors?|technique|exam(?:ination)?|study|procedure|reason(?: for [\w ]{1,24})?|"
    r"(?:underlying )?medical condition|admitting diagnosis|recommendations?(?:\(s\))?|"
    r"notification|wet read|signature",
}
_ANY = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _HEADINGS.items())
# It starts a line or a sentence, or is in capitals. Alone on its line it needs no colon.
_HEADING = re.compile(
    rf"(?:^|(?<=[.;] )|\b(?=[A-Z]{{4}}))(?i:{_ANY})(?: ?:|(?= ?$)(?<![a-z] )(?=\n))", re.MULTILINE
)
_BANNER = re.compile(r"(?im)^(?:final (?:report|addendum)|[-_=*]{5,})$")
_JOINERS = ("of", "or", "and", "nor", "no", "for", "with", "without", "the", "to", "by")
# Lists often have no full stops, and wrapped lines go on in small letters.
_NEW_ITEM = re.compile(
    r"(?<![.,:;\n])"
    + "".join(rf"(?<!\b{word})" for word in _JOINERS)
    + r"\n(?=\n|[A-Z][a-z]|NO |[-*•] ?\w|\d{1,2}[.)] )"
)
_BULLET = re.compile(r"(?:^|(?<=[.:]\s))(?:\d{1,2}[.)] |[-*•] ?(?=[^\W\d]))", re.MULTILINE)


def sections_of(report: str) -> list[tuple[str, str]]:
    """Each one's sort and text. A section about other things than the image is one paragraph."""
    report = "\n".join(" ".join(line.split()) for line in report.splitlines())
    report, found = _BANNER.sub("", report), []
    headings = list(_HEADING.finditer(report))
    ends = [*(own.start() for own in headings), len(report)]
    for heading, end in zip(headings, ends[1:], strict=True):
        sort, body = str(heading.lastgroup), report[heading.end() : end].strip()
        first, _, rest = body.partition("\n\n") if sort == OTHER else (body, "", "")
        found += [(sort, first), (UNNAMED, rest)]
    # What stands before the findings' own heading is a letterhead.
    opening = OTHER if any(sort == FINDINGS for sort, _ in found) else UNNAMED
    return [own for own in [(opening, report[: ends[0]].strip()), *found] if own[1]]


def observed(report: str) -> str:
    """The findings and the impression, as one paragraph."""
    sections = sections_of(report)
    unwanted = {OTHER, UNNAMED} if any(sort == FINDINGS for sort, _ in sections) else {OTHER}
    parts = (_NEW_ITEM.sub(".\n", text) for sort, text in sections if sort not in unwanted)
    parts = (" ".join(_BULLET.sub("", text).split()) for text in parts)
    return " ".join(own if own[-1] in ".!?" else f"{own}." for own in parts if own)
