import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from reported import FINDINGS, report_of

from vitrail.language.extraction import extractor_of, stated
from vitrail.language.graph import links_between, pairs_in
from vitrail.language.identifiers import redacted as redact
from vitrail.language.overlap import overlap, overlap_metrics
from vitrail.language.rewards import factual_reward
from vitrail.language.screening import Screen
from vitrail.language.sections import observed
from vitrail.language.words import Lexicon, words_of
from vitrail.problem.vocabulary import Vocabulary

CHEST = Vocabulary(extends="chest").whole
extract = extractor_of(CHEST)
EFFUSION = "pleural effusion"


def redacted(text, known=()):
    return redact(text, extract.is_clinical, known)


def signs(report):
    """As `+left nodule`, `?nodule` or `-nodule`."""
    marks = {"present": "+", "uncertain": "?", "absent": "-"}
    facts = extract(redacted(observed(report)))
    return {
        f"{marks[own.status]}{own.side} {k}".replace("+ ", "+")
        .replace("? ", "?")
        .replace("- ", "-")
        for k, own in facts.items()
    }


@pytest.mark.parametrize(
    ("report", "wanted"),
    [
        ("Lungs: No focal consolidation.", "-consolidation"),
        ("Pleural effusion: no effusion.", f"-{EFFUSION}"),
        ("Pneumothorax - none.", "-pneumothorax"),
        ("Pneumothorax? No.", "-pneumothorax"),
        ("Lines/tubes: There are none.", "-tube"),
        ("Nil consolidation or mass.", "-consolidation, -mass"),
        (
            "FINDINGS: COMPARED TO THE PRIOR\nSTUDY\nTHERE IS A RIGHT PNEUMOTHORAX.",
            "+right pneumothorax",
        ),
        ("Compared with the previous\nexamination: new mass.", "+mass"),
        ("A MASS. NO OTHER FINDINGS\nEND", "+mass"),
        ("HISTORY: Mass.\nCOMPARISON: None.\nA nodule.\nIMPRESSION: As above.", "+nodule"),
        ("FINDINGS:\nComparison: 1/2/2020\nLungs: A nodule.", "+nodule"),
        ("Indication: mass\nPA AND LATERAL: A nodule.", "+nodule"),
        ("IMPRESSION:\n1. Recommendation: CT.\n2. A nodule.", "+nodule"),
        ("FINDINGS:\n- Technique: AP\n- A nodule", "+nodule"),
        ("HISTORY:\nKnown mass\n\nFINDINGS\nA nodule", "+nodule"),
        ("FINAL ADDENDUM\n A mass.\n ______\n FINAL REPORT\n FINDINGS: No mass.", "+mass"),
        ("Addendum by Dr Li on 1/2/20: A mass.\nFINDINGS: Clear.", "+mass"),
        ("A mass.\nCRITICAL FINDING: Called.", "+mass"),
        ("CLINICAL FINDINGS: known mass.\nREPORT: A nodule.", "+nodule"),
        ("Communicated to Dr. Lee at 10:30: right pneumothorax.", "+right pneumothorax"),
        ("When reviewed with the prior CT, a new mass.", "+mass"),
        ("PATIENT: JOHN DOE\nLARGE NODULE.", "+nodule"),
        ("Known MS. No pneumothorax.", "-pneumothorax"),
        ("S/P MR WITH PULMONARY EDEMA.", "+pulmonary edema"),
        ("NO PNEUMOTHORAX\nCARDIOMEGALY", "-pneumothorax, +cardiomegaly"),
        ("1) no mass 2) a nodule", "-mass, +nodule"),
        ("NODULE: Large\nMASS: No", "+nodule, -mass"),
        ("NO MASS.LARGE NODULE.", "-mass, +nodule"),
        ("A nodule persists and the mass has resolved.", "+nodule, -mass"),
        ("The nodule and the mass have resolved.", "-nodule, -mass"),
        ("Pneumothorax and absent lung markings.", "+pneumothorax"),
        ("A mass not seen on the prior study.", "+mass"),
        ("Following removal of the tube a pneumothorax is seen.", "-tube, +pneumothorax"),
        ("Removal of the tube and catheter.", "-tube, -catheter"),
        ("Resolved pneumothorax and persisting mass.", "-pneumothorax, +mass"),
        ("No evidence of change in the mass.", "+mass"),
        ("No degenerative change in the spine.", "-degenerative change"),
        ("Non-tension pneumothorax.", "+pneumothorax"),
        ("No mass, cardiomegaly is stable.", "-mass, +cardiomegaly"),
        ("No pneumonia, large mass, nodule.", "-pneumonia, -mass, -nodule"),
        ("History of pneumonia with a new mass.", "+mass"),
        ("Large hiatal hernia behind the heart.", "+hiatal hernia"),
        ("Opacity is likely atelectasis.", "+opacity, ?atelectasis"),
        ("Right pneumothorax with shift to the left.", "+right pneumothorax"),
        ("A mass on the right with atelectasis.", "+right mass, +atelectasis"),
        ("Mass on the left and nodule on the right.", "+left mass, +right nodule"),
        ("RLL consolidation, left lung is clear.", "+right consolidation"),
        ("No pneumothorax or pleural effusion.", f"-pneumothorax, -{EFFUSION}"),
        ("No mass, large effusion or edema.", f"-mass, -{EFFUSION}, -pulmonary edema"),
        ("No pneumothorax, small left effusion.", f"-pneumothorax, +left {EFFUSION}"),
        ("No pneumothorax but a right nodule.", "-pneumothorax, +right nodule"),
        ("Pneumothorax is not seen.", "-pneumothorax"),
        ("Pneumothorax: None.", "-pneumothorax"),
        ("The effusion has resolved.", f"-{EFFUSION}"),
        ("The effusion has not resolved.", f"+{EFFUSION}"),
        ("The effusion has nearly resolved.", f"+{EFFUSION}"),
        ("No change in the left effusion.", f"+left {EFFUSION}"),
        ("No significant interval change in the nodule.", "+nodule"),
        ("Non-displaced rib fracture.", "+fracture"),
        ("Pneumonia cannot be excluded.", "?pneumonia"),
        ("Pneumonia is not excluded.", "?pneumonia"),
        ("Cannot rule out pneumonia.", "?pneumonia"),
        ("Atelectasis versus scarring.", "?atelectasis, ?scarring"),
        ("An opacity, which may be due to atelectasis.", "+opacity, ?atelectasis"),
        ("No opacity to suggest pneumonia.", "-opacity, -pneumonia"),
        ("The heart is mildly enlarged.", "+cardiomegaly"),
        ("The heart is not enlarged.", "-cardiomegaly"),
        ("Heart size normal and the arteries enlarged.", "-cardiomegaly"),
        ("A pericardial effusion.", ""),
        ("History of tuberculosis. Evaluate for pneumonia.", ""),
        ("No large effusion. Trace effusion on the right.", f"+right {EFFUSION}"),
        ("Left effusion and right pneumothorax.", f"+left {EFFUSION}, +right pneumothorax"),
        ("Left effusion. Right effusion.", f"+both {EFFUSION}"),
        ("No effusion\nCardiomegaly", f"-{EFFUSION}, +cardiomegaly"),
        ("- no effusion\r\n- cardiomegaly", f"-{EFFUSION}, +cardiomegaly"),
        ("THERE IS NO EVIDENCE OF\nPNEUMONIA.", "-pneumonia"),
        ("INDICATION: Known nodule.\nFINDINGS: No effusion.", f"-{EFFUSION}"),
        ("History: pneumonia. Findings: clear. Impression: 1. Cardiomegaly", "+cardiomegaly"),
        (" FINAL REPORT\n HISTORY:  pneumonia\n \n A left\n nodule.", "+left nodule"),
    ],
)
def test_a_finding_has_the_status_and_side_that_a_reader_gives_it(report, wanted):
    assert signs(report) == set(filter(None, wanted.split(", ")))


