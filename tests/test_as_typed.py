"""Tables and YAML as people save and type them: the clean result, or a message with the cause."""

import pandas as pd
import pyarrow as pa
import pytest
from histories import write_clinic
from hypothesis import given
from hypothesis import strategies as st

from vitrail.backends.expectations import run_suites
from vitrail.data.digests import Cache
from vitrail.data.events.upload import history_of
from vitrail.data.groups import numbers
from vitrail.data.inventory import take_inventory
from vitrail.data.manifest import own_manifest
from vitrail.data.numerals import BadCell, ungrouped
from vitrail.data.predictions import read_predictions
from vitrail.data.proposal import propose
from vitrail.data.tables import read_table
from vitrail.errors import InputError
from vitrail.kinds import KINDS
from vitrail.problem.config import Data, load_config
from vitrail.problem.pipelines import load_pipelines
from vitrail.problem.suites import load_suites
from vitrail.records.history import RecordRecipe
from vitrail.records.packing import unpack


def scan(folder, data, kind):
    def nobody(_, ids):
        return pd.Series(False, ids.index)

    manifest = own_manifest(data, folder)
    return take_inventory(manifest, data, data.kind_for(kind), Cache(folder, False), nobody)


def scanned(folder, manifest, events=None, kind="records", **data):
    for name, text in {"m.csv": manifest, "e.csv": events or ""}.items():
        (folder / name).write_text(text, encoding="utf-8")
    where = {"manifest": "m.csv", "patient": "patient", "events": events and "e.csv"}
    return scan(folder, Data(**where, **data), kind)


def first_history(found, field):
    return unpack(found.records).histories[found.rows.record.iloc[0]].events[field].tolist()


@pytest.mark.parametrize(
    ("usual", "cells", "meant"),
    [
        (",", ["250.000", "12,5"], [250_000, 12.5]),
        (",", ["250.000", "1.250.000"], [250_000, 1_250_000]),
        (",", ["1.025", "4.5"], [1.025, 4.5]),
        (",", ["1,025", "7"], [1.025, 7]),
        (",", ["1\u202f234,5", "-2 000"], [1234.5, -2000]),
        (".", ["1,200", "1,234.5"], [1200, 1234.5]),
        (".", ["1,025", "0,5"], [1.025, 0.5]),
        (".", ["1.025", "1'234.5"], [1.025, 1234.5]),
        (".", ["1,200", ".5"], [1200, 0.5]),
        (",", ["250.000", "980"], None),
        (",", ["250.000", "4.5", "12,5"], None),
        (".", ["1,200", "980"], None),
        (".", ["1.200", "12,5"], None),
    ],
)
def test_a_column_says_what_its_separators_mean(usual, cells, meant):
    if meant is None:
        with pytest.raises(BadCell):
            ungrouped(pa.array(cells), usual)
        assert ungrouped(pa.array(cells), usual, strict=False).to_pylist()[0] == cells[0]
    else:
        plain = pd.Series(ungrouped(pa.array(cells), usual).to_pylist())
        assert numbers("x", plain).tolist() == meant


@given(
    st.lists(st.tuples(st.integers(-(10**8), 10**8), st.integers(0, 4)), min_size=1, max_size=5),
    st.sampled_from([(".", ","), (".", "'"), (".", ""), (",", "."), (",", "\xa0"), (",", "")]),
)
def test_a_number_in_any_locale_is_itself_or_refused(parts, marks):
    values = [round(digits / 10**places, places) for digits, places in parts]
    spelling = str.maketrans(dict(zip(".,", marks, strict=True)))
    cells = [f"{v:,.{p}f}".translate(spelling) for v, (_, p) in zip(values, parts, strict=True)]
    try:
        plain = ungrouped(pa.array(cells), marks[0])
    except BadCell:
        assert max(map(abs, values)) >= 1000
        assert marks[1] in (".", ",")
    else:
        assert numbers("x", pd.Series(plain.to_pylist())).tolist() == values


def test_a_german_export_gives_its_numbers_and_keeps_its_ids_and_codes(tmp_path):
    manifest = "patient;days;died;weight;dose\n1.001;1.036;1;1,250;-9.999\n1.002;12,5;0;3,5;2,5\n"
    events = "patient;time;code;value\n1.001;1.000;250.000;250.000\n1.001;0,5;K;4,1\n"
    events += "1.001;2;K;-9.999\n"
    data = {"time": "days", "event": "died", "inputs": ["weight", "dose"], "missing": ["-9.999"]}
    found = scanned(tmp_path, manifest, events, "prognosis", **data)
    assert found.rows.patient.tolist() == ["1.001", "1.002"]
    assert found.rows.target.tolist() == ["1036 event", "12.5 censored"]
    assert first_history(found, "value") == pytest.approx([1.25, 4.1, 250_000])
    assert first_history(found, "hours")[1:] == [999.5, 0]
    assert "250.000" in unpack(found.records).book.names


def test_a_served_field_is_read_as_a_cell_is():
    def served(weight):
        return history_of([], {"weight": weight}, 0, RecordRecipe(inputs=["weight"]))[0]

    assert served("1,234.5").events["value"].tolist() == [1234.5]
    with pytest.raises(InputError, match=r"column `weight`.* found `1,234`"):
        served("1,234")


