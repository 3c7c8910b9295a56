import gzip
import json
import math

import numpy as np
import pandas as pd
import pytest
from helpers import configure, findings, vitrail
from histories import records_project
from hypothesis import given
from hypothesis import strategies as st

from vitrail.data.digests import Cache
from vitrail.data.events import EventFile, read_events, table
from vitrail.data.events.cases import join_events
from vitrail.data.events.upload import history_of
from vitrail.data.inventory import take_inventory
from vitrail.data.manifest import own_manifest
from vitrail.errors import InputError
from vitrail.problem.config import Data, load_config
from vitrail.records.codes import ancestors_of
from vitrail.records.history import RecordRecipe
from vitrail.records.packing import unpack

HEADER = "patient,time,code,value\n"


def plain(history):
    """As (code, hours, value), with None for NaN."""
    return [
        (
            history.book.names[code],
            *(None if math.isnan(x) else round(x, 3) for x in (hours, value)),
        )
        for code, hours, value, _ in history.events.tolist()
    ]


def histories(content, rows=({"patient": "a"},), **recipe):
    recipe, rows = RecordRecipe(True, **recipe), pd.DataFrame(rows, dtype=str)
    rows.attrs["source"] = "manifest"
    file = EventFile.of("events", content.encode() if isinstance(content, str) else content)
    events = read_events([file], recipe, set(rows.patient))
    return join_events(rows, rows.patient, None, events, recipe).histories


def history(*args, **recipe):
    return plain(histories(*args, **recipe)[0])


def inventory_of(folder, kind="records", **data):
    data = Data(**data)
    everyone = lambda _, ids: pd.Series(False, ids.index)  # noqa: E731
    found = take_inventory(
        own_manifest(data, folder), data, data.kind_for(kind), Cache(folder, False), everyone
    )
    records = unpack(found.records).histories
    return found, [plain(records[name]) for name in found.rows.record]


def test_hours_are_counted_back_from_the_prediction_time_and_later_events_are_gone():
    events = (
        HEADER
        + "a,1.5,HR,80\na,48,HR,90\na,48.01,HR,0\na,47:30,drug,\nb,2,HR,70\na,2,test,Positive\n"
    )
    assert history(events, until=48) == [
        ("HR", 46.5, 80),
        ("test/positive", 46, None),
        ("drug", 0.5, None),
        ("HR", 0, 90),
    ]


@given(
    st.lists(st.tuples(st.integers(0, 96), st.sampled_from("xyz"), st.integers(0, 9)), min_size=1),
    st.randoms(),
)
def test_a_history_depends_on_no_later_event_and_on_no_order(events, random):
    def digest(rows):
        return histories(HEADER + "".join(f"a,{t},{c},{v}\n" for t, c, v in rows), until=48)[
            0
        ].digest()

    early = [own for own in events if own[0] <= 48]
    changed = [*early, *early[:2], (49, "new", 1)]
    random.shuffle(changed)
    assert digest(changed) == digest(events)
    assert digest([*changed, (48, "new", 1)]) != digest(events)


def test_an_event_with_no_hour_counts_only_once_its_day_is_surely_past():
    events = HEADER + "a,2020-01-04,before,\na,2020-01-05,that day,\na,2020-01-05 07:00,morning,\n"

    def seen(until):
        return [own[0] for own in history(events, [{"patient": "a", "at": until}], until="at")]

    assert seen("2020-01-05 08:00") == ["before", "morning"]
    assert seen("2020-01-05") == ["before", "that day"]


def test_a_diagnosis_without_a_time_is_dated_at_discharge_or_left_out():
    events = "patient,time,code,visit\na,0,admission,1\na,,I21,1\na,30,discharge,1\n"
    events += "a,40,admission,2\na,,I46,2\na,,I50,\n"
    assert [own[:2] for own in history(events, until=20)] == [("admission", 20)]
    assert sorted(own[:2] for own in history(events, until=50)) == [
        ("I21", 20),
        ("admission", 10),
        ("admission", 50),
        ("discharge", 20),
    ]


def test_hours_count_from_a_column_from_the_case_or_from_the_first_event():
    events = "patient,stay,time,code\na,1,2020-01-01 10:00,x\n"
    events += "a,2,2020-03-01 10:00,y\na,2,2020-03-02 11:00,z\n"
    rows = [
        {"patient": "a", "stay": "1", "in": "2020-01-01 09:00"},
        {"patient": "a", "stay": "2", "in": "2020-03-01 12:00"},
    ]

    def codes(rows, **recipe):
        return [
            "".join(own[0] for own in plain(one))
            for one in histories(events, rows, until=24, **recipe)
        ]

    assert codes(rows, start="in") == ["x", "xyz"]
    assert codes(rows, case="stay") == ["x", "xy"]
    assert codes(rows[:1]) == ["x"]
    with pytest.raises(InputError, match="several cases, so each needs its own prediction time"):
        codes(rows)
    each_from_zero = "patient,stay,time,code\na,1,5,x\na,2,6,y\n"
    assert list(map(plain, histories(each_from_zero, rows, until=24, case="stay"))) == [
        [("x", 19, None)],
        [("y", 18, None)],
    ]


