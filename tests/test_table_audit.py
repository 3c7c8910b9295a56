"""The checks that need no images, on synthetic tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import configure, findings, new_project, vitrail

from vitrail.audit.clues import categories
from vitrail.data.consent import allowed, consent_rule
from vitrail.data.identifiers import identifying
from vitrail.errors import InputError
from vitrail.kinds.classification import Classification
from vitrail.stats.association import associate
from vitrail.stats.estimates import estimate_all


def cohort_table(patients=600, seed=0):
    """Nothing in it goes with the label, though everything goes with the patient."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "pid": [f"P{n:05d}" for n in range(patients)],
            "dx": random.choice(["ill", "well"], patients, p=[0.3, 0.7]),
            "sex": random.choice(["female", "male"], patients),
            "age": random.integers(20, 80, patients),
            "site": random.choice(["north", "south", "east"], patients),
            "ward": random.choice([f"W{n}" for n in range(60)], patients),
            "weight": random.normal(75, 12, patients).round(1),
        }
    )
    table = people.loc[people.index.repeat(random.geometric(0.35, patients))].reset_index(drop=True)
    return table.assign(film=[f"film_{n}" for n in random.permutation(len(table))])


def table_project(folder, table, **data):
    roles = {"patient": "pid", "label": "dx", "attributes": ["sex", "age"], "acquisition": ["site"]}
    project = new_project(folder / "project", manifest="table.csv", **roles | data)
    table.to_csv(project / "table.csv", index=False)
    return project


def columns(result, kind, severity=None):
    return {column for found in findings(result, kind, severity) for column in found["columns"]}


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_table_raises_no_alarm(tmp_path, seed):
    result = vitrail(table_project(tmp_path, cohort_table(seed=seed)), "audit")
    assert result.code == 0
    assert {found["kind"] for found in findings(result)} <= {"representation"}
    assert "exact and near duplicates" in result.json["skipped"]


def test_chance_alone_seldom_makes_a_shortcut_however_many_images_a_patient_has():
    alarms = 0
    for seed in range(300):
        table = cohort_table(80, seed)
        truth, patients = pd.get_dummies(table.dx).to_numpy(), pd.factorize(table.pid)[0]
        alarms += associate(categories(table.sex).features, truth, patients, 0).z.max() > 1.96
    assert 5 <= alarms <= 24  # 15 expected; a test over images gives about 90


def test_leaks_and_shortcuts_of_every_sort(tmp_path):
    table, random = cohort_table(), np.random.default_rng(1)
    ill, coin = table.dx == "ill", random.random(len(table))
    table = table.assign(
        therapy=np.where(ill & (coin < 0.4), "chemo", "none"),
        marker=(ill * 4 + random.normal(size=len(table))).round(2),
        staged=np.where(ill, random.choice(list("ABC"), len(table)), ""),
        icd=[f"C{2 * (n % 120) + sick}" for n, sick in enumerate(ill)],
        note=[f"film {n} shows {'a mass' if sick else 'lungs'}" for n, sick in enumerate(ill)],
        site=table.site.mask(ill & (coin < 0.4), "north"),
        scanner=np.where(ill ^ (coin < 0.3), "A", "B"),
    )
    project = table_project(tmp_path, table)
    result = vitrail(project, "audit")
    assert columns(result, "label_leak", "warn") == {"therapy", "marker", "staged", "icd", "note"}
    assert columns(result, "shortcut", "warn") == {"site", "scanner"}
    (therapy,) = (f for f in findings(result) if f["columns"] == ["therapy"])
    assert therapy["size"] == (table.therapy == "chemo").sum()
    assert all(found["action"] for found in findings(result))

    # Accepted as harmless, it is open again once the model reads the column.
    assert vitrail(project, "accept", therapy["id"], "--by", "A", "--reason", "unused").code == 0
    configure(project, data={"inputs": ["weight", "therapy", "dx"], "text": "note"})
    result = vitrail(project, "audit")
    assert (result.code, columns(result, "label_leak", "block")) == (3, {"therapy", "note", "dx"})
    assert not any(found["accepted"] for found in findings(result))


@pytest.mark.parametrize("patient", ["none", "film"])
def test_a_patient_id_that_was_passed_over_blocks(tmp_path, patient):
    result = vitrail(table_project(tmp_path, cohort_table(), patient=patient), "audit")
    assert (result.code, columns(result, "split_leak", "block")) == (3, {"pid"})


