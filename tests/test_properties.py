"""What must hold for any input: of the split, intervals, the ledger and geometry."""

import gzip
import hashlib
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from vitrail.data.decode import decode
from vitrail.data.decode.geometry import flat, in_standard_view, turned
from vitrail.data.encode.nifti import write_nifti
from vitrail.data.split import SIDES, sides_to_record, split_cases
from vitrail.imaging.boxes import overlaps
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import DecodeRecipe
from vitrail.imaging.masks import Mask
from vitrail.kinds.base import TargetRules
from vitrail.kinds.classification import Classification
from vitrail.problem.config import Split
from vitrail.project.chain import LEDGER, next_entry
from vitrail.project.signing import Signer
from vitrail.release.ledger import Ledger
from vitrail.stats.bootstrap import TAIL, bounds
from vitrail.stats.estimates import UNKNOWN, Engine

FEW = settings(max_examples=12, phases=[Phase.generate])  # shrinking these takes minutes
KIND = Classification(list("abc"))
# By patient, the label of each image.
COHORTS = st.lists(st.text("abc", min_size=1, max_size=3), min_size=20, max_size=60)
SPLITS = st.builds(
    Split, validation=st.floats(0.05, 0.3), test=st.floats(0.1, 0.5), seed=st.integers(0, 99)
)


def cases_of(cohort):
    rows = [
        (f"p{n}", f"{n}-{k}", own)
        for n, labels in enumerate(cohort)
        for k, own in enumerate(labels)
    ]
    cases = pd.DataFrame(rows, columns=["patient", "case", "target"])
    pixels = [hashlib.sha256(name.encode()).hexdigest() for name in cases.case]
    return cases.assign(
        namesakes="like " + cases.patient,
        pixels=pixels,
        copies=pixels,
        problem="",
        supplied_side="",
    )


@FEW
@given(COHORTS, SPLITS)
def test_every_patient_gets_one_side_and_each_class_its_shares(cohort, config):
    cases = cases_of([labels[0] * len(labels) for labels in cohort])
    cases["side"] = split_cases(cases, KIND, config, {}).side
    patients = cases.drop_duplicates(["patient", "side"])
    assert (len(patients), set(patients.side) <= set(SIDES)) == (len(cohort), True)
    shares = [1 - config.validation - config.test, config.validation, config.test]
    for _, own in patients.groupby("target"):
        counts = own.side.value_counts().reindex(SIDES, fill_value=0)
        assert np.abs(counts - np.multiply(shares, len(own))).max() < 2


@FEW
@given(COHORTS, SPLITS, SPLITS, st.randoms())
def test_recorded_sides_outlast_new_settings_new_labels_and_lost_rows(cohort, first, then, random):
    cases = cases_of(cohort)
    cases["side"], cases["earlier"] = split_cases(cases, KIND, first, {}).side, ""
    later = cases.sample(frac=0.7, random_state=random.randrange(99)).reset_index(drop=True)
    later["target"] = random.choices("abc", k=len(later))
    found = split_cases(later.drop(columns="side"), KIND, then, sides_to_record(cases))
    assert found.side.tolist() == later.side.tolist()


# Each is a patient, a label, a score in tenths, and a group.
RESULTS = st.lists(
    st.tuples(
        st.integers(0, 20), st.booleans(), st.integers(0, 10), st.sampled_from(["f", "m", UNKNOWN])
    ),
    min_size=10,
    max_size=60,
).map(lambda rows: [(0, True, 7, "f"), (1, False, 4, "m"), *rows])


def engine_of(rows):
    table = pd.DataFrame(rows, columns=["patient", "label", "score", "sex"])
    cells = pd.DataFrame({"score": table.score / 10}).astype(str)
    cells.attrs["source"] = "scores"
    labels = table.label.astype(int).astype(str)
    kind, results = Classification.read_results(cells, labels, TargetRules(), None)
    return Engine(kind.scored(results, labels), table.patient), table