def test_a_served_case_is_cut_as_the_training_cases_were_or_refused():
    events = b"patient,stay,time,code\na,1,2020-01-01 10:00,x\na,2,2020-03-01 10:00,y\n"
    recipe = RecordRecipe(True, until=24.0, case="stay", by_case=True)
    assert len(history_of([events], {"stay": "2"}, 0, recipe)[0].events) == 2
    for content, fields in (
        (events, {}),
        (events, {"stay": "3"}),
        (events.replace(b"stay", b"other"), {"stay": "2"}),
    ):
        with pytest.raises(InputError, match="hours count from each case's own start"):
            history_of([content], fields, 0, recipe)
    with pytest.raises(InputError, match="events of one patient"):
        history_of([b"mrn,time,code\n1,1,x\n2,1,y\n"], {}, 0, RecordRecipe(True, patient="mrn"))


def test_nothing_later_slips_in_by_a_zone_a_bag_or_a_blank_time():
    dates = HEADER + "a,2020-01-01,x,\na,2020-01-02,y,\n"
    assert len(history(dates, [{"patient": "a", "at": "2020-01-02T20:00-05:00"}], until="at")) == 1
    assert len(history(dates, until=24)) == 1
    meds = "subject_id,time,code,numeric_value,hadm_id\na,1,x,,1\na,,R99,,1\n"
    meds += "a,90,discharge,,1\na,,F,,\n"
    assert [own[0] for own in history(meds, until=24)] == ["F", "x"]
    rows = pd.DataFrame(
        {"at": "2020-01-05", "day": ["", "2020-03-01"], "mmse": ["29", "11"], "id": "a"}
    )
    rows.attrs["source"], recipe = (
        "manifest",
        RecordRecipe(inputs=["mmse"], until="at", taken="day"),
    )
    joined = join_events(rows, rows.id, rows.id, read_events([], recipe, None), recipe)
    assert list(map(plain, joined.histories)) == [[("mmse", None, 29)]] * 2


def test_ignoring_a_code_takes_all_below_it_here_and_when_served(tmp_path):
    events = HEADER + "a,1,ICD10/I21.41,\na,1,ICD10/I21.3,\na,1,morphine,\n"
    events += "a,2,note,Seen 2020-01-02 by Dr Smith on the ward\n"
    for name, text in {
        "e": events,
        "m": "patient,y\na,1",
        "h": "code,parent\nmorphine,comfort",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)
    found, (own,) = inventory_of(
        tmp_path,
        manifest="m.csv",
        events="e.csv",
        hierarchy="h.csv",
        patient="patient",
        label="y",
        ignore=["icd10/I21.4", "comfort", "comfy"],
    )
    assert ([code for code, _, _ in own], found.events["idle"]) == (
        ["ICD10/I21.3", "note/given"],
        ["comfy"],
    )
    assert plain(history_of([events.encode()], {}, 0, unpack(found.records).recipe)[0]) == own


def test_columns_join_the_history_without_their_dates():
    row = {"patient": "a", "Age": "060Y", "sex": "F", "left": "2020-03-01", "bmi": "-1"}
    recipe = {"inputs": ["Age", "sex", "left", "bmi"], "missing": ["-1"], "ignore": ["ICD10/I2"]}
    events = HEADER + "a,1,HR,-1\na,1,ICD10/I2/x,\na,2,ICD10/J18,\n"
    assert history(events, [row], **recipe) == [
        ("Age", None, 60),
        ("sex/female", None, None),
        ("left/given", None, None),
        ("ICD10/J18", 0, None),
    ]


