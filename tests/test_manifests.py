import gzip
import math

import pandas as pd
import pytest

from vitrail.data.groups import AGE_EDGES, is_age, numbers, plan_bands, to_groups
from vitrail.data.tables import find_column, read_table
from vitrail.data.templates import PathTemplate
from vitrail.errors import InputError
from vitrail.kinds import KINDS
from vitrail.kinds.base import TargetRules

WANTED = ["id", "dx", "site"]
ROWS = [["007", "mel", "Zürich"], ["NA", "nv", "a, b"], ["7", "", "x"]]
CLEAN = 'id,dx,site\n007,mel,Zürich\nNA,nv,"a, b"\n7,,x\n'
SAVED = {
    "clean.csv": CLEAN.encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r").encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "semicolons.csv": "sep=;\nid;dx;site\n007;mel;Zürich\nNA;nv;a, b\n7;;x\n".encode(),
    "tabs.tsv": "id\tdx\tsite\n007\tmel\tZürich\nNA\tnv\ta, b\n7\t\tx\n".encode(),
    "title.csv": f"Export, May\n\n{CLEAN}".encode(),
    "gaps.csv": CLEAN.replace("\nNA", "\n\n,,\nid,dx,site\nNA").encode(),
    "spaces.csv": ' ID , Dx,SITE,\n 007 , mel,Zürich ,\nNA,nv, "a, b" ,\n7,,x\n'.encode(),
}


def cells(table):
    return table[[find_column(table, name) for name in WANTED]].to_numpy().tolist()


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert cells(read_table(tmp_path / name, WANTED)) == ROWS


def test_excel_and_parquet(tmp_path):
    table = pd.DataFrame(ROWS, columns=WANTED)
    table.to_parquet(tmp_path / "m.parquet")
    with pd.ExcelWriter(tmp_path / "m.xlsx") as book:
        pd.DataFrame({"notes": ["read me"]}).to_excel(book, sheet_name="about")
        table.to_excel(book, sheet_name="data", startrow=2, index=False)
    for name in ("m.parquet", "m.xlsx"):
        assert cells(read_table(tmp_path / name, WANTED)) == ROWS