def test_an_accepted_leak_clears_the_data_until_it_is_another(tmp_path):
    table = cohort_table()
    table["fold"] = table.pid.map(lambda pid: ("train", "train", "val", "test")[int(pid[1:]) % 4])
    repeats = table.index[table.pid.duplicated() & (table.fold == "train")]
    table.loc[repeats[0], "fold"] = "test"
    project = table_project(tmp_path, table, split="fold")
    (leak,) = findings(vitrail(project, "audit"), severity="block")
    assert vitrail(project, "accept", leak["id"], "--by", "A", "--reason", " ").code == 2
    assert (
        "Did you mean"
        in vitrail(project, "accept", leak["id"][:-1], "--by", "A", "--reason", "x").text
    )
    assert vitrail(project, "accept", leak["id"], "--by", "Ada", "--reason", "<b>twins").code == 0
    result = vitrail(project, "audit")
    assert (result.code, findings(result, severity="block")[0]["accepted"]["by"]) == (0, "Ada")
    assert "&lt;b&gt;twins" in (project / "artifacts/reports/datasheet.html").read_text()
    table.loc[repeats[0], "fold"], table.loc[repeats[-1], "fold"] = "train", "test"
    table.to_csv(project / "table.csv", index=False)
    result = vitrail(project, "audit")
    assert (result.code, findings(result, severity="block")[0]["id"]) == (3, leak["id"])


def test_representation_against_a_reference_and_in_intersections(tmp_path):
    table = cohort_table()
    table = table[~((table.sex == "female") & (table.age >= 60))]
    project = table_project(tmp_path, table)
    reference = {"AGE": {"80+": 0.1, "40-<60": 0.4}, "sex & age": {"Female & 60-<80": 0.15}}
    configure(project, audit={"reference": reference})
    messages = " ".join(f["message"] for f in findings(vitrail(project, "audit"), None, "warn"))
    assert "age 80+ is 0.0% of patients, against 10.0%" in messages
    assert "Female & 60-<80 is 0.0% of patients, against 15.0%" in messages
    assert "age 40-<60 is" not in messages
    assert "female & 60-<80 has 0 where about" in messages
    for wrong, hint in (({"age": {"65+": 0.2}}, "`60-<80`"), ({"sex": {"F": 0.5}}, "`female`")):
        configure(project, audit={"reference": wrong})
        result = vitrail(project, "audit")
        assert (result.code, hint in result.json["error"]) == (2, True)


def test_a_test_set_is_judged_against_todays_gates_without_a_rerun(tmp_path):
    project = table_project(tmp_path, cohort_table())

    def open_gates(result):
        return [f["message"] for f in findings(result) if "too small for the" in f["message"]]

    configure(project, gates={"floor": {"auroc": 0.5}, "fairness": {}, "non_inferiority": {}})
    assert open_gates(vitrail(project, "audit")) == []
    configure(project, gates={"floor": {"auroc": 0.95}})
    result = vitrail(project, "audit")
    assert "floor gate: with 120 test patients" in open_gates(result)[0]
    assert "audit     cached" in result.text
    assert "floor gate" in (project / "artifacts/reports/audit.html").read_text()


@pytest.mark.parametrize(("positive", "negative"), [(25, 200), (150, 150)])
def test_the_foretold_width_of_an_interval_is_the_real_one(positive, negative):
    kind, random = Classification(["0", "1"], positive="1"), np.random.default_rng(0)
    truth = np.repeat([1, 0], [positive, negative])
    widths = []
    for _ in range(8):
        scores = truth * 1.627 + random.normal(size=len(truth))  # AUROC 0.875
        results = pd.DataFrame({"prediction": "1", "p_1": scores})
        scored = kind.scored(results, pd.Series(truth.astype(str)))
        auroc = estimate_all(scored, pd.Series(range(len(truth))), {})[0]
        widths.append(auroc.high - auroc.low)
    support = pd.DataFrame([[negative, positive], [positive, negative]], index=["0", "1"])
    foretold = 2 * 1.96 * kind.expected_variance("auroc", 0.875, support) ** 0.5
    assert foretold == pytest.approx(np.mean(widths), rel=0.2)


