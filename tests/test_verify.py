import base64
import json
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pandas as pd
import pytest
from helpers import (
    cases_of,
    configure,
    mlflow_client,
    read_manifest,
    vitrail,
    write_manifest,
)

from vitrail.project.chain import LEDGER, next_entry
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.project.signing import Signer
from vitrail.release.ledger import read_ledger, record

BY = ("--by", "tester", "--reason", "a test")


def in_place(path, change):
    """Size and times stay as they were, and no link to it is touched."""
    before, content = path.stat(), change(path.read_bytes())
    assert content != path.read_bytes()
    if before.st_nlink > 1:
        path.unlink()
        path.touch()
    path.chmod(0o644)
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip(pattern):
    def tamper(folder):
        in_place(
            max(folder.glob(pattern), key=lambda p: p.stat().st_size),
            lambda c: c[:-9] + bytes([c[-9] ^ 1]) + c[-8:],
        )

    return tamper


def edit(name, old, new):
    return lambda folder: in_place(folder / name, lambda content: content.replace(old, new, 1))


def table(name, change):
    def tamper(folder):
        change(pd.read_parquet(path := folder / f"artifacts/{name}.parquet")).to_parquet(path)

    return tamper


def sql(*statements):
    def tamper(folder):
        with closing(sqlite3.connect(folder / ".vitrail/project.db")) as database, database:
            database.executescript("DROP TRIGGER ledger_no_update; DROP TRIGGER ledger_no_delete")
            database.executescript(";".join(statements))

    return tamper


def used(folder):
    return cases_of(folder).query("side == 'train'").iloc[0]


def edit_source(folder):
    flip(f"export/{used(folder).image}")(folder)


def edit_row(column, change):
    def tamper(folder):
        table = read_manifest(folder)
        own = "images/" + table.file == used(folder).image
        table.loc[own, column] = table[column][own].map(change)
        write_manifest(folder, table)

    return tamper


def remove_row(folder):
    table = read_manifest(folder)
    write_manifest(folder, table["images/" + table.file != used(folder).image])


def archived(event, name):
    def tamper(folder):
        from vitrail.evidence.archive import Archive

        ledger, archive = read_ledger(project := Project.at(folder)), Archive(project)
        flip(
            f".vitrail/archive/{archive.listing(ledger, ledger.events(event)[0]['archive'])[name]}"
        )(folder)

    return tamper


def rewrite_ledger(signer=None, change=lambda entry: entry):
    """With every digest made anew, and the head too."""

    def tamper(folder):
        project, last = Project.at(folder), None
        entries, own = read_ledger(project).entries, signer or load_key(project).signer
        sql("DELETE FROM ledger")(folder)
        with closing(sqlite3.connect(folder / ".vitrail/project.db")) as database, database:
            for entry in entries:
                last = LEDGER.seal(next_entry(last, change(entry)), own)
                database.execute("INSERT INTO ledger VALUES (?, ?, ?, ?)", last)
        LEDGER.head_path(project).write_text(json.dumps({"format": 1, **last._asdict()}))

    return tamper


def stricter(entry):
    return (
        entry | {"policy": entry["policy"] | {"floor": {"auroc": 0.999}}}
        if entry["event"] == "judged"
        else entry
    )


def needing_approval(entry):
    return (
        entry | {"policy": entry["policy"] | {"approval": "required"}}
        if "policy" in entry
        else entry
    )


