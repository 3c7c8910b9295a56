"""Rotate the encryption key, and bring all of the project's files in its remotes under it."""

import os

from vitrail.backends import sealing
from vitrail.backends.dvc_objects import KEY_CHECK, Folder, ObjectStore, md5_of, stores
from vitrail.errors import CheckFailed, InputError
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.project.outputs import outputs_in, own_objects
from vitrail.project.shelf import shelf_in


def rekey(project: Project) -> Json:
    """It may be cut off and run again: a file is always readable by one of the keys."""
    if not (path := sealing.keys_path(project.root)):
        raise InputError(
            "params.yaml: expected encryption.keys, a file outside the project. Add it."
        )
    given, count = bool(os.environ.get(sealing.VARIABLE, "").strip()), 0
    with stores(project.root) as own:
        remotes = own.both_ways()
        if path.exists() or given or any(folder.has(KEY_CHECK) for _, folder in remotes):
            for _, folder in remotes:  # a new key must not hide that the old ones are missing
                own.require_keys(folder.under("", sealing.Keys.read(path)))
        if not given:
            sealing.add_key(path)
        keys = sealing.Keys.read(path)
        for plain, folder in remotes:
            count += _renew(sealed := folder.under("", keys)) + _move(plain, sealed, project)
    return {"keys": sealing.VARIABLE if given else str(path), "new_key": not given, "files": count}


def _renew(folder: Folder) -> int:
    """The check goes first, so that machines without the new key stop before they meet it."""
    folder.write(KEY_CHECK, KEY_CHECK.encode())
    names = sorted(set(folder.names()) - {KEY_CHECK})
    for name in names:
        if (content := folder.read(name)) is None:
            raise CheckFailed(
                f"{folder.title} has a {name} that none of the keys opens. Add the key that is "
                "missing or, if it is damaged, delete it there and run `vitrail push`."
            )
        folder.write(name, content)
    return len(names)


def _move(plain: ObjectStore, sealed: Folder, project: Project) -> int:
    """What was pushed before encryption was set. Objects that other projects share stay too."""
    # After a withdrawal or a push that was cut off, no listing names some shards.
    shards = {md5_of(own.read_bytes()) for own in project.artifact("ingest").glob("shards/*")}
    others = (own.values() for own in outputs_in(plain, project)[1].values())
    stray = (shards & plain.oids()).difference(*others)
    target, ours = ObjectStore(sealed), [*stray, *own_objects(plain, project)]
    needed = {
        *ours,
        *(own for oid in ours if oid.endswith(".dir") for own in plain.listing(oid).values()),
    }
    for oid in needed:
        if (content := plain.read(oid)) is not None:
            target.write(oid, content)
    old, new = (shelf_in(own, project) for own in (plain, target))
    for name in (names := old.names()):
        if (content := old.read(name)) is not None:
            new.write(name, content)
    for oid in ours:
        plain.remove(oid)
    for name in names:
        old.remove(name)
    return len(needed) + len(names)