@FEW
@given(RESULTS)
def test_an_interval_holds_its_estimate_is_never_a_point_and_widens_when_corrected(rows):
    for own in engine_of(rows)[0].overall(["level"]):
        if own.value is not None:
            assert 0 <= own.low <= own.value <= own.high <= 1, own
            assert own.low < own.high, own
            low, high = bounds(own.value, own.replicates, TAIL / 10)
            assert (low <= own.low, high >= own.high) == (True, True)


@FEW
@given(RESULTS)
def test_a_model_never_differs_from_itself_and_groups_add_up(rows):
    engine, table = engine_of(rows)
    for own in engine.overall(["change"], engine.scored):
        assert own.value is None or own.low <= own.value == 0 <= own.high
    levels = [own for own in engine.by_group("sex", table.sex, ["level"]) if own.name == "brier"]
    assert {own.group["sex"]: own.cases for own in levels} == table.sex.value_counts().to_dict()


@FEW
@given(RESULTS, st.integers(2, 4))
def test_repeating_every_image_narrows_no_interval(rows, times):
    def ends(rows):
        found = engine_of(rows)[0].overall(["level"])
        return [end for own in found if own.value is not None for end in (own.low, own.high)]

    assert ends(rows * times) == pytest.approx(ends(rows), abs=1e-3)


SIGNER, FORGER = (Signer.from_seed(bytes([n]) * 32) for n in (1, 2))
EVENTS = st.lists(
    st.fixed_dictionaries({"event": st.just("note"), "reason": st.text()}), min_size=2, max_size=6
)


def chain_of(events, signer=SIGNER, start=()):
    rows = list(start)
    for event in events:
        rows.append(LEDGER.seal(next_entry(rows[-1] if rows else None, event), signer))
    return rows


@given(EVENTS, st.data())
def test_any_change_to_the_chain_is_found_by_its_last_signature(events, data):
    def faults(rows):
        return LEDGER.check(rows, SIGNER.public, rows[-1:])[1]

    rows = chain_of(events)
    entries, none = LEDGER.check(rows, SIGNER.public, rows)
    assert ([own["reason"] for own in entries], none) == ([own["reason"] for own in events], [])
    at = data.draw(st.integers(0, len(rows) - 2))
    before, (row, following, *rest) = rows[:at], rows[at:]
    other = [events[at] | {"reason": events[at]["reason"] + "!"}]
    edited = chain_of(other, start=before)[-1]
    swapped = [following._replace(number=row.number), row._replace(number=following.number)]
    assert faults([*before, following, *rest])
    assert faults([*before, *swapped, *rest])
    assert faults([*before, row._replace(entry=edited.entry), following, *rest])
    assert faults([*before, edited, following, *rest])
    assert faults(chain_of([*other, *events[at + 1 :]], FORGER, before))


@given(st.lists(st.sampled_from(["pass", "promote", "promote", "roll back"]), max_size=20))
def test_rollbacks_undo_promotions_in_turn_and_forget_no_gate_or_test(moves):
    ledger, terms, undone = Ledger(), [None], set()
    for version, move in enumerate(moves, start=1):
        policy = {"approval": "automatic", "floor": version}
        about = {"version": version, "policy": policy, "test_set": "t", "external": []}
        for event in ("trained", "evaluated", "judged"):
            ledger.apply(about | {"event": event})
        if move == "promote":
            ledger.apply({"event": "promoted", "version": version, "replaces": ledger.champion})
            terms.append(version)
        elif move == "roll back" and ledger.champion:
            assert ledger.opponent_of(ledger.champion) == terms[-2]
            ledger.apply({"event": "rolled_back", "version": ledger.champion})
            undone.add(terms.pop())
        assert (ledger.champion, ledger.rolled_back) == (terms[-1], undone)
        assert {own["floor"] for own in ledger.policies} == set(range(terms[-1] or 1, version + 1))
        assert ledger.test_uses("t") == {"this_set": version, "in_all": version}
    assert Ledger.of(ledger.entries) == ledger