CLEAN = pd.DataFrame(
    [
        ("007", "2020-01-02 08:30:00", "lab/Größe", "1.5"),
        ("007", "2020-01-13 09:00:00", "250.00", ""),
    ],
    columns=["patient", "time", "code", "value"],
)
SAVED = {
    "with a BOM and CRLF": CLEAN.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "by a German Excel": "Patient;Time;Code;Value\n007;2.1.2020 8:30;lab/Größe;1,500\n"
    "007;13.01.2020 09:00;250.00;\n".encode("cp1252"),
    "as UTF-16 with tabs": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "under a title, padded": b"Export\n\n" + CLEAN.to_csv(index=False).replace(",", " , ").encode(),
    "compressed, twice over": gzip.compress(2 * CLEAN.to_csv(index=False).encode()),
    "as typed Parquet": CLEAN.assign(
        time=pd.to_datetime(CLEAN.time), value=[1.5, None]
    ).to_parquet(),
    "with NA and ISO's T": CLEAN.assign(time=CLEAN.time.str.replace(" ", "T"), value=["1.5", "NA"])
    .to_csv()
    .encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_gives_the_same_history_however_it_is_saved(way):
    assert history(SAVED[way], [{"patient": "007"}]) == [
        ("lab/Größe", 264.5, 1.5),
        ("250.00", 0, None),
    ]


def test_a_large_table_is_read_as_a_small_one_is(monkeypatch):
    content, rows = SAVED["with a BOM and CRLF"], [{"patient": "007"}]
    small = history(content, rows)
    monkeypatch.setattr(table, "SMALL_BYTES", 40)
    assert history(content, rows) == small
    with pytest.raises(InputError, match="CSV in UTF-8 with the header in row 1"):
        history(SAVED["by a German Excel"], rows)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (
            "a,1,x,\na,01/02/2020,x,\n",
            "row 3, column `time`: expected a date .* found `01/02/2020`",
        ),
        ("a,2020-01-01,x,\na,2020-02-30,x,\n", "row 3, column `time`: .* found `2020-02-30`"),
        ("a,1,x,\na,2020-01-01,x,\n", "expected times of one sort, found dates and hours"),
        ("a,2020-01-01 10:00,x,\na,2020-01-01T10:00+02:00,x,\n", "with a zone and times without"),
        ('a,1,x,"1,200"\n', "row 2, column `value`: .* found `1,200`"),
        ("".join(f"a,{1990 + n},x,\n" for n in range(30)), "seems to hold years"),
        ("A,1,x,\n", "the patient `a` has no events, and `A` has"),
    ],
)
def test_what_could_be_misread_is_refused(events, message):
    with pytest.raises(InputError, match=message):
        history(HEADER + events)


def test_meds(tmp_path):
    (tmp_path / "meds/data/train").mkdir(parents=True)
    (tmp_path / "meds/metadata").mkdir()
    times = pd.to_datetime([None, "1960-01-01 00:00", "2020-01-01 06:00", "2020-01-03 06:00"])
    codes = ["GENDER//F", "MEDS_BIRTH", "LAB//K", "MEDS_DEATH"]
    events = {
        "subject_id": 7,
        "time": times,
        "code": codes,
        "numeric_value": [None, None, 4.5, None],
    }
    pd.DataFrame(events).to_parquet(tmp_path / "meds/data/train/0.parquet")
    pd.DataFrame({"code": ["LAB//K"], "parent_codes": [["LOINC/2823-3"]]}).to_parquet(
        tmp_path / "meds/metadata/codes.parquet"
    )
    labels = {
        "subject_id": [7],
        "prediction_time": pd.to_datetime(["2020-01-02 06:00"]),
        "boolean_value": True,
    }
    pd.DataFrame(labels).to_parquet(tmp_path / "labels.parquet")
    found, (own,) = inventory_of(
        tmp_path,
        manifest="labels.parquet",
        events="meds",
        patient="subject_id",
        label="boolean_value",
        until="prediction_time",
        attributes=["events:gender"],
    )
    assert own == [("age", None, 60), ("GENDER//F", None, None), ("LAB//K", 24, 4.5)]
    assert found.column("events:gender").tolist() == ["F"]
    assert ancestors_of("LAB//K", unpack(found.records).book.parents) == ["LOINC/2823-3", "LOINC"]


def coded(system, code):
    return {"coding": [{"system": system, "code": code}], "text": "Mrs Smith's"}


