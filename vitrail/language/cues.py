"""The English words that deny, doubt or set aside a finding, after NegEx and ConText."""

from typing import Literal, NamedTuple

from vitrail.language.terms import Terms

PRESENT, UNCERTAIN, ABSENT = "present", "uncertain", "absent"
ASIDE = "aside"  # past, asked about, or someone else's


class Cue(NamedTuple):
    status: str
    reaches: Literal["on", "back", "both", "nowhere"]


STOP, HARMLESS = Cue(PRESENT, "both"), Cue(PRESENT, "nowhere")
LINK = Cue(PRESENT, "on")  # doubt passes through it, and a denial does not
_SEEN = "seen|identified|visualized|visualised|visible|present|evident|demonstrated|appreciated"
_SEEN += "|noted|detected|apparent|observed|found|suspected|confirmed"
_CHANGE = "change*|increase|decrease|improvement|worsening|progression|growth|difference"
_EXCLUDED = "excluded|ruled"
_CUES = {
    Cue(ABSENT, "on"): (
        "no|not|without|neither|nor|never|isn't|aren't|doesn't|don't|non|denies",
        *("negative for", "free|clear|absence|lack|devoid of", "w / o", "rather than"),
        *("resolution|removal|clearing|clearance of", "resolved|removed", "rules|ruling out"),
    ),
    Cue(ABSENT, "back"): (
        f"not|isn't|aren't {_SEEN}",
        f"not well|clearly|definitely|definitively|currently|convincingly|be {_SEEN}",
        *("no longer", "absent", ": no|none|negative", "unlikely", "ruled out", "excluded"),
        "has|have|had|is|are|was|were|been|now|since|completely|fully resolved|cleared|removed",
        "resolved|cleared|removed .",
    ),
    Cue(UNCERTAIN, "on"): (
        "possibl*|probabl*|question*|suspect*|suspicio*|may|might|could|likely|presum*|perhaps",
        *("equivocal|indeterminate|differential|favor*|favour*|suggest*|query|consider", "?"),
        *("concern*|worrisome for", "cannot|not ... exclude", "cannot|not ... rule out"),
        *("can't exclude", "can't rule out", "difficult|unable to ... exclude", "possibility of"),
    ),
    Cue(UNCERTAIN, "back"): (
        *(f"cannot|not|can't ... {_EXCLUDED}", "cannot|not|can't ... ruled out", "? ."),
        "is|are|remains|also possible|probable|likely|suspected|questioned|favored|suggested",
        *("is|are a possibility|consideration", "may|might|could be present", "be considered"),
        "be a consideration",
    ),
    Cue(UNCERTAIN, "both"): ("versus|vs",),
    Cue(ASIDE, "on"): (
        *("history|hx|risk of", "if", "rule out", "r / o", "to exclude|detect|assess|identify"),
        "evaluate|evaluation|assess|assessment|correlate|screening|sensitive|sensitivity ... for",
        *("mother|father|sister|brother|family", "limited ... detection"),
    ),
    STOP: (
        "but|however|although|though|except|otherwise|whereas|which|aside|apart|besides|despite",
        *(";", "there is|are|remains", "other than"),
    ),
    LINK: ("due|secondary to", "with", "cause|source of"),
    Cue(ASIDE, "back"): (f"may|might not be {_SEEN}",),
    HARMLESS: (
        *(f"no|not|without {_CHANGE}", "not only", "non calcified|displaced|specific|united"),
        *(f"no|not|without significant*|interval|appreciabl*|substantial* {_CHANGE}",),
        *(f"no|without significant|appreciable|substantial interval {_CHANGE}",),
        "not ... resolved|cleared|removed",
        "partial*|incomplete*|nearly|near|almost|largely|mostly resol*|clear*",
        "nearly|near|almost complete* resol*|clear*",
        "partial|incomplete|near resolution|clearing of",
        "near|nearly|almost complete resolution|clearing of",
    ),
}
CUES = Terms((term, cue) for cue, terms in _CUES.items() for term in terms)
# After a comma, one of these starts a statement of its own, unless the list goes on.
ASSERTING = frozenset(
    {"mild", "mildly", "moderate", "severe", "small", "large", "stable", "unchanged", "persistent"}
    | {"minimal", "trace", "new", "left", "right", "bilateral", "the", "a", "an", "heart"}
)