SHAPES = st.tuples(*[st.integers(2, 7)] * 3)
TURNS = st.tuples(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3))


@st.composite
def volumes(draw):
    """Every voxel has its own number. The grid is tilted, and laid out in any of the 48 ways."""
    shape, affine = draw(SHAPES), np.eye(4)
    tilt = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-20, 20)] * 3)), degrees=True)
    affine[:3, :3] = tilt.as_matrix() * draw(st.tuples(*[st.sampled_from([0.5, 0.6, 1, 3])] * 3))
    affine[:3, 3] = draw(st.tuples(*[st.integers(-200, 200)] * 3))
    return turned(
        np.arange(np.prod(shape), dtype=np.uint16).reshape(*shape, 1), affine, *draw(TURNS)
    )


def places_by_number(values, affine):
    indices = np.column_stack(np.unravel_index(values.argsort(None), values.shape[:3]))
    return nibabel.affines.apply_affine(np.reshape(affine, (4, 4)), indices)


@given(volumes(), TURNS)
def test_the_standard_view_moves_no_voxel_and_ignores_the_files_layout(volume, turn):
    values, affine, _ = in_standard_view(*volume)
    assert places_by_number(values, affine) == pytest.approx(places_by_number(*volume))
    assert np.array_equal(in_standard_view(*turned(*volume, *turn))[0], values)


@given(volumes())
def test_a_written_volume_lies_on_its_source_file_voxel_for_voxel(volume):
    values, affine = volume
    ras = np.diag([-1, -1, 1, 1]) @ affine
    source = nibabel.Nifti1Image(values[..., 0], ras).to_bytes()
    image = decode(source, None)
    assert places_by_number(image.pixels, image.affine) == pytest.approx(
        places_by_number(*volume), abs=1e-3
    )
    written = write_nifti(image.pixels, Grid.of(image), source)
    back = nibabel.Nifti1Image.from_bytes(gzip.decompress(written))
    assert back.affine == pytest.approx(ras, abs=1e-3)
    assert np.array_equal(np.asarray(back.dataobj).argsort(None), values.argsort(None))
    assert Grid.of(image).difference(Grid.of(decode(source, DecodeRecipe(2)))) == ""


@given(volumes(), SHAPES, st.integers(0, 2))
def test_resizing_keeps_the_edges_and_half_a_voxel_is_a_misfit(volume, shape, axis):
    def edges(grid):
        return grid.places(np.array([[0, 0, 0], grid.shape]) - 0.5)

    values, affine = volume
    grid = Grid(values.shape[:3], tuple(np.linalg.norm(affine[:3, :3], axis=0)), flat(affine))
    assert edges(grid.resized(shape)) == pytest.approx(edges(grid))
    assert grid.difference(replace(grid, affine=flat(affine.round(4)))) == ""
    affine[:, 3] += affine[:, axis] / 2
    assert "mm from the image" in grid.difference(replace(grid, affine=flat(affine)))


@given(SHAPES, st.integers(0, 99), st.floats(0, 1))
def test_a_mask_is_stored_without_loss(shape, seed, share):
    random = np.random.default_rng(seed)
    values = random.integers(1, 3, shape, np.uint8) * (random.random(shape) < share)
    assert np.array_equal(Mask.parse(Mask(values, ("a", "b"), Grid(shape)).text()).values, values)


BOXES = st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(1, 6)] * 2)


@given(BOXES, BOXES)
def test_the_overlap_of_boxes_is_that_of_their_pixels(first, second):
    corners, drawn = [], np.zeros((2, 12, 12), bool)
    for own, (x, y, width, height) in zip(drawn, (first, second), strict=True):
        own[y : y + height, x : x + width] = True
        corners.append(np.array([[x, y, x + width, y + height]]))
    expected = drawn.all(axis=0).sum() / drawn.any(axis=0).sum()
    assert overlaps(*corners, np.array([False])).item() == pytest.approx(expected)