def test_generated_reports_give_back_what_was_drawn():
    random = np.random.default_rng(0)
    for _ in range(200):
        sides = {name: int(random.choice([-1, 1])) for name in FINDINGS if random.random() < 0.4}
        facts = extract(observed(report_of(random, sides, "P1")))
        assert stated(facts) == sorted(sides)
        for name in set(sides) - {"cardiomegaly"}:
            assert facts[name].side == ("left" if sides[name] == 1 else "right")


@pytest.mark.parametrize(
    "secret",
    [
        *("Dr. Jane van Dyke", "J. Okafor, MD", "LOVELACE^ADA", "MRN: 0012345", "A-20250042"),
        *("3/14/2021", "2021-03-14", "14 March 2021", "Mar 14, 2021", "14:32", "(555) 123-4567"),
        *("Dr. J Smith", "Dr. de la Cruz", "Dr. Łukasz Nowak", "Dr smith", "Drs. Smith and Jones"),
        *("2020-01-02T10:30:00", "12JAN2020", "Jan-12-2020", "JANUARY 3RD, 2020", "10:30am"),
        *("NHS number 943 476 5919", "MR# 1234", "LEEDS GENERAL INFIRMARY", "LS1 4AB", "3 pm"),
        *("ada@example.org", "St Olaf Hospital", "12 Larch Street", "[**Name 12**]", "XXXX"),
    ],
)
def test_an_identifier_is_blanked_and_the_finding_stays(secret):
    assert (
        redacted(f"A 12 mm nodule at T4-5, as per {secret} today.")
        == "A 12 mm nodule at T4-5, as per ___ today."
    )