def test_consent_is_heeded_unasked_and_counted(tmp_path):
    table = cohort_table().assign(Consent="Yes")
    table.loc[:9, "Consent"] = ["no", "", "withdrawn", "N", "unknown"] * 2
    project = table_project(tmp_path, table)
    result = vitrail(project, "audit")
    (gone,) = findings(result, "missing")
    females = (table.sex[:10] == "female").sum()
    assert (result.json["cases"], gone["size"]) == (len(table) - 10, 10)
    assert f"female ({females})" in gone["message"]
    assert table.film[0] not in set(pd.read_parquet(project / "artifacts/scan/cells.parquet").film)

    uses = ["care", "care; Research", "research|withdrawn", "no research"]
    table.assign(Consent=np.resize(uses, len(table))).to_csv(project / "table.csv", index=False)
    assert "Say which values allow this use" in vitrail(project, "validate").json["error"]
    configure(project, data={"consent": {"consent": "research"}})
    assert vitrail(project, "validate").json["cases"] == len(table[1::4])
    configure(project, data={"consent": "none"})
    assert vitrail(project, "validate").json["cases"] == len(table)


@pytest.mark.parametrize(
    "name", ["consent_withdrawn", "consent_withdrawn_date", "opted_out", "withdrawn", "NOCONSENT"]
)
def test_a_doubtful_consent_column_is_asked_about(name):
    table = pd.DataFrame({name: ["yes", ""], "consent_date": "2020"})
    table.attrs["source"] = "m.csv"
    with pytest.raises(InputError, match=name):
        consent_rule(table, None)


def test_a_qualified_yes_is_no_consent():
    cells = ["Yes", "yes; opted out", "Yes, for care", "research; withdrawn 2021", "care|research"]
    kept = allowed(pd.DataFrame({"c": cells}), {"c": ["yes", "research"]})
    assert kept.tolist() == [True, False, False, False, True]


NUMBERS = [str(n) for n in range(100, 140)]


@pytest.mark.parametrize(
    ("name", "cells", "sort"),
    [
        ("PatientName", ["Doe", "Roe"], "names of people"),
        ("c1", ["DOE^JANE", "ROE^JO"], "names of people"),
        ("c2", [f"Jane {c}oe" for c in "ABCDEFGHIJKLMNOPQRSTUVWX"], "names of people"),
        ("MRN", NUMBERS, "record numbers"),
        ("AccessionNumber", NUMBERS, "record numbers"),
        ("c3", [f"{n}-45-6789" for n in NUMBERS], "record numbers"),
        ("notes", ["fine", "call (555) 010-4477"], "contact details"),
        ("c4", ["a@example.org", "b@example.org"], "contact details"),
        ("date_of_birth", ["1950", "1960", "1970"], "dates of birth"),
        ("seen", ["2020-01-03", "March 4, 2020", "03/09/20"], "exact dates"),
        ("zip", NUMBERS, "postcodes"),
        ("file name", ["a.png", "b.png"], None),
        ("name", ["a1.png", "b2.png"], None),
        ("hospital_name", ["Mount Hope", "Saint Mary"] * 50, None),
        ("birth_weight", NUMBERS, None),
        ("has_phone", ["yes", "no"], None),
        ("version", ["1.2.3", "1.2.10"], None),
    ],
)
def test_identifier_like_columns(name, cells, sort):
    assert identifying(name, pd.Series(cells)) == sort


def test_no_identifier_reaches_the_store_a_message_or_a_drafted_suite(tmp_path):
    table = cohort_table()
    table = table.assign(
        surname="Zz" + table.pid, seen="2019-07-" + (table.age % 9 + 11).astype(str)
    )
    table.loc[0, "site"] = "Zzlonely"
    project = table_project(tmp_path, table, acquisition=["seen"])
    result = vitrail(project, "audit")
    assert columns(result, "identifier") == {"surname", "seen"}
    assert "ZzP" not in str(result.json)
    stored = pd.read_parquet(project / "artifacts/ingest/cases.parquet")
    assert set(stored["group:seen"]) == {"2019"}
    assert set(stored["group:age"]) == {"18-<40", "40-<60", "60-<80"}
    assert "P0" not in stored.to_csv()
    assert vitrail(project, "validate", "--suggest").code == 0
    drafted = (project / "expectations/suggested.yaml").read_text()
    assert not any(text in drafted for text in ("Zz", "P0", "2019", "film_"))
    configure(project, data={"acquisition": ["surname"]})
    assert "identify nobody" in vitrail(project, "audit").json["error"]


def test_a_misspelt_class_and_a_repeated_row(tmp_path):
    table = cohort_table()
    table.loc[0, "dx"] = "welll"
    result = vitrail(table_project(tmp_path, pd.concat([table, table[5:6]])), "audit")
    assert "`welll` is spelt much like `well`" in findings(result, "label_noise")[0]["message"]
    assert findings(result, "duplicate")[0]["size"] == 1


