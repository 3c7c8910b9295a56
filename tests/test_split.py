import hashlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitrail.data.split import BRIDGE, sides_to_record, split_cases
from vitrail.kinds.classification import Classification
from vitrail.problem.config import Split
from vitrail.text import loose_id

KIND = Classification(list("abc"))
BASE = [(f"p{n}", f"i{n}", "ab"[n % 2]) for n in range(40)]


def split(rows, recorded=None, supplied="", seed=0, kind=KIND):
    cases = pd.DataFrame(rows, columns=["patient", "image", "target"])
    pixels = [hashlib.sha256(image.encode()).hexdigest() for image in cases.image]
    cases = cases.assign(
        case=cases.index.astype(str),
        source=pixels,
        namesakes="like " + cases.patient.map(loose_id),
        pixels=pixels,
        copies=[image.rstrip("~") for image in cases.image],  # i1~ is a near-copy of i1
        problem="",
        supplied_side=supplied,
    )
    return cases.merge(split_cases(cases, kind, Split(seed=seed), recorded or {}), on="case")


def test_each_class_is_divided_in_proportion():
    labels = np.repeat(list("abc"), [800, 180, 20])
    cases = split([(f"p{n}", f"i{n}", label) for n, label in enumerate(labels)])
    counts = pd.crosstab(cases.target, cases.side)[["train", "validation", "test"]]
    assert counts.to_numpy().tolist() == [[560, 80, 160], [126, 18, 36], [14, 2, 4]]


def test_the_seed_decides_and_the_ids_do_not():
    renamed = [(f"other-{99 - int(patient[1:])}", image, label) for patient, image, label in BASE]
    assert split(BASE).side.equals(split(renamed).side)
    assert not split(BASE).side.equals(split(BASE, seed=1).side)


ROW = st.tuples(
    st.integers(0, 60).map("p{}".format),
    st.builds("i{}{}".format, st.integers(0, 80), st.sampled_from(["", "~"])),
    st.sampled_from("abc"),
)


@given(st.lists(st.lists(ROW, max_size=8), min_size=1, max_size=3))
def test_nothing_ever_reaches_two_sides_as_data_grows(deliveries):
    rows, recorded, history = list(BASE), {}, []
    for delivery in [[], *deliveries]:
        rows += delivery
        cases = split(rows, recorded)
        recorded |= sides_to_record(cases)
        history.append(cases[cases.side != ""])
        assert set(cases.excluded[cases.side == ""]) <= {BRIDGE}
        assert (cases.side[: len(BASE)] == history[0].side).all()
    used = pd.concat(history)
    assert used.groupby("patient").side.nunique().max() == 1
    assert used.groupby("copies").side.nunique().max() == 1


def test_a_copy_that_would_bridge_two_sides_is_excluded_not_moved():
    first = split(BASE)
    trained, tested = (first[first.side == side].iloc[0] for side in ("train", "test"))
    second = split([*BASE, (tested.patient, trained.image, "a")], sides_to_record(first))
    assert second.side.tolist() == [*first.side, ""]
    assert second.excluded.iloc[-1] == BRIDGE


def test_renamed_patients_follow_their_images():
    first = split(BASE)
    renamed = [(f"0{patient}", image, label) for patient, image, label in BASE]
    assert split(renamed, sides_to_record(first), seed=1).side.equals(first.side)


def test_a_supplied_split_without_validation_gives_up_training_patients_only():
    cases = split(BASE, supplied=["train"] * 32 + ["test"] * 8)
    assert cases.side[32:].eq("test").all()
    assert cases.side[:32].value_counts().to_dict() == {"train": 28, "validation": 4}


def test_a_leaky_supplied_split_is_never_recorded():
    sides = ["train"] * 30 + ["validation"] * 5 + ["test"] * 6
    assert sides_to_record(split([*BASE, ("p0", "new", "a")], supplied=sides)) == {}
    assert sides_to_record(split([*BASE, ("new", "new", "a")], supplied=sides)) != {}


def test_ids_that_may_be_one_person_share_a_side():
    cases = split([*BASE, *((f"P00{n}", f"other{n}", "c") for n in range(40))])
    assert cases.side[:40].tolist() == cases.side[40:].tolist()


def test_an_unlabelled_copy_still_links_two_patients():
    twins = [(f"q{n}", f"other{n}", "c") for n in range(40)]
    cases = split([*BASE, *twins, *((f"q{n}", f"i{n}", "") for n in range(40))])
    assert cases.side[:40].tolist() == cases.side[40:80].tolist()


def test_a_side_holds_for_copies_of_unlabelled_rows_and_for_retyped_ids():
    first = split(BASE)
    recorded = sides_to_record(first)
    others = [(f"r{n}", f"new{n}", "ab"[n % 2]) for n in range(30)]
    unlabelled = [(patient, image, "") for patient, image, _ in BASE]
    copies = [(f"q{patient}", f"{image}~", label) for patient, image, label in BASE]
    assert split([*copies, *unlabelled, *others], recorded).side[:40].equals(first.side)
    retyped = [(f"P00{patient[1:]}", f"other{image}", label) for patient, image, label in BASE]
    assert split([*retyped, *others], recorded).side[:40].equals(first.side)


def test_many_small_classes_still_fill_every_side():
    classes = [f"c{n}" for n in range(100)]
    cases = split(
        [(f"p{n}", f"i{n}", classes[n % 100]) for n in range(500)], kind=Classification(classes)
    )
    shares = cases.side.value_counts(normalize=True)
    assert shares[["validation", "test"]].tolist() == pytest.approx([0.1, 0.2], abs=0.02)
