import os
import shutil
import time

import pytest
from helpers import cases_of, configure, read_manifest, vitrail, watch_files, write_manifest

from vitrail.data import digests, readings
from vitrail.data.store import Store


def kinds(result, severity):
    return [f["kind"] for f in result.json["findings"] if f["severity"] == severity]


def test_the_audit_finds_what_was_planted(project):
    result = vitrail(project, "audit")
    assert result.code == 0
    by_kind = {}
    for finding in result.json["findings"]:
        by_kind.setdefault(finding["kind"], []).append(finding)
    (duplicate,) = by_kind["duplicate"]
    first, second = ((project / "export" / name).read_bytes() for name in duplicate["files"])
    assert first == second
    assert "under 2 patients" in duplicate["message"]
    assert "411Y" in by_kind["quality"][0]["message"]
    missing = " ".join(finding["message"] for finding in by_kind["missing"])
    assert "3 rows left out, no label" in missing
    assert "By sex:" in missing.partition("1 row left out, unreadable file")[2].partition(" row")[0]
    assert list(result.json["patients"]["groups"]["sex"]) == ["female", "male", "unknown"]
    assert "Synthetic data" in (project / "artifacts/reports/audit.html").read_text()


def test_row_order_spelling_and_key_change_no_result(project, tmp_path):
    other = tmp_path / "other"
    shutil.copytree(project, other, ignore=shutil.ignore_patterns(".vitrail"))
    table = read_manifest(other).sample(frac=1, random_state=0)
    table.loc[table.index[:9], "finding"] = table.finding[:9].str.upper()
    table.rename(columns=str.upper).to_csv(other / "export/manifest.csv", sep=";", index=False)
    ours, theirs = (vitrail(folder, "audit").json for folder in (project, other))
    assert ours["data_version"] == theirs["data_version"]
    assert [f["id"] for f in ours["findings"]] == [f["id"] for f in theirs["findings"]]
    assert cases_of(project).side.equals(cases_of(other).side)
    assert not set(cases_of(project).patient) & set(cases_of(other).patient)


def test_only_new_files_are_decoded_and_nobody_moves(project, monkeypatch):
    table = read_manifest(project)
    write_manifest(project, table[:-40])
    vitrail(project, "audit")
    before = cases_of(project).set_index("case").side
    decoded = watch_files(monkeypatch, readings)
    write_manifest(project, table)
    assert vitrail(project, "audit").code == 0
    assert len(decoded) == 40 + 1  # the damaged file is tried again
    assert cases_of(project).set_index("case").side[before.index].equals(before)


def test_a_damaged_shard_is_rebuilt(project):
    vitrail(project, "validate")
    (shard,) = (project / "artifacts/ingest/shards").iterdir()
    intact = shard.read_bytes()
    shard.write_bytes(b"\xff" * len(intact))
    assert "ingest" in vitrail(project, "status").json["stale"]
    vitrail(project, "validate")
    assert shard.read_bytes() == intact


def test_an_edit_that_keeps_size_and_mtime_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    file, cache = tmp_path / "a", digests.Cache(tmp_path / "cache")
    file.write_text("one")
    time.sleep(0.05)
    (before,) = digests.digest_sources(tmp_path, ["a"], cache)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "sha256_file", None)  # the cache answers without reading
        assert digests.digest_sources(tmp_path, ["a", "absent"], cache) == [before, ""]
    stat = file.stat()
    file.write_text("two")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digests.digest_sources(tmp_path, ["a"], cache) != [before]


def test_a_failed_suite_names_rows_and_stops_the_run(project, prefect_home):
    table = read_manifest(project)
    table.loc[5, "patient_id"] = ""
    write_manifest(project, table)
    result = vitrail(project, "validate")
    (failure,) = result.json["failures"]
    assert (result.code, result.json["success"], failure["column"]) == (3, False, "patient")
    assert "(row 7)" in failure["message"]
    audit = vitrail(project, "audit")
    assert (audit.code, audit.json["failures"]) == (3, [failure])
    run = vitrail(project, "run")
    assert (run.code, run.with_status("failed"), run.json["candidate"]) == (3, ["validate"], None)


@pytest.mark.parametrize(
    ("check", "kwargs", "code", "message"),
    [
        ("be_between", "column: AGE, max_value: 500", 0, "9 of 9 expectations"),
        ("be_between", "column: age, max_value: 120", 3, "Found: 1 of"),
        ("be_between", "column: sex, max_value: 1", 3, "could not run"),
        ("be_in_set", "column: sex, value_set: [male, female]", 0, "9 of 9 expectations"),
        ("not_be_null", "column: sexx", 3, "Did you mean `sex`"),
        ("be_uniqe", "column: sex", 2, "to_be_unique`?"),
        ("be_unique", "colum: sex", 2, "correct the kwargs"),
        (None, "", 2, "at least 1 item"),
    ],
)
def test_a_stewards_own_suite(project, check, kwargs, code, message):
    entry = f"{{type: expect_column_values_to_{check}, kwargs: {{{kwargs}}}}}" if check else ""
    (project / "expectations/own.yaml").write_text(f"expectations: [{entry}]")
    result = vitrail(project, "validate", as_json=False)
    assert result.code == code
    assert message in result.text