def test_a_drafted_suite_passes_like_data_and_fails_other(tmp_path):
    project = table_project(tmp_path, cohort_table())
    assert vitrail(project, "validate", "--suggest").code == 0
    assert vitrail(project, "validate").json["success"]

    def failed(table):
        table.to_csv(tmp_path / "new.csv", index=False)
        result = vitrail(project, "validate", "--input", tmp_path / "new.csv")
        assert result.code == (0 if result.json["success"] else 3)
        return {failure["column"] for failure in result.json["failures"]}

    new = cohort_table(seed=1)
    assert failed(new) == set()
    assert failed(new.assign(sex=new.sex.str.upper(), dx=new.dx.str.title())) == set()
    assert failed(new.assign(weight=new.weight * 2.2, age=new.age.replace(50, 411))) == {
        "weight",
        "age",
    }
    assert failed(new.assign(sex=new.sex.str[0], dx=new.dx.replace("ill", "flu"))) == {"sex", "dx"}
    assert failed(new.drop(columns="weight")) == {"weight"}
    assert failed(new.drop(columns="sex")) == {"sex"}
    assert failed(new[:0]) == {None}

    with (project / "expectations/suggested.yaml").open("a") as file:
        file.write("# edited\n")
    assert vitrail(project, "validate", "--suggest").code == 2
    assert "# edited" in (project / "expectations/suggested.yaml").read_text()


def test_a_delivery_is_compared_with_the_last(tmp_path):
    table = cohort_table()
    project = table_project(tmp_path, table, case="film")
    vitrail(project, "validate")

    def changes(new):
        new.to_csv(tmp_path / "new.csv", index=False)
        found = vitrail(project, "audit", "--input", tmp_path / "new.csv").json["changes"]
        return found, " ".join(change["message"] for change in found["differences"])

    assert changes(table.sample(frac=1, random_state=0).rename(columns=str.upper))[1] == ""
    others = cohort_table(seed=3)
    assert changes(others.assign(pid="Q" + others.pid, film="q" + others.film))[1] == ""
    more = cohort_table(300, seed=1)
    more = more.assign(pid="Q" + more.pid, film="q" + more.film, site="mobile", weight=None)
    new = pd.concat([table[3:], more], ignore_index=True).drop(columns="ward").assign(bmi=1)
    new.loc[0, "dx"] = "ill" if new.dx[0] == "well" else "well"
    found, text = changes(new)
    assert found["cases"] == {
        "before": len(table),
        "now": len(new),
        "added": len(more),
        "removed": 3,
    }
    assert found["patients"]["added"] == 300
    for phrase in (
        "`bmi` is a new column",
        "`ward` is gone",
        "`dx` changed in 1 known row: 2.",
        "`site` has new values: `mobile`",
        "`site` shifted",
        "`weight` is blank in 3",
    ):
        assert phrase in text


def test_a_suite_of_image_checks_alone_cannot_pass_a_table(tmp_path):
    project = table_project(tmp_path, cohort_table(50))
    result = vitrail(project, "validate")
    assert (result.code, len(result.json["skipped"])) == (0, 4)
    (project / "expectations/manifest.yaml").unlink()
    assert vitrail(project, "validate").code == 3


def test_a_table_cannot_be_trained_on(tmp_path):
    result = vitrail(table_project(tmp_path, cohort_table(50)), "evaluate")
    assert (result.code, "training needs images" in result.json["error"]) == (2, True)


def test_a_lost_consent_column_and_odd_columns(tmp_path):
    table = cohort_table(100).assign(consent="yes", label=None, referrer="Anna Berg")
    table.loc[:20, "referrer"], table.loc[0, "dx"] = "Tom Hale", "ask Jane in bed 4"
    project = table_project(tmp_path, table.assign(copy=table.dx).rename(columns={"copy": "ward"}))
    result = vitrail(project, "audit")
    assert (columns(result, "label_leak"), columns(result, "identifier")) == (
        {"ward #2"},
        {"referrer"},
    )
    vitrail(project, "validate", "--suggest")
    drafted = (project / "expectations/suggested.yaml").read_text()
    assert ("manifest label" in drafted, "Jane" in drafted, "Anna" in drafted) == (
        True,
        False,
        False,
    )
    assert vitrail(project, "validate").code == 0
    table.assign(dx="").to_csv(tmp_path / "new.csv", index=False)
    assert vitrail(project, "audit", "--input", tmp_path / "new.csv").json["used"] == 0
    table.drop(columns="consent").to_csv(project / "table.csv", index=False)
    assert vitrail(project, "validate", "--input", "table.csv").code == 3
    assert "had the consent column" in vitrail(project, "validate").json["error"]