ONE, EVENTS = "patient,y\na,1\n", "patient,time,code,visit\n"


@pytest.mark.parametrize(
    ("manifest", "events", "data", "message"),
    [
        (ONE, "patient;time;code;value\na;1;x;250.000\n", {}, "row 2, column `value`.*`250.000`"),
        (ONE, 'patient,time,code\na,"1,200",x\n', {}, "row 2, column `time`.*`1,200`"),
        ("patient;y;x\na;1;1.036\n", None, {"inputs": "x"}, "row 2, column `x`.*`1.036`"),
        ("patient,y,x\n1.23457E+12,1,1\n", None, {"inputs": "x"}, "an id with all its digits"),
        ("patient,y,date\na,1,43601\n", None, {"inputs": "date"}, "how a spreadsheet counts days"),
        (
            ONE,
            EVENTS + "".join(f"a,{43831.5 + n},x,\n" for n in range(30)),
            {},
            "seems to hold dat",
        ),
        (ONE, EVENTS + "a,0,x,1\na,70,x,1\na,1,y,2\na,30,y,2\n", {"until": 48}, "from its own 0"),
    ],
)
def test_a_cell_in_doubt_is_named(tmp_path, manifest, events, data, message):
    with pytest.raises(InputError, match=message):
        scanned(tmp_path, manifest, events, label="y", **data)


def test_visits_may_follow_each_other_on_one_clock_or_be_cases_with_their_own(tmp_path):
    events = EVENTS + "a,0,x,1\na,6,x,1\na,4,y,2\na,90,y,2\n"  # the ward takes over early
    assert first_history(scanned(tmp_path, ONE, events, label="y", until=5), "hours") == [5, 1]
    events = EVENTS + "a,0,x,1\na,70,x,1\na,1,y,2\na,30,y,2\n"
    found = scanned(tmp_path, "patient,y,visit\na,1,2\n", events, label="y", until=48, case="visit")
    assert first_history(found, "hours") == [47, 18]


@pytest.mark.parametrize(
    "time", ["5 Mar 2020 8:30", "05-MAR-2020 08:30", "March 5, 2020 08:30", "05MAR2020:08:30:00"]
)
def test_a_month_may_be_named(tmp_path, time):
    events = f'patient,time,code\na,"{time}",x\na,2020-03-06 09:30,y\n'
    assert first_history(scanned(tmp_path, ONE, events, label="y"), "hours") == [25, 0]


def test_an_input_with_units_among_its_numbers_is_pointed_out(tmp_path):
    manifest = "patient,y,spo2,band\na,1,95%,40-49\nb,0,97,50-59\n"
    assert scanned(tmp_path, manifest, label="y", inputs=["spo2", "band"]).events["worded"] == [
        "spo2"
    ]


@pytest.mark.parametrize(
    "text",
    [
        'id,dx,n\n="007",total,1\n"=""008""",nv,2\n',
        "id,dx,n\n007,total,1\n008,nv,2\n\nTotal,,3\nMean:,1.5\n",
        "\ufeffid,dx,n\n007,total\0,1\n\ufeffid,dx,n\n\u200b008,nv,2\n",
    ],
)
def test_guards_totals_and_invisible_marks_are_no_data(tmp_path, text):
    (tmp_path / "m.csv").write_text(text, encoding="utf-8")
    found = read_table(tmp_path / "m.csv", ["id", "dx"]).to_numpy().tolist()
    assert found == [["007", "total", "1"], ["008", "nv", "2"]]


def test_a_category_called_total_is_a_case(tmp_path):
    (tmp_path / "m.csv").write_text("surgery,id,n\ntotal,1,2\ntotal,2,\n")
    assert read_table(tmp_path / "m.csv", ["id"]).id.tolist() == ["1", "2"]


def test_a_workbook_cannot_hold_a_long_id_and_parquet_can(tmp_path):
    table = pd.DataFrame({"patient": [10**17 + 1, 10**17 + 2], "label": [0, 1], "score": [0, 1]})
    table.to_excel(tmp_path / "t.xlsx")
    table.to_parquet(tmp_path / "t.parquet")
    how = Data(root=".", patient="patient", label="label"), KINDS["classification"], None
    assert read_predictions(tmp_path / "t.parquet", *how).rows.unit.nunique() == 2
    with pytest.raises(InputError, match="row 2, column `patient`: expected an id with all"):
        read_predictions(tmp_path / "t.xlsx", *how)


PARAMS = "problem:\n  name: p\n  kind: classification\ndata:\n  root: x\n  patient: id\n"
PARAMS += "  label: dx\n  attributes: [bmi]\n"