SWAP = (
    "UPDATE ledger SET number = -number WHERE number IN (2, 3)",
    "UPDATE ledger SET number = 5 + number WHERE number < 0",
)
TAMPERINGS = {
    "a byte of the published weights": (flip(".vitrail/bundles/*/weights*"), "weights.safetensors"),
    "a byte of the trained weights": (flip("artifacts/train/bundle/weights*"), "artifacts/train"),
    "a byte of MLflow's weights": (flip(".vitrail/mlflow/**/weights.safetensors"), "mlflow"),
    "the bundle's thresholds": (
        lambda f: edit(min(f.glob(".vitrail/bundles/*/bundle.json")), b"0.", b"1.")(f),
        "bundle.json",
    ),
    "a shard": (flip("artifacts/ingest/shards/*"), "this shard was changed"),
    "the store's index": (
        table("ingest/arrays", lambda t: t.assign(offset=t.offset.to_numpy()[::-1])),
        "other pixels",
    ),
    "the split": (
        table("split/split", lambda t: t.replace("test", "train")),
        "not as `split` left it",
    ),
    "the audit": (
        edit("artifacts/audit/result.json", b'"warn"', b'"info"'),
        "not as `audit` left it",
    ),
    "an archived split": (
        archived("trained", "split/split.parquet"),
        "archived split/split.parquet",
    ),
    "a case's result": (archived("scored", "results.parquet"), "archived results.parquet"),
    "a source, of the same size and time": (edit_source, "the source file was changed"),
    "a label": (
        edit_row("finding", {"clear": "opacity", "opacity": "clear"}.get),
        "`label` was changed",
    ),
    "an attribute": (edit_row("site", lambda _: "moon"), "`site` was changed"),
    "a row removed": (remove_row, "left the manifest"),
    "a metric": (
        edit("artifacts/evaluate/evaluation.json", b'"value": 0.', b'"value": 1.'),
        "evaluation.json",
    ),
    "a metric on record": (
        sql("UPDATE records SET content = replace(content, '\"value\": 0.', '\"value\": 1.')"),
        "record of the metrics",
    ),
    "the provenance": (
        sql("UPDATE records SET content = replace(content, '\"seeds\"', '\"seedz\"')"),
        "provenance",
    ),
    "a verdict": (edit("artifacts/gate/judgement.json", b'"pass"', b'"fail"'), "judgement.json"),
    "a gate in the judgement": (
        edit("artifacts/gate/judgement.json", b"0.05\n", b"0.01\n"),
        "other gates",
    ),
    "a gate in params.yaml": (
        lambda f: configure(f, gates={"floor": {"auroc": 0.01}}),
        "gates.floor.auroc went from 0.05",
    ),
    "a ledger row edited": (
        sql("UPDATE ledger SET entry = replace(entry, 'pass', 'fail') WHERE number = 4"),
        "entry 4: it was edited",
    ),
    "a ledger row removed": (sql("DELETE FROM ledger WHERE number = 2"), "entry 2: it was removed"),
    "ledger rows reordered": (sql(*SWAP), "entry 2: it was moved"),
    "the ledger's tail cut off": (sql("DELETE FROM ledger WHERE number > 4"), "cut off"),
    "the head deleted": (lambda f: (f / ".vitrail/ledger.head").unlink(), "ledger.head is missing"),
    "a ledger signed by another": (
        rewrite_ledger(Signer.from_seed(bytes(32))),
        "not signed by this key",
    ),
    "a false verdict, with the key": (rewrite_ledger(change=stricter), "but its results give"),
    "a skipped approval, with the key": (
        rewrite_ledger(change=needing_approval),
        "without the approval",
    ),
    "an access hidden": (sql("DELETE FROM accesses WHERE number = 1"), "access log's chain"),
    "MLflow's alias": (
        lambda f: mlflow_client(f).delete_registered_model_alias("synthetic-chest", "champion"),
        "alias",
    ),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_a_tampering_is_caught_and_named(released, name):
    tamper, cause = TAMPERINGS[name]
    tamper(released)
    result = vitrail(released, "verify")
    assert (result.code, result.json["ok"]) == (3, False), result.text
    assert any(cause in problem for problem in result.json["problems"]), result.json["problems"]


def test_a_moved_project_that_has_grown_verifies_and_predicts(challenged, batches, tmp_path):
    moved = challenged.rename(tmp_path / "elsewhere")
    shutil.copytree(batches / "usual/images", moved / "export/images", dirs_exist_ok=True)
    write_manifest(
        moved, pd.concat([pd.read_csv(batches / "usual/manifest.csv"), read_manifest(moved)])
    )
    first, second = (
        moved / "export" / own for own in cases_of(moved).query("side == 'train'").image[:2]
    )
    contents, names = (first.read_bytes(), second.read_bytes()), (first.name, second.name)
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    write_manifest(
        moved, read_manifest(moved).replace({"file": dict(zip(names, names[::-1], strict=True))})
    )
    result = vitrail(moved, "verify")
    assert (result.code, result.json["problems"], result.json["model"]) == (0, [], 1)
    assert vitrail(moved, "predict", batches / "usual", "--out", "p.csv").code == 0
    mlflow_client(moved).set_registered_model_alias("synthetic-chest", "champion", "2")
    assert "alias" in vitrail(moved, "verify").json["problems"][0]


def test_a_cut_off_ledger_stops_all_work_and_an_auditors_head_outlasts_its_own(released, tmp_path):
    vitrail(released, "rollback", *BY)
    head = shutil.copy(released / ".vitrail/ledger.head", tmp_path / "kept.head")
    sql("DELETE FROM ledger WHERE entry LIKE '%rolled_back%'")(released)
    for command in (["status"], ["rollback", *BY]):
        assert "cut off" in vitrail(released, *command).json["error"]
    (released / ".vitrail/ledger.head").unlink()
    record(
        Project.at(released), {"event": "deployed", "version": 1, "challenger": None, "share": 0}
    )
    assert "cut off or rewritten" in vitrail(released, "verify", "--head", head).json["problems"][0]


@pytest.fixture(scope="module")
def pack(tmp_path_factory, second_run):
    folder = shutil.copytree(second_run[0], tmp_path_factory.mktemp("packed") / "project")
    configure(folder, datasheet={"source": "<script>made up</script>"})
    assert vitrail(folder, "approve", 2, *BY).code == 0
    result = vitrail(folder, "export", "--out", folder.parent / "evidence.zip")
    assert result.code == 0, result.text
    with zipfile.ZipFile(result.json["out"]) as packed:
        return {name: packed.read(name) for name in packed.namelist()}, result.json["key"], folder


def verify_files(folder, files, *options):
    with zipfile.ZipFile(folder / "x.zip", "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return vitrail(folder, "verify", "x.zip", *options)


def test_a_pack_verifies_anywhere_and_only_with_its_own_key(pack, tmp_path):
    files, key, project = pack
    for given in (key, project / ".vitrail/project.json"):
        result = verify_files(tmp_path, files, "--key", given).json
        assert (result["ok"], result["authenticated"], result["model"]) == (True, True, 2)
    assert sum("verdict, from its aggregates" in own for own in result["checked"]) == 2
    result = verify_files(tmp_path, files).json
    assert (result["ok"], result["authenticated"]) == (True, False)
    assert verify_files(tmp_path, files, "--key", Signer.from_seed(bytes(32)).public).code == 3
    assert verify_files(tmp_path, files, "--key", "no-such.pub").code == 2
    assert vitrail(project, "verify", "--head", tmp_path / "x.zip").json["problems"] == []
    (tmp_path / "x.zip").write_bytes((tmp_path / "x.zip").read_bytes()[:-30])
    assert vitrail(tmp_path, "verify", "x.zip").code == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f | {"model-card.html": f["datasheet.html"]}, "model-card.html was changed"),
        (lambda f: f | {"approval.pdf": b""}, "approval.pdf was added"),
        (lambda f: {k: v for k, v in f.items() if k != "lineage.html"}, "lineage.html is missing"),
        (
            lambda f: f | {"ledger.jsonl": b"\n".join(f["ledger.jsonl"].splitlines()[:-1])},
            "cut off",
        ),
        (
            lambda f: f | {"manifest.intoto.json": f["attestations.intoto.jsonl"].splitlines()[0]},
            "not signed",
        ),
        (lambda f: f | {"manifest.intoto.json": b"{"}, "damaged"),
    ],
    ids=["swapped", "added", "removed", "cut off", "another statement", "garbled"],
)
def test_a_changed_pack_is_caught(pack, tmp_path, change, cause):
    result = verify_files(tmp_path, change(pack[0]), "--key", pack[1])
    assert (result.code, cause in " ".join(result.json["problems"])) == (3, True), result.text


