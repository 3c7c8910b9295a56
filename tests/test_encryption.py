import json
import shutil
import subprocess

import pytest
from helpers import BIN, configure, read_manifest, tree_digest, vitrail

from vitrail.backends.sealing import SIGNATURE, add_key


def contents(folder):
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


def bundles(folder):
    return {path.name: digest for path, digest in tree_digest(folder / ".vitrail/bundles").items()}


@pytest.fixture
def keys(released, tmp_path):
    configure(released, encryption={"keys": str(tmp_path / "keys")})
    return tmp_path / "keys"


def test_an_encrypted_backup_restores_whole_and_no_other_way(released, keys, tmp_path):
    backup = tmp_path / "b.age"
    assert "run `vitrail rekey`" in vitrail(released, "backup", "--out", backup).text
    assert vitrail(released, "rekey").json["new_key"]
    assert keys.stat().st_mode & 0o077 == 0
    assert vitrail(released, "backup", "--out", tmp_path / "b.tar").code == 2
    assert vitrail(released, "backup", "--out", backup).json["encrypted"]
    whole = backup.read_bytes()
    assert not any(
        own in whole for own in (b"SYNTHETIC", (released / ".vitrail/key").read_bytes()[:32])
    )

    def restore(content, with_keys=keys):
        (tmp_path / "other.age").write_bytes(content)
        return vitrail(tmp_path, "restore", "other.age", "again", "--keys", with_keys).code

    add_key(tmp_path / "wrong")
    assert restore(whole, tmp_path / "wrong") == 3
    for at in (3, 60, len(whole) // 2, len(whole) - 1):
        assert restore(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]) == 3
    assert (restore(whole[:-70_000]), (tmp_path / "again").exists()) == (3, False)
    assert vitrail(released, "rekey").code == restore(whole) == 0
    assert bundles(tmp_path / "again") == bundles(released)
    shutil.copytree(released / "export", tmp_path / "again/export")
    assert vitrail(tmp_path / "again", "verify").json["problems"] == []


def test_a_remote_is_encrypted_rotated_and_never_plain_again(released, tmp_path):
    remote, keys = tmp_path / "remote", tmp_path / "keys"
    subprocess.run([BIN / "dvc", "remote", "add", "-d", "store", remote], cwd=released, check=True)
    assert vitrail(released, "push").json["files"]
    before, plain = bundles(released), (released / "params.yaml").read_text()
    configure(released, encryption={"keys": str(keys)})
    add_key(keys)
    assert "from before encryption" in vitrail(released, "push").text
    for _ in range(2):
        old = keys.read_text()
        assert vitrail(released, "rekey").json["files"]
    assert all(own.startswith(SIGNATURE) for own in contents(remote))
    newest = keys.read_text().splitlines()[0]
    keys.write_text(old)
    for command in ("push", "rekey"):
        assert "a key that this machine lacks" in vitrail(released, command).text
    keys.write_text(newest)
    for name in ("artifacts", ".dvc/cache", ".vitrail/bundles", ".vitrail/archive"):
        shutil.rmtree(released / name)
    assert vitrail(released, "pull").json["lost"] == []
    assert (bundles(released), vitrail(released, "verify").json["problems"]) == (before, [])
    (released / "params.yaml").write_text(plain)
    assert "params.yaml has no `encryption`" in vitrail(released, "push").text


def test_keys_may_not_lie_where_git_could_take_them(released):
    configure(released, encryption={"keys": "keys.txt"})
    assert "outside the project" in vitrail(released, "rekey").text


def test_stray_plain_copies_stop_a_withdrawal_until_they_are_encrypted(released, tmp_path):
    remote, keys = tmp_path / "remote", tmp_path / "keys"
    subprocess.run([BIN / "dvc", "remote", "add", "-d", "store", remote], cwd=released, check=True)
    configure(released, encryption={"keys": str(keys)})
    assert vitrail(released, "rekey").code == vitrail(released, "push").code == 0
    subprocess.run([BIN / "dvc", "push"], cwd=released, check=True)
    patient = read_manifest(released).patient_id[0]
    assert "unencrypted copies too" in vitrail(released, "withdraw", patient).text
    for listing in remote.glob("files/md5/*/*.dir"):
        if b"shards/" in (content := listing.read_bytes()):  # as a withdrawal would leave it
            others = (own["md5"] for own in json.loads(content) if "shards/" not in own["relpath"])
            for own in (listing, *(remote / f"files/md5/{n[:2]}/{n[2:]}" for n in others)):
                own.unlink(missing_ok=True)
    shards = {own.read_bytes() for own in released.glob("artifacts/ingest/shards/*")}
    assert shards & set(contents(remote))
    assert vitrail(released, "rekey").code == vitrail(released, "withdraw", patient).code == 0
    assert not shards & set(contents(remote))

    old = keys.read_text()
    add_key(keys)
    assert vitrail(released, "push").code == 0
    keys.write_text(old)
    assert "a key that this machine lacks" in vitrail(released, "pull").text