def params(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_text(text, encoding=encoding)
    return load_config(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\xa0\xa0positive:\xa0mel\xa0# pasted", "  positive: mel"),
        ("  missing: [\u201c-1\u201d, \u2018n.d.\u2019]", "  missing: [-1, n.d.]"),
        ("  missing: -1, -9", "  missing: [-1, -9]"),
        ("  bands: {bmi: [18,25,30]}", "  bands: {bmi: [18, 25, 30]}"),
        ("train: {mirror: No, pretrained: OFF}", "train: {mirror: false, pretrained: false}"),
    ],
)
def test_pasted_settings_are_the_clean_ones(tmp_path, typed, clean):
    assert params(tmp_path, PARAMS + typed) == params(tmp_path, PARAMS + clean)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("  bands: {bmi: [18,5, 25]}", ":9: expected a number with no comma in it, found `18,5`"),
        ("gates: {floor: {auroc: 0,85}}", "found `0,85`. Write decimals with a point"),
        ("train:\n  steps: 10.000", ":10: train.steps: .* no separator of thousands"),
        ("train:\n  steps: 10,000", ":10: train.steps: .* separator of thousands"),
        ("split:\n  test: 20%", "such as 0.2 for 20%"),
        ("\tpositive: mel", ":9: .* Indent with spaces"),
        ("  label: other", ':9: .* duplicate key "label".* Keep one'),
        ('  manifest: "C:\\Users\\m.csv"', "Put a Windows path in single quotes"),
        ("  positive: mélanome", ":9: expected UTF-8"),
    ],
)
def test_a_setting_in_doubt_is_named(tmp_path, typed, message):
    with pytest.raises(InputError, match=message):
        params(tmp_path, PARAMS + typed, "cp1252")


def test_a_schedule_in_curly_quotes(tmp_path):
    text = "pipelines:\n  night:\n    flow: roadmap\n    schedule: \u201c*/5 6 * * 1\u201d\n"
    (tmp_path / "p.yaml").write_text(text, encoding="utf-16")
    assert load_pipelines(tmp_path / "p.yaml").pipelines["night"].schedule == "*/5 6 * * 1"


def test_a_suite_saved_by_notepad_runs_and_its_values_meet_the_columns(tmp_path):
    entry = "  - {{type: expect_column_values_to_{}_in_set, kwargs: {{column: {}, value_set: {}}}}}"
    entries = [("not_be", "grade", '["3"]'), ("be", "grade", '["1", "3"]'), ("be", "ok", "[yes]")]
    text = "\n".join(["expectations:", *(entry.format(*own) for own in entries)])
    (tmp_path / "own.yaml.txt").write_text(text)
    table = pd.DataFrame({"grade": [1.0, 3.0], "ok": True})
    results = run_suites(load_suites(tmp_path), table, lambda _: False)
    assert [own["success"] for own in results] == [False, True, True]


def proposed(tmp_path, source, **answers):
    """The proposal, once it is shown to be a config that scans."""
    proposal = propose(source, Cache(tmp_path, False))
    assert {key for key, value in proposal.data.items() if value is None} == set(answers)
    proposal.data |= answers
    (tmp_path / "params.yaml").write_bytes(proposal.yaml())
    config = load_config(tmp_path / "params.yaml")
    return config, scan(tmp_path, config.data, config.problem.kind)


def test_events_beside_a_table_are_proposed_as_records(tmp_path):
    write_clinic(folder := tmp_path / "export", 30)
    for image in folder.glob("images/*"):
        image.unlink()
    table = pd.read_csv(folder / "patients.csv")[["patient", "seen", "died"]]
    table.to_csv(folder / "patients.csv", index=False)
    config, found = proposed(tmp_path, folder / "patients.csv", until="seen")
    assert (config.problem.kind, config.data.events) == ("records", "events.csv")
    assert len(first_history(found, "hours")) >= 12
    table.rename(columns={"seen": "index_date"}).to_csv(folder / "patients.csv", index=False)
    assert proposed(tmp_path, folder / "patients.csv")[0].data.until == "index_date"
    with pytest.raises(InputError, match=r"expected a row for each prediction.* found events"):
        propose(folder / "events.csv", Cache(tmp_path, False))


def test_mimic_is_proposed_by_admission(tmp_path, shared):
    config, _ = proposed(tmp_path, shared / "mimic-iv-demo/hosp/admissions.csv.gz", until=24)
    data = config.data
    assert (data.events, data.patient, data.case) == (".", "subject_id", "hadm_id")
    assert data.label == "hospital_expire_flag"


@pytest.mark.parametrize("layout", ["column", "sections", "files"])
def test_reports_are_proposed_as_labels(tmp_path, layout):
    texts = ["There is a small left pleural effusion.", "The heart is of normal size."] * 15
    table = pd.DataFrame({"patient": [f"p{n}" for n in range(30)]})
    (tmp_path / "reports").mkdir()
    if layout == "files":
        for name, text in zip(table.patient, texts, strict=True):
            (tmp_path / f"reports/{name}.txt").write_text(text)
    columns = {"column": ["report"], "sections": ["Findings", "Impression"], "files": []}[layout]
    table.assign(**dict.fromkeys(columns, texts)).to_csv(tmp_path / "m.csv", index=False)
    config, found = proposed(tmp_path, tmp_path / "m.csv")
    assert (config.problem.kind, config.data.label) == ("multilabel", None)
    assert found.rows.target.str.contains("effusion").tolist() == [True, False] * 15