ABOUT = {"subject": {"reference": "Patient/p"}, "encounter": {"reference": "Encounter/e"}}
FHIR = [
    {
        "resourceType": "Patient",
        "id": "p",
        "gender": "female",
        "birthDate": "1970-01-03",
        "name": [{"family": "Smith"}],
    },
    {
        "resourceType": "Encounter",
        "id": "e",
        "class": {"code": "IMP"},
        "period": {"start": "2020-01-01T00:30:00+01:00", "end": "2020-01-02T12:00:00Z"},
    }
    | ABOUT,
    {
        "resourceType": "Condition",
        "code": coded("http://hl7.org/fhir/sid/icd-10-cm", "I21.4"),
        "onsetDateTime": "2019-12-30",
    }
    | ABOUT,
    {
        "resourceType": "Observation",
        "effectiveDateTime": "2020-01-01T06:00:00Z",
        "issued": "2020-01-01T12:00:00.000Z",
        "code": coded("http://loinc.org", "85354-9"),
        "component": [
            {"code": coded("http://loinc.org", "8480-6"), "valueQuantity": {"value": 140}}
        ],
    }
    | ABOUT,
    {
        "resourceType": "Observation",
        "status": "entered-in-error",
        "issued": "2020-01-01T13:00:00Z",
        "code": coded("http://loinc.org", "1"),
    }
    | ABOUT,
    {
        "resourceType": "MedicationRequest",
        "authoredOn": "2020-01-09T12:00:00Z",
        "medicationCodeableConcept": coded("rxnorm", "1191"),
    }
    | ABOUT,
    {"resourceType": "Organization", "id": "o"},
]


def test_fhir_in_bulk_and_as_a_bundle(tmp_path):
    (tmp_path / "bulk").mkdir()
    for own in FHIR:
        with (tmp_path / f"bulk/{own['resourceType']}.ndjson").open("a") as file:
            print(json.dumps(own), file=file)
    (tmp_path / "m.csv").write_text("id,at,y\np,2020-01-03T12:00Z,1\n")
    _, (own,) = inventory_of(
        tmp_path, manifest="m.csv", events="bulk", patient="id", label="y", until="at"
    )
    assert sorted(own) == [
        ("ICD10CM/I21.4", 24, None),
        ("LOINC/8480-6", 48, 140),
        ("admission/imp", 60.5, None),
        ("age", None, 50),
        ("discharge", 24, None),
        ("gender/female", None, None),
    ]
    bundle = json.dumps(
        {"resourceType": "Bundle", "entry": [{"resource": one} for one in FHIR]}, indent=1
    )
    sent, patient = history_of(
        [bundle.encode()], {"at": "2020-01-03T12:00Z"}, 0, RecordRecipe(True, until="at")
    )
    assert (plain(sent), patient) == (own, "p")


def test_physionet(shared):
    found, own = inventory_of(
        shared / "physionet2012",
        manifest="Outcomes-a.txt",
        events="set-a.tar.gz",
        patient="RecordID",
        label="In-hospital_death",
        until=24,
        attributes=["events:Gender"],
    )
    assert (len(own), found.rows.target.eq("1").sum()) == (4000, 554)
    assert {("Age", None, 54), ("GCS", 23.883, 15), ("HR", 23.883, 73)} <= set(own[0])
    assert not {"RecordID", "Height"} & {code for code, _, _ in own[0]}  # its height is -1
    assert found.column("events:Gender").value_counts().to_dict() == {"1": 2246, "0": 1751, "": 3}


def test_mimic_shows_a_stays_diagnoses_only_after_its_discharge(shared):
    folder = shared / "mimic-iv-demo/hosp"
    found, own = inventory_of(
        folder,
        manifest="admissions.csv.gz",
        events="..",
        patient="subject_id",
        case="hadm_id",
        label="hospital_expire_flag",
        until=24,
    )
    stays = pd.read_csv(folder / "admissions.csv.gz", parse_dates=["admittime", "dischtime"])
    coded = pd.read_csv(folder / "diagnoses_icd.csv.gz", dtype={"icd_code": str}).merge(stays)
    for stay, events in zip(stays.itertuples(), own, strict=True):
        known = coded[
            (coded.subject_id == stay.subject_id)
            & (coded.dischtime <= stay.admittime + pd.Timedelta(hours=24))
        ]
        expected = set("ICD" + known.icd_version.astype(str) + "CM/" + known.icd_code)
        assert {code for code, _, _ in events if "CM/" in code} == expected
    assert (found.events["unplaced"], unpack(found.records).recipe.start) == (0, "admittime")


def test_codes_have_ancestors_by_their_names():
    assert ancestors_of("ICD10CM/I21.4") == ["ICD10CM/I21", "ICD10CM/I", "ICD10CM"]
    assert ancestors_of("ATC/C07AB02") == ["ATC/C07AB", "ATC/C07A", "ATC/C07", "ATC/C", "ATC"]
    assert ancestors_of("a", {"a": "b", "b": "a"}) == ["b"]


