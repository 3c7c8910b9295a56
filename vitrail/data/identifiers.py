"""Recognise columns that could identify a person, by their names and by their cells."""

import re

import pandas as pd

from vitrail.data.groups import blank, holds_dates
from vitrail.data.names import words

NAMES, CONTACTS, NUMBERS = "names of people", "contact details", "record numbers"
BIRTHS, PLACES, DATES, PROSE = "dates of birth", "postcodes", "exact dates", "free text"
DIRECT = (NAMES, CONTACTS, NUMBERS, BIRTHS)

_PEOPLE = {"patient", "pt", "person", "subject", "physician", "doctor", "operators", "radiologist"}
_PEOPLE |= {"referrer", "reader", "clinician", "consultant", "operator", "surgeon", "annotator"}
_NAME_PARTS = {"first", "last", "given", "family", "full", "middle", "maiden"}
_TELLING_WORDS = {
    NAMES: {"surname", "forename", "firstname", "lastname", "fullname", "patientname", "initials"},
    CONTACTS: {"phone", "telephone", "tel", "fax", "email", "mail", "address", "street"},
    NUMBERS: {"mrn", "ssn", "nhs", "accession", "passport", "uid"},
    BIRTHS: {"dob", "birthdate", "birthday", "dateofbirth"},
    PLACES: {"zip", "zipcode", "postcode", "postal"},
}
_TELLING_PAIRS = {
    NUMBERS: [{"medical", "record"}, {"social", "security"}, {"national", "id"}]
    + [{holder, number} for holder in ("insurance", "hospital") for number in ("number", "no")],
    BIRTHS: [{"birth", "date"}],
}
# Found anywhere in a cell, so also in a note.
_TELLING_TEXT = {
    CONTACTS: r"[\w.+-]@[\w-]+\.[a-z]{2}|(?:\(\d{3}\) ?|\b\d{3}[-.])\d{3}[-.]\d{4}\b|\+\d[\d ]{9,}",
    NUMBERS: r"\b\d{3}-\d\d-\d{4}\b|\b(?i:mrn|ssn)\W{0,3}\d{4}",
    NAMES: r"[A-Za-z]{2}\^[A-Za-z]{2}|\b(?:Mrs?|Ms|Dr)\.? [A-Z][a-z]",
}
_FULL_NAME = re.compile(r"[^\W\d_][^\W\d_A-Z'-]+,?(?: [A-Z]\.)? [A-Z](?:[^\W\d_]|['-])+")


def identifying(column: str, cells: pd.Series) -> str | None:
    """What sort of identifier the column seems to hold, if any."""
    named, distinct = words(column), cells.drop_duplicates()
    # A few thousand show what a column is, but one address in the notes must be found too.
    sample = distinct.sort_values()[:: 1 + len(distinct) // 2000]
    sample = sample[~blank(sample, [])]
    if len(sample) < 2:
        return None
    if "name" in named and (named == {"name"} or named & (_PEOPLE | _NAME_PARTS)):
        if sample.str.contains(r"\d").mean() < 0.5:  # or it names files
            return NAMES
        if named & _PEOPLE:
            return NUMBERS
    for sort, telling in _TELLING_WORDS.items():
        if named & telling or any(pair <= named for pair in _TELLING_PAIRS.get(sort, [])):
            return sort if len(sample) > 2 else None  # `has_phone` is a yes or no
    for sort, pattern in _TELLING_TEXT.items():
        if distinct.str.contains(pattern).any():
            return sort
    looks_like_names = sample.map(_FULL_NAME.fullmatch).notna().mean() > 0.7
    if looks_like_names and (
        (named and named <= _PEOPLE) or len(distinct) > max(20, len(cells) / 10)
    ):
        return NAMES
    if holds_dates(column, sample):
        return DATES
    return PROSE if len(sample) > 20 and sample.str.count(" ").median() >= 8 else None
