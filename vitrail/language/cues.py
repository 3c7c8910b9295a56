"""The English words that deny, doubt or set aside a finding, after NegEx and ConText."""

from typing import Literal, NamedTuple

from vitrail.language.terms import Terms

PRESENT, UNCERTAIN, ABSENT = "present", "uncertain", "absent"
ASIDE = "aside"  # past, asked about, or someone else's


class Cue(NamedTuple):
    status: str
    # `object` is the findings that follow at once, and `word` the next word alone.
    reaches: Literal["on", "object", "word", "back", "both", "nowhere"]


STOP, HARMLESS = Cue(PRESENT, "both"), Cue(PRESENT, "nowhere")
LINK = Cue(PRESENT, "on")  # doubt passes through it, and nothing else does
_SEEN = "seen|identified|visualized|visualised|visible|present|evident|demonstrated|appreciated"
_SEEN += "|noted|detected|apparent|observed|found|suspected|confirmed"
_CHANGE = "change|increase|decrease|improvement|worsening|progression|growth|difference|resolution"
_LIKELY = "possible|probable|likely|suspected|questioned|favored|favoured|suggested"
_CUES = {
    Cue(ABSENT, "on"): (
        "no|not|nil|without|neither|nor|never|isn't|aren't|doesn't|don't|denies",
        *("negative for", "free|clear|absence|lack|devoid of", "free from", "w / o"),
        *("rather than", "rules|ruling out"),
    ),
    Cue(ABSENT, "object"): ("resolution|removal|clearing|clearance of", "resolved|removed|absent"),
    Cue(ABSENT, "word"): ("non",),
    Cue(ABSENT, "back"): (
        f"not|isn't|aren't {_SEEN}",
        f"not well|clearly|definitely|definitively|currently|convincingly|be {_SEEN}",
        *("no longer", "is|are|remains absent", "unlikely", "ruled out", "excluded"),
        "has|have|had|is|are|was|were|been|now|since|completely|fully resolved|cleared|removed",
        "resolved|cleared|removed|absent|none|nil|negative|no .|,|;",
        *("? no|none", "there is|are none", "n / a"),
    ),
    Cue(UNCERTAIN, "on"): (
        "possibl*|probabl*|question*|suspect*|suspicio*|may|might|could|likely|presum*|perhaps",
        "equivocal|indeterminate|differential|favor*|favour*|suggest*|query|consider|?",
        *("concern*|worrisome for", "cannot|not ... exclude", "cannot|not ... rule out"),
        *("can't exclude", "can't rule out", "difficult|unable to ... exclude", "possibility of"),
    ),
    Cue(UNCERTAIN, "back"): (
        *("cannot|not|can't ... excluded", "cannot|not|can't ... ruled out", "? ."),
        f"{_LIKELY} .|,|;|but|given|in|at|on",
        *("is|are|be a possibility|consideration", "may|might|could be present", "be considered"),
    ),
    Cue(UNCERTAIN, "both"): ("versus|vs",),
    Cue(ASIDE, "on"): (
        *("history|hx|risk of", "if", "rule out", "r / o", "to exclude|detect|assess|identify"),
        "evaluate|evaluation|assess|assessment|correlate|screening|sensitive|sensitivity ... for",
        *("mother|father|sister|brother|family", "limited ... detection", "may|can miss"),
    ),
    Cue(ASIDE, "back"): (f"may|might not be {_SEEN}",),
    STOP: (
        "but|however|although|though|except|otherwise|whereas|which|aside|apart|besides|despite",
        *(";", "there is|are|remains", "other than", "limited|obscured by"),
    ),
    LINK: ("due|secondary to", "with", "cause|source of"),
    HARMLESS: (
        *(f"no|not|without ... {_CHANGE}", "no|not significant|interval changes", "not only"),
        *("no changes in", "not ... changed|resolved|cleared|removed"),
        f"not {_SEEN} ... prior|previous|previously|earlier|before",
        "partial*|incomplete*|nearly|near|almost|largely|mostly resol*|clear*",
        "nearly|near|almost complete* resol*|clear*",
        "partial|incomplete|near resolution|clearing of",
        "near|nearly|almost complete resolution|clearing of",
    ),
}
CUES = Terms((term, cue) for cue, terms in _CUES.items() for term in terms)
LEFT = frozenset({"left", "l", "lt", "lul", "lll", "lingula", "lingular"})
RIGHT = frozenset({"right", "r", "rt", "rul", "rml", "rll"})
BOTH = frozenset({"bilateral", "bilaterally", "both", "bibasilar", "bibasal", "biapical"})
ARTICLES = frozenset({"the", "a", "an"})
VERBS = frozenset({"is", "are", "was", "were", "persists", "persist", "remains", "remain"})
# After a comma, one of these makes a statement of its own, unless the list goes on.
ASSERTING = (LEFT | RIGHT | BOTH | ARTICLES | {"mild", "mildly", "moderate", "severe", "small"}) | {
    *("large", "stable", "unchanged", "persistent", "persisting", "persists", "remains", "patchy"),
    *("minimal", "trace", "new", "heart"),
}