def test_a_leak_in_a_supplied_split_blocks_until_it_is_mended(project, prefect_home):
    table = read_manifest(project)
    write_manifest(
        project, table.assign(fold=[("train", "val", "Test")[n % 3] for n in table.index])
    )
    configure(project, data={"split": "fold"})
    audit = vitrail(project, "audit")
    assert (audit.code, set(kinds(audit, "block"))) == (3, {"split_leak"})
    run = vitrail(project, "run")
    assert (run.code, run.with_status("failed"), run.json["candidate"]) == (3, ["audit"], None)
    configure(project, data={"split": None})
    assert vitrail(project, "audit").code == 0


def test_a_supplied_split_may_not_move_patients_once_a_model_exists(released):
    cases = cases_of(released)
    sides = cases[cases.side != ""].groupby("patient_id").side.first()
    table = read_manifest(released)
    write_manifest(released, table.assign(fold=table.patient_id.map(sides)))
    configure(released, data={"split": "fold"})
    assert vitrail(released, "audit").code == 0
    swapped = sides.replace({"train": "test", "test": "train"})
    write_manifest(released, table.assign(fold=table.patient_id.map(swapped)))
    result = vitrail(released, "audit")
    assert (result.code, kinds(result, "block")) == (3, ["split_leak"])
    assert "tested on its own training data" in result.text


def test_excluded_rows_are_counted_and_stay_out_of_the_lock(project):
    patient = read_manifest(project).patient_id[0]
    configure(project, data={"exclude": {"patient_id": [patient], "site": ["nort"]}})
    result = vitrail(project, "audit")
    assert patient not in set(cases_of(project).patient_id)
    assert "left out, data.exclude. By sex:" in str(result.json)
    assert "data.exclude.site: nort`, but no row has that value" in str(result.json)
    assert patient not in (project / "dvc.lock").read_text()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"label": "findings"}, "Did you mean `finding`?"),
        ({"image": "pictures/{file}"}, "Check data.image and data.root"),
        ({"image": "images/{fle}"}, "Did you mean `file`?"),
        ({"manifest": "absent.csv"}, "found no such file"),
        ({"split": "site"}, "expected train, validation or test"),
        ({"attributes": ["age", "patient_id"]}, "columns that identify nobody"),
        ({"acquisition": ["file"]}, "columns that identify nobody"),
    ],
)
def test_data_that_does_not_match_the_config(project, data, message):
    configure(project, data=data)
    result = vitrail(project, "validate")
    assert result.code == 2
    assert message in result.json["error"]


def test_text_from_a_cell_stays_text_in_the_report(project):
    table = read_manifest(project)
    table.loc[0, "sex"] = "<script>x</script>"
    write_manifest(project, table)
    vitrail(project, "audit")
    page = (project / "artifacts/reports/audit.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_doubtful_ids_and_labels_are_pointed_out(project):
    table = read_manifest(project)
    table.loc[20, "patient_id"] = table.patient_id[0].lower()
    table.loc[21, "patient_id"] = "unknown"
    table.loc[22:24, "finding"] = "Opacity, left"
    write_manifest(project, table)
    label_map = {"opacity": "opacity", "*": "other"}
    configure(project, data={"label_map": label_map, "attributes": ["sex", "Sex", "age"]})
    result = vitrail(project, "audit")
    assert "differ only in letter case or leading zeros" in result.text
    assert "`patient_id` is unknown" in result.text
    assert "mention `opacity`, in 3 rows" in result.text
    assert list(result.json["patients"]["groups"]) == ["sex", "age"]


def test_an_image_that_loses_consent_leaves_the_store(project):
    def images():
        store = Store(project / "artifacts/ingest")
        sources = store.cases.source[store.cases.pixels != ""]
        return {s: i.pixels.tobytes() for s, i in zip(sources, store.images(sources), strict=True)}

    vitrail(project, "validate")
    before, table = images(), read_manifest(project)
    write_manifest(project, table.assign(consent=["no" if n == 50 else "yes" for n in table.index]))
    vitrail(project, "validate")
    after = images()
    (gone,) = before.keys() - after.keys()
    assert after.items() < before.items()
    shards = (project / "artifacts/ingest/shards").iterdir()
    assert not any(before[gone] in shard.read_bytes() for shard in shards)