def test_the_truth_of_codes_and_values_comes_from_within_the_horizon(tmp_path):
    (tmp_path / "m.csv").write_text("patient\na\nb\n")
    rows = "a,1,HR,1,1\na,12,ICD10/I10,,1\na,13,HR,60,1\na,14,HR,80,1\n"
    rows += "a,30,ICD10/I50.1,,2\na,31,HR,90,2\nb,1,HR,1,3\nb,99,HR,5,4\n"
    (tmp_path / "e.csv").write_text("patient,time,code,value,visit\n" + rows)
    data = {"manifest": "m.csv", "events": "e.csv", "patient": "patient", "until": 10}
    forecast = inventory_of(tmp_path, forecast="hr", horizon=[6, 12, 24], **data)[0]
    assert forecast.rows.target.tolist() == ["70\t\t90", ""]
    codes = inventory_of(tmp_path, next_codes="ICD10/???", horizon=24, **data)[0]
    assert codes.rows.target.tolist() == ['["ICD10/I50"]', ""]  # I10 is of the visit under way


def test_a_split_by_calendar_time_keeps_each_patient_in_their_first_period(tmp_path):
    rows = [
        "a,2018-05-01",
        "a,2020-02-01",
        "b,2019-01-01",
        "c,2020-01-01 00:01",
        "c,2021-01-01",
        "d,",
    ]
    (tmp_path / "m.csv").write_text("id,day,y,x\n" + "".join(f"{row},1,2\n" for row in rows))
    found, _ = inventory_of(
        tmp_path,
        manifest="m.csv",
        patient="id",
        label="y",
        inputs="x",
        split="day",
        periods={"validation": "2019-01-01", "test": "2020-01-01"},
    )
    assert found.rows.supplied_side.tolist() == ["train", "", "validation", "test", "test", ""]


def test_the_audit_blocks_codes_and_columns_that_give_the_outcome_away(tmp_path):
    project = records_project(tmp_path / "p")
    assert findings(vitrail(project, "audit"), "label_leak") == []
    patients = pd.read_csv(project / "export/patients.csv")
    patients.assign(bill=patients.died * 900 + np.arange(240)).to_csv(
        project / "export/patients.csv", index=False
    )
    events = pd.read_csv(project / "export/events.csv")
    twin = events[events.patient == "P00000"]
    dense = pd.concat([twin.assign(code=twin.code + f"/{n}") for n in range(3)])
    events = pd.concat(
        [events[~events.patient.isin(["P00000", "P00001"])], dense, dense.assign(patient="P00001")]
    )
    events.to_csv(project / "export/events.csv", index=False)
    configure(project, data={"until": None, "inputs": ["bill"]})
    audit = vitrail(project, "audit")
    blocked = {own["columns"][0] for own in findings(audit, "label_leak", "block")}
    assert (audit.code, blocked) == (3, {"discharge/died", "discharge/home", "bill"})
    assert any(
        "no prediction time" in own["message"] for own in findings(audit, "label_leak", "warn")
    )
    assert "the very same events: row 2, 3" in findings(audit, "duplicate")[0]["message"]
    configure(project, data={"inputs": [], "ignore": ["discharge"]})
    assert vitrail(project, "audit").code == 0


def test_survival_as_an_input_is_a_leak(shared, tmp_path):
    project = records_project(tmp_path, lambda _: None)
    where = {"manifest": str(shared / "physionet2012/Outcomes-a.txt"), "events": "set-a.tar.gz"}
    configure(
        project,
        data=where
        | {
            "patient": "RecordID",
            "label": "In-hospital_death",
            "until": 48,
            "inputs": ["Survival", "SOFA"],
        },
    )
    assert [own["columns"] for own in findings(vitrail(project, "audit"), severity="block")] == [
        ["Survival"]
    ]


@pytest.mark.parametrize(
    ("kind", "sections", "message"),
    [
        ("records", {"data": {"horizon": 3}}, "no `time`, `event` or `horizon` beside `label`"),
        ("records", {"data": {"label": None}}, "expected `label`, the column with the outcome"),
        ("records", {"data": {"start": "in"}}, "`until` in hours"),
        ("records", {"train": {"model": "berht"}}, "Did you mean `behrt`"),
        ("records", {"train": {"image_size": 64}}, "that is for an image encoder"),
        ("records", {"train": {"options": {"gap": True}}}, "Did you mean `gaps`"),
        ("records", {"train": {"options": {"gaps": True}}}, "expected `tokens: events` with"),
        ("prognosis", {"data": {"label": None, "time": "days"}}, "expected `time`, with `event`"),
        (
            "prognosis",
            {"data": {"image": "{patient}.png"}, "train": {"model": "behrt"}},
            "would not see the images",
        ),
        ("segmentation", {}, "data.events: has no meaning for `segmentation`"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(tmp_path, kind, sections, message):
    with pytest.raises(InputError, match=message):
        load_config(records_project(tmp_path, lambda _: None, kind, **sections) / "params.yaml")