def test_whole_numbers_beside_a_blank_keep_their_form(tmp_path):
    pd.DataFrame({"id": [7.0, None], "dx": "a"}).to_parquet(tmp_path / "m.parquet")
    assert read_table(tmp_path / "m.parquet", WANTED).id.tolist() == ["7", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,dx,site\n1,a,b\n2,a,b,c\n", "row 3: expected 3 cells"),
        ('id,dx,site\n1,"a,b\n2,a,b\n', "row 2: expected each quote to be closed"),
        ("id,dx,site\n1,a,\n2,a, b,\n3,a,\n", "row 3: expected 3 cells"),
        ("id,dx,site\n1,a,b\n2,b\n", "row 3: expected 3 cells"),
        ("id,dx,site\n", "found no rows"),
        ("", "found no rows"),
        ("id,dx,dx,site\n1,a,b,c\n", "expected one column `dx`, found 2"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        cells(read_table(tmp_path / "m.csv", WANTED))


def test_a_template_captures_folders_and_drops_extensions(tmp_path):
    for path in ("train/ill/a[1].png", "test/well/b.png"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    table = pd.DataFrame({"File Name": ["a[1].dcm", "b.dcm", "c.dcm"]})
    table.attrs["source"] = "m.csv"
    template = PathTemplate("{fold}/{class}/{file_name.stem}.png")
    paths, captured = template.locate(table, tmp_path)
    assert paths == ["train/ill/a[1].png", "test/well/b.png", "*/*/c.png"]
    assert captured == {"fold": ["train", "test", ""], "class": ["ill", "well", ""]}
    (tmp_path / "train/ill/b.png").touch()
    with pytest.raises(InputError, match="to match one file"):
        template.locate(table, tmp_path)


def test_ages_are_read_in_years_and_banded():
    ages = pd.Series(["060Y", "6M", "17,9", "18", "90+", "411Y", "-1", "", "old"])
    assert numbers("Patient Age", ages)[:5].tolist() == [60, 0.5, 17.9, 18, 90]
    assert math.isnan(numbers("weight", ages)[0])
    assert to_groups("Patient Age", ages, [], AGE_EDGES).tolist() == [
        *("60-<80", "<18", "<18", "18-<40", "80+"),
        *["unknown"] * 4,
    ]
    assert [is_age(name) for name in ("PatientAge", "stage", "age_days")] == [True, False, False]


def test_codes_stay_categories_and_measurements_get_quartiles():
    assert plan_bands("skin", pd.Series(list("123456")), [], 10) is None
    assert plan_bands("bmi", pd.Series(map(str, range(101))), [], 10) == [25, 50, 75]
    spelt = pd.Series(["male", "male", " MALE", "Unknown", "-1"])
    assert to_groups("sex", spelt, ["-1"], None).tolist() == ["male"] * 3 + ["unknown"] * 2


def targets(kind, labels, **rules):
    return KINDS[kind].read_targets(pd.Series(labels), TargetRules(**rules)).tolist()


def test_a_blank_label_is_never_a_class():
    label_map = {"COVID-19": "covid", "todo": None, "*": "other"}
    found = targets("classification", ["covid-19", "todo", "", "N/A", "flu"], label_map=label_map)
    assert found == ["covid", "", "", "", "other"]
    assert targets("classification", ["1", "1.0", "0", "None"]) == ["1", "1", "0", "None"]


def test_spellings_of_a_label_are_one_class():
    wide = "\uff4d\uff45\uff4c"  # as a Japanese keyboard types it
    found = targets("classification", ["mel", "mel", "Mel.", wide, "#REF!"])
    assert found == ["mel", "mel", "mel", "mel", ""]


def test_a_blank_label_is_never_a_negative():
    found = targets(
        "multilabel", ["B|A", "a| B", "A", "No Finding", "", "A|?"], negative="no finding"
    )
    assert found == ['["A", "B"]', '["A", "B"]', '["A"]', "[]", "", ""]


def test_another_separator_does_not_make_new_classes():
    with pytest.raises(InputError, match='Set separator: ";"'):
        targets("multilabel", ["A", "A;B"])


def test_the_positive_class_is_checked():
    fit = KINDS["classification"].fit
    assert fit(pd.Series(["No", "Yes"]), TargetRules()).positive == "Yes"
    assert fit(pd.Series(["a", "b"]), TargetRules()).positive is None
    with pytest.raises(InputError, match="Did you mean `covid`"):
        fit(pd.Series(["covid", "other"]), TargetRules(positive="covd"))
    with pytest.raises(InputError, match="expected 2 to 500 classes, found 1"):
        fit(pd.Series(["a"]), TargetRules())


def test_ages_that_come_as_bands_stay_as_they_are():
    assert plan_bands("age", pd.Series(["65+", "65+", "<65"]), [], 10) is None


def test_a_list_in_a_cell_is_not_a_class():
    with pytest.raises(InputError, match="found the list"):
        targets("multilabel", ["['A', 'B']", "[]"])


def test_a_placeholder_that_could_end_in_two_places(tmp_path):
    files = ["P1_left_1.2.png"]
    with pytest.raises(InputError, match="could be `P1` or `P1_left`"):
        PathTemplate("{patient}_*.png").rows_of(files)
    assert PathTemplate("{patient.first}_{n}.*").rows_of(files)[0].iloc[0].tolist() == [
        "P1",
        "left_1.2",
    ]
    (tmp_path / files[0]).touch()
    table = pd.DataFrame({"id": ["P1"], "scan": ["a/s.nii.gz"]})
    assert PathTemplate("{id}_*.png").locate(table, tmp_path)[0] == files
    assert PathTemplate("{scan.stem}.png").locate(table, tmp_path)[0] == ["a/s.png"]