@pytest.mark.parametrize(
    ("text", "known", "wanted"),
    [
        ("Discussed by phone with Jane Roe at noon.", [], "Discussed by phone with ___ at noon."),
        ("Told Dr. Small. No mass, aged 93.", [], "Told ___. No mass, aged ___."),
        ("JOSÉ Li has a small mass.", ["Li, Jose Small"], "___ has a small mass."),
        ("Pneumonia in pneumonia_01.", ["pneumonia_01"], "Pneumonia in ___."),
    ],
)
def test_names_are_found_by_their_place_or_from_the_row(text, known, wanted):
    assert redacted(text, known) == wanted


def test_a_placeholder_is_no_normal_report():
    assert observed("IMPRESSION: Report pending.") == ""


PIECES = [
    "FINDINGS:",
    "History:",
    "\n",
    "\n\n",
    "No",
    "effusion",
    "Dr.",
    "Ada",
    ".",
    "1.",
    "3/4/21",
    "-",
    ",",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=20).map(" ".join))
def test_any_text_can_be_read(text):
    assert set(extract(redacted(observed(text)))) <= set(CHEST["findings"])


def test_a_vocabulary_can_be_extended_and_cut():
    findings = {"Ground Glass": {"terms": ["ground glass|glasses ... chang*"], "is_a": ["opacity"]}}
    own = Vocabulary(extends="chest", without=["Nodule"], findings=findings).whole
    read = extractor_of(own)
    assert stated(read("Ground-glass type changes, and a nodule.")) == ["Ground Glass", "opacity"]
    assert "opacity" not in read("No ground glass.")
    assert ("Ground Glass is a kind of", "opacity") in pairs_in(own["findings"])
    names = ["cardiomegaly", "pleural effusion", "pneumothorax"]
    assert links_between(own["findings"], names) == [
        [True, True, False],
        [True] * 3,
        [False, True, True],
    ]


def test_overlap_is_that_of_sacrebleu_and_of_the_definition():
    random = np.random.default_rng(0)
    drafts, references = (
        [
            observed(report_of(random, dict.fromkeys(random.choice(FINDINGS, 2), 1), ""))
            for _ in range(30)
        ]
        for _ in range(2)
    )
    found = overlap_metrics(np.sum(list(map(overlap, drafts, references)), axis=0)[:, None])
    own, theirs = ([" ".join(words_of(text)) for text in side] for side in (drafts, references))
    assert 100 * found["bleu"][0] == pytest.approx(
        sacrebleu.corpus_bleu(own, [theirs], tokenize="none").score
    )
    pairs = [(a.split(), b.split()) for a, b in zip(own, theirs, strict=True)]
    assert found["rouge_l"][0] == pytest.approx(
        np.mean([2 * common(a, b) / len(a + b) for a, b in pairs])
    )


def common(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1))
    for a, b in np.ndindex(len(first), len(second)):
        table[a + 1, b + 1] = max(
            table[a, b] + (first[a] == second[b]), table[a, b + 1], table[a + 1, b]
        )
    return table[-1, -1]


def test_a_model_can_write_only_words_of_five_patients():
    texts = [*["A left-sided nodule (12 mm)."] * 5, *["Lovelace has a nodule."] * 9]
    lexicon = Lexicon.fit(texts, [*range(5), *[5] * 9])
    assert [lexicon.decode(lexicon.encode(own)) for own in texts[4:6]] == [
        texts[0],
        "___ ___ a nodule.",
    ]


@pytest.mark.parametrize(
    ("draft", "supported", "expected", "flag"),
    [
        ("A nodule.", ["nodule"], ["nodule"], None),
        ("A right nodule. No left nodule.", ["nodule"], [], None),
        ("Crazy paving.", [], [], None),
        ("A possible nodule.", [], [], "nodule is not supported by the image"),
        ("No nodule.", ["nodule"], ["nodule"], "nodule is likely, and omitted"),
        ("No nodule. A nodule.", ["nodule"], [], "nodule is both stated and denied"),
        ("Clear lungs. A drug-seeking patient.", [], [], "offensive text was removed"),
        ("", [], [], "it is incomplete"),
    ],
)
def test_the_screen_flags(draft, supported, expected, flag):
    screened = Screen(CHEST)(draft, supported, expected)
    assert screened.flags == [flag] * bool(flag)
    assert screened.text == draft.removesuffix(" A drug-seeking patient.")


def test_the_reward_is_for_complete_and_consistent_facts():
    drafts = [
        "Left nodule and an effusion.",
        "Left nodule.",
        "Right nodule. Effusion.",
        "Normal.",
        "A mass.",
    ]
    rewards = [factual_reward(own, "A left nodule. An effusion.", extract) for own in drafts]
    assert rewards == pytest.approx([1, 4 / 5, 2 / 3, 1 / 2, 2 / 5])
    assert factual_reward("No effusion. An effusion.", "An effusion.", extract) == 1 / 2