def test_a_pack_is_in_the_formats_that_other_tools_read(pack):
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator
    from securesystemslib.dsse import Envelope
    from securesystemslib.signer import SSlibKey

    files, key, folder = pack
    assert (
        JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["bom.cdx.json"].decode()) is None
    )
    assert "torch" in [own["name"] for own in json.loads(files["bom.cdx.json"])["components"]]
    for line in files["attestations.intoto.jsonl"].splitlines():
        sealed = json.loads(line)
        public = SSlibKey.from_crypto(
            load_ssh_public_key(key.encode()), sealed["signatures"][0]["keyid"]
        )
        (subject,) = json.loads(base64.b64decode(sealed["payload"]))["subject"]
        assert Envelope.from_dict(sealed).verify([public], 1)
        assert subject["digest"]["sha256"] == read_ledger(Project.at(folder)).identity(2)


def test_a_packs_pages_are_offline_and_say_what_is_missing(pack):
    import re
    from xml.etree import ElementTree

    files = pack[0]
    pages = {name: own.decode() for name, own in files.items() if name.endswith(".html")}
    for page in pages.values():
        assert not re.search("<script|data:image|src=", page)
        assert set(re.findall('href="([^"#]+)"', page)) <= set(files)
    assert "made up" in pages["datasheet.html"]
    missing = " ".join(re.findall("missing</span>([^<]*)", pages["index.html"]))
    assert ("datasheet.ethics" in missing, "datasheet.source" in missing) == (True, False)
    data = json.loads(files["lineage.json"])["data"]
    assert (
        data["rows"]
        == sum(data["cases"].values()) + sum(data["left_out"].values())
        == len(read_manifest(pack[2]))
    )
    assert f"{data['rows']} synthetic rows" in "".join(
        ElementTree.fromstring(files["case-flow.svg"]).itertext()
    )
